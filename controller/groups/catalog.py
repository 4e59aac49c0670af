"""Keeps the planner's groups equal to what is declared plus who has joined by IGMP or MLD.

A group that finds no room waits in the planner. A change to a served group that finds none waits
here, by its address, and is tried again whenever the tables have changed.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from heapq import nsmallest
from itertools import islice

from closcast.errors import ClosCastError, InputError, RefusedError
from closcast.fabric import Group, Host
from closcast.fabric.identifiers import ip_text, number, parse_address
from closcast.fabric.names import some, suggest
from closcast.rules.model.update import Update
from closcast.rules.plan.planner import Planner

from ..hosts.igmp import Filter, Querier
from ..install.installer import Installer
from ..state.records import Records
from .declarations import Declaration, Declarations
from .fairness import Shares
from .membership import (
    Sources,
    has_fallback,
    is_joined,
    label_range,
    outsiders,
    serving,
    wanted_from,
    within,
)
from .rates import new_weight
from .unmet import Unmet

log = logging.getLogger("closcast")

_RETRY_SECONDS = 5
_SOON, _IN_TURN = 32, 1024
"""How many addresses are tried again after a change of the tables, and every few seconds."""


class Catalog:
    def __init__(
        self, planner: Planner, installer: Installer, querier: Querier, records: Records, now: float
    ) -> None:
        self._planner, self._installer = planner, installer
        self._querier, self._records = querier, records
        self.declared = Declarations(records, label_range(planner.options), now)
        self.unmet = Unmet(planner)
        self._unsaved = set(planner.groups)
        self._next_retry, self._tables_changed = now, False
        self._hosts: Sequence[Host] = ()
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
        if update.steps or update.groups:
            if update.lossy and update.groups and not self._installer.paused:
                log.info("a change of %d groups may cost their members packets", len(update.groups))
            self._installer.submit(update)
            self._unsaved |= update.groups
            self._tables_changed |= bool(update.steps)
            self.unmet.follow(update.groups)
        return update.refused

    def save(self) -> None:
        """Record what has changed in the planner."""
        base = self._planner.save_base()
        if self._records.single("base") is not base:
            fabric = self._planner.fabric
            self._records.put_single("base", base)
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
        declarations = list(map(self.declared.completed, declarations))
        groups = [declaration.group for declaration in declarations]
        stale = {g.address for g in groups if g.address and self._filters(g.address)}
        try:
            joined = [self._with_members(g) if g.address in stale else g for g in groups]
            refused = self._put(joined, wait=wait)
            for declaration in declarations:
                group, placed = declaration.group, self._planner.groups.get(declaration.group.name)
                if wait and group.address and refused.pop(group.name, None):
                    stale.add(group.address)
                if group.name not in refused:
                    group = group.at(placed.address if placed else group.address)
                    self.declared.put(replace(declaration, group=group), now)
        finally:
            self.refresh(stale)
        self._tell_routers(self.declared[g.name].group for g in groups if g.name not in refused)
        return refused

    def withdraw(self, names: Iterable[str], *, keep_members: bool = False) -> None:
        addresses = set()
        for name in names:
            group = self.declared[name].group if name in self.declared else None
            if group := group or self._planner.groups.get(name):
                addresses.add(address := str(group.address))
                self.declared.remove(name)
                # The members at an address may be there for its other senders.
                if not keep_members and not (group.source_specific and not is_joined(group)):
                    self._querier.forget(number(address), self._filters(address))
        self.refresh(addresses)

    def withdraw_or_refuse(self, names: Sequence[str]) -> dict[str, str]:
        """Returns the reason for each group that there is no room to take out of its block."""
        planner = self._planner
        placed = {name: planner.groups[name] for name in names if name in planner.groups}
        sharing = [name for name in placed if planner.sharers(name) > 1]
        refused = self.commit(planner.remove(*sharing)) if sharing else {}
        for name in filter(lambda name: name not in refused, sharing):
            address = str(placed[name].address)
            self._querier.forget(number(address), self._filters(address))
        self.withdraw(name for name in names if name not in refused)
        return refused

    def join(self, name: str, hosts: Sequence[str], now: float) -> None:
        self._set_receivers(name, [*self._declared(name).receivers, *hosts], now)

    def leave(self, name: str, hosts: Sequence[str], now: float) -> None:
        group = self._declared(name)
        self._querier.forget(number(str(group.address)), hosts)
        staying = [host for host in group.receivers if host not in hosts]
        self._set_receivers(name, staying, now)

    def follow_igmp(self, groups: Iterable[int]) -> None:
        addresses = list(map(ip_text, groups))
        for address in addresses:
            members = {h: [f.exclude, sorted(f.sources)] for h, f in self._filters(address).items()}
            log.debug("IGMP members of %s: %s", address, members)
            self._records.put("members", address, members or None)
        self.refresh(addresses)

    def rewired(self) -> None:
        self._next_retry = -math.inf
        hosts, self._sources = self._planner.fabric.hosts, Sources(self._planner.fabric)
        if hosts != self._hosts or not hosts:
            self._hosts = hosts
            placed = (str(group.address) for group in self._planner.groups.values())
            self.refresh({*placed, *self.declared.addresses(), *self._joined()})

    def follow_guests(self, changed: set[int]) -> None:
        """These addresses have been learned, have moved, or are forgotten."""
        self._sources = Sources(self._planner.fabric)
        self.refresh([address for address, named in self._filtered.items() if named & changed])

    def wanted_from(self, router: str, address: str) -> Filter:
        return wanted_from(router, self.declared.at(address), self._filters(address))

    def reweigh(self, rates: dict[str, float]) -> None:
        weights = {}
        for name, group in self._planner.groups.items():
            declared = self.declared[name].group.weight if name in self.declared else 1
            if weight := new_weight(group.weight, declared, rates.get(name, 0)):
                weights[name] = weight
        if weights:
            self.commit(self._planner.reweigh(weights))

    def retry(self, now: float) -> None:
        """See whether there is room for what was refused: soon after a change, and now and then."""
        planner, is_due = self._planner, now >= self._next_retry
        if not (is_due or self._tables_changed):
            return
        self._tables_changed = False
        silenced = [planner.groups[name] for name in self.unmet.take_filters()]
        changes = islice(self.unmet.changes, _IN_TURN if is_due else _SOON)
        self.refresh({*changes, *(str(group.address) for group in silenced)})
        if is_due:
            self._next_retry = now + _RETRY_SECONDS
            if planner.refused or planner.partial:
                self.commit(planner.retry(_SOON))
                self._claim_shares([planner.groups[name] for name in planner.refused])

    def refresh(self, addresses: Iterable[str]) -> None:
        """Bring these addresses' groups up to date. What does not fit is noted, not raised."""
        addresses = sorted(addresses)
        failed = self._serve(addresses, by_source=True)
        failed = self._serve(list(failed), by_source=False)
        for address in addresses:
            filters = self._filters(address)
            barred = outsiders(self.declared.at(address), filters, self._sources)
            self.unmet.note(address, failed.get(address), barred)
            self._filtered.pop(address, None)
            if named := {ip for wish in filters.values() for ip in wish.sources}:
                self._filtered[address] = named
        self.refreshed.update(addresses if self._planner.fabric.routers else ())

    def _tell_routers(self, groups: Iterable[Group]) -> None:
        self.refreshed.update(str(g.address) for g in groups if self._planner.fabric.routers)

    def _serve(self, addresses: list[str], by_source: bool) -> dict[str, str]:
        """Add, change, then remove, so that members who stay are always in some group."""
        planner, failed = self._planner, dict[str, str]()
        wanted = {g.name: g for address in addresses for g in self._wanted(address, by_source)}

        def put(groups: list[Group], wait: bool) -> None:
            refused = self._put_each(groups, wait)
            failed.update({str(wanted[name].address): why for name, why in refused.items()})

        def is_pending(address: str | None) -> bool:
            return by_source and address in failed

        # A filter's own group never waits, since the open group can serve its members instead.
        new = [g for g in wanted.values() if g.name not in planner.groups or self._is_silent(g)]
        put(list(filter(has_fallback, new)), wait=False)
        put([g for g in new if g.name not in planner.groups and not is_pending(g.address)], True)
        changed = [
            group
            for name, wish in wanted.items()
            if (current := planner.groups.get(name)) and not is_pending(wish.address)
            # The planner's weight may be a measured one.
            if (group := replace(wish, weight=current.weight)) != current
        ]
        for name in self._put_each(changed, wait=True):
            if reason := self._change_in_part(wanted[name]):
                failed[str(wanted[name].address)] = reason
        there = (g for address in addresses if not is_pending(address) for g in planner.at(address))
        if unwanted := {group.name: group for group in there if group.name not in wanted}:
            for name, reason in self.commit(planner.remove(*unwanted)).items():
                failed |= {str(unwanted[name].address): reason} if name in unwanted else {}
        return failed

    def _is_silent(self, group: Group) -> bool:
        return has_fallback(group) and group.name in self._planner.refused

    def _change_in_part(self, group: Group) -> str | None:
        """Make as much of a change as fits, leaves first. Returns the reason for the rest."""
        planner, current = self._planner, self._planner.groups[group.name]
        staying = tuple(host for host in current.receivers if host in group.receivers)
        reason = None
        for host in None, *(host for host in group.receivers if host not in staying):
            receivers = staying if host is None else (*planner.groups[group.name].receivers, host)
            try:
                self.commit(planner.put(replace(group, receivers=receivers, weight=current.weight)))
            except ClosCastError as error:
                reason = str(error)
        return reason

    def _put(self, groups: list[Group], wait: bool) -> dict[str, str]:
        """Returns the reason for each group that is neither served as it asks nor waiting so."""
        if not groups:
            return {}
        planner = self._planner
        refused = self.commit(planner.put_many(groups, wait=wait, take_over=True))
        served = self._claim_shares([group for group in groups if group.name in refused])
        return {
            group.name: refused[group.name]
            for group in groups
            if group.name in refused and group.name not in served
            if not (wait and group.name in planner.refused)
        }

    def _put_each(self, groups: list[Group], wait: bool) -> dict[str, str]:
        """As `_put`, but one group that the planner finds fault with does not stop the others."""
        try:
            return self._put(groups, wait)
        except InputError as error:
            if len(groups) == 1:
                return {groups[0].name: str(error)}
        return {n: why for group in groups for n, why in self._put_each([group], wait).items()}

    def _claim_shares(self, groups: list[Group]) -> set[str]:
        """Serve the most modest of these refused groups at the greediest ports' expense."""
        served: set[str] = set()
        shares = Shares(self._planner, self._joined()) if groups else None
        for group in nsmallest(_SOON, groups, key=shares.claim) if shares else ():
            if shares and (greed := shares.against(group)):
                with suppress(RefusedError):
                    gave_way = self.commit(self._planner.put(group, take_over=True, greed=greed))
                    log.debug("%s gave way to %r", some(list(gave_way)), group.name)
                    served.add(group.name)
                    shares = Shares(self._planner, self._joined())
        return served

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
        if not took_effect and (reason := self.unmet.changes.get(address)):
            self.declared.put(before, now)
            self.refresh([address])
            raise RefusedError(reason)

    def _with_members(self, group: Group) -> Group:
        """A declared group, with those who have joined its address by IGMP."""
        address = str(group.address)
        groups = serving(address, [group], self._filters(address), self._sources)
        return next(one for one in groups if one.name == group.name)

    def _wanted(self, address: str, by_source: bool) -> list[Group]:
        hosts = self._planner.fabric.host_names
        declared = filter(None, (within(group, hosts) for group in self.declared.at(address)))
        filters = {host: wish for host, wish in self._filters(address).items() if host in hosts}
        return serving(address, declared, filters, self._sources, by_source=by_source)

    def _filters(self, address: str) -> dict[str, Filter]:
        return self._querier.filters(number(address))

    def _joined(self) -> Iterable[str]:
        return map(ip_text, self._querier.groups())
