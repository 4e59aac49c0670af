"""A user's own encoding, with a check of each route before anything is built on it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf

from closcast.fabric import Fabric
from closcast.fabric.plugins import name_of
from closcast.rules.model.route import Route
from closcast.rules.model.table import CONTROLLER, IN_PORT, Action, GroupEntry, Match, Output, Rule
from closcast.rules.route.request import Encoding, Request
from closcast.rules.static.layout import Layout
from closcast.trees.plugin import OwnCodeError, blaming


def checked(encoding: Encoding) -> Encoding:
    """`encoding`, with its crashes and malformed routes turned into an OwnCodeError."""
    name, static = name_of(encoding.route), encoding.static

    def route(request: Request) -> Route:
        with blaming(name):
            found = encoding.route(request)
            for fault in _faults(request.layout.fabric, found):
                raise OwnCodeError(f"{name} gave no valid route: {fault}")
        return found

    def static_rules(layout: Layout, switch: int) -> list[Rule | GroupEntry]:
        assert static
        with blaming(name_of(static)):
            entries = list(static(layout, switch))
            rules = [entry for entry in entries if not isinstance(entry, GroupEntry)]
            for fault in _rule_faults(layout.fabric, switch, rules):
                raise OwnCodeError(f"{name_of(static)} gave no valid rules: {fault}")
        return entries

    return replace(encoding, route=route, static=static and static_rules)


def _faults(fabric: Fabric, route: object) -> Iterator[str]:
    if not isinstance(route, Route):
        yield f"expected a Route, got {type(route).__name__}"
        return
    if not isinstance(route.encoding, str):
        yield f"its name, {route.encoding!r}, is no text"
    for figure in route.cost, route.waste:
        if not (isinstance(figure, int | float) and 0 <= figure < inf):
            yield f"{figure!r} is not a number of link crossings"
    if not isinstance(route.links, tuple | list | set | frozenset):
        yield f"expected a tuple of links, got {type(route.links).__name__}"
    for link in (*route.links, *(arc >> 1 for arc in route.traffic.arcs)):
        if not _is_below(link, len(fabric.links)):
            yield f"{link!r} is not a link number"
    for link in fabric.down.intersection(route.links):
        yield f"{fabric.link_name(link)} is down"
    for switch, rules in route.rules.items():
        if not _is_below(switch, len(fabric.switches)):
            yield f"{switch!r} is not a switch number"
        yield from _rule_faults(fabric, switch, rules)
        if len({rule.key for rule in rules}) < len(rules):
            yield f"two rules on {fabric.names[switch]} have the same priority and match"


def _rule_faults(fabric: Fabric, switch: int, rules: Iterable[object]) -> Iterator[str]:
    name, ports = fabric.names[switch], {*fabric.ports[switch], IN_PORT, CONTROLLER}
    for rule in rules:
        if not (isinstance(rule, Rule) and isinstance(rule.match, Match)):
            yield f"expected a Rule with a Match on {name}, got {rule!r}"
            return
        if not (_is_below(rule.table, 255) and _is_below(rule.priority, 1 << 16)):
            yield f"no switch has a table {rule.table!r} with a priority {rule.priority!r}"
        for action in rule.actions:
            if not isinstance(action, Action):
                yield f"{action!r} is not an action"
            if isinstance(action, Output) and action.port not in ports:
                yield f"{name} has no link on port {action.port!r}"


def _is_below(number: object, end: int) -> bool:
    return isinstance(number, int) and 0 <= number < end
