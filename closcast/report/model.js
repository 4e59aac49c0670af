// The documents of views.py, with the look-ups that drawing needs. Arc n leaves node ends[n].

class Fabric {
  constructor(overview) {
    Object.assign(this, overview.fabric);
    this.overview = overview;
    this.down = new Set(overview.down);
    this.offline = new Set(overview.offline);
    this.arcsFrom = this.names.map(() => []);
    this.ends.forEach((node, arc) => this.arcsFrom[node].push(arc));
    this.mostFlows = largest(overview.flows);
    this.blockOf = new Map();
    for (const block of this.blocks) {
      for (const node of block.rows.flat()) this.blockOf.set(node, block);
    }
    for (let host = this.switches; host < this.names.length; host++) {
      this.blockOf.set(host, this.blockOf.get(this.head(this.arcsFrom[host][0])));
    }
  }

  isSwitch(node) {
    return node < this.switches;
  }
  head(arc) {
    return this.ends[arc ^ 1];
  }
  isDown(arc) {
    return this.down.has(arc >> 1);
  }
  bytes(arc) {
    return this.overview.bytes?.[arc] ?? 0;
  }
  linkBytes(link) {
    return this.bytes(2 * link) + this.bytes(2 * link + 1);
  }
  portName(arc) {
    return `${this.names[this.ends[arc]]}:${this.ports[arc]}`;
  }
  linkName(link) {
    return `${this.portName(2 * link)} – ${this.portName(2 * link + 1)}`;
  }

  // Without a budget, a table is compared with the largest.
  fullness(node) {
    return this.overview.flows[node] / (this.overview.flowBudgets[node] ?? (this.mostFlows || 1));
  }

  flows(node, separator = " / ") {
    return outOf(this.overview.flows[node], this.overview.flowBudgets[node], separator);
  }
}

// Where one packet of the picked group goes. With no view, nowhere.
class Walk {
  constructor(fabric, view) {
    let arc = 0;
    this.arcs = (view?.arcGaps ?? []).map((gap) => (arc += gap));
    this.sender = view?.sender ?? null;
    this.strays = new Set(view?.strays);
    this.missed = new Set(view?.missed);
    this.reached = new Set(this.arcs.map((arc) => fabric.head(arc)));

    // An arc is of use if a receiver lies beyond it. The others carry only strays.
    const into = groupBy(this.arcs, (arc) => fabric.head(arc));
    const isReceiver = (node) => !fabric.isSwitch(node) && !this.strays.has(node);
    this.useful = new Set([...this.reached].filter(isReceiver));
    for (const node of this.useful) {
      for (const arc of into.get(node) ?? []) this.useful.add(fabric.ends[arc]);
    }
  }

  role(host) {
    if (host === this.sender) return "sender";
    if (this.strays.has(host)) return "stray";
    if (this.missed.has(host)) return "missed";
    return this.reached.has(host) ? "receiver" : "";
  }
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const range = (count) => Array.from({ length: count }, (_, i) => i);
const number = new Intl.NumberFormat("en").format;
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function outOf(used, budget, separator = " / ") {
  return budget === null ? number(used) : number(used) + separator + number(budget);
}

function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log10(bytes || 1) / 3));
  const unit = ["B", "kB", "MB", "GB", "TB", "PB"][power];
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${unit}`;
}

// Strings among the children become text nodes, so no name is ever read as markup.
function element(namespace, tag, attributes, children) {
  const node = document.createElementNS(`http://www.w3.org/${namespace}`, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.onclick = value;
    else if (name === "style") Object.assign(node.style, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

const html = (tag, attributes, ...children) => element("1999/xhtml", tag, attributes, children);
const svg = (tag, attributes, ...children) => element("2000/svg", tag, attributes, children);
const byId = (id) => document.getElementById(id);
const classes = (...names) => names.filter(Boolean).join(" ");
