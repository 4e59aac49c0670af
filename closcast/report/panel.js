// Everything in words and numbers: totals, summaries, search results and details.

const MOST_NAMED = 12;
const SUMMARY_ROWS = 5;
const MOST_ROWS = 200;

function facts(entries) {
  return entries
    .filter(Boolean)
    .map(([term, value, kind]) => [html("dt", {}, term), html("dd", { class: kind || "" }, value)]);
}

const bar = (share) =>
  html("span", { class: "bar" }, html("i", { style: { width: `${100 * share}%` } }));
const note = (text) => html("p", { class: "note" }, text);
const fill = (id, ...children) =>
  byId(id).replaceChildren(...html("div", {}, ...children).childNodes);

function row(onclick, name, ...rest) {
  const cells = [name, ...rest].map((cell) =>
    typeof cell === "string" ? html("span", { title: cell }, cell) : cell,
  );
  return html("button", { class: "row", onclick }, cells);
}

function showTotals({ fabric }) {
  const { overview } = fabric;
  const fullest = range(fabric.switches).sort((a, b) => fabric.fullness(b) - fabric.fullness(a))[0];
  const totals = facts([
    ["switches", number(fabric.switches)],
    ["hosts", number(fabric.names.length - fabric.switches)],
    ["groups", number(overview.groups)],
    overview.refused && ["refused", number(overview.refused), "bad"],
    fabric.switches && ["fullest table", fabric.flows(fullest)],
    ["failed links", number(fabric.down.size), fabric.down.size && "bad"],
    fabric.offline.size && ["offline", number(fabric.offline.size), "bad"],
  ]);
  fill("totals", totals.map((pair) => html("div", {}, pair)));
  const title = overview.title || fabric.title;
  fill("title", title);
  document.title = `closcast ${title}`;
  const budgeted = overview.flowBudgets.some((budget) => budget !== null);
  fill("scale-end", budgeted ? "flow budget" : `${number(fabric.mostFlows)} flows`);
}

function showSummaries({ fabric, pickNode }) {
  const byTier = groupBy(range(fabric.switches), (node) => fabric.tiers[node]);
  const tiers = [...byTier].sort((a, b) => b[0] - a[0]);
  const each = Math.max(1, Math.floor((SUMMARY_ROWS + 1) / tiers.length));
  const fullest = tiers.flatMap(([, own]) =>
    own.sort((a, b) => fabric.fullness(b) - fabric.fullness(a)).slice(0, each),
  );
  const tableRow = (node) =>
    row(() => pickNode(node), fabric.names[node], bar(fabric.fullness(node)), fabric.flows(node));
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

  const failed = [...fabric.down].slice(0, MOST_ROWS);
  const failedRow = (link) => row(() => pickNode(fabric.ends[2 * link]), fabric.linkName(link));
  fill(
    "failures",
    html("h2", {}, "Failed links"),
    html("div", { class: "rows" }, failed.map(failedRow)),
    !failed.length && note("Every link is up."),
    failed.length < fabric.down.size &&
      note(`The first ${MOST_ROWS}. A switch shows all of its own.`),
  );
}

