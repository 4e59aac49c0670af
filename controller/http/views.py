"""The core's state as the API's documents. Nothing here changes anything."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from heapq import nsmallest
from importlib.metadata import version
from itertools import chain, islice
from typing import Literal

from closcast import api
from closcast.fabric import Fabric
from closcast.fabric.group import IGMP_PREFIX
from closcast.fabric.identifiers import ip_text, mac_text
from closcast.rules.export import group_text, rule_text
from closcast.rules.model import header
from closcast.rules.model.table import GroupEntry, Rule, RuleTable

from ..core import Core
from ..events import PortCounts
from ..install.channel import Channel
from ..topology.moves import Moves
from ..topology.network import Outage
from . import bandwidth

_MOST_LISTED = 1000
"""`status` names this many refused groups, and as many with receivers cut off."""


@cache
def our_version() -> str:
    return version("closcast")


def health(core: Core) -> api.Health:
    switches, connected, settled = len(core.installer.channels), core.connected, core.is_settled()
    # Any change in traffic may be cause to look for better routes, and none for an alert.
    ready = connected == switches and core.is_up_to_date()
    return {"ready": ready, "settled": settled, "switches": switches, "connected": connected}


def status(core: Core) -> api.Status:
    planner, state, census = core.planner, health(core), core.catalog.census
    return {
        "version": our_version(),
        "ready": state["ready"],
        "settled": state["settled"],
        "encoding": str(planner.options.encoding),
        "switches": switches(core),
        "links": links(core),
        "drained": sorted(core.network.drained),
        "hosts": len(planner.fabric.hosts),
        "learned": [
            {"host": host, "mac": mac_text(mac), "ip": ip_text(ip) if ip else None}
            for host, mac, ip in planner.fabric.learned_addresses
        ],
        "arp_needs_daemon": not (planner.resolves or planner.options.multicast_only),
        "groups": len(planner.groups),
        "encodings": dict(census.encodings.most_common()),
        "refused": dict(islice(refusals(core).items(), _MOST_LISTED)),
        "unreachable": dict(nsmallest(_MOST_LISTED, census.cut_off.items())),
        "problems": [*problems(core), *bandwidth.problems(core)],
        "changes_sent": core.installer.changes_sent,
        "age": 0,
    }


def loading(groups: int) -> api.Status:
    """Before there is a core."""
    return {
        "version": our_version(),
        "ready": False,
        "settled": False,
        "encoding": "",
        "switches": [],
        "links": [],
        "drained": [],
        "hosts": 0,
        "learned": [],
        "arp_needs_daemon": False,
        "groups": groups,
        "encodings": {},
        "refused": {},
        "unreachable": {},
        "problems": ["the daemon is loading its state and its groups"],
        "changes_sent": 0,
        "age": 0,
    }


def refusals(core: Core) -> dict[str, str]:
    """By name, or by address for what IGMP asks."""
    planner = core.planner
    waiting = chain(planner.refused.items(), planner.partial.items())
    named = {name.removeprefix(IGMP_PREFIX): reason for name, reason in waiting}
    return named | core.filing.refused


def switches(core: Core) -> list[api.SwitchStatus]:
    return [_switch(core, core.installer.channels[s.name]) for s in core.planner.fabric.switches]


def unused_links(core: Core) -> dict[int, Outage | Literal["lossy", "drained"]]:
    """With the lossy links that have to stay in use."""
    network = core.network
    return {
        **dict.fromkeys(network.lossy_links(), "lossy"),
        **dict.fromkeys(network.drained_links(network.drained), "drained"),
        **network.outages(),
    }


def links(core: Core) -> list[api.LinkStatus]:
    name = core.network.fabric.link_name
    return [{"link": name(link), "state": why} for link, why in sorted(unused_links(core).items())]


def problems(core: Core) -> list[str]:
    limit = core.settings.groups_per_port
    return [
        *core.trouble.problems(core.network.nodes),
        *core.steering.problems(),
        *core.catalog.unmet.problems(),
        *islice(core.filing.refused.values(), 5),
        *core.edge.learner.problems(),
        *(core.wiring.problems() if isinstance(core.wiring, Moves) else ()),
        *core.network.miswired.values(),
        *core.network.missing_ports(),
        *core.network.silent_links(),
        *core.network.losses(core.planner.fabric.down),
        *(f"{h} has reached its limit of {limit} IGMP groups" for h in core.querier.full_hosts()),
    ]


def group_names(core: Core) -> list[str]:
    return list(dict.fromkeys([*core.catalog.declared, *core.planner.groups]))


def group(core: Core, name: str) -> api.GroupInfo:
    declaration = core.catalog.declared.get(name)
    served = core.planner.groups.get(name)
    shown = served or core.catalog.declared[name].group
    refused = core.planner.refused.get(name) if served else "its senders have left the fabric"
    placement = None if refused else core.planner.placement(name)
    measured = core.rounds.meter.of_group(name)
    return {
        "name": name,
        "address": str(shown.address),
        "senders": None if shown.senders is None else list(shown.senders),
        "receivers": list(shown.receivers),
        "weight": shown.weight,
        "rate": shown.rate,
        "measured": round(measured.rate) if measured else None,
        "shared": bool(measured and measured.sharers > 1),
        "apart_from": shown.apart_from,
        "private": shown.private,
        "source_specific": shown.source_specific,
        "exact": shown.exact,
        "job": shown.job,
        "source_address": shown.source_address,
        "origin": "igmp" if not declaration else "file" if declaration.as_filed else "api",
        "lease": declaration.lease if declaration else None,
        "encoding": placement.encoding if placement else None,
        "cost": placement.cost if placement else 0,
        "entries": placement.entries if placement else 0,
        "unreachable": list(placement.unreachable if placement else shown.receivers),
        "refused": refused,
    }


def is_member(core: Core, key: str, host: str) -> bool:
    """Whether a group, or any group at an address, is planned to reach the host."""
    named = core.planner.groups.get(key)
    groups = [named] if named else core.catalog.at(key)
    return any(host in g.receivers and g.name not in core.planner.refused for g in groups)


def locate(fabric: Fabric, ips: list[str], encoding: str) -> api.Location:
    from closcast.collectives import Layout

    names = {host.ip: host.name for host in fabric.hosts}
    hosts = [names.get(ip) for ip in ips]
    known = [host for host in hosts if host]
    first_links = {host: fabric.links[fabric.adjacent[fabric.index[host]][0][1]] for host in known}
    pushes_headers = any(s.programmable for s in fabric.switches)
    layout = Layout.of(fabric, known) if known and all(hosts) else None
    return {
        "hosts": hosts,
        "rates": [first_links[host].rate if host else None for host in hosts],
        "headroom": header.MAX_BYTES if pushes_headers else 0,
        "layout": layout.document() if layout else None,
        "reducers": [fabric.hosts[each.host].name for each in layout.reducers] if layout else [],
        "encoding": encoding,
    }


def counters(
    fabric: Fabric, counts: Mapping[int, Mapping[int, PortCounts]]
) -> list[api.PortCounters]:
    return [
        {
            "switch": switch.name,
            "port": port,
            "peer": fabric.names[fabric.peer(node, link)],
            "rx_packets": count.rx_packets,
            "tx_packets": count.tx_packets,
            "rx_bytes": count.rx_bytes,
            "tx_bytes": count.tx_bytes,
        }
        for node, switch in enumerate(fabric.switches)
        for port, link in sorted(fabric.ports[node].items())
        if (count := counts.get(switch.dpid, {}).get(port))
    ]


def differences(core: Core, held: Mapping[str, RuleTable]) -> list[api.Difference]:
    return [
        {"switch": name, "missing": _only_in(wanted, found), "extra": _only_in(found, wanted)}
        for name, wanted in core.planner.tables.items()
        if (found := held.get(name)) is not None and found != wanted
    ]


def entry_text(entry: Rule | GroupEntry) -> str:
    return rule_text(entry) if isinstance(entry, Rule) else group_text(entry)


def _only_in(table: RuleTable, other: RuleTable) -> list[str]:
    entries: Iterable[Rule | GroupEntry] = (
        *(entry for key, entry in table.groups.items() if other.groups.get(key) != entry),
        *(rule for key, rule in table.rules.items() if other.rules.get(key) != rule),
    )
    return list(map(entry_text, entries))


def _switch(core: Core, channel: Channel) -> api.SwitchStatus:
    serving = channel.in_service and not core.installer.paused
    return {
        "name": channel.name,
        "dpid": channel.dpid,
        "state": "ready" if serving else "syncing" if channel.connected else "absent",
        "flows": len(channel.intended.rules),
        "flow_budget": core.planner.flow_budget(channel.name),
        "group_entries": len(channel.intended.groups),
        "group_budget": core.planner.group_budget(channel.name),
        "lacks": core.limits.lacks(core.network.switch(channel.dpid)),
    }
