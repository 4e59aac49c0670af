"""What the page shows, as JSON documents: an overview of the fabric, and a view of each group.

Nodes, links and arcs go by their numbers. A group's view comes from walking a packet through
the rules, so it shows what the switches would do, whatever the planner meant. In a large report,
a route that is a plain tree may stand in for its walk, which takes ten times as long.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from functools import cached_property
from operator import sub
from typing import TYPE_CHECKING, Any, Literal

from closcast.fabric import Fabric, Group
from closcast.fabric.units import format_rate
from closcast.report.layout import LONGEST_LABEL, lay_out
from closcast.report.listing import row
from closcast.rules.walk import Walk, Walker
from closcast.trees.graph import per_fabric

if TYPE_CHECKING:
    from closcast.rules.plan.planner import Planner

Document = dict[str, Any]
Detail = Literal["walk", "route", "members"]
FRAME = 1500


def overview(
    planner: Planner,
    link_bytes: Mapping[tuple[int, int], int] | None = None,
    offline: Collection[str] = (),
    outages: Mapping[int, str] | None = None,
) -> Document:
    """The fabric and its tables.

    `link_bytes` maps (link, sending node) to bytes, and `offline` names disconnected switches.
    `outages` says why a link is unused. Without it, all such links have failed.
    """
    fabric = planner.fabric
    names = [switch.name for switch in fabric.switches]
    unicast = list(map(len, planner.base.unicast))
    refusers = Counter(map(planner.refuser, planner.refused))
    # The planner also keeps off a link that is back, until there is room for its rules.
    why = (
        dict.fromkeys(fabric.down, "down")
        | dict.fromkeys(planner.held, "held")
        | {**(outages or {})}
    )
    traffic = [0] * (2 * len(fabric.links))
    for (link, node), count in (link_bytes or {}).items():
        traffic[fabric.arc(link, node)] = count
    return {
        "fabric": _fabric_view(fabric.intact),
        "down": sorted(why.items()),
        "offline": [switch for switch, name in enumerate(names) if name in offline],
        "flows": [len(planner.tables[name].rules) for name in names],
        "unicastFlows": unicast,
        "staticFlows": [planner.base.size(switch) - own for switch, own in enumerate(unicast)],
        "flowBudgets": [planner.flow_budget(name) for name in names],
        "groupEntries": [len(planner.tables[name].groups) for name in names],
        "groupBudgets": [planner.group_budget(name) for name in names],
        "bytes": traffic if link_bytes else None,
        "bytesMeaning": "Sent so far, by the switches' port counters.",
        "groups": len(planner.groups),
        "refused": len(planner.refused),
        "refusers": [pair for pair in refusers.most_common() if pair[0] is not None],
    }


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
        "sections": [asdict(section) for section in layout.sections],
        "bows": {f"{a},{b}": bow for (a, b), bow in layout.bows.items()},
        "width": round(layout.width),
        "height": round(layout.height),
        "box": layout.box,
        "namedHosts": layout.named_hosts,
        "longestLabel": LONGEST_LABEL,
    }


def group_view(planner: Planner, name: str) -> Document | None:
    """The members of the group with this name or address, and where one of its packets goes."""
    at_address = (group for group in planner.groups.values() if group.address == name)
    if not (group := planner.groups.get(name) or next(at_address, None)):
        return None
    return GroupViewer(planner).view(group)[0] | {"row": row(planner, group)}


def _gaps(numbers: Iterable[int]) -> list[int]:
    """The gaps between sorted numbers compress far better than the numbers do."""
    ordered = sorted(numbers)
    return list(map(sub, ordered, [0, *ordered]))


class GroupViewer:
    """Makes views for as long as the planner does not change."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._fabric = planner, planner.fabric
        self._walker = Walker(
            planner.fabric, planner.tables, first_table=planner.options.first_table, frozen=True
        )

    def view(self, group: Group, detail: Detail = "walk") -> tuple[Document, dict[int, int]]:
        """The view, and the bytes that the packet puts on each arc."""
        fabric, index, rules = (
            self._fabric,
            self._fabric.index,
            self._planner.route(group.name).entries,
        )

        def hosts(names: Iterable[str]) -> list[int]:
            return _gaps([index[name] for name in names if name in index])

        view: Document = {
            "weight": group.weight,
            "private": group.private,
            "senderGaps": None if group.senders is None else hosts(group.senders),
            "receiverGaps": hosts(group.receivers),
            "switchGaps": _gaps(rules),
            "entries": sum(rules.values()),
        }
        if group.rate:
            view["rate"] = format_rate(group.rate)
        if partners := self._partners.get(group.name):
            view["apartFrom"] = sorted(partners)
            view["together"] = self._together.get(group.name)
        if group.name in self._planner.refused:
            return view | {"refused": self._planner.refused[group.name]}, {}
        if detail == "members":
            return view, {}
        sender = self._sender(group)
        if detail == "route" and sender and (tree := self._plain_tree(group, sender)):
            view |= {"sender": index[sender], "arcGaps": _gaps(tree), "strays": [], "missed": []}
            return view, dict.fromkeys(tree, FRAME)
        address, source = group.address or "", group.source_address
        walk = self._walker.walk(sender, address, size=FRAME, source=source) if sender else Walk()
        arcs = {
            port: fabric.arc(fabric.ports[index[port[0]]][port[1]], index[port[0]])
            for port in walk.copies
        }
        receivers = set(group.receivers) - {sender}
        view |= {
            "sender": index[sender] if sender else None,
            "arcGaps": _gaps(arcs[port] for port in walk.copies.elements()),
            "strays": sorted(index[host] for host in walk.delivered.keys() - receivers),
            "missed": sorted(
                index[host] for host in receivers - walk.delivered.keys() if host in index
            ),
        }
        return view, {arcs[port]: count for port, count in walk.link_bytes.items()}

    @cached_property
    def _partners(self) -> dict[str, set[str]]:
        """Either group of a pair may name the other."""
        partners = defaultdict(set)
        for group in self._planner.groups.values():
            if group.apart_from:
                partners[group.name].add(group.apart_from)
                partners[group.apart_from].add(group.name)
        return partners

    @cached_property
    def _together(self) -> dict[str, str]:
        return self._planner.together

    @cached_property
    def _last_arcs(self) -> dict[str, int]:
        """The arc into each host that has a live link."""
        fabric = self._fabric
        ways = ((host.name, fabric.adjacent[fabric.index[host.name]]) for host in fabric.hosts)
        return {name: fabric.arc(way[0][1], way[0][0]) for name, way in ways if way}

    def _plain_tree(self, group: Group, sender: str) -> list[int] | None:
        """The arcs of a route that has one sender, and crosses each link of its tree just once."""
        fabric, planner, route = self._fabric, self._planner, self._planner.route(group.name)
        if len(group.senders or ()) != 1 or planner.encoding(group.name) not in ("exact", "bitmap"):
            return None
        last = self._last_arcs
        arcs = [last.get(name, -1) for name in group.receivers if name != sender]
        leaf, _ = fabric.adjacent[fabric.index[sender]][0]
        if -1 in arcs or route.roots != (leaf,) or route.cost != 1 + len(route.links) + len(arcs):
            return None
        arcs += [fabric.arc(link, child) ^ 1 for child, link in route.tree(fabric).items()]
        return [last[sender] ^ 1, *arcs]

    def _sender(self, group: Group) -> str | None:
        """The first that has a live link. Where any host may send, a receiver goes first."""
        fabric = self._fabric
        senders = group.senders
        if senders is None:
            senders = (*group.receivers, *(host.name for host in fabric.hosts[:1]))
        return next(
            (h for h in senders if h in fabric.index and fabric.adjacent[fabric.index[h]]), None
        )