function showResults({ fabric, pickNode, pickGroup }, { rows, matches }, search, picked) {
  const wanted = search.toLowerCase();
  const address = (node) => fabric.addresses[node - fabric.switches];
  const isWanted = (node) =>
    fabric.names[node].toLowerCase().startsWith(wanted) || address(node) === wanted;
  const nodes = wanted ? range(fabric.names.length).filter(isWanted) : [];
  nodes.sort((a, b) => fabric.names[a].length - fabric.names[b].length);
  const entry = (name, small, tag, kind, onclick) =>
    html(
      "button",
      { class: classes("row", kind), onclick },
      html("span", { title: name }, name, html("small", {}, small)),
      html("span", { class: classes("tag", tag === "refused" && "bad") }, tag),
    );
  const nodeEntry = (node) => {
    const [small, tag] = fabric.isSwitch(node)
      ? [`${fabric.flows(node)} flows`, "switch"]
      : [address(node), "host"];
    return entry(fabric.names[node], small, tag, "node", () => pickNode(node));
  };
  fill(
    "results",
    nodes.slice(0, SUMMARY_ROWS).map(nodeEntry),
    rows.map(([name, address, receivers, encoding]) =>
      entry(
        name,
        address && `${address} · ${plural(receivers, "receiver")}`,
        encoding,
        classes("group", name === picked && "picked"),
        () => pickGroup(name),
      ),
    ),
    matches > rows.length &&
      note(`${rows.length} of ${number(matches)} groups. Search to find the others.`),
    !rows.length && !nodes.length && note(search ? "Nothing matches." : "There are no groups."),
  );
}

function showDetail(id, close, name, ...body) {
  byId(id).hidden = name === null;
  fill(
    id,
    html("button", { class: "close", "aria-label": "Close", onclick: close }, "×"),
    html("h3", {}, name),
    ...body,
  );
}

function showGroup({ fabric, walk, pickGroup }, name, view) {
  const show = (...body) => showDetail("group-detail", () => pickGroup(null), name, ...body);
  if (!view) return show(note("There is no such group."));
  const [, address, receivers, encoding] = view.row;
  const named = (hosts) => {
    if (!hosts.length) return "none";
    const first = hosts.slice(0, MOST_NAMED).map((host) => fabric.names[host]);
    return `${number(hosts.length)} (${first.join(", ")}${hosts.length > MOST_NAMED ? ", …" : ""})`;
  };
  const walked = walk.sender !== null;
  const several = view.senders > 1 ? ` (1 of ${number(view.senders)})` : "";
  const others = view.senders === null ? " (any host may send)" : several;
  show(
    html(
      "dl",
      {},
      facts([
        address && ["address", address],
        view.refused
          ? ["refused", view.refused, "bad"]
          : ["encoding", encoding + (view.private ? ", private" : "")],
        walked && ["sender", fabric.names[walk.sender] + others],
        address && ["receivers", number(receivers)],
        view.weight && view.weight !== 1 && ["weight", String(view.weight)],
        "entries" in view && ["table entries", number(view.entries)],
        walked && ["link crossings", number(walk.arcs.length)],
        walked && ["strays", named(view.strays), view.strays.length && "warn"],
        view.missed?.length && ["not reached", named(view.missed), "bad"],
      ]),
    ),
    !("weight" in view) && note("This report has room only for the trees of heavier groups."),
  );
}

function showNode({ fabric, picked, pickNode }) {
  const show = (...body) =>
    showDetail("node-detail", () => pickNode(null), fabric.names[picked] ?? null, ...body);
  if (picked === null) return show();
  const { groupEntries, groupBudgets, bytes } = fabric.overview;
  const about = fabric.isSwitch(picked)
    ? [
        fabric.offline.has(picked) && ["state", "not connected", "bad"],
        ["flows", fabric.flows(picked)],
        ["group entries", outOf(groupEntries[picked], groupBudgets[picked])],
      ]
    : [["address", fabric.addresses[picked - fabric.switches]]];
  const ports = [...fabric.arcsFrom[picked]]
    .sort((a, b) => fabric.ports[a] - fabric.ports[b])
    .map((arc) =>
      row(
        () => pickNode(fabric.head(arc)),
        `${fabric.ports[arc]} → ${fabric.portName(arc ^ 1)}`,
        fabric.isDown(arc)
          ? html("span", { class: "bad" }, "failed")
          : bytes && `${size(fabric.bytes(arc))} / ${size(fabric.bytes(arc ^ 1))}`,
      ),
    );
  show(
    html("dl", {}, facts(about)),
    html("h2", {}, bytes ? "Ports: bytes out / in" : "Ports"),
    html("div", { class: "rows" }, ports),
  );
}
