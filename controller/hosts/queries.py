"""The daemon's side of IGMP and MLD on the wire: whom it asks, from which address, and when not.

While a querier behind a router is at work, the daemon keeps no schedule of its own. It asks the
hosts whenever that one asks, in its name.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

from closcast.fabric import Fabric
from closcast.fabric.identifiers import is_ipv6, number

from ..groups.catalog import Catalog
from ..settings import DaemonSettings
from ..topology.network import LiveLinks, Port
from . import reports
from .frames import OUR_IPV6
from .igmp import ROBUSTNESS, Querier, Query
from .learner import AddressLearner
from .ports import HostPorts
from .routers import Routers
from .throttle import Buckets


class Queries:
    def __init__(
        self,
        network: LiveLinks,
        ports: HostPorts,
        querier: Querier,
        catalog: Catalog,
        learner: AddressLearner,
        settings: DaemonSettings,
    ) -> None:
        self._network, self._ports, self._querier = network, ports, querier
        self._learner, self._settings = learner, settings
        self._routers = Routers(network, catalog, self._tell)
        self._others: dict[bool, tuple[float, float]] = {}
        """For IPv6 or not, until when another querier is in charge, and its interval."""
        self._repeated = Buckets(1, 2)

    def greet(self, ports: Sequence[Port], now: float) -> None:
        for ipv6 in self._families():
            self._ask(ports, self._querier.greeting(), ipv6, now)

    def heard(self, router: str, question: reports.Question, frame: bytes, now: float) -> None:
        """Routers hear each other's queries as they are, so that they can elect one."""
        ports, routers, ipv6 = self._ports, self._network.fabric.routers, question.ipv6
        self._routers.asked(router, question, now)
        ports.emit(ports.live(*(other for other in routers if other != router)), frame)
        ours = self._settings.querier_address
        if question.group or not question.ip or (ours and not ipv6 and int(ours) < question.ip):
            return
        self._others[ipv6] = now + ROBUSTNESS * question.interval, question.interval
        self._querier.expect_queries_every(max(every for _, every in self._others.values()))
        if self._repeated.take(ipv6, now):
            general = self._querier.general()
            again = reports.query(question.ip, *general[1:], question.interval)
            hosts = (host.name for host in self._network.fabric.hosts if not host.router)
            ports.emit((port for host in hosts for port in ports.cabled(host)), again)
            if self._querier.has_groups(router):
                self._ask(ports.live(router), general, ipv6, now)

    def advance(self, now: float) -> None:
        querier, ports = self._querier, self._ports
        self._routers.advance(now)
        for ipv6 in [family for family, (until, _) in self._others.items() if now >= until]:
            del self._others[ipv6]
            self._ask_everyone(querier.general(), ipv6, now)
            querier.expect_queries_every(max((e for _, e in self._others.values()), default=0))
        for query in querier.queries:
            if query.host in self._network.fabric.host_names:
                self._ask(ports.cabled(query.host), query, is_ipv6(query.group), now)
            elif query.host is None:
                for ipv6 in self._families() - self._others.keys():
                    self._ask_everyone(query, ipv6, now)
        querier.queries.clear()

    def _families(self) -> set[bool]:
        return {False, self._network.fabric.has_ipv6}

    def _ask_everyone(self, query: Query, ipv6: bool, now: float) -> None:
        ports = self._ports
        asked = (p for p in ports.working() if ports.host_at(p) or ports.awaits_discovery(p))
        self._ask(asked, query, ipv6, now)

    def _ask(self, ports: Iterable[Port], query: Query, ipv6: bool, now: float) -> None:
        """By default a router is asked from 0.0.0.0, which never wins an election (RFC 4541)."""
        for port in ports:
            host = self._ports.host_at(port)
            is_router = host in self._network.fabric.routers
            yields = is_router and not ipv6 and self._settings.querier_address is None
            source = 0 if yields else self._source(host, ipv6)
            self._ports.emit(
                [port], reports.query(source, *query[1:], self._settings.query_interval)
            )
            if host and is_router and not query.group:
                self._routers.remind(host, ipv6, now)

    def _tell(
        self, router: str, ipv6: bool, version: int, records: Sequence[reports.GroupRecord]
    ) -> None:
        for frame in reports.reports(self._reporter(router, ipv6), version, records):
            self._ports.emit(self._ports.live(router), frame)

    def _source(self, host: str | None, ipv6: bool) -> int:
        """Snooping switches ignore a query from 0.0.0.0."""
        if ipv6:
            return OUR_IPV6
        return self._learner.our_address(host) if host else int(self._settings.querier_address or 0)

    def _reporter(self, router: str, ipv6: bool) -> int:
        """A router ignores reports from outside its subnet, whose size nobody has told us. If any
        host is in it, the one with the nearest address is.
        """
        fabric = self._network.fabric
        if ipv6 or self._settings.querier_address or len(fabric.routers) == len(fabric.hosts):
            return self._source(router, ipv6)
        return _nearest_host(fabric.intact, router)


@lru_cache(maxsize=16)
def _nearest_host(fabric: Fabric, router: str) -> int:
    own = number(fabric.host_named(router).ip)
    return min((number(host.ip) for host in fabric.hosts if not host.router), key=own.__xor__)
