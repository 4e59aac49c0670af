// What a search finds: groups, which the source looks for, and switches and hosts.

const MOST_NODES_FOUND = 5;

// Whatever has exactly the name or address that was typed comes first, and Enter picks the first.
function showResults(scene) {
  const { fabric, panes, pickNode, filterRefused } = scene;
  const { answer, subject } = panes.search;
  showFilters(scene);
  if (!answer) return;
  const [{ results, hidden }, { text, refused }] = [answer, subject];
  const [part, address] = [text.toLowerCase(), standard(text)];
  const isWanted = (node) =>
    fabric.names[node].toLowerCase().startsWith(part) || fabric.addressesOf(node).includes(address);
  const nodes = text && !results.page ? range(fabric.names.length).filter(isWanted) : [];
  const nodeMatch = (node) => matchOf(text, address, fabric.names[node], fabric.addressesOf(node));
  nodes.sort(
    (a, b) => nodeMatch(a) - nodeMatch(b) || fabric.names[a].length - fabric.names[b].length,
  );
  const nodeEntry = (node) => {
    const [small, kind] = fabric.isSwitch(node)
      ? [aboutSwitch(fabric, node), "switch"]
      : [fabric.addressesOf(node).join(" · "), "host"];
    return entry(fabric.names[node], small, tag(kind), "node", () => pickNode(node));
  };
  // Of two exact matches the group goes first, and of two others the node.
  const groupRank = ([name, own]) => matchOf(text, address, name, [own]);
  const nodeRank = (node) => Math.min(nodeMatch(node), INEXACT - 0.5);
  const found = [
    ...results.items.map((item) => [groupRank(item.row), groupEntry(scene, item)]),
    ...nodes.slice(0, MOST_NODES_FOUND).map((node) => [nodeRank(node), nodeEntry(node)]),
  ];
  const rows = found.sort((a, b) => a[0] - b[0]).map(([, shown]) => shown);
  const showAll = html("button", { onclick: () => filterRefused(null) }, "Show all");
  const nothing = refused === null ? "There are no groups." : "No group is refused.";
  fill(
    "results",
    !rows.length && !(text && hidden.matches) && note(text ? "Nothing matches." : nothing),
    text &&
      hidden.matches &&
      note(`The filter hides ${plural(hidden.matches, "group")}. `, showAll),
    nodes.length > MOST_NODES_FOUND &&
      note(`${MOST_NODES_FOUND} of ${number(nodes.length)} switches and hosts are shown.`),
    listing(panes.search, "results", results, rows),
  );
}

function showFilters({ fabric, picks, filterRefused }) {
  const filter = picks.get("refused");
  const chip = (label, value) => {
    const onclick = () => filterRefused(value);
    return html("button", { "aria-pressed": `${filter === value}`, onclick }, label);
  };
  fill(
    "filters",
    (fabric.overview.refused || filter !== null) && [
      chip("All groups", null),
      chip(`Refused (${number(fabric.overview.refused)})`, ""),
      filter && chip(`by ${filter}`, filter),
    ],
  );
}
