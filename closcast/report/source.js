// Where the documents come from: the page's own parts, or the daemon that served it.

const LISTED = 100;

class Report {
  live = false;

  constructor(parts) {
    this.parts = parts;
    this.whole = this.unpack(0);
  }

  unpack(part) {
    const bytes = Uint8Array.from(atob(this.parts[part].textContent), (c) => c.charCodeAt(0));
    const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    return new Response(unpacked).json();
  }

  async overview(search) {
    const whole = await this.whole;
    const wanted = search.toLowerCase();
    const exact = ([name, address]) => name === search || address === search;
    const found = whole.rows.filter(
      ([name, address]) => name.toLowerCase().includes(wanted) || address.includes(wanted),
    );
    const rows = found.sort((a, b) => exact(b) - exact(a)).slice(0, LISTED);
    return { ...whole, rows, matches: found.length };
  }

  async group(name) {
    const { rows, groupsInAPart } = await this.whole;
    const at = rows.findIndex((row) => row[0] === name);
    if (at < 0) return null;
    const part = 1 + Math.floor(at / groupsInAPart);
    const view = part < this.parts.length ? (await this.unpack(part))[at % groupsInAPart] : {};
    return { ...view, row: rows[at] };
  }
}

class Daemon {
  live = true;

  constructor(token) {
    this.headers = token ? { Authorization: `Bearer ${token}` } : {};
  }

  ask(what, query) {
    return fetch(`report/${what}?${new URLSearchParams(query)}`, { headers: this.headers });
  }

  async overview(search) {
    const response = await this.ask("overview", { search }).catch(() => {
      throw new Error("the daemon does not answer");
    });
    if (response.status === 401) throw new Error("add #token=… to this page's address");
    if (!response.ok) throw new Error(`the daemon answers with error ${response.status}`);
    return response.json();
  }

  async group(name) {
    const response = await this.ask("group", { name });
    return response.ok ? response.json() : null;
  }
}
