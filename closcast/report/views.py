"""What the page shows, as JSON documents: an overview of the fabric, and a view of each group.

Nodes and links go by their numbers. An *arc* is a link in one direction: twice the link's number,
plus one if it runs from the link's second end. A group's view comes from walking a packet through
the rules, so it shows what the switches would do, whatever the planner meant.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict
from heapq import nsmallest
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from closcast.errors import InputError
from closcast.fabric import Fabric, Group
from closcast.report.layout import LONGEST_LABEL, lay_out
from closcast.rules.walk import Walk, Walker
from closcast.trees.graph import per_fabric

if TYPE_CHECKING:
    from closcast.rules.plan.planner import Planner

Document = dict[str, Any]
LISTED = 100
"""How many groups the page lists at once."""


def overview(
    planner: Planner,
    search: str = "",
    link_bytes: Mapping[tuple[int, int], int] | None = None,
    offline: Collection[str] = (),
) -> Document:
    """The fabric, its tables, and the first groups whose name or address contains `search`.

    `link_bytes` maps (link, sending node) to bytes. `offline` names disconnected switches.
    """
    fabric, wanted = planner.fabric, search.lower()
    names = [switch.name for switch in fabric.switches]
    groups = all_groups(planner)
    found = [
        group
        for group in groups.values()
        if wanted in group.name.lower() or wanted in (group.address or "")
    ]
    listed = nsmallest(LISTED, found, key=lambda group: listing_order(planner, group, search))
    traffic = [0] * (2 * len(fabric.links))
    for (link, node), count in (link_bytes or {}).items():
        traffic[arc(fabric, link, node)] = count
    return {
        "fabric": _fabric_view(fabric.intact),
        "down": sorted(fabric.down),
        "offline": [switch for switch, name in enumerate(names) if name in offline],
        "flows": [len(planner.tables[name].rules) for name in names],
        "flowBudgets": [planner.flow_budget(name) for name in names],
        "groupEntries": [len(planner.tables[name].groups) for name in names],
        "groupBudgets": [planner.group_budget(name) for name in names],
        "bytes": traffic if link_bytes else None,
        "bytesMeaning": "Sent so far, by the switches' port counters.",
        "groups": len(groups),
        "refused": len(planner.refused),
        "matches": len(found),
        "rows": [row(planner, group) for group in listed],
    }


def all_groups(planner: Planner) -> Mapping[str, Group]:
    """Of a group that was refused from the start, the planner has kept only the name."""
    never_placed = {name: Group(name, ()) for name in planner.refused if name not in planner.groups}
    return {**planner.groups, **never_placed} if never_placed else planner.groups


def listing_order(planner: Planner, group: Group, search: str = "") -> tuple[Any, ...]:
    """An exact match, then the refused groups, then the heaviest; and g9 before g10."""
    inexact = bool(search) and search not in (group.name, group.address)
    return inexact, group.name not in planner.refused, -group.weight, len(group.name), group.name


def row(planner: Planner, group: Group) -> list[Any]:
    refused = group.name in planner.refused
    encoding = "refused" if refused else planner.placement(group.name).encoding
    return [group.name, group.address or "", len(group.receivers), encoding]


def arc(fabric: Fabric, link: int, sender: int) -> int:
    return 2 * link + (sender != fabric.ends[link][0])


@per_fabric
def _fabric_view(fabric: Fabric) -> Document:
    layout = lay_out(fabric)
    places = [layout.places.get(node, 0j) for node in range(len(fabric.names))]
    return {
        "title": str(fabric.shape or ""),
        "names": fabric.names,
        "switches": len(fabric.switches),
        "tiers": fabric.tiers[: len(fabric.switches)],
        "addresses": [host.ip for host in fabric.hosts],
        "ends": [node for ends in fabric.ends for node in ends],
        "ports": [port for link in fabric.links for port in (link.a_port, link.b_port)],
        "x": [round(place.real) for place in places],
        "y": [round(place.imag) for place in places],
        "blocks": [asdict(block) for block in layout.blocks],
        "width": round(layout.width),
        "height": round(layout.height),
        "box": layout.box,
        "namedHosts": layout.named_hosts,
        "longestLabel": LONGEST_LABEL,
    }


def group_view(planner: Planner, name: str) -> Document:
    """Where one packet of a group goes."""
    group = all_groups(planner).get(name)
    if group is None:
        raise InputError(f"there is no group {name!r}")
    return GroupViewer(planner).view(group)[0] | {"row": row(planner, group)}


class GroupViewer:
    """Makes views for as long as the planner does not change."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._fabric = planner, planner.fabric
        self._walker = Walker(
            planner.fabric, planner.tables, first_table=planner.options.first_table, frozen=True
        )

    def view(self, group: Group) -> tuple[Document, dict[int, int]]:
        """The view, and the bytes that the packet puts on each arc."""
        fabric, index = self._fabric, self._fabric.index
        view: Document = {
            "weight": group.weight,
            "private": group.private,
            "senders": None if group.senders is None else len(group.senders),
        }
        if group.name in self._planner.refused:
            return view | {"refused": self._planner.refused[group.name]}, {}
        sender = self._sender(group)
        walk = self._walker.walk(sender, group.address or "") if sender else Walk()
        arcs = {
            port: arc(fabric, fabric.ports[index[port[0]]][port[1]], index[port[0]])
            for port in walk.copies
        }
        crossed = sorted(arcs[port] for port in walk.copies.elements())
        receivers = set(group.receivers) - {sender}
        view |= {
            "entries": self._planner.placement(group.name).entries,
            "sender": index[sender] if sender else None,
            # The gaps between sorted numbers compress far better than the numbers do.
            "arcGaps": [b - a for a, b in pairwise([0, *crossed])],
            "strays": sorted(index[host] for host in walk.delivered.keys() - receivers),
            "missed": sorted(index[host] for host in receivers - walk.delivered.keys()),
        }
        return view, {arcs[port]: count for port, count in walk.link_bytes.items()}

    def _sender(self, group: Group) -> str | None:
        """The first that has a live link. Where any host may send, a receiver goes first."""
        fabric = self._fabric
        senders = group.senders
        if senders is None:
            senders = (*group.receivers, *(host.name for host in fabric.hosts[:1]))
        return next((host for host in senders if fabric.adjacent[fabric.index[host]]), None)
