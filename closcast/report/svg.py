"""One tree on its fabric, as an SVG file. Of a large fabric, only the tree's own nodes show."""

import cmath
import os
from collections import Counter
from collections.abc import Collection
from xml.etree.ElementTree import Element, SubElement, tostring

from closcast.fabric import Fabric
from closcast.outputs.files import write_output
from closcast.report.files import asset
from closcast.report.layout import LONGEST_LABEL, Arrangement, lay_out
from closcast.trees import Tree, tree_cost

_MOST_SWITCHES = 100
_HALF_BOX = 13
_HEADING = 34


def write_svg(
    path: str | os.PathLike[str], fabric: Fabric, root: int, terminals: Collection[int], tree: Tree
) -> None:
    on_tree = {root, *tree}
    whole = len(fabric.switches) <= _MOST_SWITCHES or len(on_tree) == 1
    layout = lay_out(fabric, None if whole else on_tree)
    heading = f"{fabric.names[root]} to {len(set(terminals)):,} of {len(fabric.hosts):,} hosts"
    heading += f", cost {tree_cost(fabric, tree):.12g}"
    heading += f"; links down: {len(fabric.down):,}" if fabric.down else ""

    width, height = round(max(layout.width, 400)), round(layout.height + _HEADING)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", width=f"{width}", height=f"{height}")
    svg.set("viewBox", f"0 {-_HEADING} {width} {height}")
    _add(svg, "style", text=asset("picture.css"))
    _add(svg, "rect", y=-_HEADING, width=width, height=height, fill="#fff")
    _add(svg, "text", "heading", heading, x=12, y=-10)
    _draw_pods(svg, layout)
    _draw_links(svg, fabric, layout, tree)
    for node in layout.places:
        if fabric.is_switch(node):
            kind = "switch tree" if node in on_tree else "switch"
        else:
            kind = "host" + (" sender" if node == root else " receiver" * (node in terminals))
        _draw_node(svg, fabric, layout, node, kind)
    svg.set("class", "closcast-tree")
    write_output(path, tostring(svg, encoding="utf-8") + b"\n", 'class="closcast-tree"')


def _add(
    parent: Element, tag: str, kind: str = "", text: str = "", **attributes: str | float
) -> Element:
    values = {k: v if isinstance(v, str) else f"{round(v, 1):g}" for k, v in attributes.items()}
    values |= {"class": kind} if kind else {}
    element = SubElement(parent, tag, values)
    element.text = text
    return element


def _draw_pods(svg: Element, layout: Arrangement) -> None:
    for section in layout.sections:
        if len(section.rows) > 1:
            top = layout.places[section.rows[0][0]].imag - 26
            height = layout.height - top - 8
            _add(
                svg,
                "rect",
                "section",
                x=section.left,
                y=top,
                width=section.width,
                height=height,
                rx=10,
            )
            middle = section.left + section.width / 2
            _add(svg, "text", "caption", section.name, x=middle, y=top + height - 9)


def _draw_links(svg: Element, fabric: Fabric, layout: Arrangement, tree: Tree) -> None:
    child = {link: node for node, link in tree.items()}
    shown = [
        link
        for link, ends in enumerate(fabric.ends)
        if all(n in layout.places and (layout.named_hosts or fabric.is_switch(n)) for n in ends)
    ]
    pairs = {link: tuple(sorted(fabric.ends[link])) for link in shown}
    parallel, drawn = Counter(pairs.values()), Counter[tuple[int, ...]]()
    for link in sorted(shown, key=lambda link: (link in child, link in fabric.down)):
        pair = pairs[link]
        start, bend, end = _curve(layout, pair, drawn[pair] - (parallel[pair] - 1) / 2)
        drawn[pair] += 1
        kind = "link tree" if link in child else "link down" if link in fabric.down else "link"
        path = _add(svg, "path", kind, d=f"M{_xy(start)} Q{_xy(bend)} {_xy(end)}")
        _add(path, "title", text=fabric.link_name(link))
        if link in child:
            middle = (start + 2 * bend + end) / 4
            towards_child = end - start if child[link] == pair[1] else start - end
            along = cmath.rect(1, cmath.phase(towards_child))
            corners = " ".join(_xy(middle + along * corner) for corner in (6, -4 + 5j, -4 - 5j))
            _add(svg, "polygon", "arrow", points=corners)


def _curve(
    layout: Arrangement, pair: tuple[int, ...], offset: float
) -> tuple[complex, complex, complex]:
    """The ends and the control point. Parallel links, and those within a tier, bow aside."""
    start, end = (layout.places[node] for node in pair)
    bow = 14 * offset + layout.bows.get(pair, 0)
    if layout.sections and start.imag == end.imag:
        bow += 16 + abs(end - start) / 5
    elif layout.sections:
        inset = _HALF_BOX * (1j if start.imag < end.imag else -1j)
        start, end = start + inset, end - inset / 2
    return start, (start + end) / 2 + cmath.rect(bow, cmath.phase(end - start) - cmath.pi / 2), end


def _xy(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"


def _draw_node(svg: Element, fabric: Fabric, layout: Arrangement, node: int, kind: str) -> None:
    name, place = fabric.names[node], layout.places[node]
    shape = _add(svg, "g", kind, transform=f"translate({_xy(place)})")
    _add(shape, "title", text=name)
    label = name if len(name) <= LONGEST_LABEL else name[: LONGEST_LABEL - 1] + "…"
    if fabric.is_switch(node):
        box = layout.box
        _add(shape, "rect", "box", x=-box / 2, y=-_HALF_BOX, width=box, height=2 * _HALF_BOX, rx=5)
        _add(shape, "text", text=label, y=3.5)
    elif layout.named_hosts:
        _add(shape, "circle", r=7)
        above = place.imag < layout.places.get(fabric.leaf(node), place).imag
        _add(shape, "text", text=label, y=-12 if above else 21)
    else:
        _add(shape, "circle", r=3.4)
