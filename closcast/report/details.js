// The side panel: lists of groups, and all about the picked group and the picked node.

const MOST_NAMED = 24;
const MOST_NODES_FOUND = 5;

function entry(name, small, tag, kind, onclick) {
  return html(
    "button",
    { class: classes("row", kind), onclick },
    html("span", { title: name }, name, html("small", {}, small)),
    html("span", { class: classes("tag", tag === "refused" && "bad") }, tag),
  );
}

function groupEntry({ view, pickGroup }, [name, address, receivers, encoding]) {
  const small = `${address ? `${address} · ` : ""}${plural(receivers, "receiver")}`;
  const kind = classes("group", name === view?.row[0] && "picked");
  return entry(name, small, encoding, kind, () => pickGroup(name));
}

function pager({ pages, turnPage }, list, total, each = LISTED) {
  const page = pages[list] ?? 0;
  const [first, last] = [page * each + 1, Math.min(total, (page + 1) * each)];
  const turn = (label, to, usable) =>
    html("button", { disabled: !usable && "", onclick: () => turnPage(list, to) }, label);
  return (
    (total > each || page > 0) &&
    html(
      "div",
      { class: "pager" },
      turn("‹ Previous", page - 1, page > 0),
      html("span", {}, `${number(Math.min(first, last))}–${number(last)} of ${number(total)}`),
      turn("Next ›", page + 1, last < total),
    )
  );
}

// Whatever has exactly the name or address that was typed comes first, and Enter picks it.
function showResults(scene, { rows, matches }, search) {
  const { fabric, picks, pages, pickNode, filterRefused } = scene;
  const wanted = search.toLowerCase();
  const address = (node) => fabric.addresses[node - fabric.switches];
  const isWanted = (node) =>
    fabric.names[node].toLowerCase().startsWith(wanted) || address(node) === wanted;
  const seeksNodes = wanted && !pages.results && !picks.has("refused");
  const nodes = seeksNodes ? range(fabric.names.length).filter(isWanted) : [];
  nodes.sort((a, b) => fabric.names[a].length - fabric.names[b].length);
  const nodeEntry = (node) => {
    const [small, tag] = fabric.isSwitch(node)
      ? [`${fabric.flows(node)} flows`, "switch"]
      : [address(node), "host"];
    return entry(fabric.names[node], small, tag, "node", () => pickNode(node));
  };
  const groups = rows.map((row) => groupEntry(scene, row));
  const isExact = search && rows[0]?.slice(0, 2).some((text) => text.toLowerCase() === wanted);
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
  fill(
    "results",
    groups.splice(0, isExact ? 1 : 0),
    nodes.slice(0, MOST_NODES_FOUND).map(nodeEntry),
    groups,
    pager(scene, "results", matches),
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

function showGroup(scene) {
  const { fabric, walk, view, picks, pages, pickGroup, pickNode } = scene;
  const name = view?.row[0] ?? picks.get("group");
  const show = (...body) => showDetail("group-detail", () => pickGroup(null), name, ...body);
  if (!view) return show(note(view === null ? "There is no such group." : "No answer yet."));
  const [, address, , encoding] = view.row;
  const { senders, receivers, switches } = walk.members;
  const named = (kind, nodes) => {
    const list = `${name} ${kind}`;
    const some = nodes.slice((pages[list] ?? 0) * MOST_NAMED).slice(0, MOST_NAMED);
    const link = (node) =>
      html("button", { class: "name", onclick: () => pickNode(node) }, fabric.names[node]);
    const comma = (at) => at < some.length - 1 && ",";
    const links = some.flatMap((node, at) => [
      at > 0 && " ",
      html("span", { class: "unbroken" }, link(node), comma(at)),
    ]);
    return nodes.length ? [links, pager(scene, list, nodes.length, MOST_NAMED)] : "none";
  };
  const walked = walk.sender !== null;
  show(
    html(
      "dl",
      {},
      facts([
        address && ["address", address],
        view.refused
          ? ["refused", view.refused, "bad"]
          : ["encoding", encoding + (view.private ? ", private" : "")],
        ["senders", senders ? named("senders", [...senders]) : "any host"],
        ["receivers", named("receivers", [...receivers])],
        view.weight !== 1 && ["weight", String(Number(view.weight.toPrecision(3)))],
        view.rate && ["rate", view.rate],
        view.measured && ["measured", view.measured],
        view.apartFrom && ["apart from", view.apartFrom.join(", ")],
        view.together && ["not apart", view.together, "bad"],
        !view.refused && ["table entries", number(view.entries)],
        !view.refused && ["entries on", named("switches", [...switches])],
        walked && senders?.length !== 1 && ["tree drawn from", fabric.names[walk.sender]],
        walked && ["link crossings", number(walk.arcs.length)],
        walked && ["strays", named("strays", view.strays), view.strays.length && "warn"],
        view.missed?.length && ["not reached", named("missed", view.missed), "bad"],
      ]),
    ),
    !view.refused &&
      !view.arcGaps &&
      note("This report has room only for the trees of heavier groups."),
  );
}

function showNode(scene, answerFor) {
  const { fabric, picked, pickNode } = scene;
  const show = (...body) =>
    showDetail("node-detail", () => pickNode(null), fabric.names[picked] ?? null, ...body);
  if (picked === null) return show();
  const { groupEntries, groupBudgets, flows, unicastFlows, staticFlows, bytes } = fabric.overview;
  const about = fabric.isSwitch(picked)
    ? [
        fabric.offline.has(picked) && ["state", "not connected", "bad"],
        ["flows", fabric.flows(picked)],
        ["static", number(staticFlows[picked]), "part"],
        ["unicast", number(unicastFlows[picked]), "part"],
        ["of groups", number(flows[picked] - staticFlows[picked] - unicastFlows[picked]), "part"],
        ["group entries", outOf(groupEntries[picked], groupBudgets[picked])],
      ]
    : [["address", fabric.addresses[picked - fabric.switches]]];
  const groups = (list, heading) => {
    const answer = answerFor(list);
    return html(
      "div",
      { id: list },
      html("h2", {}, heading + (answer ? `: ${plural(answer.matches, "group")}` : "")),
      html("div", { class: "rows" }, answer?.rows.map((row) => groupEntry(scene, row))),
      answer ? pager(scene, list, answer.matches) : note("No answer yet."),
    );
  };
  const ports = [...fabric.arcsFrom[picked]]
    .sort((a, b) => fabric.ports[a] - fabric.ports[b])
    .map((arc) =>
      row(
        () => pickNode(fabric.head(arc)),
        `${fabric.ports[arc]} → ${fabric.portName(arc ^ 1)}`,
        fabric.isDown(arc)
          ? html("span", { class: "bad" }, fabric.down.get(arc >> 1))
          : bytes && `${size(fabric.bytes(arc))} / ${size(fabric.bytes(arc ^ 1))}`,
      ),
    );
  show(
    html("dl", {}, facts(about)),
    fabric.isSwitch(picked)
      ? groups("entries", "Has entries for")
      : [groups("receives", "Receives"), groups("sends", "May send to")],
    html("h2", {}, bytes ? "Ports: bytes out / in" : "Ports"),
    html("div", { id: "ports", class: "rows" }, ports),
  );
}
