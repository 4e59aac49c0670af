// When to ask a daemon again, and saying truthfully how fresh the picture is.

const [POLL, RETRY, OVERDUE, FRESH, TICK] = [2000, 500, 2500, 5000, 250]; // Milliseconds.
const [DAEMON_SHARE, BROWSER_SHARE] = [0.1, 0.25]; // The most of their time that polling takes.

class Poller {
  asOf = null; // When the overview in the picture arrived.
  error = null;

  // `refresh` asks for everything, draws it, and gives `asOf` and how long the drawing took.
  constructor(source, refresh) {
    Object.assign(this, { source, refresh });
    if (!source.live) return;
    setInterval(() => this.showStatus(), TICK);
    document.addEventListener("visibilitychange", () => this.poll());
  }

  async poll() {
    if (this.isAsking) return;
    clearTimeout(this.timer);
    this.showStatus();
    if (document.hidden && this.asOf) return;
    let pause = RETRY;
    const cost = this.source.cost;
    this.isAsking = true;
    try {
      const { asOf, drawing } = await this.refresh();
      [this.asOf, this.error] = [asOf, null];
      pause = Math.max(
        POLL,
        (this.source.cost - cost) / DAEMON_SHARE,
        Math.min(drawing / BROWSER_SHARE, FRESH),
      );
    } catch (error) {
      this.error = error.message;
    }
    this.isAsking = false;
    this.showStatus();
    if (this.source.live) this.timer = setTimeout(() => this.poll(), pause);
  }

  // By the wall clock, which goes on while a laptop sleeps.
  showStatus() {
    const [now, { live, waits = [] }] = [Date.now(), this.source];
    const isOverdue = [...waits].some(({ since }) => now - since > OVERDUE);
    const fault = isOverdue ? SILENT : this.error;
    const age = live && this.asOf ? now - this.asOf : 0;
    const isLate = age > FRESH;
    byId("status").className = fault ? "bad" : isLate ? "late" : "";
    fill("status", fault ?? (live && this.asOf && (isLate ? "delayed" : "live")));
    fill("age", age && (fault || isLate) && `This picture is ${Math.round(age / 1000)} s old.`);
    document.body.classList.toggle("stale", Boolean(fault));
    const isBlank = Boolean(fault) && !this.asOf && !byId("pictures").firstChild;
    document.body.classList.toggle("blank", isBlank);
    byId("reason").hidden = !isBlank;
    fill("reason", isBlank && `${fault}.`);
  }
}
