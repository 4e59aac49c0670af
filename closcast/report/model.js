// The documents of views.py, with the look-ups that drawing needs. Arc n leaves node ends[n].

const LEAST_BUSY = 1e6; // Bits a second. The daemon's own probes must not look like a load.
const HARMLESS = ["drained", "spare", "unknown", "in use"];

class Fabric {
  constructor(view) {
    Object.assign(this, view);
    this.arcsFrom = this.names.map(() => []);
    this.ends.forEach((node, arc) => this.arcsFrom[node].push(arc));
    this.index = new Map(this.names.map((name, node) => [name, node]));
    this.sectionOf = new Map();
    for (const section of this.sections) {
      for (const node of section.rows.flat()) this.sectionOf.set(node, section);
    }
    for (let host = this.switches; host < this.names.length; host++) {
      this.sectionOf.set(host, this.sectionOf.get(this.head(this.arcsFrom[host][0])));
    }
  }

  // The wiring seldom changes. All else does.
  follow(overview) {
    this.overview = overview;
    this.linkStates = new Map(overview.linkStates);
    this.switchStates = new Map(overview.switchStates);
    this.reserved = new Map(overview.reserved);
    this.refusing = new Set(overview.refusers.map(([node]) => node));
    this.full = new Set([...overview.full, ...this.refusing]);
    this.mostFlows = largest(overview.flows);
    this.isMeasured = "fullAt" in overview;
    this.mostLoad = Math.max(largest(overview.load), this.isMeasured ? LEAST_BUSY : 1);
    return this;
  }

  isSwitch(node) {
    return node < this.switches;
  }
  head(arc) {
    return this.ends[arc ^ 1];
  }
  addressesOf(node) {
    return [this.addresses, this.ipv6].map((own) => own[node - this.switches]).filter(Boolean);
  }
  isDown(arc) {
    return this.linkStates.get(arc >> 1)?.includes("in use") === false;
  }
  // Not just drained, a bond's spare, or out of the daemon's sight.
  isFaulty(link) {
    return this.linkStates.get(link)?.some((state) => !HARMLESS.includes(state)) ?? false;
  }
  linkState(link) {
    return this.linkStates.get(link)?.join(", ");
  }

  // Bits a second as the daemon has measured them, or the bytes that a report predicts.
  load(arc) {
    return this.overview.load[arc] ?? 0;
  }
  loadText(arc) {
    if (!this.isMeasured) return size(this.load(arc));
    return this.overview.load[arc] === null ? "not measured" : rate(this.load(arc));
  }

  // What a direction's load is drawn against: the link's own rate, or else the busiest direction.
  scale(arc) {
    return (this.isMeasured && this.rates[arc >> 1]) || this.mostLoad;
  }
  busyness(arc) {
    return Math.min(1, this.load(arc) / this.scale(arc));
  }
  linkBusyness(link) {
    return Math.max(this.busyness(2 * link), this.busyness(2 * link + 1));
  }
  isFull(arc) {
    return this.load(arc) >= this.overview.fullAt * (this.rates[arc >> 1] ?? Infinity);
  }
  aboutArc(arc) {
    const [own, reserved] = [this.rates[arc >> 1], this.reserved.get(arc)];
    const of = own ? ` of ${rate(own)}` : "";
    const measured = this.isMeasured && this.overview.load[arc] !== null;
    return [
      this.loadText(arc) + (measured ? of : ""),
      reserved && `${rate(reserved)} reserved${measured ? "" : of}`,
      this.isFull(arc) && "full",
    ]
      .filter(Boolean)
      .join(", ");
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
    this.reached = new Set(this.arcs.map((arc) => fabric.head(arc)));
    const unreached = view?.arcGaps && view.partly?.filter((host) => !this.reached.has(host));
    this.missed = new Set([...(view?.missed ?? []), ...(unreached ?? [])]);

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

// As fates.py has it, but from a group's view. Null for a host that has nothing to do with it.
function fateOf({ senders, receivers }, { refused, missed, partly, strays }, host) {
  if (!receivers.includes(host)) return strays?.includes(host) ? "stray" : null;
  if (senders?.every((sender) => sender === host)) return null;
  if (refused) return "refused";
  return missed?.includes(host) ? "missed" : partly?.includes(host) ? "partly" : "delivered";
}

// An IPv6 address in its one standard spelling, or else the text as it is.
function standard(text) {
  const url = `http://[${text}]/`;
  return /^[\w:.]+$/.test(text) && URL.canParse(url) ? new URL(url).hostname.slice(1, -1) : text;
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
const plural = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
const size = (bytes) => scaled(bytes, "B");
const rate = (bits) => scaled(bits, "bit/s");

function outOf(used, budget, separator = " / ") {
  return budget === null ? number(used) : number(used) + separator + number(budget);
}

function scaled(amount, unit) {
  const rounded = Number(amount.toPrecision(3));
  const power = Math.max(0, Math.min(5, Math.floor(Math.log10(rounded || 1) / 3)));
  const prefix = ["", "k", "M", "G", "T", "P"][power];
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${prefix}${unit}`;
}
