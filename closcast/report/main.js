// What is picked, and the questions that it raises. The address after # holds the picks.

// A part of the page, with its pages and the last answer about its subject. A new subject starts
// afresh, so a pane never shows the answer about another, nor a page that another had.
class Pane {
  subject = null;
  pages = {};

  follow(subject, detail = {}) {
    if (JSON.stringify(subject) !== JSON.stringify(this.subject))
      Object.assign(this, { subject, pages: {}, answer: undefined, answered: null });
    this.query = subject && { ...subject, ...detail };
  }

  get question() {
    return JSON.stringify([this.query, this.pages]);
  }

  async ask(what) {
    const { question } = this;
    const answer = await source[what](this.query, this.pages);
    if (question !== this.question) return;
    for (const list in this.pages) this.pages[list] = answer?.[list]?.page ?? this.pages[list];
    Object.assign(this, { answer, answered: this.question });
  }

  // For a list that the page holds whole.
  page(list, items, each) {
    const page = pageOf(items, this.pages[list], each);
    if (list in this.pages) this.pages[list] = page.page;
    return page;
  }

  turn(list, page) {
    this.pages[list] = page;
    update();
  }
}

const parts = document.querySelectorAll('script[type="application/gzip"]');
const source = parts.length ? new Report(parts) : new Daemon();
const panes = { search: new Pane(), group: new Pane(), node: new Pane(), summaries: new Pane() };
const state = { fabric: null, picks: null, zoom: 1, revealed: {} };
const poller = new Poller(source, refresh);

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
    delete state.revealed[key];
  }
  if (`${state.picks}` !== before) history.pushState(null, "", `#${state.picks}`);
  update();
}

const actions = {
  pickNode: (node) => pick({ node: state.fabric.names[node] ?? null, pod: null }),
  pickGroup: (name) => pick({ group: name, pod: null }),
  openSection: (section) => pick({ pod: section.name }),
  // With "" all refused groups, with a name those that this switch refused, with null all groups.
  filterRefused: (name) => pick({ refused: name }),
};

function followPicks() {
  const { picks, fabric } = state;
  const node = fabric.index.has(picks.get("node")) ? picks.get("node") : null;
  panes.search.follow({ text: byId("search").value.trim(), refused: picks.get("refused") });
  panes.group.follow(picks.has("group") ? { name: picks.get("group") } : null, { host: node });
  panes.node.follow(node === null ? null : { name: node });
}

function render() {
  const { fabric, picks } = state;
  const view = panes.group.answer;
  const picked = fabric.index.get(picks.get("node")) ?? null;
  const scene = { fabric, walk: new Walk(fabric, view), view, picks, panes, picked, ...actions };
  document.body.classList.remove("blank");
  showTotals(scene);
  showProblems(scene);
  showPictures(scene);
  sizePictures(state.zoom);
  showSummaries(scene);
  showResults(scene);
  showGroup(scene);
  showNode(scene);
  revealPicks({ group: view?.row[0] ?? null, node: picked });
}

// Once for each pick, so that a poll never takes the user from where they have scrolled to.
function revealPicks(now) {
  const isNew = (kind) => now[kind] !== null && now[kind] !== state.revealed[kind];
  if (!("group" in state.revealed || "node" in state.revealed)) reveal(".switch");
  if (isNew("group")) reveal(".host.sender", ".tree.switch");
  if (isNew("node")) reveal(".picked");
  for (const kind of ["node", "group"].filter(isNew))
    byId(`${kind}-detail`).scrollIntoView({ block: "nearest" });
  state.revealed = now;
}

// What is not known yet, or with `anew` everything.
async function askPanes(anew) {
  followPicks();
  for (const [what, pane] of Object.entries(panes)) {
    if (pane.query && (anew || pane.answered !== pane.question)) await pane.ask(what);
  }
}

async function refresh() {
  const overview = await source.overview({ known: state.fabric?.id ?? "" });
  const asOf = Date.now();
  if (overview.fabric) {
    // Answers go by the numbers of nodes and links, which another wiring changes.
    for (const pane of Object.values(panes)) pane.answer = pane.answered = undefined;
    state.fabric = new Fabric(overview.fabric);
  }
  state.fabric.follow(overview);
  await askPanes(true);
  const start = performance.now();
  render();
  return { asOf, drawing: performance.now() - start };
}

async function update() {
  if (!state.fabric) return;
  followPicks();
  render();
  const known = Object.values(panes).map((pane) => pane.answer);
  await askPanes(false).catch((error) => (poller.error = error.message));
  if (Object.values(panes).some((pane, at) => pane.answer !== known[at])) render();
  poller.showStatus();
}

function zoom(factor) {
  state.zoom = Math.min(16, Math.max(0.25, state.zoom * factor));
  sizePictures(state.zoom);
}

let typing;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(update, 120);
};
// Only the first page of the answer to just what was typed will do.
byId("search").onkeydown = async ({ key, isComposing, target }) => {
  const [text, { search }] = [target.value.trim(), panes];
  if (key !== "Enter" || isComposing || !text) return;
  clearTimeout(typing);
  search.pages = {};
  await update();
  if (search.subject?.text !== text || search.answered !== search.question) return;
  render();
  byId("results").querySelector(".row")?.click();
};
byId("zoom-in").onclick = () => zoom(Math.SQRT2);
byId("zoom-out").onclick = () => zoom(1 / Math.SQRT2);
addEventListener("resize", () => state.fabric && render());
addEventListener("popstate", () => {
  readAddress();
  update();
});
readAddress();
poller.poll();
