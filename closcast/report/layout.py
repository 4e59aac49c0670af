"""Where each switch and host stands in a picture of the fabric, in pixels.

A fabric whose links run between tiers is drawn in tiers, as sections that a page can fold: its
pods, and above them the top switches that share their neighbours. A mesh is a grid, a dragonfly a
ring of rings, and any other graph is placed by the distances between its switches.
"""

from __future__ import annotations

import cmath
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, combinations, pairwise
from math import ceil, pi, sqrt

from closcast.fabric import Fabric

_MARGIN = 44
LONGEST_LABEL = 16
_LETTER, _DOT, _GAP, _PADDING = 6.4, 10, 22, 6
_MOST_NAMED_HOSTS = 40
_LONGEST_TOP_ROW, _LONGEST_LEAF_ROW = 24, 16
_BOWS = sorted(range(-240, 241, 16), key=abs)
_MOST_BENDING = 20_000
"""Links times switches. A larger graph has too little free space for bending to help."""


@dataclass(slots=True)
class Section:
    name: str
    rows: list[list[int]]
    """Its switches, tier by tier from the top."""
    top: bool = False
    left: float = 0
    width: float = 0


@dataclass(slots=True)
class Arrangement:
    box: float
    """The width of a switch."""
    named_hosts: bool
    """Hosts are few enough for each to show its name and its links. Otherwise they are dots."""
    places: dict[int, complex] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    """Empty unless the picture is in tiers."""
    bows: dict[tuple[int, ...], int] = field(default_factory=dict)
    """For two switches, the lower first, how far their link bends to pass the others by."""
    width: float = 0
    height: float = 0


def lay_out(fabric: Fabric, nodes: Collection[int] | None = None) -> Arrangement:
    """The places of `nodes`, or of all. Failures do not move anything."""
    fabric = fabric.intact
    shown = set(range(len(fabric.names)) if nodes is None else nodes)
    switches = sorted(filter(fabric.is_switch, shown))
    hosts: dict[int, list[int]] = {switch: [] for switch in switches}
    for host in sorted(shown.difference(switches)):
        homes = [switch for switch, _ in fabric.adjacent[host] if switch in hosts]
        if homes:
            hosts[homes[0]].append(host)
    layout = Arrangement(
        box=max(40, _label_width(fabric, switches) + 10),
        named_hosts=sum(map(len, hosts.values())) <= _MOST_NAMED_HOSTS,
    )
    if _has_tiers(fabric):
        _in_tiers(fabric, layout, hosts)
    else:
        _freely(fabric, layout, hosts)
        _bend_links(fabric, layout, switches)
    return layout


def _label_width(fabric: Fabric, nodes: Iterable[int]) -> float:
    return _LETTER * min(LONGEST_LABEL, max((len(fabric.names[n]) for n in nodes), default=0))


def _has_tiers(fabric: Fabric) -> bool:
    tiers = fabric.tiers
    steps = [tiers[a] != tiers[b] for a, b in fabric.ends if fabric.is_switch(max(a, b))]
    return sum(steps) >= 0.6 * len(steps)


def _in_tiers(fabric: Fabric, layout: Arrangement, hosts: dict[int, list[int]]) -> None:
    layout.sections = _sections(fabric, list(hosts))
    host_pitch = max(30, _label_width(fabric, (h for own in hosts.values() for h in own)) + 6)
    room = {
        switch: max(layout.box + 10, layout.named_hosts * (len(own) * host_pitch + 8))
        for switch, own in hosts.items()
    }
    _place_sections(layout, room)
    top_tier = max((fabric.tiers[switch] for switch in hosts), default=1)
    tier_height = min(170, max(132, layout.width / 9))
    for section in layout.sections:
        for row in section.rows:
            y = _MARGIN + (top_tier - fabric.tiers[row[0]]) * tier_height
            stretch = (section.width - 2 * _PADDING) / sum(room[switch] for switch in row)
            for switch, right in zip(row, accumulate(room[switch] for switch in row), strict=True):
                x = section.left + _PADDING + (right - room[switch] / 2) * stretch
                layout.places[switch] = complex(x, y)
    for switch, own in hosts.items():
        if layout.named_hosts:
            offsets = [complex((i - (len(own) - 1) / 2) * host_pitch, 66) for i in range(len(own))]
        else:
            offsets = [spot + 28j for spot in _dots(len(own), layout.box)]
        for host, offset in zip(own, offsets, strict=True):
            layout.places[host] = layout.places[switch] + offset
    layout.height = max((place.imag for place in layout.places.values()), default=0) + _MARGIN + 16


