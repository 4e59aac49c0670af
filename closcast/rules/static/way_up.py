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

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise, takewhile
from zlib import crc32

from closcast.rules.model import labels, priority
from closcast.rules.model.route import Climb
from closcast.rules.model.table import IN_PORT, IPV4, MULTICAST, Action, Masked, Match, Output, Rule
from closcast.rules.static.fixed import for_each_family, labelled
from closcast.rules.static.layout import Layout
from closcast.rules.static.planes import AddressField, Planes, SummitPlane
from closcast.rules.static.unicast.paths import scatter
from closcast.trees import Tree, components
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
        self._steering: dict[int, Masked] = {}
        """Link -> the address bits that choose it."""
        self._plane_of = {s: plane for plane in planes.planes for s in plane.members}
        self._tunnels: dict[int, tuple[int, ...]] = {}
        self._rival: WayUp | None = None
        self._disturbed: set[SummitPlane] = set()
        self._lane_rule = cache(self._new_lane_rule)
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
        del self._lane_rule

    def rules_at(self, switch: int, *, closed: bool) -> list[Rule]:
        """If it is `closed`, a leaf's lanes drop."""
        rules, first = self.rules[switch], self._layout.priority
        if not closed or self._fabric.tiers[switch] > 1:
            return rules
        return [
            r._replace(actions=()) if r.priority - first in priority.TURNS else r for r in rules
        ]

    def summit(self, address: int) -> int | None:
        """Where all the packets to an address meet."""
        planes = self.planes
        uplink = self._share(self._uplinks[planes.field.read(address)], address)
        if uplink is None or not self.mended:
            return None
        plane = planes.planes[planes.uplinks[uplink][0]]
        choice = self._share(self._summits[plane][plane.field.read(address)], address)
        if choice is None or plane in self._disturbed:
            return None
        top, rival = plane.summits[choice], self._rival
        if rival and rival.summit(address) != top:
            return None
        return None if rival and rival.bounce(top, address) != self.bounce(top, address) else top

    def bounce(self, summit: int, address: int) -> int:
        """The link by which an address's packets come back to its summit."""
        return self._bounces[summit][self.planes.spread.read(address)]

    def along(self, tree: Tree, switch: int) -> Masked:
        """The address bits that climb along a tree. Its first links are those nearest its root."""
        value = mask = 0
        ends, tiers = self._fabric.ends, self._fabric.tiers
        for node, link in tree.items():
            if switch not in ends[link] or tiers[node] <= tiers[switch]:
                break
            if bits := self._steering.get(link):
                value, mask = value | bits.value, mask | bits.mask
            switch = node
        return Masked(value, mask)

    def leads(self, climb: Climb, address: int) -> bool:
        """Whether an address's packets come to a gate as it expects."""
        gate, arrival, leaf = climb
        if leaf is not None:
            return arrival in self.path(leaf, address)
        return self.summit(address) == gate and arrival in (None, self.bounce(gate, address))

    def agreeing(self, rival: WayUp, lost: frozenset[int]) -> WayUp:
        """What a route can count on all through a change to another, in which links are `lost`."""
        view, ends = copy.copy(self), {end for link in lost for end in self._fabric.ends[link]}
        view._rival = rival
        any_plane = any(not lost.isdisjoint(tunnel[1:]) for tunnel in self._tunnels.values())
        view._disturbed = {p for p in self.planes.planes if any_plane or ends & p.members}
        view.lanes = [lane for lane in self.lanes if view.summit(lane[1].value) is not None]
        return view

    def departure(self, new: WayUp) -> tuple[Iterable[int], Iterable[int]]:
        """The switches whose gates a new way up may not lead to, and the links that it left."""
        links = [
            link
            for before, after in zip(self._direct, new._direct, strict=True)
            if before != after
            for choice, link in before.items()
            if after.get(choice) != link
        ]
        if (self._summits, self._uplinks, self.mended) != (new._summits, new._uplinks, new.mended):
            return [*self._plane_of, *self._bounces], links
        return [top for top, some in self._bounces.items() if new._bounces.get(top) != some], links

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
        rivals = self._rival.path(leaf, address) if self._rival else links
        return links if rivals == links else list(takewhile(rivals.__contains__, links))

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
        into: dict[SummitPlane | None, list[int]] = {}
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
        field: AddressField,
        shares: Sequence[_Shares],
        goals: Sequence[frozenset[int] | tuple[int]],
    ) -> None:
        """A rule for each choice. One that leads nowhere drops, and so keeps its place."""
        direct, outputs = self._direct[switch], self._layout.outputs[switch]
        checks = self._layout.checks_sources(switch)
        for choice, targets in enumerate(shares):
            if targets == (choice,) and choice in direct:
                self._steering[direct[choice]] = field.pattern(choice)
            for way, target in enumerate(targets or [None]):
                path = [direct[target]] if target in direct else []
                if not path and target is not None:
                    path = self._detour(switch, mask_of(goals[target]))
                first = self._tunnel(switch, path) if path else ()
                last = (outputs[path[0]],) if path else ()
                rule = self._lane_rule(field, choice, way, checks, (*first, *last))
                self.rules[switch].append(rule)
                if path and target not in direct:
                    self._reflect(switch, rule, path[0])

    def _new_lane_rule(
        self, field: AddressField, choice: int, way: int, checks: bool, actions: tuple[Action, ...]
    ) -> Rule:
        layout, share = self._layout, self.planes.spread.pattern(way) if way else Masked(0, 0)
        match = _matching(_both(field.pattern(choice), share))
        rank = layout.priority + (priority.ADMITTED if checks else priority.WAY_UP) + 2 * bool(way)
        if checks:
            match = match._replace(eth_src=Masked(labels.ADMITTED, labels.WHOLE))
        return Rule(layout.table + checks, rank, match, actions)

    def _bounce_at(self, summit: int) -> None:
        spread, down = self.planes.spread, (labels.write(self._layout.space | labels.BOUNCE),)
        # A summit that serves nobody keeps the rules that it would have, and so their room.
        for way, link in enumerate(
            self._bounces.get(summit) or self._bounce_links(summit, frozenset())
        ):
            actions = (*down, self._layout.outputs[summit][link])
            self._add(summit, priority.WAY_UP, _matching(spread.pattern(way)), actions)
            self._reflect(summit, self.rules[summit][-1], link)

    def _reflect(self, switch: int, rule: Rule, link: int) -> None:
        """If packets may have come by the link that a rule sends on, that takes a second rule."""
        tiers = self._fabric.tiers
        if 1 < tiers[switch] >= tiers[self._fabric.peer(switch, link)]:
            match = rule.match._replace(in_port=self._layout.outputs[switch][link].port)
            actions = (*rule.actions[:-1], BACK)
            self.rules[switch].append(Rule(rule.table, rule.priority + 1, match, actions))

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
