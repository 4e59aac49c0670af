// The figures around the picture: the totals above it, and the summaries below.

const SUMMARY_ROWS = 5;

function facts(entries) {
  return entries
    .filter(Boolean)
    .map(([term, value, kind]) => [
      html("dt", { class: kind === "part" && kind }, term),
      html("dd", { class: kind || "" }, value),
    ]);
}

const bar = (share) =>
  html("span", { class: "bar" }, html("i", { style: { width: `${100 * share}%` } }));
const note = (text) => html("p", { class: "note" }, text);

function row(onclick, name, ...rest) {
  const cells = [name, ...rest].map((cell) =>
    typeof cell === "string" ? html("span", { title: cell }, cell) : cell,
  );
  return html("button", { class: "row", onclick }, cells);
}

function showTotals({ fabric }) {
  const { overview } = fabric;
  const fullest = range(fabric.switches).sort((a, b) => fabric.share(b) - fabric.share(a))[0];
  const totals = facts([
    ["switches", number(fabric.switches)],
    ["hosts", number(fabric.names.length - fabric.switches)],
    ["groups", number(overview.groups)],
    overview.refused && ["refused", number(overview.refused), "bad"],
    fabric.switches && ["fullest table", fabric.flows(fullest)],
    ...[...groupBy(fabric.down.values(), (why) => why)].map(([why, links]) => [
      `${why} links`,
      number(links.length),
      why !== "drained" && "bad",
    ]),
    !fabric.down.size && !fabric.offline.size && ["failed links", "0"],
    fabric.offline.size && ["offline", number(fabric.offline.size), "bad"],
  ]);
  fill("totals", totals.map((pair) => html("div", {}, pair)));
  const title = overview.title || fabric.title;
  fill("title", title);
  document.title = `closcast ${title}`;
  const budgeted = overview.flowBudgets.some((budget) => budget !== null);
  byId("scale").hidden = !budgeted;
}

function showSummaries(scene) {
  const { fabric, pickNode, filterRefused } = scene;
  const byTier = groupBy(range(fabric.switches), (node) => fabric.tiers[node]);
  const tiers = [...byTier].sort((a, b) => b[0] - a[0]);
  const each = Math.max(1, Math.floor((SUMMARY_ROWS + 1) / tiers.length));
  const fullest = tiers.flatMap(([, own]) =>
    own.sort((a, b) => fabric.share(b) - fabric.share(a)).slice(0, each),
  );
  const tableRow = (node) =>
    row(() => pickNode(node), fabric.names[node], bar(fabric.share(node)), fabric.flows(node));
  fill(
    "tables",
    html("h2", {}, "Fullest tables of each tier"),
    html("div", { class: "rows" }, fullest.map(tableRow)),
  );

  const busy = range(fabric.ends.length).filter((arc) => fabric.bytes(arc));
  const busiest = busy.sort((a, b) => fabric.bytes(b) - fabric.bytes(a)).slice(0, SUMMARY_ROWS);
  fill(
    "busiest",
    html("h2", {}, "Busiest links"),
    busiest.map((arc) =>
      row(
        () => pickNode(fabric.ends[arc]),
        `${fabric.portName(arc)} → ${fabric.names[fabric.head(arc)]}`,
        bar(fabric.bytes(arc) / fabric.bytes(busiest[0])),
        size(fabric.bytes(arc)),
      ),
    ),
    note(busiest.length ? fabric.overview.bytesMeaning : "No traffic yet."),
  );

  const unusedRow = ([link, why]) =>
    row(() => pickNode(fabric.ends[2 * link]), fabric.linkName(link), why);
  const offline = plural(fabric.offline.size, "switch").replace("switchs", "switches");
  fill(
    "failures",
    html("h2", {}, "Unused links"),
    paged(scene, "unused", [...fabric.down], unusedRow),
    fabric.offline.size
      ? note(`Nothing is known of the links of ${offline} without a connection.`)
      : !fabric.down.size && note("Every link is up."),
  );

  const { refusers } = fabric.overview;
  const refuserRow = ([node, count]) =>
    row(() => filterRefused(fabric.names[node]), fabric.names[node], plural(count, "group"));
  byId("refusers").hidden = !refusers.length;
  fill("refusers", html("h2", {}, "Refused by"), paged(scene, "refusers", refusers, refuserRow));
}

function paged(scene, list, items, rowOf) {
  const shown = items.slice((scene.pages[list] ?? 0) * LISTED).slice(0, LISTED);
  return [html("div", { class: "rows" }, shown.map(rowOf)), pager(scene, list, items.length)];
}
