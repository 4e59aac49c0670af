"""The groups that serve one address, from what was declared for it and who has joined by IGMP.

One *open* group carries the sources that no filter singles out. Each source that a filter names
gets a source-specific group, if its receivers differ. Where that cannot be done, the open group
serves everyone, and the hosts' kernels do the filtering; but not in the source-specific ranges.
Nobody joins a *closed* group. A group for one source shares the open group's rate and partners.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import reduce
from ipaddress import IPv4Network, ip_address

from closcast.fabric import Fabric, Group
from closcast.fabric.group import IGMP_PREFIX
from closcast.fabric.identifiers import ip_text, is_ipv6, is_unicast, number, scope
from closcast.rules.options import Options
from closcast.rules.route.encodings import find_encoding

from ..hosts.igmp import NOTHING, Filter, is_source_specific


class Sources:
    """Where the packets of each source address enter the fabric."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._learned = {
            g.ip: g.host for g in fabric.learned_addresses if g.host not in fabric.routers
        }

    def senders(self, ip: int) -> tuple[str, ...]:
        """What is no host's comes from outside, through any router."""
        host = self._fabric.owners.get(ip) or self._learned.get(ip)
        return (host,) if host else self._fabric.routers if is_unicast(ip) else ()

    def key(self, ip: int) -> str:
        """The `source` of a group that is specific to it."""
        return self._fabric.owners.get(ip) or ip_text(ip)

    def of(self, group: Group) -> int | None:
        return source_of(group, self._fabric)

    def only(self, group: Group) -> int | None:
        """The one source address that an open group carries, if it carries no other."""
        fabric, sender, address = self._fabric, group.sole_sender, number(str(group.address))
        if sender not in fabric.host_names or sender in fabric.routers or group.private:
            return None
        return None if scope(address) == 2 else fabric.host_named(sender).address(is_ipv6(address))


def source_of(group: Group, fabric: Fabric) -> int | None:
    """The address that a group is specific to."""
    if group.source_address:
        return number(group.source_address)
    if group.source in fabric.host_names:
        return fabric.host_named(group.source).address(":" in str(group.address))
    return None


def is_label(address: str, labels: IPv4Network | None) -> bool:
    return labels is not None and ip_address(address) in labels


def label_range(options: Options) -> IPv4Network | None:
    """The addresses that are labels, and so belong to no group."""
    return IPv4Network(options.label_range) if find_encoding(options.encoding).static else None


def is_closed(group: Group) -> bool:
    return group.private or group.job


def outsiders(
    declared: Iterable[Group], filters: Mapping[str, Filter], sources: Sources
) -> dict[str, list[str]]:
    """For each closed group at an address, the hosts that want it and are not its receivers."""
    found = {}
    for group in filter(is_closed, declared) if filters else ():
        ip = sources.of(group)
        wanting = (host for host, wish in filters.items() if ip is None or wish.admits(ip))
        if barred := [h for h in wanting if h not in group.receivers and (h,) != group.senders]:
            found[group.name] = barred
    return found


def serving(
    address: str,
    declared: Iterable[Group],
    filters: Mapping[str, Filter],
    sources: Sources,
    *,
    by_source: bool = True,
) -> list[Group]:
    templates = {group.source: group for group in declared}
    general = templates.get(None) or Group(f"{IGMP_PREFIX}{address}", (), address=address)
    strict = is_source_specific(number(address))
    by_source |= strict
    own = {ip: group for group in templates.values() if (ip := sources.of(group))}
    # With no router, an unknown source could be any host's second address.
    unfiltered = [
        host
        for host, wish in filters.items()
        if wish.exclude
        or not by_source
        or not (strict or all(map(sources.senders, wish.sources.difference(own))))
    ]
    if only := sources.only(general):
        unfiltered = [host for host, wish in filters.items() if wish.admits(only)]
    open_group = _with(general, unfiltered)
    groups = [open_group] if unfiltered or None in templates else []
    named = {ip for wish in filters.values() for ip in wish.sources if by_source}
    for ip in sorted(named.union(own)):
        listeners = [host for host, wish in filters.items() if wish.admits(ip)]
        senders = sources.senders(ip)
        if ip in own:
            groups.append(_with(own[ip], listeners))
        elif senders := _among(senders, general.senders or senders):
            specific = _with(_only_from(general, sources.key(ip), senders), listeners)
            if set(specific.receivers) != set(open_group.receivers):
                groups.append(specific)
    return groups


def wanted_from(router: str, declared: Iterable[Group], filters: Mapping[str, Filter]) -> Filter:
    """What a router should bring in: what others have joined, and what names it as a sender."""
    joined, named = [wish for host, wish in filters.items() if host != router], []
    for group in declared:
        sends = router in (group.senders or ())
        if group.source is None and (is_closed(group) or (group.senders and not sends)):
            joined = []
        if sends and group.source != router and set(group.receivers) - {router}:
            sources = [number(group.source)] if group.source else []
            named.append(Filter(not sources, frozenset(sources)))
    return reduce(Filter.merged, (*joined, *named), NOTHING)


def within(group: Group, hosts: frozenset[str]) -> Group | None:
    """The group without those who have left the fabric, or None if no sender remains."""
    if hosts.issuperset(group.receivers) and hosts.issuperset(group.senders or ()):
        return group
    senders = group.senders and _among(group.senders, hosts)
    if senders == ():
        return None
    return replace(group, senders=senders, receivers=_among(group.receivers, hosts))


def _among(names: Iterable[str], hosts: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in names if name in hosts)


def _with(group: Group, listeners: list[str]) -> Group:
    if is_closed(group):
        return group
    return replace(group, receivers=tuple(dict.fromkeys([*group.receivers, *listeners])))


def _only_from(group: Group, source: str, senders: tuple[str, ...]) -> Group:
    name = f"{IGMP_PREFIX}{group.address} from {source}"
    behind = None if senders == (source,) else source
    return replace(group, name=name, senders=senders, source_specific=True, source_address=behind)
