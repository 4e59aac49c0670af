// The picture of a whole fabric, or of one section of it, at the places that layout.py gave.

const HALF_BOX = 15;
const MOST_LINKS = 6000;
const [TREE_STEP, TREE_ROW] = [28, 46];

function tableColour(fullness) {
  const stops = [
    [238, 248, 245],
    [127, 203, 189],
    [11, 107, 104],
  ];
  const at = 2 * Math.min(fullness, 0.9999);
  const [from, to] = stops.slice(Math.floor(at));
  return `rgb(${from.map((value, i) => Math.round(value + (to[i] - value) * (at % 1)))})`;
}

class Drawing {
  // `scene` holds the fabric, the picked group's walk, the picked node, and what a click does.
  constructor(scene, section = null) {
    Object.assign(this, scene);
    this.section = section;
    this.shown = (node) => !section || this.fabric.sectionOf.get(node) === section;
  }

  picture() {
    const { fabric, section } = this;
    const nodes = range(fabric.names.length).filter(this.shown);
    const top = section ? fabric.y[section.rows[0][0]] - 34 : 0;
    const bottom = section?.top ? top + 84 : fabric.height;
    const [left, width] = section ? [section.left - 2, section.width + 4] : [0, fabric.width];
    const frame = [left, top, width, bottom - top];
    const pods = section ? [section] : fabric.sections.filter((own) => own.rows.length > 1);
    return svg(
      "svg",
      { viewBox: frame.join(" "), class: classes(this.walk.arcs.length && "has-tree") },
      pods.map((pod) => this.backdrop(pod, bottom)),
      this.links(nodes),
      this.tree(),
      nodes.map((node) => (fabric.isSwitch(node) ? this.switch(node) : this.host(node))),
    );
  }

  backdrop(section, bottom) {
    const { left, width, name } = section;
    const y = this.fabric.y[section.rows[0][0]] - 28;
    return [
      svg("rect", { class: "section", x: left, y, width, height: bottom - y - 8, rx: 10 }),
      svg("text", { class: "caption", x: left + width / 2, y: bottom - 17 }, name),
    ];
  }

  drawable(arc) {
    const { fabric } = this;
    const ends = [fabric.ends[arc], fabric.head(arc)];
    return ends.every((node) => this.shown(node) && (fabric.namedHosts || fabric.isSwitch(node)));
  }

  // The failed links and the busiest come last, which puts them on top.
  links(nodes) {
    const { fabric } = this;
    const arcs = nodes.flatMap((node) => fabric.arcsFrom[node]);
    const links = arcs.filter((arc) => arc % 2 === 0 && this.drawable(arc)).map((arc) => arc / 2);
    const order = (link) => (fabric.linkStates.has(link) ? 2 : fabric.linkBusyness(link));
    const widest = links.length > 200 ? 2.2 : 4;
    return links
      .sort((a, b) => order(a) - order(b))
      .slice(-MOST_LINKS)
      .map((link) => {
        const share = fabric.linkBusyness(link);
        const style = {
          strokeWidth: 0.9 + (widest - 0.9) * share,
          strokeOpacity: (links.length > 200 ? 0.3 : 0.55) + 0.35 * share,
        };
        const isFull = fabric.isFull(2 * link) || fabric.isFull(2 * link + 1);
        const look = fabric.linkStates.has(link)
          ? { class: `link ${unusedLook(fabric, link)}` }
          : { class: classes("link busy", isFull && "full"), style };
        const title = svg("title", {}, this.aboutLink(link));
        return svg("path", { ...look, d: pathOf(this.curve(2 * link)) }, title);
      });
  }

  aboutLink(link) {
    const { fabric } = this;
    const ways = [2 * link, 2 * link + 1].map(
      (arc) => `\nto ${fabric.names[fabric.head(arc)]}: ${fabric.aboutArc(arc)}`,
    );
    const state = fabric.linkStates.has(link) ? ` (${fabric.linkState(link)})` : "";
    return fabric.linkName(link) + state + ways.join("");
  }

