// What is picked, and keeping the page up to date. The address after # holds the picks.

const WIDEST_UNFOLDED = 2000;
const SMALLEST_FIT = 0.95;
const [POLL, RETRY, OVERDUE, LEAST_PATIENCE] = [2000, 500, 2500, 4000]; // Milliseconds.

const parts = document.querySelectorAll('script[type="application/gzip"]');
const source = parts.length ? new Report(parts) : new Daemon();
const state = { fabric: null, picks: null, pages: {}, zoom: 1, turn: 0 };
// The last answer for each pane, with its question. A pane never shows the answer to another.
const answers = new Map();

// A token is kept for this tab, and leaves the address so that a copied link does not hold it.
function readAddress() {
  const fields = location.hash.slice(1).split("&");
  const token = fields.find((field) => field.startsWith("token="));
  state.picks = new URLSearchParams(fields.filter((field) => field !== token).join("&"));
  if (!token) return;
  const decoded = new URLSearchParams(token.replaceAll("+", "%2B")).get("token");
  if (source.live) sessionStorage.setItem("token", decoded);
  history.replaceState(null, "", `#${state.picks}`);
}

function pick(changes) {
  const before = `${state.picks}`;
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) state.picks.delete(key);
    else state.picks.set(key, value);
  }
  if (`${state.picks}` !== before) history.pushState(null, "", `#${state.picks}`);
  if ("node" in changes) state.pages = { results: state.pages.results };
  if ("refused" in changes) state.pages.results = 0;
  update();
}

const actions = {
  pickNode: (node) => pick({ node: state.fabric.names[node] ?? null, pod: null }),
  pickGroup: (name) => pick({ group: name, pod: null }),
  openSection: (section) => pick({ pod: section.name }),
  // With "" all refused groups, with a name those that this switch refused, with null all groups.
  filterRefused: (name) => pick({ refused: name }),
  turnPage(list, page) {
    state.pages[list] = page;
    update();
  },
};

function questions() {
  const { picks, pages, fabric } = state;
  const list = (pane, query) => [pane, ["groups", { ...query, page: pages[pane] ?? 0 }]];
  const refused = picks.has("refused") ? { only: "refused", node: picks.get("refused") } : {};
  const asked = [list("results", { search: byId("search").value.trim(), ...refused })];
  if (picks.has("group")) asked.push(["group", ["group", picks.get("group")]]);
  const node = fabric?.names.indexOf(picks.get("node")) ?? -1;
  for (const only of node < 0 ? [] : fabric.isSwitch(node) ? ["entries"] : ["receives", "sends"]) {
    asked.push(list(only, { only, node: picks.get("node") }));
  }
  return new Map(asked);
}

function answerFor(pane) {
  const known = answers.get(pane);
  const question = JSON.stringify(questions().get(pane));
  return known && known.question === question ? known.answer : undefined;
}

function render() {
  const { fabric, picks, pages } = state;
  if (!fabric) return;
  const node = fabric.names.indexOf(picks.get("node"));
  const view = answerFor("group");
  const walk = new Walk(fabric, view);
  const scene = { fabric, walk, view, picks, pages, picked: node < 0 ? null : node, ...actions };
  fill("pictures", pictures(scene).map((picture) => html("div", { class: "scroll" }, picture)));
  byId("hint").hidden = byId("pictures").children.length < 2;
  resize();
  showTotals(scene);
  showSummaries(scene);
  const results = answerFor("results");
  if (results) showResults(scene, results, byId("search").value.trim());
  showGroup(scene);
  showNode(scene, answerFor);
}

function pictures(scene) {
  const { fabric, walk, picked, picks } = scene;
  if (fabric.width <= WIDEST_UNFOLDED || fabric.sections.length < 2)
    return [new Drawing(scene).picture()];
  const open =
    fabric.sections.find((section) => section.name === picks.get("pod")) ??
    fabric.sectionOf.get(picked ?? walk.sender) ??
    fabric.sections.find((section) => !section.top);
  return [new Folding(scene, open).picture(), new Drawing(scene, open).picture()];
}

// At zoom 1 a picture fits its pane. One that cannot fold scrolls rather than become illegible.
function resize() {
  const all = document.querySelectorAll(".scroll svg");
  const room = Math.max(480, innerHeight - 280) / all.length;
  const least = state.fabric?.sections.length ? 0 : SMALLEST_FIT;
  for (const picture of all) {
    const { width, height } = picture.viewBox.baseVal;
    const fit = Math.min((byId("pictures").clientWidth - 26) / width, room / height, 1.5);
    picture.setAttribute("width", width * Math.max(least, fit) * state.zoom);
    picture.setAttribute("height", height * Math.max(least, fit) * state.zoom);
  }
}

function showStatus(text, bad) {
  byId("status").className = bad ? "bad" : "";
  document.body.classList.toggle("stale", bad);
  fill("status", text);
}

// Asks what is not known yet, or with `anew` everything. True if the source answered.
async function refresh(anew) {
  const turn = ++state.turn;
  const overdue = source.live && setTimeout(showStatus, OVERDUE, SILENT, true);
  try {
    if (anew) state.fabric = new Fabric(await source.overview());
    const open = [...questions()].filter(([pane]) => anew || answerFor(pane) === undefined);
    for (const [pane, [what, query]] of open) {
      const answer = await source[what](query);
      const question = JSON.stringify([what, query]);
      const isStillAsked = question === JSON.stringify(questions().get(pane));
      if (isStillAsked) answers.set(pane, { question, answer });
    }
    if (anew) showStatus(source.live ? "live" : "", false);
    if (anew || turn === state.turn) render();
    return true;
  } catch (error) {
    showStatus(error.message, true);
    return false;
  } finally {
    clearTimeout(overdue);
  }
}

function update() {
  render();
  return refresh(!state.fabric);
}

// A large fabric takes the daemon long to describe, so it is asked less often. The shorter of the
// last two times counts, since one answer may have waited for a daemon that hung.
async function poll(lastTime = 0) {
  const start = performance.now();
  const answered = (document.hidden && state.fabric) || (await refresh(true));
  const time = answered ? performance.now() - start : lastTime;
  const pause = Math.max(POLL, 10 * Math.min(time, lastTime));
  if (state.fabric) source.patience = Math.max(LEAST_PATIENCE, pause);
  if (source.live) setTimeout(poll, answered ? pause : RETRY, time);
}

function zoom(factor) {
  state.zoom = Math.min(16, Math.max(0.25, state.zoom * factor));
  resize();
}

let typing;
byId("search").oninput = () => {
  state.pages.results = 0;
  clearTimeout(typing);
  typing = setTimeout(update, 120);
};
byId("search").onkeydown = async (event) => {
  if (event.key !== "Enter") return;
  clearTimeout(typing);
  await update();
  if (!answerFor("results")) return;
  render();
  byId("results").querySelector(".row")?.click();
};
byId("zoom-in").onclick = () => zoom(Math.SQRT2);
byId("zoom-out").onclick = () => zoom(1 / Math.SQRT2);
addEventListener("resize", resize);
addEventListener("popstate", () => {
  readAddress();
  update();
});
readAddress();
poll();
