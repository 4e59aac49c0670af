// The documents of views.py, with the look-ups that drawing needs. Arc n leaves node ends[n].

class Fabric {
  constructor(overview) {
    Object.assign(this, overview.fabric);
    this.overview = overview;
    const named = ([link, why]) => [link, why === "down" ? "failed" : why];
    this.down = new Map(overview.down.map(named));
    this.offline = new Set(overview.offline);
    this.arcsFrom = this.names.map(() => []);
    this.ends.forEach((node, arc) => this.arcsFrom[node].push(arc));
    this.mostFlows = largest(overview.flows);
    this.sectionOf = new Map();
    for (const section of this.sections) {
      for (const node of section.rows.flat()) this.sectionOf.set(node, section);
    }
    for (let host = this.switches; host < this.names.length; host++) {
      this.sectionOf.set(host, this.sectionOf.get(this.head(this.arcsFrom[host][0])));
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

  // Of its budget. A table without one is never full.
  fullness(node) {
    return this.overview.flows[node] / (this.overview.flowBudgets[node] ?? Infinity);
  }

  // For ranking: without a budget, a table is compared with the largest.
  share(node) {
    return this.overview.flows[node] / (this.overview.flowBudgets[node] ?? (this.mostFlows || 1));
  }

  flows(node, separator = " / ") {
    return outOf(this.overview.flows[node], this.overview.flowBudgets[node], separator);
  }
}

// Where one packet of the picked group goes. With no view, nowhere.
class Walk {
  constructor(fabric, view) {
    this.arcs = summed(view?.arcGaps ?? []);
    this.members = view && membersOf(view);
    this.entries = new Set(this.members?.switches);
    this.senders = new Set(this.members?.senders);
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
    if (this.reached.has(host)) return "receiver";
    return this.senders.has(host) ? "sender" : "";
  }
}

function summed(gaps) {
  let sum = 0;
  return gaps.map((gap) => (sum += gap));
}

function membersOf({ senderGaps, receiverGaps, switchGaps }) {
  const senders = senderGaps && summed(senderGaps);
  return { senders, receivers: summed(receiverGaps), switches: summed(switchGaps) };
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
