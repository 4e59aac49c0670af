"""Keeping a job's tree off the links that carry its reducers' partial sums.

Those go by unicast, which the planner does not count, and nearly fill the one link by which they
enter each leaf. The whole sums nearly fill another. On one link, the two would lose to a ring.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from closcast.fabric import Fabric, Group
from closcast.rules.model.table import Output, Rule
from closcast.rules.static.unicast import unicast_rules
from closcast.trees.graph import per_fabric
from closcast.trees.model import STEEPNESS

Surcharge = Callable[[int], float]
_SAMPLED = 8
"""The paths to each reducer that are followed."""


def off_partial_sums(fabric: Fabric, group: Group, others: Surcharge | None) -> Surcharge | None:
    """Adds to `others` a price for each arc, if several of the group's senders are reducers."""
    senders = (name for name in group.senders or () if name in fabric.host_names)
    reducers = [fabric.index[name] for name in senders if fabric.host_named(name).reducer]
    if (count := len(reducers)) < 2:
        return others
    shifts = range(1, count, -(-(count - 1) // _SAMPLED))
    paths = Counter(
        arc
        for number, owner in enumerate(reducers)
        for shift in shifts
        for arc in _path(fabric, reducers[number - shift], owner)
    )
    # A link that carries all the paths to one reducer costs several times what the fullest does.
    price = 4 * STEEPNESS / len(shifts)
    return lambda arc: price * paths[arc] + (others(arc) if others else 0)


def _path(fabric: Fabric, source: int, target: int) -> Iterator[int]:
    """The arcs between switches that unicast takes from one host to another."""
    address, tables = fabric.host(target).address(ipv6=False), _tables(fabric)
    for switch, _ in fabric.adjacent[source][:1]:
        while port := _port(tables[switch], address):
            link = fabric.ports[switch][port]
            if not fabric.is_switch(onward := fabric.peer(switch, link)):
                return
            yield fabric.arc(link, switch)
            switch = onward


def _port(rules: list[Rule], address: int) -> int | None:
    for rule in rules:
        if (wanted := rule.match.ip_dst) and address & wanted.mask == wanted.value:
            return next((each.port for each in rule.actions if isinstance(each, Output)), None)
    return None


@per_fabric
def _tables(fabric: Fabric) -> list[list[Rule]]:
    tables = unicast_rules(fabric, [None] * len(fabric.switches))
    return [sorted(rules, key=lambda rule: -rule.priority) for rules in tables]
