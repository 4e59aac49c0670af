"""Ordering the changes that take a demand from one route to another.

There are three ways, tried in this order:

*In place*, for a graft, a prune, or any change that comes down to one switch: add the entries that
no packet reaches yet, change those that packets do reach, and remove what none reaches any more.

*Detour*: put the traffic on a temporary exact tree under the label DETOUR, swap the route while
nothing uses it, and bring the traffic back. It needs two spare entries on a switch.

*Swap*: take the old route out, wait, and put the new one in. Packets are lost meanwhile, so this
is for failures, and for groups that start or end.

Each change falls in a numbered phase, so that the moves of many groups can share their steps.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from closcast.fabric import Fabric
from closcast.rules.model import labels, priority
from closcast.rules.model.addresses import enclosing
from closcast.rules.model.route import Demand, Route
from closcast.rules.model.table import Action, Match, Output, Rule
from closcast.rules.route.entries import route_on
from closcast.rules.route.request import Forest
from closcast.rules.static.layout import Layout

BLOCK, PREPARE, GROW, SWITCH = 0, 1, 10, 100
CLEAR, UNBLOCK, INSTALL, RETURN, FINISH = 300, 301, 302, 303, 304
NO_ROUTE = Route("none", {}, (), 0)


class Edit(NamedTuple):
    phase: int
    switch: int
    rule: Rule
    delete: bool = False


@dataclass(slots=True)
class Move:
    edits: list[Edit] = field(default_factory=list)
    peak: Counter[int] = field(default_factory=Counter)
    """Switch -> the most entries that the demand has there at any moment."""
    settle: set[int] = field(default_factory=set)
    """The phases that must wait for packets in flight."""
    lossy: bool = False

    def put(self, phase: int, switch: int, rules: Iterable[Rule]) -> None:
        self.edits += [Edit(phase, switch, rule) for rule in rules]

    def delete(self, phase: int, switch: int, rules: Iterable[Rule]) -> None:
        self.edits += [Edit(phase, switch, rule, delete=True) for rule in rules]


def in_place(fabric: Fabric, old: Route, new: Route, *, covered: bool) -> Move | None:
    """None unless every mix of the two routes that this order passes through is sound."""
    before, after = old.rules.keys() | old.climbers.keys(), new.rules.keys() | new.climbers.keys()
    changed = [s for s in {**old.rules, **new.rules} if old.rules.get(s) != new.rules.get(s)]
    pivots = [s for s in changed if s in before and s in after]
    old_links, new_links = set(old.links), set(new.links)
    nested = old_links <= new_links or new_links <= old_links
    flips = any(s in old.hairpins or s in new.hairpins for s in pivots)
    grafted = nested and not flips and old.at_ingress == new.at_ingress and _same_roots(old, new)
    # These switches take over from labels, or hand over to them, while both are about.
    handovers = {
        s
        for s in changed
        if s not in pivots
        and not (old_links if s in after else new_links).isdisjoint(fabric.ports[s].values())
    }
    independent = old.at_ingress and new.at_ingress
    if not independent and (
        (len(pivots) > 1 and not grafted) or (handovers and old.senders != new.senders)
    ):
        return None

    move = Move()
    for s in changed:
        was, now = old.rules.get(s, ()), new.rules.get(s, ())
        stale = _lacking(was, now)
        move.peak[s] = len(now) + len(stale)
        if s not in before:
            move.put(BLOCK, s, _dropping(now) if covered else ())
            move.put(PREPARE, s, now)
            if not nested:
                move.settle.add(GROW)
        elif s not in after:
            move.put(CLEAR, s, _dropping(was) if covered else ())
            move.delete(UNBLOCK, s, was)
            if covered or not grafted or s in handovers:
                move.settle.add(CLEAR)
        else:
            # A switch that stops climbing marks packets, so the one above needs its entry first.
            phase = SWITCH if was else GROW + old.climbers[s]
            if not now:
                phase = CLEAR - 1 - new.climbers[s]
                if any(new.climbers.get(p, 0) > new.climbers[s] for p in pivots):
                    move.settle.add(phase)
            # Higher priorities go in first and come out last, so a packet sees old rules or new.
            fresh = (rule for rule in now if rule not in was)
            move.put(phase, s, sorted(fresh, key=lambda rule: -rule.priority))
            move.delete(phase, s, sorted(stale, key=lambda rule: rule.priority))
    return move


def _same_roots(old: Route, new: Route) -> bool:
    """Whether no switch that lacks an entry in one route is a root of the other."""
    return not any(r in old.climbers for r in new.roots) and not any(
        r in new.climbers for r in old.roots
    )


def swap(old: Route, new: Route, *, covered: bool) -> Move:
    """At every moment the switches hold part of one route, or part of the other.

    Where broader entries would catch packets that fall off a partial route, rules that drop hold
    the gaps. So they do for a key of both routes, which keeps a private group off the shared tree.
    """
    move = Move()
    if old.rules and new.rules:
        move.settle.add(INSTALL)
    for s in {**old.rules, **new.rules}:
        was, now = old.rules.get(s, ()), new.rules.get(s, ())
        move.peak[s] = max(len(was), len(now))
        stale = _lacking(was, now)
        going = [rule for rule in was if rule not in now and (covered or rule not in stale)]
        move.put(CLEAR, s, _dropping(rule for rule in going if rule.actions))
        move.delete(UNBLOCK if covered else CLEAR, s, stale)
        move.put(UNBLOCK, s, _dropping(_lacking(now, was)) if covered else ())
        move.put(INSTALL, s, (rule for rule in now if rule not in was))
    return move


def detour(layout: Layout, demand: Demand, forest: Forest, old: Route, inner: Move) -> Move | None:
    """`inner`, a swap, while a temporary tree carries the demand. None if a leaf cannot label."""
    if not all(layout.fabric.switches[leaf].set_field for leaf in demand.senders):
        return None
    tree, roots = forest
    plain = route_on(layout, replace(demand, climbs=False), tree, roots, {*roots, *tree})
    move = Move(list(inner.edits), inner.peak.copy(), {GROW, CLEAR, RETURN, FINISH})
    move.settle |= inner.settle
    rank = layout.priority + demand.band
    # Senders that are leaving keep to the old route, which may pass through the others' leaves.
    alone = len({*demand.senders, *old.senders}) == 1
    for s, (rule,) in plain.rules.items():
        outputs = tuple(action for action in rule.actions if isinstance(action, Output))
        match = rule.match._replace(eth_src=labels.IS_DETOUR)
        onward = [Rule(rule.table, rank + priority.ON_DETOUR, match, outputs)]
        labelling: tuple[Action, ...] = (labels.write(labels.DETOUR), *outputs)
        entering = [
            Rule(rule.table, rank + priority.ENTER_DETOUR, own, labelling)
            for own in _from_senders(layout, demand, s, alone=alone)
        ]
        if len(demand.senders) == 1 and entering:
            onward = []
        move.put(PREPARE, s, onward)
        move.put(SWITCH, s, entering)
        move.delete(RETURN, s, entering)
        move.delete(FINISH, s, onward)
        move.peak[s] += len(onward) + len(entering)
    return move


def _from_senders(layout: Layout, demand: Demand, leaf: int, *, alone: bool) -> Iterator[Match]:
    """Matches for what a leaf's own senders send, but not for what other leaves pass to it."""
    if leaf not in demand.senders:
        return
    if alone:
        yield demand.match
        return
    links = layout.hosts_of(leaf, demand.senders[leaf])
    own = {layout.fabric.peer(leaf, link) for link in layout.hosts_of(leaf, layout.everyone[leaf])}
    block = enclosing([layout.sources[host].value for host in own])
    inside = (source.value & block.mask == block.value for source in layout.sources.values())
    if len(links) > 1 and block.mask and sum(inside) == len(own):
        yield demand.match._replace(ipv4_src=block)
    else:
        yield from (demand.match._replace(in_port=layout.outputs[leaf][x].port) for x in links)


def _lacking(rules: Sequence[Rule], others: Sequence[Rule]) -> list[Rule]:
    """The rules whose key none of the others has."""
    keys = {rule.key for rule in others}
    return [rule for rule in rules if rule.key not in keys]


def _dropping(rules: Iterable[Rule]) -> list[Rule]:
    return [rule._replace(actions=(), goto=None) for rule in rules]