def _sections(fabric: Fabric, switches: list[int]) -> list[Section]:
    """Top switches go together if they have the same neighbours: in a fat-tree, that is a plane."""
    pods, planes = defaultdict[int, list[int]](list), defaultdict[frozenset[int], list[int]](list)
    for switch in switches:
        if (pod := fabric.pods[switch]) is None:
            planes[frozenset(other for other, _ in fabric.adjacent[switch])].append(switch)
        else:
            pods[pod].append(switch)
    tops = list(planes.values())
    if any(len(plane) == 1 for plane in tops) and len(fabric.switches) == len(switches):
        tops = [[switch for plane in tops for switch in plane]]
    sections = [section for top in tops for section in _row_sections(fabric, top, top=True)]
    for pod, members in sorted(pods.items()):
        if max(fabric.tiers) <= 2:
            sections += _row_sections(fabric, members, top=False)
        else:
            tiers = sorted({fabric.tiers[switch] for switch in members}, reverse=True)
            rows = [[s for s in members if fabric.tiers[s] == tier] for tier in tiers]
            sections.append(Section(f"pod {pod + 1}", rows))
    return sections


def _row_sections(fabric: Fabric, row: list[int], top: bool) -> list[Section]:
    """Few enough leaves to be read on one screen. The rails of the same servers stay together."""
    longest, unit = (_LONGEST_TOP_ROW, 1) if top else (_LONGEST_LEAF_ROW, _rails(fabric))
    size = unit * ceil(len(row) / unit / ceil(len(row) / longest))
    parts = [row[start : start + size] for start in range(0, len(row), size)]
    ends = [dict.fromkeys(fabric.names[part[i]] for i in (0, -1)) for part in parts]
    return [
        Section(" to ".join(names), [part], top) for names, part in zip(ends, parts, strict=True)
    ]


def _rails(fabric: Fabric) -> int:
    """How many leaves the NICs of the first server are spread over."""
    first = [host.name for host in fabric.hosts[:1]]
    nics = (host.name for host in fabric.hosts if (host.server or host.name) in first)
    return len({leaf for nic in nics for leaf, _ in fabric.adjacent[fabric.index[nic]][:1]}) or 1


def _place_sections(layout: Arrangement, room: dict[int, float]) -> None:
    """Side by side, in two bands: the top switches, and the pods."""
    for section in layout.sections:
        section.width = (
            max(sum(room[switch] for switch in row) for row in section.rows) + 2 * _PADDING
        )
    top, pods = (
        [section for section in layout.sections if section.top == top] for top in (True, False)
    )
    layout.width = max(
        760, *(sum(section.width + _GAP for section in band) for band in (top, pods))
    )
    _spread(top, layout.width, 0.72)
    _spread(pods, layout.width, 0.9)


def _spread(band: list[Section], width: float, share: float) -> None:
    """Widens the sections until they fill a share of the width, and spaces them evenly."""
    taken = sum(section.width for section in band)
    for section in band:
        section.width *= max(1, min(share * width, width - _GAP * len(band)) / taken)
    left = 0.0
    spare = width - sum(section.width for section in band)
    for section in band:
        section.left = left + spare / len(band) / 2
        left += section.width + spare / len(band)


