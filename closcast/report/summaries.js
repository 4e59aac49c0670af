// The figures around the picture: the totals and problems above it, and the summaries below.

const SUMMARY_ROWS = 5;
const BUSIEST_ROWS = 4;

function showTotals({ fabric }) {
  const { overview } = fabric;
  const fullest = range(fabric.switches).sort((a, b) => fabric.share(b) - fabric.share(a))[0];
  const states = [...fabric.linkStates.values()].flat().filter((state) => state !== "in use");
  const totals = facts([
    ["switches", number(fabric.switches)],
    ["hosts", number(fabric.names.length - fabric.switches)],
    ["groups", number(overview.groups)],
    overview.refused && ["refused", number(overview.refused), "bad"],
    overview.cutOff && ["cut off", number(overview.cutOff), "bad"],
    fabric.switches && ["fullest table", fabric.flows(fullest)],
    ...[...groupBy(states, (why) => why)].map(([why, links]) => [
      `${why} links`,
      number(links.length),
      !HARMLESS.includes(why) && "bad",
    ]),
    !states.length && !fabric.switchStates.size && ["failed links", "0"],
    fabric.switchStates.size && ["switches not ready", number(fabric.switchStates.size), "bad"],
  ]);
  fill(
    "totals",
    totals.map((pair) => html("div", { key: pair[0].key }, pair)),
  );
  const title = overview.title || fabric.title;
  fill("title", title);
  document.title = `closcast ${title}`;
  byId("scale").hidden = overview.flowBudgets.every((budget) => budget === null);
  for (const item of document.querySelectorAll(".measured")) item.hidden = !fabric.isMeasured;
}

function showProblems({ fabric, panes, pickGroup }) {
  const { problems } = fabric.overview;
  const problem = ([text, group]) =>
    html(
      "p",
      { key: text.split(": ")[0], class: "problem" },
      html("span", {}, text),
      group !== null && html("button", { onclick: () => pickGroup(group) }, "show"),
    );
  byId("problems").hidden = !problems.length;
  fill(
    "problems",
    html("h2", {}, plural(problems.length, "problem")),
    paged(panes.summaries, "problems", problems, problem),
  );
}

function showSummaries(scene) {
  showTables(scene);
  showBusiest(scene);
  showUnused(scene);
  const { fabric, panes, filterRefused } = scene;
  const { refusers } = fabric.overview;
  const refuser = ([node, count]) =>
    row(() => filterRefused(fabric.names[node]), fabric.names[node], plural(count, "group"));
  byId("refusers").hidden = !refusers.length;
  const rows = paged(panes.summaries, "refusers", refusers, refuser);
  fill("refusers", html("h2", {}, "Refused by"), rows);
}

function showTables({ fabric, pickNode }) {
  const byTier = groupBy(range(fabric.switches), (node) => fabric.tiers[node]);
  const tiers = [...byTier].sort((a, b) => b[0] - a[0]);
  const each = Math.max(1, Math.floor((SUMMARY_ROWS + 1) / tiers.length));
  const fullest = tiers.flatMap(([, own]) =>
    own.sort((a, b) => fabric.share(b) - fabric.share(a)).slice(0, each),
  );
  const tableRow = (node) => {
    const fullness = bar(fabric.share(node), fabric.refusing.has(node) && "full");
    return row(() => pickNode(node), fabric.names[node], fullness, fabric.flows(node));
  };
  fill(
    "tables",
    html("h2", {}, "Fullest tables of each tier"),
    html("div", { class: "rows" }, fullest.map(tableRow)),
  );
}

function showBusiest({ fabric, pickNode }) {
  const shares = range(fabric.ends.length).map((arc) => fabric.load(arc) / fabric.scale(arc));
  const busiest = [];
  while (busiest.length < BUSIEST_ROWS && largest(shares)) {
    busiest.push(shares.indexOf(largest(shares)));
    shares[busiest.at(-1)] = 0;
  }
  const direction = (arc) =>
    row(
      () => pickNode(fabric.ends[arc]),
      `${fabric.portName(arc)} → ${fabric.names[fabric.head(arc)]}`,
      loadBar(fabric, arc),
      fabric.aboutArc(arc),
    );
  const meaning = note(fabric.overview.loadMeaning);
  fill("busiest", html("h2", {}, "Busiest links"), busiest.map(direction), meaning);
  byId("busiest").className = fabric.isMeasured || fabric.reserved.size ? "wordy" : "";
}

// What is known to be wrong comes before what is only unknown.
function showUnused({ fabric, panes, pickNode }) {
  const isUnknown = (link) => fabric.linkStates.get(link)[0] === "unknown";
  const links = [...fabric.linkStates.keys()].sort((a, b) => isUnknown(a) - isUnknown(b));
  const unused = (link) =>
    row(() => pickNode(fabric.ends[2 * link]), fabric.linkName(link), fabric.linkState(link));
  fill(
    "failures",
    html("h2", {}, "Unused links"),
    paged(panes.summaries, "unused", links, unused),
    links.some(isUnknown) && note("Unknown: a switch at one end is not connected."),
    !links.length && note(fabric.switchStates.size ? "None is known." : "Every link is up."),
  );
}
