"""Keeps the planner's groups equal to what is declared plus who has joined by IGMP."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from closcast.errors import ClosCastError, InputError, RefusedError
from closcast.fabric import Group
from closcast.fabric.identifiers import dotted, number
from closcast.fabric.names import suggest
from closcast.rules.model.update import Update
from closcast.rules.plan.planner import Planner

from .declarations import Declaration, Declarations
from .igmp import Filter, Querier
from .installer import Installer
from .membership import IGMP_PREFIX, label_range, serving, source_of, within
from .rates import new_weight
from .records import Records

log = logging.getLogger("closcast")

_GRAFTS = 4
"""Up to this many joins and leaves keep a group's tree. More, and it is planned afresh."""
_RETRY_SECONDS = 5
_RETRIES_AT_ONCE = 32


class Catalog:
    def __init__(
        self, planner: Planner, installer: Installer, querier: Querier, records: Records, now: float
    ) -> None:
        self._planner, self._installer = planner, installer
        self._querier, self._records = querier, records
        self.declared = Declarations(records, label_range(planner.options), now)
        self.unserved: dict[str, str] = {}
        """For each address whose members did not all fit, the reason."""
        self._names: dict[str, set[str]] = {}
        """The planner's groups at each address."""
        self._addresses: dict[str, str] = {}
        self._unsaved = set(planner.groups)
        self._saved_mark: int | None = None
        self._next_retry = now
        self._hosts: dict[int, str] = {}
        self._note(planner.groups)
        for address, members in records.saved("members").items():
            for host, (exclude, sources) in members.items():
                querier.restore(number(address), host, Filter(exclude, frozenset(sources)), now)
        querier.changed.clear()

    def commit(self, update: Update) -> None:
        """Every update from the planner comes through here."""
        if update.lossy and not self._installer.paused:
            log.info("a change of %d groups may cost their members packets", len(update.groups))
        self._installer.submit(update)
        self._unsaved |= update.groups
        self._note(update.groups)

    def save(self) -> None:
        """Record what has changed in the planner."""
        if self._saved_mark == self._installer.mark:
            return
        self._saved_mark, fabric = self._installer.mark, self._planner.fabric
        self._records.put_single("base", self._planner.save_base())
        self._records.put_single("down", sorted(map(fabric.link_name, fabric.down)))
        for name in self._unsaved:
            exists = name in self._planner.groups
            self._records.put("placed", name, self._planner.save_group(name) if exists else None)
        self._unsaved.clear()

    def find(self, key: str) -> str:
        """The name of the group that has this name or address."""
        if key in self.declared or key in self._planner.groups:
            return key
        if groups := self.at(key):
            return min(groups, key=lambda group: (group.source_specific, group.name)).name
        raise InputError(f"there is no group {key!r}{suggest(key, islice(self.declared, 1000))}")

    def at(self, address: str) -> list[Group]:
        return [self._planner.groups[name] for name in self._names.get(address, ())]

    def declare(self, declarations: Sequence[Declaration], now: float) -> dict[str, str]:
        """Add or replace groups. Returns the reason for each that was refused."""
        self.declared.check(declaration.group for declaration in declarations)
        declarations = list(map(self.declared.completed, declarations))
        groups = [declaration.group for declaration in declarations]
        joined = {g.address for g in groups if g.address and self._filters(g.address)}
        try:
            refused = self._put([self._take_over(g) if g.address in joined else g for g in groups])
            for declaration in declarations:
                if (name := declaration.group.name) not in refused:
                    group = replace(declaration.group, address=self._addresses[name])
                    self.declared.put(replace(declaration, group=group), now)
        finally:
            self.refresh(joined)
        return refused

    def withdraw(self, names: Iterable[str], *, keep_members: bool = False) -> None:
        addresses = set()
        for name in names:
            group = self.declared[name].group if name in self.declared else None
            if address := group.address if group else self._addresses.get(name):
                addresses.add(address)
                self.declared.remove(name)
                # The members at an address may be there for its other senders.
                if not keep_members and not (group and group.source_specific):
                    self._querier.forget(number(address), self._filters(address))
        self.refresh(addresses)

    def join(self, name: str, hosts: Sequence[str], now: float) -> None:
        self._set_receivers(name, [*self._declared(name).receivers, *hosts], now)

    def leave(self, name: str, hosts: Sequence[str], now: float) -> None:
        group = self._declared(name)
        self._querier.forget(number(str(group.address)), hosts)
        staying = [host for host in group.receivers if host not in hosts]
        self._set_receivers(name, staying, now)

    def follow_igmp(self, groups: Iterable[int]) -> None:
        addresses = list(map(dotted, groups))
        for address in addresses:
            members = {h: [f.exclude, sorted(f.sources)] for h, f in self._filters(address).items()}
            log.debug("IGMP members of %s: %s", address, members)
            self._records.put("members", address, members or None)
        self.refresh(addresses)

    def rewired(self) -> None:
        self._next_retry = -math.inf
        hosts = {number(host.ip): host.name for host in self._planner.fabric.hosts}
        if hosts != self._hosts or not hosts:
            self._hosts = hosts
            joined = map(dotted, self._querier.groups())
            self.refresh({*self._names, *self.declared.addresses(), *joined})

    def reweigh(self, rates: dict[str, float]) -> None:
        weights = {}
        for name, group in self._planner.groups.items():
            declared = self.declared[name].group.weight if name in self.declared else 1
            if weight := new_weight(group.weight, declared, rates.get(name, 0)):
                weights[name] = weight
        if weights:
            self.commit(self._planner.reweigh(weights))
            self._unsaved.update(weights)

    def retry(self, now: float) -> None:
        """Now and then, see whether there is room for those who were refused."""
        if self.unserved and now >= self._next_retry:
            self._next_retry = now + _RETRY_SECONDS
            self.refresh(list(islice(self.unserved, _RETRIES_AT_ONCE)))

    def refresh(self, addresses: Iterable[str]) -> None:
        """Bring these addresses' groups up to date. What does not fit is noted, not raised."""
        addresses = sorted(addresses)
        failed = self._serve(addresses, by_source=True)
        failed = self._serve(list(failed), by_source=False)
        for address in addresses:
            was_served = self.unserved.pop(address, None) is None
            if reason := failed.get(address):
                self.unserved[address] = reason
                if was_served:
                    log.warning("%s cannot be served in full: %s", address, reason)

    def _serve(self, addresses: list[str], by_source: bool) -> dict[str, str]:
        """Add, change, then remove, so that members who stay are always in some group."""
        wanted = {address: self._wanted(address, by_source) for address in addresses}
        placed = self._planner.groups
        new = {g.name: g for groups in wanted.values() for g in groups if g.name not in placed}
        failed = {str(new[n].address): why for n, why in self._put_each([*new.values()]).items()}
        unwanted = []
        for address, groups in wanted.items():
            if address in failed and by_source:
                continue
            for group in groups:
                if group.name not in new and (reason := self._change(group)):
                    failed[address] = reason
            unwanted += sorted(self._names.get(address, set()) - {g.name for g in groups})
        if unwanted:
            self.commit(self._planner.remove(*unwanted))
        return failed

    def _change(self, group: Group) -> str | None:
        """Returns the reason, if some of the change was refused."""
        planner, current = self._planner, self._planner.groups[group.name]
        # The planner's weight may be a measured one.
        group = replace(group, weight=current.weight)
        had, has = set(current.receivers), set(group.receivers)
        if replace(group, receivers=current.receivers) != current or len(had ^ has) > _GRAFTS:
            changes = [partial(planner.put, group)]
        else:
            changes = [partial(planner.leave, group.name, host) for host in sorted(had - has)]
            changes += [partial(planner.join, group.name, host) for host in sorted(has - had)]
        reason = None
        for change in changes:
            try:
                self.commit(change())
            except ClosCastError as error:
                reason = str(error)
        return reason

    def _put(self, groups: list[Group]) -> dict[str, str]:
        if not groups:
            return {}
        try:
            one = len(groups) == 1
            update = self._planner.put(groups[0]) if one else self._planner.put_many(groups)
        except RefusedError as error:
            return {groups[0].name: str(error)}
        self.commit(update)
        return {g.name: update.refused[g.name] for g in groups if g.name in update.refused}

    def _put_each(self, groups: list[Group]) -> dict[str, str]:
        """As `_put`, but one group that the planner finds fault with does not stop the others."""
        try:
            return self._put(groups)
        except InputError as error:
            if len(groups) == 1:
                return {groups[0].name: str(error)}
        return {name: why for group in groups for name, why in self._put_each([group]).items()}

    def _declared(self, name: str) -> Group:
        if name not in self.declared:
            raise InputError(f"IGMP decides who is in {name}: first add a group with its address")
        return self.declared[name].group

    def _set_receivers(self, name: str, receivers: Iterable[str], now: float) -> None:
        before = self.declared[name]
        address = str(before.group.address)
        group = replace(before.group, receivers=tuple(dict.fromkeys(receivers)))
        self.declared.put(replace(before, group=group), now)
        self.refresh([address])
        # It may be some IGMP member that does not fit, which is no reason to refuse this.
        served = set(self._planner.groups.get(name, group).receivers)
        changed = set(group.receivers) ^ set(before.group.receivers)
        took_effect = served & changed == changed.intersection(group.receivers)
        if not took_effect and (reason := self.unserved.get(address)):
            self.declared.put(before, now)
            self.refresh([address])
            raise RefusedError(reason)

    def _take_over(self, group: Group) -> Group:
        """Clear the way for a group at an address that has IGMP members, and take them in."""
        address = str(group.address)
        for other in self.at(address):
            if other.name.startswith(IGMP_PREFIX) and source_of(other) == source_of(group):
                # Paused, the switches get only the net change, so the members lose nothing.
                self._installer.pause()
                self.commit(self._planner.remove(other.name))
        groups = serving(address, [group], self._filters(address), self._hosts)
        return next(one for one in groups if one.name == group.name)

    def _wanted(self, address: str, by_source: bool = True) -> list[Group]:
        hosts = self._planner.fabric.host_names
        declared = filter(None, (within(group, hosts) for group in self.declared.at(address)))
        filters = {host: wish for host, wish in self._filters(address).items() if host in hosts}
        return serving(address, declared, filters, self._hosts, by_source=by_source)

    def _filters(self, address: str) -> dict[str, Filter]:
        return self._querier.filters(number(address))

    def _note(self, names: Iterable[str]) -> None:
        for name in names:
            if address := self._addresses.pop(name, None):
                self._names[address].remove(name)
                if not self._names[address]:
                    del self._names[address]
            if group := self._planner.groups.get(name):
                self._addresses[name] = address = str(group.address)
                self._names.setdefault(address, set()).add(name)
