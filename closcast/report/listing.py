"""Lists of groups for the page: all of them, the refused ones, or those of one host or switch."""

from __future__ import annotations

from collections.abc import Callable
from heapq import nsmallest
from typing import TYPE_CHECKING, Any

from closcast.errors import InputError
from closcast.fabric import Group

if TYPE_CHECKING:
    from closcast.rules.plan.planner import Planner

LISTED = 50
"""Groups on one page of a list."""


def listing(
    planner: Planner, search: str = "", only: str = "", node: str = "", page: int = 0
) -> dict[str, Any]:
    """One page of the groups whose name or address contains `search`.

    `only` keeps those that `node` `receives`, `sends` to, has `entries` for, or `refused`.
    """
    wanted, is_kept = search.lower(), _filter(planner, only, node)
    found = [
        group
        for group in planner.groups.values()
        if (wanted in group.name.lower() or wanted in (group.address or "")) and is_kept(group)
    ]
    listed = nsmallest((page + 1) * LISTED, found, lambda group: order(planner, group, search))
    return {"matches": len(found), "rows": [row(planner, each) for each in listed[page * LISTED :]]}


def order(planner: Planner, group: Group, search: str = "") -> tuple[Any, ...]:
    """An exact match, then the refused groups, then the heaviest; and g9 before g10."""
    inexact = bool(search) and search not in (group.name, group.address)
    return inexact, group.name not in planner.refused, -group.weight, len(group.name), group.name


def row(planner: Planner, group: Group) -> list[Any]:
    """Its name, address, receivers and encoding, and the switch that refused it, if one did."""
    refused = group.name in planner.refused
    encoding = "refused" if refused else planner.encoding(group.name)
    refuser = planner.refuser(group.name) if refused else None
    return [group.name, group.address or "", len(group.receivers), encoding, refuser]


def _filter(planner: Planner, only: str, node: str) -> Callable[[Group], bool]:
    number = planner.fabric.index.get(node)

    def refused(group: Group) -> bool:
        return group.name in planner.refused and (not node or planner.refuser(group.name) == number)

    filters: dict[str, Callable[[Group], bool]] = {
        "": lambda group: True,
        "receives": lambda group: node in group.receivers,
        "sends": lambda group: group.senders is None or node in group.senders,
        "entries": lambda group: number in planner.route(group.name).entries,
        "refused": refused,
    }
    if only not in filters:
        raise InputError(f"groups cannot be listed by {only!r}")
    return filters[only]
