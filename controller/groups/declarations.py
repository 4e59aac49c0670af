"""The groups that were asked for, through the API or in the groups file."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network
from itertools import chain, islice
from math import inf

from closcast.errors import InputError
from closcast.fabric import Group
from closcast.fabric.group import IGMP_PREFIX
from closcast.fabric.names import suggest
from closcast.rules.plan.documents import Document, as_document, group_from

from ..state.records import Records
from .membership import is_label


@dataclass(frozen=True, slots=True)
class Declaration:
    group: Group
    lease: float | None = None
    """Seconds that it lasts unless renewed."""
    as_filed: Group | None = None
    """Its entry in the groups file, if it came from there."""


class Declarations(Mapping[str, Declaration]):
    """By name, each with its address filled in. Every change is noted in `records`."""

    def __init__(self, records: Records, labels: IPv4Network | None) -> None:
        self._records, self._labels = records, labels
        self._by_name: dict[str, Declaration] = {}
        self._by_address: dict[str, dict[str | None, str]] = {}
        self._expires: dict[str, float] = {}
        self.filed: Collection[str] = ()
        """The names in the groups file, some of which may have yet to be declared."""

    def __getitem__(self, name: str) -> Declaration:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def follow(self, saved: Mapping[str, Document | None]) -> None:
        """Take in records that another run wrote. Their leases begin with `renew_all`."""
        for name, one in saved.items():
            self._strike(name)
            if one:
                as_filed = one["as_filed"] and group_from(one["as_filed"])
                self._index(Declaration(group_from(one["group"]), one["lease"], as_filed), inf)

    def addresses(self) -> Iterable[str]:
        return self._by_address

    def group(self, name: str) -> Group | None:
        return declaration.group if (declaration := self._by_name.get(name)) else None

    def at(self, address: str) -> list[Group]:
        return [self[name].group for name in self._by_address.get(address, {}).values()]

    def put(self, declaration: Declaration, now: float) -> None:
        self._strike(declaration.group.name)
        self._index(declaration, now)
        group, filed = as_document(declaration.group), declaration.as_filed
        saved = {
            "group": group,
            "lease": declaration.lease,
            "as_filed": filed and as_document(filed),
        }
        self._records.put("declared", declaration.group.name, saved)

    def remove(self, name: str) -> None:
        if self._strike(name):
            self._records.put("declared", name, None)

    def renew_all(self, now: float) -> None:
        for name in self._expires:
            self.renew(name, now)

    def renew(self, name: str, now: float) -> None:
        if lease := self[name].lease:
            self._expires[name] = now + lease

    def expired(self, now: float) -> list[str]:
        return [name for name, at in self._expires.items() if at <= now]

    def completed(self, declaration: Declaration) -> Declaration:
        """What replaces a group keeps its address, and its tie to the groups file."""
        group = declaration.group
        if earlier := self.get(group.name):
            group = group.at(group.address or earlier.group.address)
            return Declaration(group, declaration.lease, declaration.as_filed or earlier.as_filed)
        return declaration

    def check(self, groups: Iterable[Group], going: frozenset[str] = frozenset()) -> None:
        """Raise InputError unless these can stand together, beside all but those `going`."""
        names: set[str] = set()
        owners: dict[tuple[str, str | None], str] = {}
        for group in groups:
            name, source = group.name, group.source
            if name in names:
                raise InputError(f"the name {name!r} is used twice")
            if group.address and is_label(group.address, self._labels):
                raise InputError(f"group {name!r}: {self._labels} is reserved for labels")
            if name.startswith(IGMP_PREFIX):
                raise InputError(f"group {name!r}: the prefix {IGMP_PREFIX} is reserved")
            names.add(name)
            has = self[name].group.address if name in self and name not in going else None
            if has and group.address not in (None, has):
                raise InputError(f"group {name!r} has the address {has}: to change it, remove it")
            if address := group.address or has:
                holder = self._by_address.get(address, {}).get(source, name)
                owner = owners.setdefault((address, source), name if holder in going else holder)
                if owner != name:
                    raise InputError(f"group {name!r}: {address} is taken by group {owner!r}")

    def check_partners(self, groups: Sequence[Group], beside: Collection[str] = ()) -> None:
        """Raise InputError if one is to be kept apart from a group that is nowhere to be found."""
        known = {group.name for group in groups}, beside, self, self.filed
        for group in groups:
            if (partner := group.apart_from) and not any(partner in names for names in known):
                others = islice(filter(group.name.__ne__, chain(*known)), 1000)
                hint = suggest(partner, others) or ": add that group first"
                raise InputError(f"group {group.name!r}: there is no group {partner!r}{hint}")

    def _strike(self, name: str) -> bool:
        if declaration := self._by_name.pop(name, None):
            address, source = str(declaration.group.address), declaration.group.source
            # In records that are followed, its successor at the address may have come first.
            if self._by_address.get(address, {}).get(source) == name:
                del self._by_address[address][source]
                if not self._by_address[address]:
                    del self._by_address[address]
            self._expires.pop(name, None)
        return declaration is not None

    def _index(self, declaration: Declaration, now: float) -> None:
        group = declaration.group
        self._by_name[group.name] = declaration
        self._by_address.setdefault(str(group.address), {})[group.source] = group.name
        self.renew(group.name, now)