  tree() {
    const { fabric, walk } = this;
    return [...new Set(walk.arcs)]
      .filter((arc) => this.drawable(arc))
      .map((arc) => {
        const stray = !walk.useful.has(fabric.head(arc)) && "stray";
        const curve = this.curve(arc);
        const title = svg("title", {}, this.aboutLink(arc >> 1));
        const arrow = { points: "6,0 -4,5 -4,-5", transform: arrowOn(curve) };
        const kind = classes("link tree", stray, fabric.isFull(arc) && "full");
        return [
          svg("path", { class: kind, d: pathOf(curve) }, title),
          svg("polygon", { class: classes("arrow", stray), ...arrow }),
        ];
      });
  }

  // The ends and the control point. Parallel links, and those within a tier, bow aside.
  curve(arc) {
    const { fabric } = this;
    const forward = fabric.ends[arc] < fabric.head(arc) ? arc : arc ^ 1;
    const [a, b] = [fabric.ends[forward], fabric.head(forward)];
    const [start, end] = [a, b].map((node) => ({ x: fabric.x[node], y: fabric.y[node] }));
    const parallel = fabric.arcsFrom[a].filter((other) => fabric.head(other) === b);
    let bow = 14 * (parallel.indexOf(forward) - (parallel.length - 1) / 2);
    bow += fabric.bows[`${a},${b}`] ?? 0;
    if (fabric.sections.length && start.y === end.y) {
      bow += 16 + Math.abs(end.x - start.x) / 5;
    } else if (fabric.sections.length) {
      const inset = Math.sign(end.y - start.y) * HALF_BOX;
      start.y += inset;
      end.y -= fabric.isSwitch(b) ? inset : 0;
    }
    const aside = bow / (Math.hypot(end.x - start.x, end.y - start.y) || 1);
    const bend = {
      x: (start.x + end.x) / 2 + (end.y - start.y) * aside,
      y: (start.y + end.y) / 2 - (end.x - start.x) * aside,
    };
    return forward === arc ? [start, bend, end] : [end, bend, start];
  }

  node(node, kind, about, ...shapes) {
    const { fabric } = this;
    const attributes = {
      class: classes(kind, node === this.picked && "picked"),
      transform: `translate(${fabric.x[node]} ${fabric.y[node]})`,
      onclick: () => this.pickNode(node),
    };
    return svg("g", attributes, svg("title", {}, `${fabric.names[node]}\n${about}`), shapes);
  }

  label(node, y) {
    return svg("text", { y }, labelOf(this.fabric, node));
  }

  switch(node) {
    const { fabric } = this;
    const fullness = fabric.fullness(node);
    const kind = classes(
      "switch",
      fullness > 0.72 && "dark",
      fabric.refusing.has(node) && "refusing",
      this.walk.reached.has(node) && "tree",
      this.walk.entries.has(node) && "entry",
      fabric.switchStates.has(node) && "offline",
    );
    const width = fabric.box;
    const box = { x: -width / 2, y: -HALF_BOX, width, height: 2 * HALF_BOX, rx: 5 };
    return this.node(
      node,
      kind,
      aboutSwitch(fabric, node),
      svg("rect", { ...box, class: "box", style: { fill: tableColour(fullness) } }),
      this.label(node, -2),
      svg("text", { class: "count", y: 10 }, fabric.flows(node, "/").replaceAll(",", "")),
      fabric.full.has(node) && [
        svg("rect", { class: "badge", x: -width / 2 - 4, y: -24, width: 22, height: 11, rx: 3 }),
        svg("text", { class: "badge", x: -width / 2 + 7, y: -15.5 }, "full"),
      ],
      this.walk.entries.has(node) &&
        svg("path", { class: "mark", d: diamond(width / 2, -HALF_BOX) }),
    );
  }

  host(node) {
    const { fabric } = this;
    const above = fabric.y[node] < fabric.y[fabric.head(fabric.arcsFrom[node][0])];
    const cut = fabric.arcsFrom[node].some((arc) => fabric.isFaulty(arc >> 1));
    return this.node(
      node,
      classes("host", this.walk.role(node), cut && "cut"),
      fabric.addressesOf(node).join("\n"),
      svg("circle", { r: fabric.namedHosts ? 7 : 3.4 }),
      fabric.namedHosts && this.label(node, above ? -12 : 21),
    );
  }
}

