// The parts that the panes are made of: facts, rows, bars, and lists that have pages.

function facts(entries) {
  return entries
    .filter(Boolean)
    .map(([term, value, kind]) => [
      html("dt", { key: term, class: kind === "part" && kind }, term),
      html("dd", { key: term, class: kind || "" }, value),
    ]);
}

const note = (...children) => html("p", { class: "note" }, children);
const percent = (share) => ({ width: `${100 * Math.min(1, share)}%` });
const bar = (share, kind, ...marks) =>
  html("span", { class: classes("bar", kind) }, html("i", { style: percent(share) }), marks);

// One direction of a link. A tick marks what is reserved, where the bar is the link's own rate.
function loadBar(fabric, arc) {
  const reserved = fabric.isMeasured && fabric.reserved.get(arc) / fabric.rates[arc >> 1];
  const tick =
    Number.isFinite(reserved) && html("b", { class: "reserved", style: percent(reserved) });
  return bar(fabric.busyness(arc), classes("load", fabric.isFull(arc) && "full"), tick);
}

function row(onclick, name, ...rest) {
  const cells = [name, ...rest].map((cell) =>
    typeof cell === "string" ? html("span", { title: cell }, cell) : cell,
  );
  return html("button", { key: name, class: "row", onclick }, cells);
}

function entry(name, small, tag, kind, onclick) {
  return html(
    "button",
    { key: `${kind.split(" ")[0]} ${name}`, class: classes("row", kind), onclick },
    html("span", { title: name }, name, html("small", {}, small)),
    tag,
  );
}

const tag = (text, kind) => html("span", { class: classes("tag", kind) }, text);

// On a live page its tag is its rate, and in a report its encoding.
function groupEntry({ view, pickGroup }, { row, measured }, small = null) {
  const [name, address, receivers, encoding, refuser, cutOff] = row;
  const troubles = [
    cutOff && `${number(cutOff)} cut off`,
    refuser !== null && encoding !== "refused" && "a change waits",
  ];
  const label = measured === undefined || encoding === "refused" ? encoding : rateOf(measured);
  const look = encoding === "refused" || measured?.isOver ? "bad" : measured?.rate && "busy";
  const kind = classes("group", name === view?.row[0] && "picked");
  small ??= [
    troubles.map((text) => text && [html("span", { class: "bad" }, text), " · "]),
    [address, plural(receivers, "receiver")].filter(Boolean).join(" · "),
  ];
  return entry(name, small, tag(label, look), kind, () => pickGroup(name));
}

function rateOf(measured) {
  if (!measured) return "not measured";
  return measured.rate ? rate(measured.rate) + (measured.sharers > 1 ? ", shared" : "") : "idle";
}

// A page of a list, from `pageOf` or the daemon. Another page starts at its top, by its key.
function listing(pane, list, page, rows) {
  const key = JSON.stringify([pane.subject, page.page]);
  return [html("div", { key, class: "rows" }, rows), pager(pane, list, page)];
}

function paged(pane, list, items, rowOf) {
  const page = pane.page(list, items);
  return listing(pane, list, page, page.items.map(rowOf));
}

function pager(pane, list, { matches, page, each = LISTED }) {
  const [first, last] = [page * each + 1, Math.min(matches, (page + 1) * each)];
  const turn = (label, to, usable) =>
    html("button", { disabled: !usable && "", onclick: () => pane.turn(list, to) }, label);
  return (
    matches > each &&
    html(
      "div",
      { class: "pager" },
      turn("‹ Previous", page - 1, page > 0),
      html("span", {}, `${number(first)}–${number(last)} of ${number(matches)}`),
      turn("Next ›", page + 1, last < matches),
    )
  );
}
