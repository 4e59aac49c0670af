"""Which addresses are behind which host's port, beyond those that the fabric gives it.

The latest claim to a learned address holds, as on any LAN. A claim to a declared one never does.
An address that has not been heard of for a while is asked for, and then forgotten.

A host's own IPv4 address is learned too, under any MAC that its file does not give. So is its own
MAC, without an address, when that needs a route: when the host is a next hop, for one.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from closcast.errors import RefusedError
from closcast.fabric import LearnedAddress
from closcast.fabric.identifiers import ip_text, is_ipv6, is_unicast, mac_number, mac_text, number
from closcast.rules.model import labels
from closcast.rules.model.table import EXACT_MAC, Masked
from closcast.rules.plan.planner import Planner

from ..groups.catalog import Catalog
from ..install.installer import Installer
from ..settings import DaemonSettings
from .frames import OUR_IPV6, OUR_MAC

log = logging.getLogger("closcast")

_ASK_FROM = 0.8
"""The part of its age at which an address is first asked for. `age` runs three times after that."""
_SHOWN = 16
_TRIED_ALONE = 8
_VIRTUAL_ROUTERS = Masked(0x00_00_5E_00_01_00, EXACT_MAC & ~0xFF)
"""The MACs of VRRP, under which a router may also give its own address."""


class AddressLearner:
    def __init__(
        self, planner: Planner, catalog: Catalog, installer: Installer, settings: DaemonSettings
    ) -> None:
        self._planner, self._catalog, self._settings = planner, catalog, settings
        self._installer = installer
        self._heard: dict[LearnedAddress, float] = {}
        self._leaving: dict[LearnedAddress, int] = {}
        """Those that have moved or are forgotten, each with the mark that removes its rules."""
        self._reports: dict[tuple[str, str], tuple[float, str]] = {}
        self._next_sweep = 0.0

    def rewired(self, now: float) -> None:
        hosts = self._planner.fabric.hosts
        self._declared_macs = {mac_number(h.mac): h.name for h in hosts if not h.mac_is_assumed}
        self._assumed_macs = {mac_number(h.mac): h.name for h in hosts if h.mac_is_assumed}
        self._reports = {key: one for key, one in self._reports.items() if key[1] != "mac"}
        self._labels = labels.free_space(host.mac for host in hosts)
        self._index(now)

    def admitted(self) -> Sequence[LearnedAddress]:
        """The addresses whose packets a leaf may be letting in, each at that port.

        A P4 switch must know them all, to keep their packets from coming back there.
        """
        fabric = self._planner.fabric
        self._leaving = {
            learned: mark
            for learned, mark in self._leaving.items()
            if learned.host in fabric.host_names and not self._installer.is_confirmed(mark)
        }
        return (
            (*fabric.learned_addresses, *self._leaving)
            if self._leaving
            else fabric.learned_addresses
        )

    def host_of_mac(self, mac: int) -> str | None:
        return self._declared_macs.get(mac) or self._by_mac.get(mac)

    def owner_of(self, mac: int) -> str | None:
        """The host whose own MAC this is, by its file or by its word."""
        return self._declared_macs.get(mac) or self._own_macs.get(mac)

    def filed_under(self, mac: int) -> str | None:
        """The host to which the fabric gives a MAC, unless that was a guess that proved wrong."""
        if host := self._assumed_macs.get(mac):
            own = self._planner.base.macs.get(number(self._planner.fabric.host_named(host).ip), mac)
            return host if own == mac else None
        return self._declared_macs.get(mac)

    def is_leaving(self, mac: int) -> bool:
        """Whether it is forgotten, but may still have rules."""
        marks = (mark for learned, mark in self._leaving.items() if learned.mac == mac)
        return not all(map(self._installer.is_confirmed, marks))

    def is_own(self, learned: LearnedAddress) -> bool:
        """Whether a host speaks of its declared IPv4 address."""
        return not is_ipv6(learned.ip) and learned.ip in self._planner.fabric.owners

    def is_copied(self, learned: LearnedAddress) -> bool:
        """Whether the switches pass such ARP on by themselves, and the daemon only gets a copy."""
        is_assumed = self._planner.fabric.host_named(learned.host).mac_is_assumed
        return is_assumed and self.is_own(learned) and self._planner.resolves

    def our_address(self, host: str) -> int:
        """The daemon's, as a host sees it. By default it is the highest free one in the host's own
        /24, which passes any check of the reverse path.
        """
        if self._settings.querier_address is not None:
            return int(self._settings.querier_address)
        first = number(self._planner.fabric.host_named(host).ip) & ~0xFF
        free = (ip for ip in range(first + 254, first, -1) if not self.is_known(ip))
        return next(free, first + 254)

    def is_known(self, ip: int) -> bool:
        return ip in self._planner.fabric.owners or ip in self._by_ip

    def is_served(self, learned: LearnedAddress) -> bool:
        """Whether the switches are planned to bring it its frames."""
        host = self._planner.fabric.host_named(learned.host)
        if learned.mac == mac_number(host.mac) and (host.router or is_ipv6(learned.ip)):
            return True
        return not self._is_new(learned)

    def is_honest(self, learned: LearnedAddress, now: float) -> bool:
        """Whether a port may say this at all."""
        host, mac, ip = learned
        fabric = self._planner.fabric
        if not mac or mac >> 40 & 1 or mac == OUR_MAC or ip == OUR_IPV6:
            return False
        if ip and (not is_unicast(ip) or is_ipv6(ip) > fabric.has_ipv6):
            return False
        claimed = (
            (fabric.owners.get(ip), ip_text(ip)),
            (self.owner_of(mac), mac_text(mac)),
        )
        for owner, address in claimed:
            if owner not in (None, host):
                self.report(host, "claims", f"{host} claimed {address}, which is {owner}'s", now)
                return False
        if self._is_misfiled(learned) and learned not in self._heard:
            self.report(host, "mac", self._misfiled(learned), now)
        return True

    def learn(self, heard: Iterable[LearnedAddress], now: float) -> None:
        """Take in some honest claims, as far as there is room."""
        news = []
        for learned in dict.fromkeys(heard):
            if self._is_new(learned):
                news.append(learned)
            elif (kept := self._as_kept(learned)) in self._heard:
                self._heard[kept] = now
        if news and not self._admit(news, now) and len(news) > 1:
            for learned in sorted(news, key=lambda learned: self._counts[learned.host])[
                :_TRIED_ALONE
            ]:
                self._admit([learned], now)

    def give_routes(self, bare: Sequence[LearnedAddress], now: float) -> None:
        """Route some MACs. The hosts' own have other ways, so they take no more than they leave."""
        if not (bare := [learned for learned in bare if learned not in self._heard]):
            return
        taken = sum(not learned.ip and bool(self.owner_of(learned.mac)) for learned in self._heard)
        spare = max(0, self._planner.base.learning_room - taken + 1) // 2
        own = [learned for learned in bare if self.owner_of(learned.mac)]
        for host, _, _ in own[spare:]:
            way = "the broadcast tree" if any(self._planner.base.flooding) else "the daemon"
            text = f"frames for other addresses than its own reach {host} slowly, through {way}"
            self.report(host, "route", f"{text}: the flow tables have no room for a route", now)
        self.learn([g for g in bare if not self.host_of_mac(g.mac)] + own[:spare], now)

    def saw_traffic(self, addresses: Iterable[int], now: float) -> None:
        """An IP address that sends to groups, or a bare MAC that gets frames, is still in use."""
        for address in addresses:
            bare = LearnedAddress(self._by_mac.get(address, ""), address, 0)
            if (learned := self._by_ip.get(address, bare)) in self._heard:
                self._heard[learned] = now

    def report(self, place: str, kind: str, text: str, now: float) -> None:
        """Show a problem for as long as an address lives, in place of the last of its kind."""
        if self._reports.pop((place, kind), None) is None:
            log.warning("%s", text)
        self._reports[place, kind] = now, text
        if len(self._reports) > _SHOWN:
            del self._reports[next(iter(self._reports))]

    def age(self, now: float) -> list[LearnedAddress]:
        """Forget the addresses that are too old. Returns those to ask for."""
        most = self._settings.address_age
        if now < self._next_sweep:
            return []
        self._next_sweep = now + most * (1 - _ASK_FROM) / 3
        self._reports = {key: one for key, one in self._reports.items() if now < one[0] + most}
        self._index(now)
        if len(young := [g for g, at in self._heard.items() if now < at + most]) < len(self._heard):
            self._serve(young, now)
        return [g for g, at in self._heard.items() if g.ip and now >= at + most * _ASK_FROM]

    def problems(self) -> Iterator[str]:
        misfiled = map(self._misfiled, islice(filter(self._is_misfiled, self._heard), _SHOWN))
        yield from dict.fromkeys([*(text for _, text in self._reports.values()), *misfiled])
        if not (self._planner.base.layout.style.bridging or self._planner.options.multicast_only):
            yield "leaves deliver by IP address and not by MAC: raise the flow budget by a few"
        for mac, host in self._by_mac.items():
            if mac & labels.SPACE_MASK == self._labels:
                yield f"{mac_text(mac)} at {host} looks like a label, so it cannot send multicast"

    def _is_misfiled(self, learned: LearnedAddress) -> bool:
        host = self._planner.fabric.host_named(learned.host)
        is_given = host.mac_is_assumed or learned.mac == mac_number(host.mac)
        return self.is_own(learned) and not (is_given or _VIRTUAL_ROUTERS.covers(learned.mac))

    def _misfiled(self, learned: LearnedAddress) -> str:
        given = self._planner.fabric.host_named(learned.host).mac
        return (
            f"{learned.host} uses the MAC {mac_text(learned.mac)}, "
            f"but the fabric gives it {given}: "
            "correct its `mac`, or leave that out"
        )

    def _as_kept(self, learned: LearnedAddress) -> LearnedAddress:
        """Where a host has its declared IPv6 address under another MAC, only that is learned."""
        is_declared = is_ipv6(learned.ip) and learned.ip in self._planner.fabric.owners
        return learned._replace(ip=0) if is_declared else learned

    def _is_new(self, learned: LearnedAddress) -> bool:
        if learned.ip in self._planner.fabric.owners:
            filed = self.filed_under if is_ipv6(learned.ip) else self._declared_macs.get
            if filed(learned.mac) == learned.host:
                return False
        elif not (learned.ip or self.owner_of(learned.mac)):
            return self._by_mac.get(learned.mac) != learned.host
        return self._as_kept(learned) not in self._heard

    def _admit(self, news: Sequence[LearnedAddress], now: float) -> bool:
        limit, room = self._settings.addresses_per_port, self._planner.base.learning_room
        wanted, counts = dict.fromkeys(self._heard), self._counts.copy()
        for learned in map(self._as_kept, news):
            host, mac, ip = learned
            moving = [g for g in wanted if g.mac == mac] if self._by_mac.get(mac) != host else []
            bare = None if is_ipv6(ip) or self.is_own(learned) else LearnedAddress(host, mac, 0)
            going = {*moving, self._by_ip.get(ip), bare} & wanted.keys()
            coming = {g._replace(host=host) for g in (learned, *moving) if g.ip} or {learned}
            count = counts[host] + len(coming) - sum(g.host == host for g in going if g)
            if count > limit:
                self.report(
                    host, "limit", f"{host} has reached its limit of {limit} addresses", now
                )
            elif count > max(1, room, counts[host]):  # No port takes more than it leaves.
                self._lacks_room(learned, "the flow tables are too small for more", now)
            else:
                for old in filter(None, going):
                    del wanted[old]
                    counts[old.host] -= 1
                wanted |= dict.fromkeys(coming)
                counts[host] = count
                self._by_mac[mac] = host
                self._by_ip |= {} if not ip or self.is_own(learned) else {ip: learned}
        try:
            self._serve(list(wanted), now)
        except RefusedError as error:
            if len(news) == 1:
                self._lacks_room(news[0], str(error), now)
            return False
        return True

    def _serve(self, learned_addresses: Sequence[LearnedAddress], now: float) -> None:
        try:
            if changed := self._heard.keys() ^ set(learned_addresses):
                self._catalog.commit(self._planner.set_learned_addresses(learned_addresses))
                self._leaving |= dict.fromkeys(changed & self._heard.keys(), self._installer.mark)
                self._catalog.follow_learned_addresses(
                    {g.ip for g in changed if not self.is_own(g)}
                )
                log.debug("learned or forgotten: %s", sorted(map(_text, changed)))
        finally:
            self._index(now)

    def _index(self, now: float) -> None:
        learned_addresses = self._planner.fabric.learned_addresses
        self._heard = {learned: self._heard.get(learned, now) for learned in learned_addresses}
        self._by_ip = {
            learned.ip: learned
            for learned in learned_addresses
            if learned.ip and not self.is_own(learned)
        }
        self._own_macs = {
            learned.mac: learned.host for learned in learned_addresses if self.is_own(learned)
        }
        self._by_mac = {learned.mac: learned.host for learned in learned_addresses}
        self._counts = Counter(
            g.host for g in learned_addresses if self._planner.base.macs.get(g.ip) != g.mac
        )

    def _lacks_room(self, learned: LearnedAddress, why: str, now: float) -> None:
        self.report(learned.host, "room", f"{_text(learned)} is not learned: {why}", now)


def _text(learned: LearnedAddress) -> str:
    return f"{ip_text(learned.ip) if learned.ip else mac_text(learned.mac)} at {learned.host}"
