"""The querier for IGMP and MLD: who listens to which group, and to which of its sources.

This is the router side of RFC 3376, sections 6 and 7.3, which RFC 3810 repeats for IPv6. Each
host's port is one network. A timer is the time at which it runs out. Older versions arrive already
put in version 3's terms.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from closcast.fabric.identifiers import ip_text, is_ipv6

from ..settings import DaemonSettings
from .reports import GroupRecord, RecordType

log = logging.getLogger("closcast")

ROBUSTNESS = 2
MAX_SOURCES = 64
"""A membership that names more sources hears them all, and its host does the filtering."""
_REFUSALS_KEPT = 4096


def is_source_specific(group: int) -> bool:
    """232.0.0.0/8 and ff3x::/32, where a host hears only the sources that it names (RFC 4604)."""
    return group >> 24 == 232 or group >> 96 & 0xFFF0FFFF == 0xFF300000


class Filter(NamedTuple):
    """Every source but these, or only these."""

    exclude: bool
    sources: frozenset[int] = frozenset()

    def admits(self, source: int) -> bool:
        return (source in self.sources) != self.exclude

    def merged(self, other: Filter) -> Filter:
        """What either admits."""
        exclude, named = self.exclude or other.exclude, self.sources | other.sources
        kept = (
            source for source in named if (self.admits(source) or other.admits(source)) != exclude
        )
        return Filter(exclude, frozenset(kept))


NOTHING = Filter(False)


class Query(NamedTuple):
    """Asks one host, or all if `host` is None, about one group, or all if `group` is 0."""

    host: str | None
    group: int
    sources: tuple[int, ...]
    response: float


@dataclass(slots=True)
class _Membership:
    exclude_until: float | None = None
    """The group timer, which runs only in EXCLUDE mode."""
    wanted: dict[int, float] = field(default_factory=dict)
    unwanted: frozenset[int] = frozenset()
    v1_until: float = 0
    v2_until: float = 0

    @property
    def filter(self) -> Filter:
        if self.exclude_until is None:
            return Filter(False, frozenset(self.wanted))
        return Filter(True, self.unwanted)


class Querier:
    def __init__(self, settings: DaemonSettings) -> None:
        self._settings = settings
        self._response = min(10, settings.query_interval / 2)
        self.expect_queries_every(0)
        self._groups: dict[int, dict[str, _Membership]] = {}
        self._counts: Counter[str] = Counter()
        self._leaving: dict[tuple[int, str], float | None] = {}
        """The memberships with a lowered timer, and when to repeat the query that lowered it."""
        self._next_query: float | None = None
        self._next_sweep = 0.0
        self.changed: dict[str, dict[int, None]] = {}
        """For each host, the groups for which its filter has changed."""
        self.pruned: dict[str, list[int]] = {}
        """For each host, the groups for which a leave has run its time. The reader empties it."""
        self.refusals: dict[tuple[str, int], str] = {}
        """Why a host's latest join of a group was ignored, for the most recent of those."""
        self._warned: set[tuple[str, str]] = set()
        self.queries: list[Query] = []
        """The queries to send. The sender empties it."""

    def expect_queries_every(self, seconds: float) -> None:
        """Let memberships outlast another querier's interval, if that is longer than ours."""
        self._lifetime = ROBUSTNESS * max(seconds, self._settings.query_interval) + self._response

    def take_changed(self, most: int) -> list[int]:
        """Some changed groups. Hosts take turns, so a busy one cannot keep the others waiting."""
        taken: dict[int, None] = {}
        while self.changed and len(taken) < most:
            host = next(iter(self.changed))
            groups = self.changed.pop(host)
            taken[groups.popitem()[0]] = None
            if groups:
                self.changed[host] = groups
        return list(taken)

    def filters(self, group: int) -> dict[str, Filter]:
        return {host: member.filter for host, member in self._groups.get(group, {}).items()}

    def groups(self) -> list[int]:
        return list(self._groups)

    def has_groups(self, host: str) -> bool:
        return self._counts[host] > 0

    def leaving_hosts(self) -> set[str]:
        return {host for _, host in self._leaving}

    def full_hosts(self) -> list[str]:
        return list(filter(self._is_full, self._counts))

    def _is_full(self, host: str) -> bool:
        return self._counts[host] >= self._settings.groups_per_port

    def report(self, host: str, version: int, record: GroupRecord, now: float) -> None:
        self.refusals.pop((host, record.group), None)
        if reason := self._objection(host, record):
            self.refusals[host, record.group] = reason
            if len(self.refusals) > _REFUSALS_KEPT:
                del self.refusals[next(iter(self.refusals))]
            if (host, reason) not in self._warned:
                self._warned.add((host, reason))
                log.warning(
                    "ignoring a report of %s for %s: %s", host, ip_text(record.group), reason
                )
        else:
            self._heed(host, version, record, now)

    def _objection(self, host: str, record: GroupRecord) -> str | None:
        member = self._groups.get(record.group, {}).get(host)
        excludes = record.kind.excludes
        if record.kind == RecordType.BLOCK or not (excludes or record.sources):
            return None
        if member is None and self._is_full(host):
            return f"its port has the most groups that one may, {self._settings.groups_per_port}"
        if is_source_specific(record.group):
            block = "ff3x::/32" if is_ipv6(record.group) else "232.0.0.0/8"
            if excludes:
                return f"in {block} a join must name its sources"
            if len(record.sources.union(member.wanted if member else ())) > MAX_SOURCES:
                return f"in {block} a join may name at most {MAX_SOURCES} sources"
        return None

    def _heed(self, host: str, version: int, record: GroupRecord, now: float) -> None:
        member = self._groups.get(record.group, {}).get(host) or _Membership()
        before = member.filter
        if record.kind == RecordType.IS_EXCLUDE and version == 1:
            member.v1_until = now + self._lifetime
        elif record.kind == RecordType.IS_EXCLUDE and version == 2:
            member.v2_until = now + self._lifetime
        if heeded := _compatible(member, record, now):
            self._apply(host, member, heeded, now)
        if len(member.wanted) + len(member.unwanted) > MAX_SOURCES:
            member.exclude_until, member.wanted = now + self._lifetime, {}
            member.unwanted = frozenset()
        self._keep(record.group, host, member, before)

    def restore(self, group: int, host: str, saved: Filter, now: float) -> None:
        """Take up a membership from before a restart, with fresh timers."""
        kind = RecordType.IS_EXCLUDE if saved.exclude else RecordType.IS_INCLUDE
        self._heed(host, 3, GroupRecord(kind, group, saved.sources), now)

    def forget(self, group: int, hosts: Iterable[str]) -> None:
        for host in hosts:
            if member := self._groups.get(group, {}).get(host):
                self._keep(group, host, _Membership(), member.filter)

    def general(self) -> Query:
        return Query(None, 0, (), self._response)

    def greeting(self) -> Query:
        """For ports that have just come into service. It wants a quick answer."""
        return Query(None, 0, (), min(1, self._response))

    def tick(self, now: float) -> None:
        if self._next_query is None:
            # The second of the start-up queries. The greetings were the first.
            self._next_query = now + self._settings.query_interval / 4
        if now >= self._next_query:
            self._next_query = now + self._settings.query_interval
            self.queries.append(self.general())
            self._warned.clear()
        for (group, host), repeat in list(self._leaving.items()):
            self._follow_leave(group, host, repeat, now)
        if now >= self._next_sweep:
            self._next_sweep = now + self._response / 2
            for group, members in list(self._groups.items()):
                for host, member in list(members.items()):
                    if self._expire(group, host, member, now):
                        self.changed.setdefault(host, {})[group] = None

    def _apply(self, host: str, member: _Membership, record: GroupRecord, now: float) -> None:
        """The tables of RFC 3376, 6.4.1 and 6.4.2."""
        kind, group, sources = record
        fresh = now + self._lifetime
        if kind in (RecordType.IS_INCLUDE, RecordType.ALLOW, RecordType.TO_INCLUDE):
            member.wanted.update(dict.fromkeys(sources, fresh))
            member.unwanted -= sources
        elif member.exclude_until is not None:
            timer = fresh if kind == RecordType.IS_EXCLUDE else member.exclude_until
            member.wanted = dict.fromkeys(sources - member.unwanted, timer) | member.wanted
        if kind.excludes:
            member.wanted = {s: timer for s, timer in member.wanted.items() if s in sources}
            member.unwanted = sources.difference(member.wanted)
            member.exclude_until = fresh
        if kind == RecordType.TO_INCLUDE:
            self._doubt(group, host, member, member.wanted.keys() - sources, now, whole=True)
        elif kind in (RecordType.BLOCK, RecordType.TO_EXCLUDE):
            self._doubt(group, host, member, member.wanted.keys() & sources, now, whole=False)

    def _doubt(
        self,
        group: int,
        host: str,
        member: _Membership,
        sources: set[int],
        now: float,
        whole: bool,
    ) -> None:
        """Query before pruning: another member behind the same port may still be listening."""
        soon = now + self._settings.leave_time
        lowered = [source for source in sources if member.wanted[source] > soon]
        member.wanted.update(dict.fromkeys(lowered, soon))
        if whole and member.exclude_until is not None and member.exclude_until > soon:
            member.exclude_until = soon
        elif not lowered:
            return
        self._ask(group, host, member, now)
        self._leaving[group, host] = now + self._settings.leave_time / ROBUSTNESS

    def _ask(self, group: int, host: str, member: _Membership, now: float) -> None:
        whole, sources = self._doubted(member, now)
        response = self._settings.leave_time / ROBUSTNESS
        if whole:
            self.queries.append(Query(host, group, (), response))
        if sources:
            self.queries.append(Query(host, group, sources[:MAX_SOURCES], response))

    def _doubted(self, member: _Membership, now: float) -> tuple[bool, tuple[int, ...]]:
        soon = now + self._settings.leave_time
        whole = member.exclude_until is not None and member.exclude_until <= soon
        return whole, tuple(sorted(s for s, timer in member.wanted.items() if timer <= soon))

    def _follow_leave(self, group: int, host: str, repeat: float | None, now: float) -> None:
        member = self._groups[group][host]
        if repeat is not None and now >= repeat:
            self._leaving[group, host] = None
            self._ask(group, host, member, now)
        if self._expire(group, host, member, now):
            self.pruned.setdefault(host, []).append(group)
        if not any(self._doubted(member, now)):
            self._leaving.pop((group, host), None)

    def _expire(self, group: int, host: str, member: _Membership, now: float) -> bool:
        """Returns whether the filter has changed."""
        over = [source for source, timer in member.wanted.items() if timer <= now]
        if not over and (member.exclude_until is None or member.exclude_until > now):
            return False
        before = member.filter
        for source in over:
            del member.wanted[source]
        if member.exclude_until is not None and member.exclude_until > now:
            member.unwanted = member.unwanted.union(over)
        else:
            member.exclude_until, member.unwanted = None, frozenset()
        return self._file(group, host, member, before)

    def _keep(self, group: int, host: str, member: _Membership, before: Filter) -> None:
        if self._file(group, host, member, before):
            self.changed.setdefault(host, {})[group] = None

    def _file(self, group: int, host: str, member: _Membership, before: Filter) -> bool:
        """Keep a membership, or drop it if it hears nothing. Returns whether it has changed."""
        after = member.filter
        if after == before:
            return False
        self._counts[host] += (after != NOTHING) - (before != NOTHING)
        if after != NOTHING:
            self._groups.setdefault(group, {})[host] = member
            return True
        del self._groups[group][host]
        self._leaving.pop((group, host), None)
        if not self._groups[group]:
            del self._groups[group]
        return True


def _compatible(member: _Membership, record: GroupRecord, now: float) -> GroupRecord | None:
    """What to heed of a record while older hosts listen on the same port (RFC 3376, 7.3.2)."""
    if now >= max(member.v1_until, member.v2_until):
        return record
    if record.kind == RecordType.BLOCK or (
        record.kind == RecordType.TO_INCLUDE and now < member.v1_until
    ):
        return None
    if record.kind.excludes:
        return record._replace(sources=frozenset())
    return record
