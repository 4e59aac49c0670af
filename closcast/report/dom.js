// Making elements, and bringing the page's up to date without replacing them.

// Strings among the children become text nodes, so no name is ever read as markup.
function element(namespace, tag, attributes, children) {
  const node = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.onclick = value;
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
function patchChildren(shown, wanted) {
  const [old, fresh] = [[...shown.childNodes], [...wanted.childNodes]];
  fresh.forEach((node, at) => {
    if (at >= old.length) shown.append(node);
    else if (old[at].nodeName === node.nodeName) patch(old[at], node);
    else old[at].replaceWith(node);
  });
  for (const surplus of old.slice(fresh.length)) surplus.remove();
}

function patch(shown, wanted) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (value === shown.getAttribute(name)) continue;
    if (value === null && shown.nodeName === "svg") continue;
    if (value === null) shown.removeAttribute(name);
    else if (name === "style") shown.style.cssText = value; // The policy forbids the attribute.
    else shown.setAttribute(name, value);
  }
  shown.onclick = wanted.onclick;
  patchChildren(shown, wanted);
}
