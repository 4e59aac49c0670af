// What is picked, and keeping the page up to date. The address after # remembers the picks.

const WIDEST_UNFOLDED = 2000;
const POLL_MILLISECONDS = 2000;

const picks = new URLSearchParams(location.hash.slice(1));
const parts = document.querySelectorAll('script[type="application/gzip"]');
const source = parts.length ? new Report(parts) : new Daemon(picks.get("token"));
const state = { fabric: null, listing: null, view: null, block: null, zoom: 1, turn: 0, drawn: "" };

function remember(key, value) {
  if (value === null) picks.delete(key);
  else picks.set(key, value);
  history.replaceState(null, "", `#${picks}`);
}

function pickNode(node) {
  remember("node", state.fabric.names[node] ?? null);
  if (node !== null) state.block = state.fabric.blockOf.get(node)?.name;
  render();
}

function pickGroup(name) {
  remember("group", name);
  state.block = null;
  refresh();
}

function openBlock(block) {
  state.block = block.name;
  render();
}

function render() {
  const { fabric, view } = state;
  const node = fabric.names.indexOf(picks.get("node"));
  const walk = new Walk(fabric, view);
  const scene = { fabric, walk, picked: node < 0 ? null : node, pickNode, pickGroup, openBlock };
  keepingScroll(() => {
    const panes = pictures(scene).map((picture) => html("div", { class: "scroll" }, picture));
    fill("pictures", panes);
    byId("hint").hidden = byId("pictures").children.length < 2;
    resize();
    showTotals(scene);
    showSummaries(scene);
    showResults(scene, state.listing, byId("search").value.trim(), picks.get("group"));
    showGroup(scene, picks.get("group"), view);
    showNode(scene);
  });
}

function pictures(scene) {
  const { fabric, walk, picked } = scene;
  if (fabric.width <= WIDEST_UNFOLDED || fabric.blocks.length < 2)
    return [new Drawing(scene).picture()];
  const open =
    fabric.blocks.find((block) => block.name === state.block) ??
    fabric.blockOf.get(walk.sender ?? picked) ??
    fabric.blocks.find((block) => !block.top);
  return [new Folding(scene, open).picture(), new Drawing(scene, open).picture()];
}

function keepingScroll(change) {
  const panes = () => [...document.querySelectorAll(".scroll, .rows")];
  const before = panes().map((pane) => [pane.scrollLeft, pane.scrollTop]);
  change();
  panes().forEach((pane, i) => before[i] && pane.scrollTo(...before[i]));
}

// At zoom 1 a picture fits its pane, and grows no more than is pleasant.
function resize() {
  const all = document.querySelectorAll(".scroll svg");
  const room = Math.max(480, innerHeight - 280) / all.length;
  for (const picture of all) {
    const { width, height } = picture.viewBox.baseVal;
    const fit = Math.min((byId("pictures").clientWidth - 26) / width, room / height, 1.5);
    picture.setAttribute("width", width * fit * state.zoom);
    picture.setAttribute("height", height * fit * state.zoom);
  }
}

function showStatus(text, bad) {
  byId("status").className = bad ? "bad" : "";
  fill("status", text);
}

// Answers may come out of order: only the latest question's is shown.
async function refresh() {
  const turn = ++state.turn;
  const [search, group] = [byId("search").value.trim(), picks.get("group")];
  try {
    const overview = await source.overview(search);
    const view = group === null ? null : await source.group(group);
    if (turn !== state.turn) return;
    showStatus(source.live ? "live" : "", false);
    const drawn = JSON.stringify([search, group, source.live && [overview, view]]);
    if (drawn === state.drawn) return;
    const fabric = source.live || !state.fabric ? new Fabric(overview) : state.fabric;
    Object.assign(state, { fabric, listing: overview, view, drawn });
    render();
  } catch (error) {
    showStatus(error.message, true);
  }
}

// A large fabric takes the daemon long to describe, so it is asked less often.
async function poll() {
  const start = performance.now();
  if (!document.hidden || !state.fabric) await refresh();
  if (source.live) setTimeout(poll, Math.max(POLL_MILLISECONDS, 10 * (performance.now() - start)));
}

function zoom(factor) {
  state.zoom = Math.min(16, Math.max(0.5, state.zoom * factor));
  resize();
}

let typing;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(refresh, 120);
};
byId("search").onkeydown = async (event) => {
  if (event.key !== "Enter") return;
  await refresh();
  byId("results").querySelector("button")?.click();
};
byId("zoom-in").onclick = () => zoom(Math.SQRT2);
byId("zoom-out").onclick = () => zoom(1 / Math.SQRT2);
addEventListener("resize", resize);
addEventListener("hashchange", () => location.reload());
poll();
