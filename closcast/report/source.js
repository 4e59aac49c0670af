// Where the documents come from: the page's own parts, or the daemon that served it. Both answer
// the same four questions, which views.py and listing.py describe.

const [LISTED, INEXACT] = [50, 3];
const [LEAST_PATIENCE, MOST_PATIENCE] = [5000, 40_000]; // Milliseconds.
const SILENT = "the daemon does not answer";

class Report {
  live = false;

  constructor(parts) {
    this.parts = parts;
    this.whole = this.unpack(0);
  }

  unpack(part) {
    const text = atob(this.parts[part].textContent);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    return new Response(unpacked).json();
  }

  overview() {
    return this.whole;
  }

  async search({ text, refused }, pages) {
    const { rows, fabric } = await this.whole;
    const [part, address, by] = [text.toLowerCase(), standard(text), fabric.names.indexOf(refused)];
    const isKept = (row) => row[3] === "refused" && (!refused || row[4] === by);
    const lists = { results: [], hidden: [] };
    for (const row of rows) {
      if (!(row[0].toLowerCase().includes(part) || row[1].includes(part) || row[1] === address))
        continue;
      const match = matchOf(text, address, row[0], [row[1]]);
      const isShown = refused === null || match < INEXACT || isKept(row);
      lists[isShown ? "results" : "hidden"].push({ row, rank: match });
    }
    return pagesOf(lists, pages);
  }

  async node({ name }, pages) {
    const { rows, fabric } = await this.whole;
    const node = fabric.names.indexOf(name);
    const lists = { entries: [], sends: [] };
    for (const fate of ["delivered", "partly", "refused", "missed", "stray"]) lists[fate] = [];
    (await (this.views ??= this.readViews())).forEach(([members, view], at) => {
      const row = rows[at];
      if (node < fabric.switches) {
        const [entries, sharers] = [view.entryCounts[members.switches.indexOf(node)], view.sharers];
        if (entries) lists.entries.push({ row, entries, sharers, rank: -entries / (sharers ?? 1) });
        if (row[4] === node) lists.refused.push({ row });
      } else {
        lists[fateOf(members, view, node)]?.push({ row });
        if (members.senders?.includes(node) ?? true) lists.sends.push({ row });
      }
    });
    return pagesOf(lists, pages);
  }

  // Without their trees, which would fill the memory.
  async readViews() {
    const views = [];
    for (let part = 1; part < this.parts.length; part++) {
      for (const view of await this.unpack(part)) {
        const { refused, missed, partly, strays, entryCounts, sharers } = view;
        views.push([membersOf(view), { refused, missed, partly, strays, entryCounts, sharers }]);
      }
    }
    return views;
  }

  async group({ name }) {
    const { rows, groupsInAPart } = await this.whole;
    const [named, address] = [rows.findIndex((row) => row[0] === name), standard(name)];
    const at = named < 0 ? rows.findIndex((row) => row[1] === address) : named;
    if (at < 0) return null;
    const part = await this.unpack(1 + Math.floor(at / groupsInAPart));
    return { ...part[at % groupsInAPart], row: rows[at] };
  }
}

// How well a name and its addresses match a search, from 0 for the very same name to INEXACT.
function matchOf(text, address, name, addresses) {
  if (name === text) return 0;
  if (addresses.includes(address)) return 1;
  return name.toLowerCase() === text.toLowerCase() ? 2 : INEXACT;
}

// The wanted page, or the last if the list has become shorter.
function pageOf(items, wanted = 0, each = LISTED) {
  const page = Math.max(0, Math.min(wanted, Math.ceil(items.length / each) - 1));
  return { matches: items.length, page, each, items: items.slice(page * each, (page + 1) * each) };
}

function pagesOf(lists, pages) {
  const byRank = (a, b) => (a.rank ?? 0) - (b.rank ?? 0);
  return Object.fromEntries(
    Object.entries(lists).map(([list, items]) => [list, pageOf(items.sort(byRank), pages[list])]),
  );
}

class Daemon {
  live = true;
  patience = LEAST_PATIENCE;
  cost = 0; // The milliseconds that the daemon has worked for this page.
  waits = new Set(); // For each open question, when it was asked.

  async ask(what, query, pages = {}) {
    const fields = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null));
    for (const [list, page] of Object.entries(pages)) fields.append("page", `${list}:${page}`);
    const token = sessionStorage.getItem("token");
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const options = { headers, signal: AbortSignal.timeout(this.patience) };
    const wait = { since: Date.now() };
    this.waits.add(wait);
    const silent = (error) => {
      // An answer that needs longer gets longer, and a connection that is dead is soon given up.
      if (error.name === "TimeoutError") this.patience = Math.min(MOST_PATIENCE, 2 * this.patience);
      throw new Error(SILENT);
    };
    try {
      const response = await fetch(`report/${what}?${fields}`, options).catch(silent);
      if (response.status === 401) throw new Error("add #token=… to this page's address");
      if (!response.ok) {
        const { detail } = await response.json().catch(() => ({}));
        throw new Error(detail ?? `the daemon answers with error ${response.status}`);
      }
      this.cost += Number(/dur=([\d.]+)/.exec(response.headers.get("Server-Timing"))?.[1] ?? 0);
      return await response.json().catch(silent);
    } finally {
      this.waits.delete(wait);
    }
  }

  overview = (query) => this.ask("overview", query);
  search = (query, pages) => this.ask("search", query, pages);
  node = (query, pages) => this.ask("node", query, pages);
  group = (query) => this.ask("group", query);
}
