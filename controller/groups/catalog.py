"""Tells the planner what is wanted at each address: what is declared, and who joined by IGMP."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from closcast.errors import InputError, RefusedError
from closcast.fabric import Group
from closcast.fabric.identifiers import ip_text, number, parse_address
from closcast.fabric.names import suggest
from closcast.rules.model.update import Update
from closcast.rules.plan.planner import Planner
from closcast.rules.plan.record import Cause, Wish

from ..hosts.igmp import Filter, Querier
from ..install.installer import Installer
from ..state.records import Records
from .census import Census
from .declarations import Declaration, Declarations
from .membership import Sources, is_closed, outsiders, serving, wanted_from, within
from .unmet import Unmet

log = logging.getLogger("closcast")


class Catalog:
    def __init__(
        self,
        planner: Planner,
        installer: Installer,
        querier: Querier,
        records: Records,
        declared: Declarations,
        now: float,
    ) -> None:
        self._planner, self._installer = planner, installer
        self._querier, self._records = querier, records
        self.declared = declared
        declared.renew_all(now)
        self.unmet, self.census = Unmet(planner), Census(planner)
        self._hosts: object = None
        self._sources = Sources(planner.fabric)
        self._filtered: dict[str, set[int]] = {}
        """For each address whose members have source filters, the sources named."""
        self.refreshed: set[str] = set()
        """The addresses that routers may need to hear of. The reader empties it."""
        for address, members in records.saved("members").items():
            for host, (exclude, sources) in members.items():
                querier.restore(number(address), host, Filter(exclude, frozenset(sources)), now)
        querier.changed.clear()

    def commit(self, update: Update) -> dict[str, str]:
        """Every update from the planner comes through here. Returns what it refused."""
        if update.strands or update.groups:
            if update.lossy and update.groups and not self._installer.paused:
                log.info("a change of %d groups may cost their members packets", len(update.groups))
            self._installer.submit(update)
            self.unmet.follow(update.groups)
            self.census.outdate(update.groups)
        return update.refused

    def save(self) -> None:
        """Record what has changed in the planner."""
        singles, holdings = self._planner.take_unsaved()
        for key, document in singles.items():
            self._records.put_single(key, document)
        for key, document in holdings.items():
            self._records.put("placed", key, document)

    def find(self, key: str) -> str:
        """The name of the group that has this name or address."""
        if key in self.declared or key in self._planner.groups:
            return key
        if groups := self.at(key):
            return min(groups, key=lambda group: (group.source_specific, group.name)).name
        raise InputError(f"there is no group {key!r}{suggest(key, islice(self.declared, 1000))}")

    def at(self, key: str) -> list[Group]:
        """The planner's groups at an address; none, if this is no address."""
        try:
            return self._planner.at(parse_address(key))
        except InputError:
            return []

    def declare(
        self, declarations: Sequence[Declaration], now: float, *, wait: bool = False
    ) -> dict[str, str]:
        """Add or replace groups. Returns the reason for each that is refused, and not kept."""
        self.declared.check(declaration.group for declaration in declarations)
        completed = map(self.declared.completed, declarations)
        return self._revise({one.group.name: one for one in completed}, now, wait=wait)

    def withdraw(
        self, names: Iterable[str], now: float, *, wait: bool, cause: Cause = Cause.WISH
    ) -> dict[str, str]:
        """Returns the reason for each group that there is no room to take out of its block.

        Those who have joined its address by IGMP go on getting it, unless it was closed.
        """
        planner, declared = self._planner, self.declared
        names = [name for name in names if name in declared or name in planner.groups]
        groups = (declared[n].group if n in declared else planner.groups[n] for n in names)
        shut = {
            group.name: (str(group.address), list(self._filters(str(group.address))))
            for group in groups
            if group.is_joined or (is_closed(group) and not group.source_specific)
        }
        return self._revise(dict.fromkeys(names), now, wait=wait, cause=cause, leaving=shut)

    def join(self, name: str, hosts: Sequence[str], now: float) -> None:
        self._set_receivers(name, [*self._declared(name).receivers, *hosts], (), now)

    def leave(self, name: str, hosts: Sequence[str], now: float) -> None:
        staying = [host for host in self._declared(name).receivers if host not in hosts]
        self._set_receivers(name, staying, hosts, now)

    def follow_igmp(self, groups: Iterable[int]) -> None:
        addresses = list(map(ip_text, groups))
        for address in addresses:
            members = {h: [f.exclude, sorted(f.sources)] for h, f in self._filters(address).items()}
            log.debug("IGMP members of %s: %s", address, members)
            self._records.put("members", address, members or None)
        self._refresh(addresses)

    def rewired(self) -> None:
        hosts, self._sources = self._planner.fabric.hosts, Sources(self._planner.fabric)
        if hosts != self._hosts:
            self._hosts, joined = hosts, map(ip_text, self._querier.groups())
            self._refresh({*self._unsettled(), *joined}, Cause.SQUEEZE)
            self.refreshed.update(self.declared.addresses() if self._planner.fabric.routers else ())

    def follow_learned_addresses(self, changed: set[int]) -> None:
        """These addresses have been learned, have moved, or are forgotten."""
        self._sources = Sources(self._planner.fabric)
        self._refresh([address for address, named in self._filtered.items() if named & changed])

    def audience(self, host: str, source: int, address: str) -> list[str]:
        """Who is to get a host's packet, under one of the addresses that are known at its port."""
        planner, sources = self._planner, self._sources
        served = [group for group in planner.at(address) if group.name not in planner.refused]
        fitting = (g for g in served if not g.source_specific or sources.of(g) == source)
        group = max(fitting, key=lambda group: group.source_specific, default=None)
        if not (group and sources.senders(source) == (host,) and host in (group.senders or [host])):
            return []
        if not group.source_specific and sources.only(group) not in (None, source):
            return []
        return [receiver for receiver in group.receivers if receiver != host]

    def wanted_from(self, router: str, address: str) -> Filter:
        return wanted_from(router, self.declared.at(address), self._filters(address))

    def _revise(
        self,
        changes: Mapping[str, Declaration | None],
        now: float,
        *,
        wait: bool,
        cause: Cause = Cause.WISH,
        leaving: Mapping[str, tuple[str, Sequence[str]]] = {},
    ) -> dict[str, str]:
        """Put declarations in place of those of their names, unless the planner refuses them.

        `leaving` gives, for a name, the address whose IGMP members go with the change, and which.
        """
        at: dict[str, dict[str, Declaration | None]] = {}
        wishes, required = [], frozenset[str]
        for name, new in changes.items():
            old = (
                self.declared[name].group
                if name in self.declared
                else self._planner.groups.get(name)
            )
            if address := new.group.address if new else old and old.address:
                at.setdefault(address, {})[name] = new
            elif new:
                wishes.append(
                    Wish(None, (new.group,), None, bool(new.lease), required([name] * (not wait)))
                )
        for address, own in at.items():
            gone = {host for name in own if name in leaving for host in leaving[name][1]}
            wish = self._wish(address, own, gone)
            wishes.append(wish._replace(required=required(() if wait else own)))
        refused = self.commit(self._planner.want(wishes, cause))
        for name, new in ((name, new) for name, new in changes.items() if name not in refused):
            if new:
                group = new.group.at(new.group.address or self._planner.groups[name].address)
                self.declared.put(replace(new, group=group), now)
                at.setdefault(str(group.address), {})
            else:
                self.declared.remove(name)
            if name in leaving:
                self._querier.forget(number(leaving[name][0]), leaving[name][1])
        self._note(at)
        return refused

    def _unsettled(self) -> Iterator[str]:
        """The addresses at which the planner may not have just what is declared."""
        planner, declared = self._planner, self.declared
        hosts, served, waiting = planner.fabric.host_names, planner.groups, planner.refused
        for name, one in declared.items():
            group, own = one.group, served.get(name)
            is_served = (own is group or own == group) and name not in waiting
            if (
                not is_served
                or one.lease
                or group.source_specific
                or within(group, hosts) is not group
            ):
                yield str(group.address)
        for name, group in served.items():
            if name not in declared or name in planner.partial:
                yield str(group.address)

    def _refresh(self, addresses: Collection[str], cause: Cause = Cause.WISH) -> None:
        wishes = [self._wish(address) for address in sorted(addresses)]
        self.commit(self._planner.want(wishes, cause))
        self._note(addresses)

    def _wish(
        self,
        address: str,
        changes: Mapping[str, Declaration | None] = {},
        gone: Collection[str] = (),
    ) -> Wish:
        hosts, sources = self._planner.fabric.host_names, self._sources
        own = {group.name: self.declared[group.name] for group in self.declared.at(address)}
        declared = list(filter(None, {**own, **changes}.values()))
        groups = list(filter(None, (within(one.group, hosts) for one in declared)))
        filters = {h: f for h, f in self._filters(address).items() if h in hosts and h not in gone}
        wanted = tuple(serving(address, groups, filters, sources))
        plain = (
            tuple(serving(address, groups, filters, sources, by_source=False))
            if wanted[1:] or not groups
            else wanted
        )
        # An address whose senders have left the fabric is kept for them.
        alone = any(one.lease for one in declared) or bool(declared and not wanted)
        optional = (
            frozenset(filters).difference(*(g.receivers for g in groups))
            if filters
            else frozenset[str]()
        )
        return Wish(
            number(address), wanted, None if plain == wanted else plain, alone, optional=optional
        )

    def _note(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            filters = self._filters(address)
            self.unmet.note(address, outsiders(self.declared.at(address), filters, self._sources))
            self._filtered.pop(address, None)
            if named := {ip for wish in filters.values() for ip in wish.sources}:
                self._filtered[address] = named
        self.refreshed.update(addresses if self._planner.fabric.routers else ())

    def _declared(self, name: str) -> Group:
        if name not in self.declared:
            raise InputError(f"IGMP decides who is in {name}: first add a group with its address")
        return self.declared[name].group

    def _set_receivers(
        self, name: str, hosts: Iterable[str], gone: Sequence[str], now: float
    ) -> None:
        old = self.declared[name]
        new = replace(old, group=replace(old.group, receivers=tuple(dict.fromkeys(hosts))))
        leaving = {name: (str(old.group.address), gone)}
        for reason in self._revise({name: new}, now, wait=False, leaving=leaving).values():
            raise RefusedError(reason)

    def _filters(self, address: str) -> dict[str, Filter]:
        return self._querier.filters(number(address))
