// A large fabric, folded: each section is a small grid with a cell for each of its switches, and
// the links between two sections are one line. Only the picked tree and a few failures show link by
// link. Where there is room, the cells show their switches' names.

const [NAMED_HEIGHT, MOST_NAMED_ROWS] = [22, 3];
const GAP_BETWEEN_ROWS = 30;
const MOST_FAILURES_DRAWN = 60;

class Folding {
  constructor(scene, open, width) {
    Object.assign(this, scene);
    this.open = open;
    this.cells = new Map();
    this.frames = new Map();
    const bands = [true, false].map((top) => this.band(top));
    this.width = Math.max(width, 24 * largest(bands.map((band) => band.length)));
    const below = this.placeBand(bands[0], 30);
    this.height = this.placeBand(bands[1], below + 90) + 32;
  }

  band(top) {
    return this.fabric.sections.filter((section) => section.top === top);
  }

  placeBand(band, top) {
    const room = this.width / band.length;
    const longest = largest(band.flatMap((section) => section.rows.map((row) => row.length)));
    const inner = room - Math.max(7, room / 6);
    const namedWidth = this.fabric.box + 2;
    const isNamed = longest <= MOST_NAMED_ROWS * Math.floor(inner / namedWidth);
    const smallest = isNamed ? namedWidth : Math.min(9, Math.max(4.4, inner / 7));
    const rows = Math.ceil(longest / Math.floor(inner / smallest));
    const columns = Math.ceil(longest / rows);
    const pitch = isNamed ? namedWidth : Math.min(22, inner / columns);
    const step = isNamed ? NAMED_HEIGHT : pitch;
    let bottom = top;
    band.forEach((section, i) => {
      const left = room * (i + 0.5) - (columns * pitch) / 2;
      let y = top + 3;
      for (const row of section.rows) {
        row.forEach((node, j) => {
          this.cells.set(node, {
            x: left + pitch * ((j % columns) + 0.5),
            y: y + step * (Math.floor(j / columns) + 0.5),
            pitch,
            step,
            isNamed,
          });
        });
        y += step * Math.ceil(row.length / columns) + GAP_BETWEEN_ROWS;
      }
      const height = y - GAP_BETWEEN_ROWS + 3 - top;
      this.frames.set(section, { x: left - 2, y: top, width: columns * pitch + 4, height });
      bottom = Math.max(bottom, top + height);
    });
    return bottom;
  }

  picture() {
    const { fabric, walk } = this;
    const between = (arc) => fabric.isSwitch(fabric.ends[arc]) && fabric.isSwitch(fabric.head(arc));
    const unused = [...fabric.linkStates.keys()].map((link) => 2 * link);
    const treeLine = (arc) =>
      this.line(arc, classes("tree thin", !walk.useful.has(fabric.head(arc)) && "stray"));
    const faulty = unused.filter((arc) => fabric.isFaulty(arc >> 1));
    const failures = groupBy(faulty, (arc) => this.lowerSection(arc));
    const drawn = [unused, faulty].find((arcs) => arcs.length <= MOST_FAILURES_DRAWN);
    return svg(
      "svg",
      {
        viewBox: `0 0 ${this.width} ${this.height}`,
        class: classes(walk.arcs.length && "has-tree"),
      },
      this.bundles(),
      fabric.sections.map((section) => this.frame(section, failures.get(section)?.length ?? 0)),
      drawn?.filter(between).map((arc) => this.line(arc, unusedLook(fabric, arc >> 1))),
      walk.arcs.filter(between).map(treeLine),
      [...this.cells.keys()].map((node) => this.cell(node)),
    );
  }

  lowerSection(arc) {
    const [a, b] = [arc, arc ^ 1].map((own) => this.fabric.sectionOf.get(this.fabric.ends[own]));
    return a?.top ? b : a;
  }

