// The side panel's panes: all about the picked group, and about the picked switch or host.

const MOST_NAMED = 24;
const HOST_LISTS = {
  delivered: "Receives",
  partly: "From some senders only",
  refused: "Refused",
  missed: "Not reached",
  stray: "Stray",
};

// Its key lets another group or node start at the top.
function showDetail(id, close, name, ...body) {
  const button = html("button", { class: "close", "aria-label": "Close", onclick: close }, "×");
  byId(id).hidden = name === null;
  fill(id, html("div", { key: name, class: "pane" }, button, html("h3", {}, name), ...body));
}

function showGroup(scene) {
  const { fabric, walk, view, picks, panes, pickGroup } = scene;
  const name = view?.row[0] ?? picks.get("group");
  const show = (...body) => showDetail("group-detail", () => pickGroup(null), name, ...body);
  if (view === undefined) return show(note("No answer yet."));
  if (view === null) {
    const [problem] = fabric.overview.problems.find(([, group]) => group === name) ?? [];
    return show(note(problem ?? "There is no such group."));
  }
  const [, address, , encoding] = view.row;
  const { senders, receivers, switches } = walk.members;
  const named = (list, nodes) => nodeNames(scene, panes.group, list, nodes);
  const { measured, entryCounts } = view;
  const walked = walk.sender !== null;
  const entries = number(entryCounts.reduce((sum, count) => sum + count, 0));
  show(
    verdict(scene),
    html(
      "dl",
      {},
      facts([
        fabric.isMeasured &&
          !view.refused && ["measured", rateOf(measured), measured?.isOver && "bad"],
        view.rate && ["rate", rate(view.rate) + (measured?.isOver ? ", exceeded" : "")],
        view.refused && ["refused", view.refused, "bad"],
        view.waiting && ["a change waits", view.waiting, "warn"],
        view.missed && ["not reached", named("missed", view.missed), "bad"],
        view.partly && ["cut off from a sender", named("partly", view.partly), "bad"],
        view.together && ["not apart", view.together, "bad"],
        address && ["address", address],
        !view.refused && ["encoding", encoding + (view.private ? ", private" : "")],
        ["senders", senders ? named("senders", senders) : "any host"],
        ["receivers", named("receivers", receivers)],
        view.weight !== 1 && ["weight", String(Number(view.weight.toPrecision(3)))],
        view.apartFrom && ["apart from", view.apartFrom.join(", ")],
        !view.refused && ["table entries", entries + sharing(view.sharers)],
        !view.refused && ["entries on", named("switches", switches)],
        walked && senders?.length !== 1 && ["tree drawn from", fabric.names[walk.sender]],
        walked && ["link crossings", number(walk.arcs.length)],
        walked && ["strays", named("strays", view.strays), view.strays.length && "warn"],
      ]),
    ),
    !view.refused &&
      !view.arcGaps &&
      note("This report has room only for the trees of heavier groups."),
  );
}

const sharing = (sharers) => (sharers > 1 ? `, shared by ${number(sharers)} groups` : "");

function nodeNames({ fabric, pickNode }, pane, list, nodes) {
  const page = pane.page(list, nodes, MOST_NAMED);
  const names = page.items.map((node, at) => {
    const [name, onclick] = [fabric.names[node], () => pickNode(node)];
    const comma = at < page.items.length - 1 && ", ";
    const button = html("button", { class: "name", onclick }, name);
    return html("span", { key: name, class: "unbroken" }, button, comma);
  });
  return nodes.length ? [names, pager(pane, list, page)] : "none";
}

// Why the picked host does or does not get the picked group. The daemon's is that of `trace`.
function verdict(scene) {
  const { fabric, view, picked } = scene;
  if (picked === null || fabric.isSwitch(picked)) return null;
  const host = fabric.names[picked];
  const found = fabric.isMeasured ? view.verdict : { host, ...reportedVerdict(scene) };
  if (found?.host !== host) return null;
  const from = found.sender ? ` from ${found.sender}` : "";
  const [lead, why] =
    found.sender === host
      ? [`${host} sends this group`, ""]
      : [`${host} ${found.copies ? "gets" : "does not get"} it${from}`, `: ${found.why}`];
  const kind = classes("verdict", (found.copies || found.sender === host) && "gets");
  return html("p", { class: kind }, html("strong", {}, lead), why);
}

function reportedVerdict({ fabric, view, walk, picked }) {
  const deadLink = (host) =>
    fabric.arcsFrom[host].every((arc) => fabric.isDown(arc)) &&
    `the link ${fabric.linkName(fabric.arcsFrom[host][0] >> 1)} is down`;
  const { senders } = walk.members;
  const cause = deadLink(picked) || (senders?.every(deadLink) && deadLink(senders[0]));
  if (senders?.every((sender) => sender === picked)) return { sender: fabric.names[picked] };
  const verdicts = {
    delivered: { copies: 1, why: "a receiver" },
    partly: { sender: "every sender", why: "cut off: no live path leads there from some" },
    refused: { why: view.refused },
    missed: { why: view.waiting ?? `cut off: ${cause || "no live path leads there"}` },
    stray: { copies: 1, why: `a stray: not a member, but under ${view.row[3]} it shares a rule` },
  };
  return verdicts[fateOf(walk.members, view, picked)] ?? { why: "not a member" };
}

