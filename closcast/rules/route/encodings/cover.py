"""Covering a set of receivers with PEEL's labels, around whatever links are down."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from weakref import WeakKeyDictionary

from closcast.rules.route.encodings.blocks import Carrier, LabelField, downlinks, places_of
from closcast.rules.static.layout import Layout

_Blocks = tuple[tuple[int, int], ...]
"""Each block's label bits, and its places."""


class _Reach:
    """For each switch, its children, and the leaves that labels can descend to from it."""

    def __init__(self, layout: Layout) -> None:
        fabric, switches = layout.fabric, range(len(layout.fabric.switches))
        self.children = [[(fabric.peer(s, d), d) for d in downlinks(layout, s)] for s in switches]
        self.leaves = [0] * len(switches)
        for s in sorted(layout.style.labelled, key=fabric.tiers.__getitem__):
            if fabric.tiers[s] == 1:
                self.leaves[s] = 1 << s
                continue
            for child, link in self.children[s]:
                if link not in fabric.down:
                    self.leaves[s] |= self.leaves[child]


_reaches: WeakKeyDictionary[Layout, _Reach] = WeakKeyDictionary()


@lru_cache(maxsize=1 << 14)
def _largest_blocks(
    field: LabelField, count: int, chosen: int, free: int, idle: int, code: int = 1
) -> _Blocks:
    """The largest blocks of so many places that hold the chosen ones.

    A `free` place costs nothing to include, and an `idle` one may be, at the cost of a stray.
    """
    places = places_of(field.width, code, count)
    block = (1 << len(places)) - 1 << places.start
    if not block & chosen:
        return ()
    extra = block & ~chosen & ~free
    worthwhile = (block & chosen).bit_count() - 1 > extra.bit_count()
    if not extra or (worthwhile and not extra & ~idle):
        return ((code << field.shift, block),)
    low, high = (_largest_blocks(field, count, chosen, free, idle, 2 * code + n) for n in (0, 1))
    return low + high


class Cover:
    """The labels that take one leaf's packets to the receivers on all other leaves."""

    def __init__(
        self,
        layout: Layout,
        carrier: Carrier,
        leaf: int,
        receivers: Mapping[int, int],
        generous: bool,
    ) -> None:
        if layout not in _reaches:
            _reaches[layout] = _Reach(layout)
        self._layout, self._carrier, self._reach = layout, carrier, _reaches[layout]
        self._leaf, self._receivers, self._generous = leaf, receivers, generous
        self.copies: list[tuple[int, int]] = []
        """For each copy, the leaf's uplink and the label's body."""
        self.arcs: Counter[int] = Counter()
        """The copies on each direction of the links between switches."""
        self.crossings = 0
        self._served: Counter[int] = Counter()
        self._astray = False

    @classmethod
    def find(
        cls,
        layout: Layout,
        carrier: Carrier,
        leaf: int,
        receivers: Mapping[int, int],
        turn: int,
        generous: bool,
    ) -> Cover | None:
        """None if labels cannot reach every receiver. `turn` spreads groups over equal paths.

        A `generous` cover takes a whole block when that saves more copies than it makes strays.
        """
        for attempt in (True, False) if generous else (False,):
            cover = cls(layout, carrier, leaf, receivers, attempt)
            if cover._complete(turn):
                return cover
        return None

    def local(self, own: int) -> list[int]:
        """The labels for the receivers on the leaf itself. Its switch skips the sender, `own`."""
        return self._hosts(self._leaf, free=own)

    def _complete(self, turn: int) -> bool:
        fabric, part, reach = self._layout.fabric, self._layout.component, self._reach.leaves
        others = (r for r in self._receivers if r != self._leaf and part[r] == part[self._leaf])
        wanted = sum(1 << receiver for receiver in others)
        while wanted:
            best: list[tuple[int, int, int]] = []
            most = 0
            for climb in self._climbs(self._leaf, turn):
                if (count := (wanted & reach[climb[-1][0]]).bit_count()) > most:
                    best, most = climb, count
                    if not wanted & ~reach[climb[-1][0]]:
                        break
            if not best:
                return False
            vias = 0
            for height, (switch, link, via) in enumerate(best, start=1):
                vias |= via
                for body in self._descend(switch, wanted & reach[switch], link):
                    self.copies.append((best[0][1], vias | body))
                    self.arcs.update(fabric.arc(up, to) ^ 1 for to, up, _ in best[:height])
                    self.crossings += height
                    self._follow(switch, body, link)
                wanted &= ~reach[switch]
        return not self._astray and max(self._served.values(), default=1) == 1

    def _climbs(self, switch: int, turn: int) -> Iterator[list[tuple[int, int, int]]]:
        """Every way up, as (switch reached, link, label bits that choose it) for each hop."""
        layout = self._layout
        via = self._carrier.vias.get(layout.fabric.tiers[switch])
        uplinks = layout.uplinks[switch][: 1 << via.width] if via else []
        for step in range(len(uplinks)):
            rest, choice = divmod(turn + step, len(uplinks))
            parent, link = uplinks[choice]
            if via and link not in layout.fabric.down and parent in layout.style.labelled:
                hop = parent, link, choice << via.shift
                yield [hop]
                for above in self._climbs(parent, rest):
                    yield [hop, *above]

    def _descend(self, switch: int, wanted: int, arrival: int) -> list[int]:
        """The bodies of the labels that go from a switch down to the wanted leaves."""
        fabric = self._layout.fabric
        if fabric.tiers[switch] == 1:
            return self._hosts(switch, free=0)
        places: dict[int, int] = {}  # The rest of a label -> the children that want it.
        free = idle = 0
        for place, (child, link) in enumerate(self._reach.children[switch]):
            if link == arrival:
                free = 1 << place
            elif link in fabric.down:
                continue
            elif theirs := wanted & self._reach.leaves[child]:
                wanted ^= theirs
                for rest in self._descend(child, theirs, link):
                    places[rest] = places.get(rest, 0) | 1 << place
            else:
                idle |= 1 << place
        bodies = []
        for rest, chosen in places.items():
            for body, block in self._blocks(switch, chosen, free, idle):
                bodies.append(body | rest)
                idle &= ~block
        return bodies

    def _hosts(self, leaf: int, free: int) -> list[int]:
        bits = self._receivers.get(leaf, 0)
        idle = self._layout.everyone.get(leaf, 0) & ~bits
        return [body for body, _ in self._blocks(leaf, bits, free, idle)]

    def _blocks(self, switch: int, chosen: int, free: int, idle: int) -> _Blocks:
        field = self._carrier.blocks[self._layout.fabric.tiers[switch]]
        count = len(self._reach.children[switch])
        return _largest_blocks(field, count, chosen, free, idle if self._generous else 0)

    def _follow(self, switch: int, body: int, arrival: int) -> None:
        """Count a label's crossings. One that over-covers may go where it must not."""
        fabric, children = self._layout.fabric, self._reach.children[switch]
        field = self._carrier.blocks[fabric.tiers[switch]]
        for place in places_of(field.width, field.read(body), len(children)):
            child, link = children[place]
            if link == arrival:
                continue
            self.crossings += 1
            if link in fabric.down or child == self._leaf:
                self._astray = True
            elif not fabric.is_switch(child):
                self._served[child] += 1
                self._astray |= fabric.adjacent[child][0][1] != link
            elif child in self._layout.style.labelled:
                self.arcs[fabric.arc(link, switch)] += 1
                self._follow(child, body, link)
            else:
                self._astray = True
