// Where the documents come from: the page's own parts, or the daemon that served it. Both answer
// the same three questions, which views.py and listing.py describe.

const LISTED = 50;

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

  async groups({ search = "", only = "", node = "", page = 0 }) {
    const { rows, fabric } = await this.whole;
    const wanted = search.toLowerCase();
    const isKept = await this.filter(only, fabric.names.indexOf(node));
    const exact = ([name, address]) => name === search || address === search;
    const found = rows.filter(
      (row, at) =>
        isKept(row, at) && (row[0].toLowerCase().includes(wanted) || row[1].includes(wanted)),
    );
    found.sort((a, b) => exact(b) - exact(a));
    return { rows: found.slice(page * LISTED, (page + 1) * LISTED), matches: found.length };
  }

  async filter(only, node) {
    if (!only) return () => true;
    if (only === "refused") return (row) => row[3] === "refused" && (node < 0 || row[4] === node);
    const members = await (this.members ??= this.readMembers());
    const key = { receives: "receivers", sends: "senders", entries: "switches" }[only];
    return (_, at) => members[at][key]?.includes(node) ?? true; // No senders: any host may send.
  }

  async readMembers() {
    const members = [];
    for (let part = 1; part < this.parts.length; part++) {
      for (const view of await this.unpack(part)) members.push(membersOf(view));
    }
    return members;
  }

  async group(wanted) {
    const { rows, groupsInAPart } = await this.whole;
    const named = rows.findIndex((row) => row[0] === wanted);
    const at = named < 0 ? rows.findIndex((row) => row[1] === wanted) : named;
    if (at < 0) return null;
    const part = await this.unpack(1 + Math.floor(at / groupsInAPart));
    return { ...part[at % groupsInAPart], row: rows[at] };
  }
}

class Daemon {
  live = true;
  patience = 30_000;

  async ask(what, query) {
    const token = sessionStorage.getItem("token");
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const options = { headers, signal: AbortSignal.timeout(this.patience) };
    const silent = () => Promise.reject(new Error(SILENT));
    const url = `report/${what}?${new URLSearchParams(query)}`;
    const response = await fetch(url, options).catch(silent);
    if (response.status === 401) throw new Error("add #token=… to this page's address");
    if (!response.ok) throw new Error(`the daemon answers with error ${response.status}`);
    return response.json().catch(silent);
  }

  overview() {
    return this.ask("overview", {});
  }

  groups(query) {
    return this.ask("groups", query);
  }

  group(name) {
    return this.ask("group", { name });
  }
}

const SILENT = "the daemon does not answer";