function showNode(scene) {
  const { fabric, picked, pickNode } = scene;
  const show = (...body) =>
    showDetail("node-detail", () => pickNode(null), fabric.names[picked] ?? null, ...body);
  if (picked === null) return show();
  const arcs = [...fabric.arcsFrom[picked]].sort((a, b) => fabric.ports[a] - fabric.ports[b]);
  show(
    fabric.isSwitch(picked) ? aboutTable(scene) : aboutHost(scene),
    !scene.panes.node.answer && note("No answer yet."),
    html("h2", {}, "Ports"),
    html(
      "div",
      { key: "ports", id: "ports" },
      arcs.map((arc) => port(scene, arc)),
    ),
  );
}

function groupList(scene, list, heading, { always = false, small = () => null } = {}) {
  const pane = scene.panes.node;
  const page = pane.answer?.[list];
  if (!page || !(page.matches || always)) return null;
  const rows = page.items.map((item) => groupEntry(scene, item, small(item)));
  return html(
    "div",
    { key: list, id: list },
    html("h2", {}, `${heading}: ${plural(page.matches, "group")}`),
    listing(pane, list, page, rows),
  );
}

function aboutTable(scene) {
  const { fabric, picked } = scene;
  const { groupEntries, groupBudgets, flows, unicastFlows, staticFlows, lacks } = fabric.overview;
  const [state, isFull] = [fabric.switchStates.get(picked), fabric.full.has(picked)];
  const lacking = new Map(lacks).get(picked);
  const about = facts([
    state && ["state", `it ${state}`, "bad"],
    ["flows", fabric.flows(picked) + (isFull ? ", full" : ""), isFull && "bad"],
    ["static", number(staticFlows[picked]), "part"],
    ["unicast", number(unicastFlows[picked]), "part"],
    ["of groups", number(flows[picked] - staticFlows[picked] - unicastFlows[picked]), "part"],
    ["group entries", outOf(groupEntries[picked], groupBudgets[picked])],
    lacking && ["lacks", lacking.join(", "), "warn"],
  ]);
  const small = ({ entries, sharers }) =>
    plural(entries ?? 0, "entry", "entries") + sharing(sharers);
  return [
    html("dl", {}, about),
    groupList(scene, "refused", "Has no room for"),
    groupList(scene, "entries", "Has entries for", { always: true, small }),
  ];
}

function aboutHost(scene) {
  const { fabric, picked, panes } = scene;
  const joins = panes.node.answer?.joins ?? [];
  const join = ([address, why]) => html("p", { key: address, class: "join" }, `${address}: ${why}`);
  const { unwalked } = fabric.overview;
  // The lists after the first may lie out of view, so their lengths also stand at the top.
  const lengths = Object.keys(HOST_LISTS).map((list) => panes.node.answer?.[list].matches);
  const counts = Object.values(HOST_LISTS).map((heading, at) => {
    const isShown = at ? lengths[at] : lengths.slice(1).some(Boolean);
    return isShown && [heading.toLowerCase(), plural(lengths[at], "group"), at > 0 && "bad"];
  });
  counts.push(joins.length && ["not served", plural(joins.length, "join"), "bad"]);
  return [
    html("dl", {}, facts([["address", fabric.addressesOf(picked).join(", ")], ...counts])),
    Object.entries(HOST_LISTS).map(([list, heading]) =>
      groupList(scene, list, heading, { always: list === "delivered" }),
    ),
    unwalked && note(`Strays of the ${plural(unwalked, "lightest group")} are not counted.`),
    joins.length &&
      html(
        "div",
        { key: "joins", id: "joins" },
        html("h2", {}, `Not served: ${plural(joins.length, "join")}`),
        paged(panes.node, "joins", joins, join),
      ),
    groupList(scene, "sends", "May send to", { always: true }),
  ];
}

function port({ fabric, pickNode }, arc) {
  const state = fabric.linkState(arc >> 1);
  const way = (name, own) => {
    const texts = [name, fabric.aboutArc(own)].map((text) => html("span", {}, text));
    return html("div", { class: "way" }, texts[0], loadBar(fabric, own), texts[1]);
  };
  return html(
    "div",
    { key: arc, class: "port" },
    row(
      () => pickNode(fabric.head(arc)),
      `${fabric.ports[arc]} → ${fabric.portName(arc ^ 1)}`,
      state && html("span", { class: "bad" }, state),
    ),
    !fabric.isDown(arc) && [way("out", arc), way("in", arc ^ 1)],
  );
}
