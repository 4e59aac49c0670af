"""Lists of groups for the page: those that a search finds, and those of one host or switch.

A `Listing` takes the groups a few at a time, so that a daemon can get on with repairs in between.
`source.js` makes the same lists from a report's own data.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from heapq import nsmallest
from typing import TYPE_CHECKING, Any

from closcast.errors import InputError
from closcast.fabric import Fabric, Group
from closcast.fabric.identifiers import parse_address
from closcast.report.fates import Fates
from closcast.rules.model.route import Route

if TYPE_CHECKING:
    from closcast.rules.plan.planner import Planner

LISTED = 50
"""Groups on one page of a list."""
_INEXACT = 3

Rank = tuple[Any, ...]
"""A group's place in a list. It ends with the group's name."""


def order(planner: Planner, group: Group) -> Rank:
    """The refused groups, then the heaviest; and g9 before g10."""
    return group.name not in planner.refused, -group.weight, len(group.name), group.name


def row(planner: Planner, fates: Fates, group: Group) -> list[Any]:
    """Name, address, receivers, encoding, the switch that had no room, and receivers cut off."""
    name, refused = group.name, group.name in planner.refused
    encoding = "refused" if refused else planner.encoding(name)
    refuser = planner.refuser(name) if refused or name in planner.partial else None
    cut_off = len(fates.cut_off(group, group.receivers))
    return [name, group.address or "", len(group.receivers), encoding, refuser, cut_off]


def standard(text: str) -> str:
    """An address in its one standard spelling, or else the text as it is."""
    with suppress(InputError):
        return parse_address(text)
    return text


class Listing(ABC):
    def __init__(self, *lists: str) -> None:
        self._found: dict[str, list[Rank]] = {name: [] for name in lists}

    def sift(self, planner: Planner, names: Iterable[str]) -> None:
        """Put these groups in their lists, but for those that have gone."""
        groups = filter(None, map(planner.groups.get, names))
        for where, rank in self._sort(planner, groups):
            self._found[where].append(rank)

    def pages(self, planner: Planner, wanted: Mapping[str, int] = {}) -> dict[str, Any]:
        """One page of each list: the wanted one, or its last if it has become shorter."""
        fates, answer = Fates(planner), {}
        for name, ranks in self._found.items():
            page = max(0, min(wanted.get(name, 0), (len(ranks) - 1) // LISTED))
            listed = nsmallest((page + 1) * LISTED, ranks)[page * LISTED :]
            groups = filter(None, (planner.groups.get(rank[-1]) for rank in listed))
            items = [{"row": row(planner, fates, g)} | self._extra(planner, g) for g in groups]
            answer[name] = {"matches": len(ranks), "page": page, "items": items}
        return answer

    @abstractmethod
    def _sort(self, planner: Planner, groups: Iterable[Group]) -> Iterator[tuple[str, Rank]]:
        """Each list that a group is in, with its rank there."""

    def _extra(self, planner: Planner, group: Group) -> dict[str, Any]:
        return {}


class SearchListing(Listing):
    """The groups whose name or address contains some text.

    `refused` keeps those that the named switch has refused, or with "" any. The others are
    `hidden`, but for one that has just the name or address that is sought.
    """

    def __init__(self, search: str = "", refused: str | None = None) -> None:
        super().__init__("results", "hidden")
        self._search, self._refused = search, refused

    def _sort(self, planner: Planner, groups: Iterable[Group]) -> Iterator[tuple[str, Rank]]:
        search, part, address = self._search, self._search.lower(), standard(self._search)
        for group in groups:
            name, own, match = group.name.lower(), group.address or "", _INEXACT
            if search and not (part in name or part in own or own == address):
                continue
            if name == part or own == address:
                match = 0 if group.name == search else 1 if own == address else 2
            is_shown = self._refused is None or match < _INEXACT or self._is_kept(planner, group)
            yield "results" if is_shown else "hidden", (match, *order(planner, group))

    def _is_kept(self, planner: Planner, group: Group) -> bool:
        switch = planner.fabric.index.get(self._refused or "", -1)
        return group.name in planner.refused and (
            not self._refused or planner.refuser(group.name) == switch
        )


class SwitchListing(Listing):
    """The groups that take most of its table first, and those that it had no room for."""

    def __init__(self, switch: str) -> None:
        super().__init__("entries", "refused")
        self._switch = switch

    def _sort(self, planner: Planner, groups: Iterable[Group]) -> Iterator[tuple[str, Rank]]:
        switch = planner.fabric.index.get(self._switch, -1)
        for group in groups:
            name = group.name
            if entries := planner.route(name).entries.get(switch):
                yield "entries", (-entries / planner.sharers(name), *order(planner, group))
            waits = name in planner.refused or name in planner.partial
            if waits and planner.refuser(name) == switch:
                yield "refused", order(planner, group)

    def _extra(self, planner: Planner, group: Group) -> dict[str, Any]:
        entries = planner.route(group.name).entries.get(planner.fabric.index.get(self._switch, -1))
        return {"entries": entries, "sharers": planner.sharers(group.name)} if entries else {}


class HostListing(Listing):
    """A list for each `Fate` of its groups, and those of which it gets strays or that it sends."""

    def __init__(self, host: str) -> None:
        super().__init__("delivered", "partly", "refused", "missed", "stray", "sends")
        self._host = host
        self._joined: set[Route] = set()
        self._merged: dict[Route, list[Rank]] = defaultdict(list)
        """Merged groups share a route to the receivers of them all. It strays if it is joined."""

    def pages(self, planner: Planner, wanted: Mapping[str, int] = {}) -> dict[str, Any]:
        for route in self._joined:
            self._found["stray"] += self._merged.pop(route, ())
        return super().pages(planner, wanted)

    def _sort(self, planner: Planner, groups: Iterable[Group]) -> Iterator[tuple[str, Rank]]:
        host, fates, fabric = self._host, Fates(planner), planner.fabric
        leaves = [leaf for leaf, _ in fabric.adjacent[fabric.node(host)]]
        near = {link for leaf in leaves for link in fabric.ports[leaf].values()}
        for group in groups:
            is_member = host in group.receivers
            if is_member and group.sole_sender != host:
                yield fates.of(group, host), order(planner, group)
            if group.senders is None or host in group.senders:
                yield "sends", order(planner, group)
            if not fates.may_stray(group):
                continue
            route = planner.route(group.name)
            if planner.encoding(group.name) != "merge":
                is_near = not near.isdisjoint(route.links) or not route.entries.keys().isdisjoint(
                    leaves
                )
                if is_near and not is_member and fates.gets(group, host):
                    yield "stray", order(planner, group)
            elif is_member:
                self._joined.add(route)
            elif fates.sender_beside(group, host):
                self._merged[route].append(order(planner, group))


def node_listing(fabric: Fabric, name: str) -> Listing:
    return SwitchListing(name) if fabric.is_switch(fabric.node(name)) else HostListing(name)
