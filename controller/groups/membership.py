"""The groups that serve one address, from what was declared for it and who has joined by IGMP.

One *open* group carries the senders that no filter singles out. Each sender that a filter names
gets a source-specific group, if its receivers differ. Where that cannot be done, the open group
serves everyone, and the hosts' kernels do the filtering; but not in 232.0.0.0/8.
Nobody joins a *closed* group.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from ipaddress import IPv4Network

from closcast.fabric import Group
from closcast.fabric.identifiers import number
from closcast.rules.options import Options
from closcast.rules.route.encodings import find_encoding

from ..hosts.igmp import Filter, is_source_specific

IGMP_PREFIX = "igmp:"
"""Starts the name of every group that nobody declared."""


def label_range(options: Options) -> IPv4Network | None:
    """The addresses that are labels, and so belong to no group."""
    return IPv4Network(options.label_range) if find_encoding(options.encoding).static else None


def is_joined(group: Group) -> bool:
    """Whether IGMP alone made it."""
    return group.name.startswith(IGMP_PREFIX)


def has_fallback(group: Group) -> bool:
    """Whether it is a filter's own group, whose members the open group may serve instead."""
    strict = is_source_specific(number(str(group.address)))
    return is_joined(group) and group.source_specific and not strict


def is_closed(group: Group) -> bool:
    return group.private or group.job


def outsiders(
    declared: Iterable[Group], filters: Mapping[str, Filter], hosts: Mapping[int, str]
) -> dict[str, list[str]]:
    """For each closed group at an address, the hosts that want it and are not its receivers."""
    found = {}
    for group in filter(is_closed, declared) if filters else ():
        sources = [ip for ip, name in hosts.items() if name == group.source]
        wanting = (host for host, wish in filters.items() if all(map(wish.admits, sources)))
        if barred := [h for h in wanting if h not in group.receivers and (h,) != group.senders]:
            found[group.name] = barred
    return found


def serving(
    address: str,
    declared: Iterable[Group],
    filters: Mapping[str, Filter],
    hosts: Mapping[int, str],
    *,
    by_source: bool = True,
) -> list[Group]:
    """`hosts` names the fabric's hosts by their IPv4 addresses."""
    templates = {group.source: group for group in declared}
    general = templates.get(None) or Group(f"{IGMP_PREFIX}{address}", (), address=address)
    strict = is_source_specific(number(address))
    by_source |= strict
    # A source that is no host's known address could be any host's second one.
    unfiltered = [
        host
        for host, wish in filters.items()
        if wish.exclude or not by_source or not (strict or wish.sources <= hosts.keys())
    ]
    open_group = _with(general, unfiltered)
    groups = [open_group] if unfiltered or None in templates else []
    named = {ip for wish in filters.values() for ip in wish.sources if by_source and ip in hosts}
    if len(templates) > (None in templates):
        named.update(ip for ip, name in hosts.items() if name in templates)
    for ip in sorted(named):
        sender = hosts[ip]
        listeners = [host for host, wish in filters.items() if wish.admits(ip)]
        if sender in templates:
            groups.append(_with(templates[sender], listeners))
        elif general.senders is None or sender in general.senders:
            specific = _with(_only_from(general, sender), listeners)
            if set(specific.receivers) != set(open_group.receivers):
                groups.append(specific)
    return groups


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


def _only_from(group: Group, sender: str) -> Group:
    name = f"{IGMP_PREFIX}{group.address} from {sender}"
    return replace(group, name=name, senders=(sender,), source_specific=True)