  bundles() {
    const { fabric } = this;
    const bundles = this.band(true).flatMap((top) => {
      const arcs = top.rows.flat().flatMap((node) => fabric.arcsFrom[node]);
      const byPod = groupBy(arcs, (arc) => fabric.sectionOf.get(fabric.head(arc)));
      return [...byPod].map(([pod, own]) => {
        const sum = (way) => own.reduce((total, arc) => total + fabric.load(arc ^ way), 0);
        const share = own.reduce((total, arc) => total + fabric.linkBusyness(arc >> 1), 0);
        const isFull = own.some((arc) => fabric.isFull(arc) || fabric.isFull(arc ^ 1));
        return { top, pod, links: own.length, ways: [sum(0), sum(1)], share, isFull };
      });
    });
    const busiest = largest(bundles.map((bundle) => bundle.share / bundle.links));
    const boldest = bundles.length > 300 ? 0.4 : 0.8;
    return bundles.map(({ top, pod, links, ways, share, isFull }) => {
      const [from, to] = [this.frames.get(top), this.frames.get(pod)];
      const [down, up] = ways.map(fabric.isMeasured ? rate : size);
      const about = `${top.name} – ${pod.name}\n${plural(links, "link")}: ${down} down, ${up} up`;
      const boldness = share / links / (fabric.isMeasured ? 1 : busiest || 1);
      return svg(
        "path",
        {
          class: classes("link busy", isFull && "full"),
          d: `M${from.x + from.width / 2},${from.y + from.height} L${to.x + to.width / 2},${to.y}`,
          style: {
            strokeWidth: boldest * (1 + 1.5 * boldness),
            strokeOpacity: boldest * (0.3 + 0.7 * boldness),
          },
        },
        svg("title", {}, about),
      );
    });
  }

  frame(section, failures) {
    const frame = this.frames.get(section);
    const x = frame.x + frame.width / 2;
    const roomy = this.width / this.band(section.top).length > 6 * section.name.length;
    const caption = roomy ? section.name : /^pod (\d+)$/.exec(section.name)?.[1];
    const about = section.name + (failures ? `\n${plural(failures, "faulty link")}` : "");
    const kind = classes("section folded", section === this.open && "open");
    const box = { ...frame, rx: 3, class: kind, onclick: () => this.openSection(section) };
    const bottom = frame.y + frame.height;
    return [
      svg("rect", box, svg("title", {}, about)),
      svg("text", { class: "caption", x, y: section.top ? frame.y - 5 : bottom + 13 }, caption),
      failures && svg("text", { class: "failures", x, y: bottom + 25 }, `×${failures}`),
    ];
  }

  line(arc, kind) {
    const [from, to] = [arc, arc ^ 1].map((own) => this.cells.get(this.fabric.ends[own]));
    return svg("path", {
      class: `link ${kind}`,
      d: `M${from.x},${from.y} L${to.x},${to.y}`,
      "pointer-events": "none",
    });
  }

  cell(node) {
    const { fabric, walk } = this;
    const { x, y, pitch, step, isNamed } = this.cells.get(node);
    const onTree = walk.reached.has(node);
    const roles = onTree ? fabric.arcsFrom[node].map((arc) => walk.role(fabric.head(arc))) : [];
    const kind = classes(
      "cell",
      onTree && "tree",
      walk.entries.has(node) && "entry",
      ["sender", "stray"].find((role) => roles.includes(role)),
      fabric.switchStates.has(node) && "offline",
      node === this.picked && "picked",
    );
    const gap = isNamed ? 4 : pitch > 8 ? 1.6 : 0.6;
    const [width, height, fullness] = [pitch - gap, step - gap, fabric.fullness(node)];
    const cell = svg(
      "rect",
      {
        class: kind,
        x: x - width / 2,
        y: y - height / 2,
        width,
        height,
        rx: height / 6,
        fill: tableColour(0.08 + 0.92 * fullness),
        onclick: () => this.pickNode(node),
      },
      svg("title", {}, `${fabric.names[node]}\n${aboutSwitch(fabric, node)}`),
    );
    const isLight = onTree || (fullness > 0.72 && !walk.arcs.length);
    const label = { class: classes(isLight && "light"), x, y: y + 3.5 };
    return [cell, isNamed && svg("text", label, labelOf(fabric, node))];
  }
}
