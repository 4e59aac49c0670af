"""Speaks to each router for the whole fabric, as one host would (RFC 4605).

A router hears when the first member joins a group and when the last leaves, and its queries are
answered from what is known, in their own version. So hosts stay with version 3, whatever it speaks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from closcast.fabric.identifiers import is_ipv6, number

from ..groups.catalog import Catalog
from ..topology.network import LiveLinks
from .igmp import NOTHING, ROBUSTNESS, Filter, is_source_specific
from .reports import GroupRecord, Question, RecordType
from .throttle import Buckets

_REPEAT_SECONDS = 1

Tell = Callable[[str, bool, int, Sequence[GroupRecord]], None]
"""Sends a router some records of one family, IPv6 or not, in a version."""


class Routers:
    def __init__(self, network: LiveLinks, catalog: Catalog, tell: Tell) -> None:
        self._network, self._catalog, self._tell = network, catalog, tell
        self._told: dict[str, dict[int, Filter]] = defaultdict(dict)
        self._versions: dict[tuple[str, bool], tuple[int, float]] = {}
        self._repeats: dict[tuple[str, int], tuple[float, list[GroupRecord]]] = {}
        self._full_answers = Buckets(1, 3)

    def advance(self, now: float) -> None:
        """Report what has changed, and once more a moment later."""
        routers, news = self._network.fabric.routers, defaultdict[str, list[GroupRecord]](list)
        for router in self._told.keys() - set(routers):
            del self._told[router]
        while self._catalog.refreshed:
            address = self._catalog.refreshed.pop()
            for router, group in ((router, number(address)) for router in routers):
                told, wanted = self._told[router], self._catalog.wanted_from(router, address)
                if (before := told.pop(group, NOTHING)) != wanted:
                    version = self._version(router, is_ipv6(group), now)
                    records = list(_changes(group, before, wanted, version))
                    self._repeats.pop((router, group), None)
                    self._repeats[router, group] = now + _REPEAT_SECONDS, records
                    news[router] += records
                if wanted != NOTHING:
                    told[group] = wanted
        while self._repeats and next(iter(self._repeats.values()))[0] <= now:
            key = next(iter(self._repeats))
            news[key[0]] += self._repeats.pop(key)[1]
        for router in news.keys() & set(routers):
            self._send(router, news[router], now)

    def asked(self, router: str, question: Question, now: float) -> None:
        _, ipv6, version, group, sources, interval = question
        if not group:
            self._versions[router, ipv6] = version, now + (ROBUSTNESS + 1) * interval
            self.remind(router, ipv6, now)
        elif wanted := self._told[router].get(group):
            named = Filter(False, frozenset(filter(wanted.admits, sources))) if sources else wanted
            self._send(router, [_state(group, named)] * (named != NOTHING), now)

    def remind(self, router: str, ipv6: bool, now: float) -> None:
        """Report every group of one family."""
        if self._full_answers.take((router, ipv6), now):
            told = self._told[router].items()
            self._send(router, (_state(*each) for each in told if is_ipv6(each[0]) == ipv6), now)

    def _version(self, router: str, ipv6: bool, now: float) -> int:
        version, until = self._versions.get((router, ipv6), (3, now))
        return version if now < until else 3

    def _send(self, router: str, records: Iterable[GroupRecord], now: float) -> None:
        families: dict[bool, list[GroupRecord]] = defaultdict(list)
        for record in records:
            families[is_ipv6(record.group)].append(record)
        for ipv6, some in families.items():
            if (version := self._version(router, ipv6, now)) < 3:
                some = [record for record in some if not is_source_specific(record.group)]
            self._tell(router, ipv6, version, some)


def _state(group: int, wanted: Filter) -> GroupRecord:
    return GroupRecord(
        RecordType.IS_EXCLUDE if wanted.exclude else RecordType.IS_INCLUDE, group, wanted.sources
    )


def _changes(group: int, before: Filter, after: Filter, version: int) -> Iterator[GroupRecord]:
    """RFC 3376, 5.1. An older version can only join and leave."""
    if before.exclude != after.exclude or version < 3:
        yield GroupRecord(
            RecordType.TO_EXCLUDE if after.exclude else RecordType.TO_INCLUDE, group, after.sources
        )
        return
    changed = before.sources ^ after.sources
    allowed = frozenset(filter(after.admits, changed))
    for kind, sources in (RecordType.ALLOW, allowed), (RecordType.BLOCK, changed - allowed):
        if sources:
            yield GroupRecord(kind, group, sources)