def _dots(count: int, width: float) -> list[complex]:
    """Rows of dots, centred on x = 0."""
    rows = ceil(count / (width // _DOT))
    columns = ceil(count / max(rows, 1))
    return [_DOT * complex(i % columns - (columns - 1) / 2, i // columns) for i in range(count)]


def _freely(fabric: Fabric, layout: Arrangement, hosts: dict[int, list[int]]) -> None:
    """Each switch's hosts fan out on the side that has no links."""
    kind = fabric.shape.kind if fabric.shape else None
    pitch = layout.box + ((76 if kind == "mesh" else 110) if layout.named_hosts else 40)
    if fabric.shape and kind == "mesh":
        columns = fabric.shape.parameters["cols"]
        places = {s: pitch * complex(s % columns, s // columns * 0.85) for s in hosts}
    elif fabric.shape and kind == "dragonfly":
        places = _rings(list(hosts), fabric.shape.parameters["a"], pitch * 0.8)
    else:
        places = _by_distances(fabric, list(hosts), pitch)
    for switch, own in hosts.items():
        here = places[switch]
        if layout.named_hosts:
            others = [places[other] for other, _ in fabric.adjacent[switch] if other in hosts]
            away, room = _widest_gap([cmath.phase(other - here) for other in others])
            if kind == "mesh":
                away, room = pi / 4, pi / 3
            turns = [(i - (len(own) - 1) / 2) * min(0.6, room / len(own)) for i in range(len(own))]
            offsets = [cmath.rect(layout.box / 2 + 36, away + turn) for turn in turns]
        else:
            dots = _dots(len(own), layout.box)
            beside_the_link = _DOT - dots[0].real if kind == "mesh" and dots else 0
            offsets = [dot + beside_the_link + 24j for dot in dots]
        places |= {host: here + offset for host, offset in zip(own, offsets, strict=True)}
    xs, ys = [p.real for p in places.values()], [p.imag for p in places.values()]
    corner = complex(min(xs) - layout.box / 2 - 20, min(ys) - _MARGIN)
    layout.places = {node: place - corner for node, place in places.items()}
    layout.width = max(xs) - corner.real + layout.box / 2 + 20
    layout.height = max(ys) - corner.imag + _MARGIN


def _bend_links(fabric: Fabric, layout: Arrangement, switches: list[int]) -> None:
    """A link under a third switch would seem to end there. Each bends as little as it can."""
    import numpy as np

    pairs = {tuple(sorted(ends)) for ends in fabric.ends if set(ends) <= layout.places.keys()}
    pairs = {pair for pair in pairs if fabric.is_switch(pair[1])}
    if len(pairs) * len(switches) > _MOST_BENDING:
        return
    places, along = np.array([layout.places[s] for s in switches]), np.linspace(0, 1, 80)[:, None]

    def crossed(pair: tuple[int, ...], bow: int) -> int:
        start, end = (layout.places[node] for node in pair)
        bend = (start + end) / 2 + cmath.rect(bow, cmath.phase(end - start) - pi / 2)
        away = (1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end - places
        under = (abs(away.real) < layout.box / 2 + 6) & (abs(away.imag) < 21)
        return int(under.any(axis=0).sum()) - len(pair)

    for pair in pairs:
        if crossed(pair, 0):
            layout.bows[pair] = min(_BOWS, key=partial(crossed, pair))


def _widest_gap(angles: list[float]) -> tuple[float, float]:
    """Its middle and its size. Of equal gaps, the first clockwise from the right."""
    around = sorted(angle % (2 * pi) for angle in angles) or [1.5 * pi]
    start, end = max(pairwise([*around, around[0] + 2 * pi]), key=lambda g: round(g[1] - g[0], 3))
    return (start + end) / 2, end - start


def _rings(switches: list[int], size: int, pitch: float) -> dict[int, complex]:
    groups = sorted({switch // size for switch in switches})
    inner = max(pitch * 0.6, pitch * size / (2 * pi))
    outer = (2 * inner + pitch * 1.2) * max(0.6, len(groups) / (2 * pi))
    towards = {group: 2 * pi * i / len(groups) - pi / 2 for i, group in enumerate(groups)}
    return {
        s: cmath.rect(outer, towards[s // size])
        + cmath.rect(inner, towards[s // size] + 2 * pi * (s % size + 0.5) / size)
        for s in switches
    }


def _by_distances(fabric: Fabric, switches: list[int], pitch: float) -> dict[int, complex]:
    import networkx as nx

    graph: nx.Graph[int] = nx.Graph()
    graph.add_nodes_from(switches)
    graph.add_edges_from((a, b) for a, b in fabric.ends if a in graph and b in graph)
    graph.add_edges_from(list(pairwise(min(part) for part in nx.connected_components(graph))))
    if len(switches) > 300:  # Kamada and Kawai's method is cubic. Neighbours still end up near.
        columns = ceil(sqrt(len(switches)))
        order = enumerate(nx.utils.cuthill_mckee_ordering(graph))
        return {switch: pitch * complex(i % columns, i // columns) for i, switch in order}
    places = {switch: complex(*xy) for switch, xy in nx.kamada_kawai_layout(graph).items()}
    nearest = min((abs(a - b) for a, b in combinations(places.values(), 2)), default=1)
    scale = pitch * 0.8 / max(nearest, 0.6 / sqrt(len(switches)))
    return {switch: place * scale for switch, place in places.items()}
