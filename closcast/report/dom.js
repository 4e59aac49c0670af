// Making elements, and bringing the page's up to date without replacing them.

// Strings among the children become text nodes, so no name is ever read as markup.
function element(namespace, tag, attributes, children) {
  const node = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick" || name === "key") node[name] = value;
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child) node.append(child);
  return node;
}

const html = (tag, attributes, ...children) => element("1999/xhtml", tag, attributes, children);
const svg = (tag, attributes, ...children) => element("2000/svg", tag, attributes, children);
const byId = (id) => document.getElementById(id);
const classes = (...names) => names.filter(Boolean).join(" ");
const fill = (id, ...children) => patchChildren(byId(id), html("div", {}, ...children));

// An element that stays keeps its focus, its scrolling, its selection, and a click in progress.
// One with a `key` stays for as long as its key does, wherever it moves. The others go by place.
function patchChildren(shown, wanted) {
  const old = new Map(identified(shown));
  const fresh = identified(wanted).map(([id, node]) => {
    const kept = old.get(id);
    old.delete(id);
    if (kept) patch(kept, node);
    return kept ?? node;
  });
  for (const surplus of old.values()) surplus.remove();
  let next = shown.firstChild;
  for (const node of fresh) {
    // Moving an element would take its focus and selection away, so the others move around it.
    const isAhead = () => next?.compareDocumentPosition(node) === Node.DOCUMENT_POSITION_FOLLOWING;
    if (node === next || (isInUse(node) && isAhead())) next = node.nextSibling;
    else shown.insertBefore(node, next);
  }
}

function identified(parent) {
  const counts = new Map();
  return [...parent.childNodes].map((node) => {
    const kind = `${node.nodeName} ${node.key ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${counts.get(kind)} ${kind}`, node];
  });
}

function isInUse(node) {
  const { anchorNode, focusNode } = getSelection();
  return [document.activeElement, anchorNode, focusNode].some((own) => node.contains(own));
}

function patch(shown, wanted) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (value === shown.getAttribute(name)) continue;
    if (value === null && shown.nodeName === "svg") continue; // Its size is set afterwards.
    if (value === null) shown.removeAttribute(name);
    else if (name === "style")
      shown.style.cssText = value; // The policy forbids the attribute.
    else shown.setAttribute(name, value);
  }
  shown.onclick = wanted.onclick;
  patchChildren(shown, wanted);
}
