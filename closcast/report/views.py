"""What the page shows, as JSON documents: an overview of the fabric, and a view of each group.

Nodes, links and arcs go by their numbers. A group's view comes from walking a packet through
the rules, so it shows what the switches would do, whatever the planner meant. In a large report,
a route that is a plain tree may stand in for its walk, which takes ten times as long.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from hashlib import sha256
from operator import sub
from typing import TYPE_CHECKING, Any, Literal

from closcast.fabric import Fabric, Group
from closcast.fabric.names import some
from closcast.report.fates import FRAME, Fates
from closcast.report.layout import LONGEST_LABEL, lay_out
from closcast.report.listing import order, row, standard
from closcast.rules.walk import Walk
from closcast.trees.graph import per_fabric

if TYPE_CHECKING:
    from closcast.rules.plan.planner import Planner

Document = dict[str, Any]
Detail = Literal["walk", "route", "members"]


def overview(planner: Planner, known: str = "") -> Document:
    """The fabric and its tables. The fabric is left out if `known` is its id.

    Whoever serves it adds each arc's `load`, the `problems`, and how many groups are `cutOff`.
    """
    fabric, view = planner.fabric, _fabric_view(planner.fabric.intact)
    names = [switch.name for switch in fabric.switches]
    unicast = list(map(len, planner.base.unicast))
    refusers = Counter(map(planner.refuser, planner.refused))
    return {
        "fabric": None if known == view["id"] else view,
        "linkStates": [(link, ["failed"]) for link in sorted(fabric.down)],
        "switchStates": [],
        "flows": [len(planner.tables[name].rules) for name in names],
        "unicastFlows": unicast,
        "staticFlows": [planner.base.size(switch) - own for switch, own in enumerate(unicast)],
        "flowBudgets": [planner.flow_budget(name) for name in names],
        "full": planner.full_switches(),
        "groupEntries": [len(planner.tables[name].groups) for name in names],
        "groupBudgets": [planner.group_budget(name) for name in names],
        "reserved": [pair for pair in planner.reserved.items() if pair[1]],
        "groups": len(planner.groups),
        "refused": len(planner.refused),
        "refusers": [pair for pair in refusers.most_common() if pair[0] is not None],
    }


def problem_rows(
    problems: Sequence[str], refused: Mapping[str, str], cut_off: Mapping[str, Sequence[str]]
) -> list[tuple[str, str | None]]:
    """Each problem once, with the name or address of the group that it is about, if known."""
    about = {reason: name for name, reason in refused.items()}
    rows = [(text, about.get(text)) for text in problems]
    rows += [(f"cut off from {name}: {some(hosts)}", name) for name, hosts in cut_off.items()]
    return list(dict.fromkeys([*rows, *((reason, name) for name, reason in refused.items())]))


@per_fabric
def _fabric_view(fabric: Fabric) -> Document:
    layout = lay_out(fabric)
    places = [layout.places.get(node, 0j) for node in range(len(fabric.names))]
    view = {
        "title": str(fabric.shape or ""),
        "names": fabric.names,
        "switches": len(fabric.switches),
        "tiers": fabric.tiers[: len(fabric.switches)],
        "addresses": [host.ip for host in fabric.hosts],
        "ipv6": [host.ipv6 and standard(host.ipv6) for host in fabric.hosts],
        "rates": [link.rate for link in fabric.links],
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
    return view | {"id": sha256(repr(view).encode()).hexdigest()[:16]}


def group_view(planner: Planner, key: str) -> Document | None:
    """The members of the group with this name or address, and where one of its packets goes."""
    address = standard(key)
    there = (group for group in planner.groups.values() if group.address == address)
    group = planner.groups.get(key) or min(there, key=lambda g: order(planner, g), default=None)
    if group is None:
        return None
    return GroupViewer(planner).view(group)[0] | {"row": row(planner, Fates(planner), group)}


def _gaps(numbers: Iterable[int]) -> list[int]:
    """The gaps between sorted numbers compress far better than the numbers do."""
    ordered = sorted(numbers)
    return list(map(sub, ordered, [0, *ordered]))


class GroupViewer:
    """Makes views for as long as the planner does not change."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._fabric = planner, planner.fabric
        self._fates = Fates(planner)

    def view(self, group: Group, detail: Detail = "walk") -> tuple[Document, dict[int, int]]:
        """The view, and the bytes that the packet puts on each arc."""
        view, fates, fabric = self._planned(group), self._fates, self._fabric
        if group.name in self._planner.refused:
            return view | {"refused": self._planner.refused[group.name]}, {}
        index, sender = fabric.index, fates.first_sender(group)
        short = fates.cut_off(group, group.receivers)
        arc_bytes: dict[int, int] = {}
        if detail == "route" and sender and (tree := self._plain_tree(group, sender)):
            view |= {"sender": index[sender], "arcGaps": _gaps(tree), "strays": []}
            arc_bytes = dict.fromkeys(tree, FRAME)
        elif detail != "members":
            walk = fates.walk(group, sender) if sender else Walk()
            arcs = {
                port: fabric.arc(fabric.ports[index[port[0]]][port[1]], index[port[0]])
                for port in walk.copies
            }
            view |= {
                "sender": index[sender] if sender else None,
                "arcGaps": _gaps(arcs[port] for port in walk.copies.elements()),
                "strays": self._numbers(fates.strays(group, sender, walk) if sender else ()),
            }
            arc_bytes = {arcs[port]: count for port, count in walk.link_bytes.items()}
            for host in set(group.receivers).difference(
                walk.delivered, [sender, group.sole_sender]
            ):
                short.setdefault(host, "missed")
        for fate in set(short.values()):
            view[fate] = self._numbers(host for host in short if short[host] == fate)
        return view, arc_bytes

    def _planned(self, group: Group) -> Document:
        """What needs no walk. Of 100,000 views, most leave out what is usual."""
        planner, name = self._planner, group.name
        entries = planner.route(name).entries
        view: Document = {
            "weight": group.weight,
            "private": group.private,
            "senderGaps": None if group.senders is None else _gaps(self._numbers(group.senders)),
            "receiverGaps": _gaps(self._numbers(group.receivers)),
            "switchGaps": _gaps(entries),
            "entryCounts": [entries[switch] for switch in sorted(entries)],
        }
        if (sharers := planner.sharers(name)) > 1:
            view["sharers"] = sharers
        if group.rate:
            view["rate"] = group.rate
        if name in planner.partial:
            view["waiting"] = planner.partial[name]
        if partners := self._partners.get(name):
            view["apartFrom"] = sorted(partners)
            view["together"] = self._together.get(name)
        return view

    def _numbers(self, hosts: Iterable[str]) -> list[int]:
        index = self._fabric.index
        return sorted([index[name] for name in hosts if name in index])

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
