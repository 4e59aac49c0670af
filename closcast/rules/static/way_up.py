"""The way up: static rules that take any sender's packet to the summit that its address names.

A packet climbs until it meets a gate. If it reaches the summit and meets none, it is *bounced*:
sent down one known link and straight back. OpenFlow skips an output to the port that a packet came
in by, so only then can a single gate there write a label for every link, whoever sent. A packet
that finds no gate after the bounce is dropped.

Failures are mended here, once for each link and not for each group. A labelled *tunnel* leads
around a link that is down. The addresses of a summit that is lost go to stand-ins. If the fabric
has fallen apart, only its largest part has a way up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from zlib import crc32

from closcast.rules.model import labels, priority
from closcast.rules.model.table import IN_PORT, IPV4, MULTICAST, Action, Masked, Match, Output, Rule
from closcast.rules.static.fixed import for_each_family, labelled
from closcast.rules.static.layout import Layout
from closcast.rules.static.planes import Field, Plane, Planes
from closcast.rules.static.unicast.paths import scatter
from closcast.trees import components
from closcast.trees.graph import bits, graph_of, mask_of

BACK = Output(IN_PORT)
_Shares = tuple[int, ...]
"""What a choice leads to: itself, or a stand-in for each value of the spread bits, or nothing."""


class WayUp:
    """Summits and bounces are chosen as if the `shunned` links were down too, so that they need not
    move when a link returns. Unless it is `mended`, it has no tunnel and no stand-in, and senders
    cannot count on meeting anywhere.
    """

    def __init__(
        self,
        layout: Layout,
        planes: Planes,
        shunned: frozenset[int],
        *,
        mended: bool = True,
        bouncing_like: WayUp | None = None,
    ) -> None:
        self._layout, self.planes, self.mended = layout, planes, mended
        self._fabric = fabric = layout.fabric
        self.rules: list[list[Rule]] = [[] for _ in fabric.switches]
        self._direct: list[dict[int, int]] = [{} for _ in fabric.switches]
        """For each switch, choice -> the live link that it climbs by."""
        self.steering: dict[int, Masked] = {}
        """Link -> the address bits that choose it."""
        self._plane_of = {s: plane for plane in planes.planes for s in plane.members}
        self._tunnels: dict[int, tuple[int, ...]] = {}
        self._plain = cache(self._plain_rule)
        self._choose_summits(shunned)
        self._bounces |= bouncing_like._bounces if bouncing_like else {}
        for switch, tier in enumerate(fabric.tiers[: len(fabric.switches)]):
            if tier == 1:
                self._leave_leaf(switch)
            elif tier < planes.top and switch in self._plane_of:
                self._leave_member(switch)
            if tier == planes.top - 1:
                back = labels.write(layout.space | labels.BOUNCED), BACK
                self._add(switch, priority.LABEL, labelled(layout.space | labels.BOUNCE), back)
        for plane in planes.planes:
            for summit in plane.summits:
                self._bounce_at(summit)
        self.rules = [for_each_family(layout, rules) for rules in self.rules]

    def summit(self, address: int) -> int | None:
        """Where all the packets to an address meet."""
        planes = self.planes
        uplink = self._share(self._uplinks[planes.field.read(address)], address)
        if uplink is None or not self.mended:
            return None
        plane = planes.planes[planes.uplinks[uplink][0]]
        choice = self._share(self._summits[plane][plane.field.read(address)], address)
        return None if choice is None else plane.summits[choice]

    def bounce(self, summit: int, address: int) -> int:
        """The link by which an address's packets come back to its summit."""
        return self._bounces[summit][self.planes.spread.read(address)]

    def differs_twice(self, other: WayUp) -> bool:
        """Whether summits and bounces both differ, and the other's bounces are alive here."""
        links = {link for some in other._bounces.values() for link in some}
        moved = (self._summits, self._uplinks) != (other._summits, other._uplinks)
        rebounced = self._bounces != self._bounces | other._bounces
        return moved and rebounced and links.isdisjoint(self._fabric.down)

    def path(self, leaf: int, address: int) -> list[int]:
        """The links that a packet climbs, as far as it takes no tunnel."""
        links: list[int] = []
        switch, choice = leaf, self._share(self._uplinks[self.planes.field.read(address)], address)
        while choice is not None and (link := self._direct[switch].get(choice)) is not None:
            links.append(link)
            switch = self._fabric.peer(switch, link)
            if not (plane := self._plane_of.get(switch)):
                break
            choice = self._share(self._summits[plane][plane.field.read(address)], address)
        return links

    def _share(self, shares: _Shares, address: int) -> int | None:
        return shares[self.planes.spread.read(address) % len(shares)] if shares else None

    # Which summits serve

    def _choose_summits(self, shunned: frozenset[int]) -> None:
        planes, fabric = self.planes, self._fabric
        known = fabric.with_down(fabric.down | shunned) if shunned else fabric
        part = components(known)
        main = Counter(part[leaf] for leaf in self._layout.everyone).most_common(1)
        tops = [top for plane in planes.planes for top in plane.summits]
        self._bounces = {
            top: links
            for top in tops
            if main and part[top] == main[0][0] and (links := self._bounce_links(top, known.down))
        }
        # A summit with few links left would send most of its traffic through tunnels.
        fit = {
            t for t in self._bounces if 2 * len(known.adjacent[t]) >= len(fabric.ports[t])
        } or set(self._bounces)
        self._summits = {
            plane: self._stand_ins([top in fit for top in plane.summits]) for plane in planes.planes
        }
        self._uplinks = self._stand_ins(
            [not fit.isdisjoint(planes.planes[plane].summits) for plane, _ in planes.uplinks]
        )
        lanes = sorted(
            (choice, uplink, plane)
            for uplink, plane in enumerate(planes.planes[plane] for plane, _ in planes.uplinks)
            for choice, top in enumerate(plane.summits)
            if top in fit
        )
        self.lanes = [
            (plane.summits[choice], _both(planes.field.pattern(up), plane.field.pattern(choice)))
            for choice, up, plane in lanes
        ]
        """Each summit that serves, with address bits that choose it. Planes take turns."""

    def _stand_ins(self, usable: Sequence[bool]) -> list[_Shares]:
        """Chosen by rendezvous hashing, so that one more failure moves no other addresses."""
        live = [choice for choice, so in enumerate(usable) if so and self.mended]
        ways = range(self.planes.spread.choices if live else 0)
        return [
            (choice,) if so else tuple(_pick(live, choice, way) for way in ways)
            for choice, so in enumerate(usable)
        ]

    def _bounce_links(self, summit: int, down: frozenset[int]) -> list[int]:
        fabric, ways = self._fabric.intact, self.planes.spread.choices
        below = [x for peer, x in fabric.adjacent[summit] if fabric.tiers[peer] < self.planes.top]
        if down.issuperset(below):
            return []
        starts = ((summit + way * len(below) // ways) % len(below) for way in range(ways))
        return [next(x for x in below[at:] + below[:at] if x not in down) for at in starts]

    # The rules

    def _leave_leaf(self, leaf: int) -> None:
        planes, direct = self.planes, self._direct[leaf]
        into: dict[Plane | None, list[int]] = {}
        for peer, link in self._fabric.adjacent[leaf]:
            into.setdefault(self._plane_of.get(peer), []).append(link)
        for choice, (plane, turn) in enumerate(planes.uplinks):
            if links := into.get(planes.planes[plane]):
                direct[choice] = links[turn % len(links)]
        goals = [planes.planes[plane].members for plane, _ in planes.uplinks]
        self._leave(leaf, planes.field, self._uplinks, goals)

    def _leave_member(self, switch: int) -> None:
        plane, links = self._plane_of[switch], graph_of(self._fabric).links[switch]
        self._direct[switch] = {
            n: links[top] for n, top in enumerate(plane.summits) if top in links
        }
        self._leave(switch, plane.field, self._summits[plane], [(top,) for top in plane.summits])

    def _leave(
        self,
        switch: int,
        field: Field,
        shares: Sequence[_Shares],
        goals: Sequence[frozenset[int] | tuple[int]],
    ) -> None:
        """A rule for each choice. One that leads nowhere drops, and so keeps its place."""
        direct, outputs = self._direct[switch], self._layout.outputs[switch]
        for choice, targets in enumerate(shares):
            if targets == (choice,) and choice in direct:
                rule, self.steering[direct[choice]] = self._plain(
                    field, choice, outputs[direct[choice]].port
                )
                self.rules[switch].append(rule)
                continue
            for way, target in enumerate(targets or [None]):
                share = self.planes.spread.pattern(way) if way else Masked(0, 0)
                match = _matching(_both(field.pattern(choice), share))
                rank = priority.WAY_UP + 2 * bool(way)
                if target in direct:
                    self._add(switch, rank, match, (outputs[direct[target]],))
                elif target is not None and (path := self._detour(switch, mask_of(goals[target]))):
                    self._send(switch, rank, match, self._tunnel(switch, path), path[0])
                else:
                    self._add(switch, rank, match, ())

    def _plain_rule(self, field: Field, choice: int, port: int) -> tuple[Rule, Masked]:
        layout, pattern = self._layout, field.pattern(choice)
        rank = layout.priority + priority.WAY_UP
        return Rule(layout.table, rank, _matching(pattern), (Output(port),)), pattern

    def _bounce_at(self, summit: int) -> None:
        spread, down = self.planes.spread, (labels.write(self._layout.space | labels.BOUNCE),)
        # A summit that serves nobody keeps the rules that it would have, and so their room.
        for way, link in enumerate(
            self._bounces.get(summit) or self._bounce_links(summit, frozenset())
        ):
            self._send(summit, priority.WAY_UP, _matching(spread.pattern(way)), down, link)

    def _send(
        self, switch: int, rank: int, match: Match, first: tuple[Action, ...], link: int
    ) -> None:
        """Send on a link. If packets may have come by it too, that takes a second rule."""
        output, tiers = self._layout.outputs[switch][link], self._fabric.tiers
        self._add(switch, rank, match, (*first, output))
        if 1 < tiers[switch] >= tiers[self._fabric.peer(switch, link)]:
            self._add(switch, rank + 1, match._replace(in_port=output.port), (*first, BACK))

    def _detour(self, switch: int, goals: int) -> list[int]:
        """The links of a shortest live path to any of these switches; none if there is no path."""
        graph, path = graph_of(self._fabric), list[int]()
        start = switch
        for layer in graph.layers(1 << switch, goals)[1:] if self.mended else ():
            following = _pick(list(bits(graph.near[switch] & layer)), start)
            path.append(graph.links[switch][following])
            switch = following
        return path

    def _tunnel(self, switch: int, path: list[int]) -> tuple[Action, ...]:
        """Lay a tunnel, and return what puts a packet in it. Its label follows from its path."""
        if len(path) == 1:
            return ()
        layout, fabric = self._layout, self._fabric
        number = crc32(" ".join([fabric.names[switch], *map(fabric.link_name, path)]).encode())
        while self._tunnels.get(number, route := (switch, *path)) != route:
            number = number + 1 & 0xFFFFFFFF
        label = layout.space | labels.TUNNEL | number
        if number not in self._tunnels:
            self._tunnels[number] = route
            for arrival, link in pairwise(path):
                switch = fabric.peer(switch, arrival)
                wipe = [labels.write(labels.PLAIN)] * (link == path[-1])
                self._add(
                    switch, priority.LABEL, labelled(label), (*wipe, layout.outputs[switch][link])
                )
        return (labels.write(label),)

    def _add(self, switch: int, rank: int, match: Match, actions: tuple[Action, ...]) -> None:
        layout = self._layout
        self.rules[switch].append(Rule(layout.table, layout.priority + rank, match, actions))


def _pick(options: Sequence[int], *key: int) -> int:
    return min(options, key=lambda option: scatter(option, *key))


def _both(one: Masked, other: Masked) -> Masked:
    return Masked(one.value | other.value, one.mask | other.mask)


def _matching(pattern: Masked) -> Match:
    return Match(eth_type=IPV4, ip_dst=_both(MULTICAST, pattern))