// The picked group's tree by itself, from its sender on the left, for a fabric too large to read.
class TreeDrawing extends Drawing {
  constructor(scene) {
    super(scene);
    const { fabric, walk } = scene;
    const places = { x: [], y: [], bows: {}, sections: [], namedHosts: false };
    this.fabric = Object.assign(Object.create(fabric), places);
    this.nodes = new Set([walk.sender]);
    this.below = new Map();
    const onward = groupBy(walk.arcs, (arc) => fabric.ends[arc]);
    for (const node of this.nodes) {
      const heads = new Set((onward.get(node) ?? []).map((arc) => fabric.head(arc)));
      this.below.set(
        node,
        [...heads].filter((head) => !this.nodes.has(head)),
      );
      for (const head of heads) this.nodes.add(head);
    }
    const [root] = this.below.get(walk.sender);
    this.below.get(root).unshift(walk.sender);
    this.height = this.place(root, fabric.box / 2 + 12, 26) - 16;
    this.width = largest([...this.nodes].map((node) => places.x[node])) + fabric.box / 2 + 12;
  }

  // A switch, with its hosts as dots under it, and all beyond it. Returns the next free height.
  place(node, left, top) {
    const { x, y, box } = this.fabric;
    const kinds = groupBy(this.below.get(node), (next) => this.fabric.isSwitch(next));
    const [hosts, columns] = [kinds.get(false) ?? [], Math.floor(box / 10)];
    [x[node], y[node]] = [left, top];
    hosts.forEach((host, at) => {
      x[host] = left + 10 * ((at % columns) - (Math.min(columns, hosts.length) - 1) / 2);
      y[host] = top + 23 + 10 * Math.floor(at / columns);
    });
    const beyond = (free, next) => this.place(next, left + box + TREE_STEP, free);
    const own = top + TREE_ROW + 10 * Math.max(0, Math.ceil(hosts.length / columns) - 0.6);
    return Math.max(own, (kinds.get(true) ?? []).reduce(beyond, top));
  }

  // From the side of one box to the side of the other, so that no link passes under a third.
  curve(arc) {
    const { x, y, box, ends } = this.fabric;
    const [a, b] = [ends[arc], ends[arc ^ 1]];
    const side = (Math.sign(x[b] - x[a]) * box) / 2;
    const [start, end] = [
      { x: x[a] + side, y: y[a] },
      { x: x[b] - side, y: y[b] },
    ];
    return [start, { x: start.x + (end.x - start.x) / 4, y: end.y }, end];
  }

  picture() {
    const shape = (node) => (this.fabric.isSwitch(node) ? this.switch(node) : this.host(node));
    const viewBox = `0 0 ${this.width} ${this.height}`;
    return svg("svg", { viewBox }, this.tree(), [...this.nodes].map(shape));
  }
}

function labelOf({ names, longestLabel }, node) {
  const letters = [...names[node]];
  return letters.length > longestLabel
    ? `${letters.slice(0, longestLabel - 1).join("")}…`
    : names[node];
}

function aboutSwitch(fabric, node) {
  const state = fabric.switchStates.get(node);
  const flows = `${fabric.flows(node)} flows${fabric.full.has(node) ? ", full" : ""}`;
  return state ? `${flows}\nIt ${state}.` : flows;
}

const unusedLook = (fabric, link) =>
  classes("down", ...fabric.linkStates.get(link).filter((state) => state !== "in use"));
const diamond = (x, y) => `M${x},${y - 6} l6,6 l-6,6 l-6,-6 z`;
const pathOf = ([start, bend, end]) =>
  `M${start.x},${start.y} Q${bend.x},${bend.y} ${end.x},${end.y}`;

// A little past the middle, so that a link that is crossed both ways shows two arrows.
function arrowOn([start, bend, end]) {
  const along = (axis) => 0.16 * start[axis] + 0.48 * bend[axis] + 0.36 * end[axis];
  const degrees = (Math.atan2(end.y - start.y, end.x - start.x) * 180) / Math.PI;
  return `translate(${along("x")} ${along("y")}) rotate(${degrees})`;
}
