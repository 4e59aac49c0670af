"""Groups' claims on addresses. Only source-specific groups may share one, each for its sender."""

from __future__ import annotations

from closcast.errors import InputError
from closcast.fabric import Group
from closcast.fabric.identifiers import number
from closcast.rules.model.addresses import multicast_range
from closcast.rules.plan.ledger import Ledger


def register(ledger: Ledger, group: Group) -> None:
    """Record a group, and its claim on its address if it has one."""
    known = ledger.groups.get(group.name)
    if group.address is not None:
        address = number(group.address)
        users = ledger.addresses.users.get(address, ())
        if group.name not in users:
            _check_claim(ledger, group, users)
            ledger.set(ledger.addresses.users, address, (*users, group.name))
        elif known and known.source_specific and known.senders != group.senders:
            _check_claim(ledger, group, users)
    ledger.set(ledger.groups, group.name, group)
    ledger.touched.add(group.name)


def unregister(ledger: Ledger, group: Group) -> None:
    address = number(group.address or "")
    others = tuple(name for name in ledger.addresses.users[address] if name != group.name)
    ledger.set(ledger.addresses.users, address, others or None)
    ledger.set(ledger.groups, group.name, None)
    ledger.touched.add(group.name)


def has_understudy(ledger: Ledger, group: Group) -> bool:
    """Whether another group carries this one's packets when it is not there."""
    if not group.source_specific:
        return False
    users = ledger.addresses.users[number(group.address or "")]
    return any(not ledger.groups[name].source_specific for name in users)


def is_flowing(ledger: Ledger, name: str) -> bool:
    """Whether a group's packets get anywhere, so that a change must not lose them."""
    if name not in ledger.refused:
        return True
    stopped = name in ledger.routes and bool(ledger.routes[name].rules)
    return not stopped and has_understudy(ledger, ledger.groups[name])


def _check_claim(ledger: Ledger, group: Group, users: tuple[str, ...]) -> None:
    for other in (ledger.groups[name] for name in users if name != group.name):
        same = other.source_specific == group.source_specific
        if same and (not group.source_specific or other.senders == group.senders):
            raise InputError(f"group {group.name!r}: {other.name!r} already has {group.address}")
    if ledger.base.encoding.static and group.address:
        reserved = multicast_range(ledger.layout.options.label_range, "the label range")
        if number(group.address) & int(reserved.netmask) == int(reserved.network_address):
            raise InputError(
                f"group {group.name!r}: {group.address} is in {reserved}, which is reserved for "
                "labels; choose another address or another label range"
            )
