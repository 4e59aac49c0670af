"""Which addresses are behind which host's port, beyond those that the fabric gives it.

The latest claim to a learned address holds, as on any LAN. A claim to a declared one never does.
An address that has not been heard of for a while is asked for, and then forgotten.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from closcast.errors import RefusedError
from closcast.fabric import Guest
from closcast.fabric.identifiers import ip_text, is_ipv6, is_unicast, mac_number, mac_text
from closcast.rules.model import labels
from closcast.rules.plan.planner import Planner

from ..groups.catalog import Catalog
from ..install.installer import Installer
from ..settings import Settings
from .frames import OUR_IPV6, OUR_MAC

log = logging.getLogger("closcast")

_ASK_FROM = 0.8
"""The part of its age at which an address is first asked for. `age` runs three times after that."""
_SHOWN = 16
_TRIED_ALONE = 8


class Guests:
    def __init__(
        self, planner: Planner, catalog: Catalog, installer: Installer, settings: Settings
    ) -> None:
        self._planner, self._catalog, self._settings = planner, catalog, settings
        self._installer = installer
        self._heard: dict[Guest, float] = {}
        self._leaving: dict[Guest, int] = {}
        """Those that have moved or are forgotten, each with the mark that removes its rules."""
        self._refusals: dict[tuple[str, str], tuple[float, str]] = {}
        self._next_sweep = 0.0

    def rewired(self, now: float) -> None:
        hosts = self._planner.fabric.hosts
        self._declared_macs = {mac_number(host.mac): host.name for host in hosts}
        self._labels = labels.free_space(host.mac for host in hosts)
        self._index(now)

    def admitted(self) -> Sequence[Guest]:
        """The addresses whose packets a leaf may be letting in, each at that port.

        A P4 switch must know them all, to keep their packets from coming back there.
        """
        fabric = self._planner.fabric
        self._leaving = {
            guest: mark
            for guest, mark in self._leaving.items()
            if guest.host in fabric.host_names and not self._installer.is_confirmed(mark)
        }
        return (*fabric.guests, *self._leaving) if self._leaving else fabric.guests

    def host_of_mac(self, mac: int) -> str | None:
        return self._declared_macs.get(mac) or self._by_mac.get(mac)

    def is_known(self, ip: int) -> bool:
        return ip in self._planner.fabric.owners or ip in self._by_ip

    def is_served(self, guest: Guest) -> bool:
        """Whether the switches are planned to bring it its frames."""
        host = self._planner.fabric.host_named(guest.host)
        if guest.mac == mac_number(host.mac) and (host.router or is_ipv6(guest.ip)):
            return True
        return not self._is_new(guest)

    def is_honest(self, guest: Guest, now: float) -> bool:
        """Whether a port may say this at all."""
        host, mac, ip = guest
        fabric = self._planner.fabric
        if not mac or mac >> 40 & 1 or mac == OUR_MAC or ip == OUR_IPV6:
            return False
        if ip and (not is_unicast(ip) or is_ipv6(ip) > fabric.has_ipv6):
            return False
        claimed = (
            (fabric.owners.get(ip), ip_text(ip)),
            (self._declared_macs.get(mac), mac_text(mac)),
        )
        for owner, address in claimed:
            if owner not in (None, host):
                self._refuse(host, "claims", f"{host} claimed {address}, which is {owner}'s", now)
                return False
        return True

    def learn(self, heard: Iterable[Guest], now: float) -> None:
        """Take in some honest claims, as far as there is room."""
        news = []
        for guest in dict.fromkeys(heard):
            if self._is_new(guest):
                news.append(guest)
            elif (kept := self._as_kept(guest)) in self._heard:
                self._heard[kept] = now
        if news and not self._admit(news, now) and len(news) > 1:
            for guest in sorted(news, key=lambda guest: self._counts[guest.host])[:_TRIED_ALONE]:
                self._admit([guest], now)

    def saw_traffic(self, sources: Iterable[int], now: float) -> None:
        """A source that only sends to groups need not answer ARP to be kept."""
        for guest in filter(None, map(self._by_ip.get, sources)):
            self._heard[guest] = now

    def age(self, now: float) -> list[Guest]:
        """Forget the addresses that are too old. Returns those to ask for."""
        most = self._settings.address_age
        if now < self._next_sweep:
            return []
        self._next_sweep = now + most * (1 - _ASK_FROM) / 3
        self._refusals = {key: one for key, one in self._refusals.items() if now < one[0] + most}
        self._index(now)
        if len(young := [g for g, at in self._heard.items() if now < at + most]) < len(self._heard):
            self._serve(young, now)
        return [g for g, at in self._heard.items() if g.ip and now >= at + most * _ASK_FROM]

    def problems(self) -> Iterator[str]:
        yield from (text for _, text in self._refusals.values())
        for mac, host in self._by_mac.items():
            if mac & labels.SPACE_MASK == self._labels:
                yield f"{mac_text(mac)} at {host} looks like a label, so it cannot send multicast"

    def _as_kept(self, guest: Guest) -> Guest:
        """Where a host has its declared address under another MAC, only that MAC is learned."""
        return guest._replace(ip=0) if guest.ip in self._planner.fabric.owners else guest

    def _is_new(self, guest: Guest) -> bool:
        kept = self._as_kept(guest)
        goes_by_mac = is_ipv6(guest.ip) or guest.host in self._planner.fabric.routers
        if kept != guest and (guest.mac in self._declared_macs or not goes_by_mac):
            return False
        return kept not in self._heard

    def _admit(self, news: Sequence[Guest], now: float) -> bool:
        limit, room = self._settings.addresses_per_port, self._planner.base.guest_room
        wanted, counts = dict.fromkeys(self._heard), self._counts.copy()
        for guest in map(self._as_kept, news):
            host, mac, ip = guest
            moving = [g for g in wanted if g.mac == mac] if self._by_mac.get(mac) != host else []
            bare = None if is_ipv6(ip) else Guest(host, mac, 0)
            going = {*moving, self._by_ip.get(ip), bare} & wanted.keys()
            coming = {guest, *(g._replace(host=host) for g in moving if g.ip)}
            count = counts[host] + len(coming) - sum(g.host == host for g in going if g)
            if count > limit:
                self._refuse(
                    host, "limit", f"{host} has reached its limit of {limit} addresses", now
                )
            elif count > max(1, room, counts[host]):  # No port takes more than it leaves.
                self._lacks_room(guest, "the flow tables are too small for more", now)
            else:
                for old in filter(None, going):
                    del wanted[old]
                    counts[old.host] -= 1
                wanted |= dict.fromkeys(coming)
                counts[host] = count
                self._by_mac[mac], self._by_ip[ip or -1] = host, guest
        try:
            self._serve(list(wanted), now)
        except RefusedError as error:
            if len(news) == 1:
                self._lacks_room(news[0], str(error), now)
            return False
        return True

    def _serve(self, guests: Sequence[Guest], now: float) -> None:
        try:
            if changed := self._heard.keys() ^ set(guests):
                self._catalog.commit(self._planner.set_guests(guests))
                self._leaving |= dict.fromkeys(changed & self._heard.keys(), self._installer.mark)
                self._catalog.follow_guests({guest.ip for guest in changed})
                log.debug("learned or forgotten: %s", sorted(map(_text, changed)))
        finally:
            self._index(now)

    def _index(self, now: float) -> None:
        guests = self._planner.fabric.guests
        self._heard = {guest: self._heard.get(guest, now) for guest in guests}
        self._by_ip = {guest.ip: guest for guest in guests if guest.ip}
        self._by_mac = {guest.mac: guest.host for guest in guests}
        self._counts = Counter(guest.host for guest in guests)

    def _lacks_room(self, guest: Guest, why: str, now: float) -> None:
        self._refuse(guest.host, "room", f"{_text(guest)} is not learned: {why}", now)

    def _refuse(self, host: str, kind: str, text: str, now: float) -> None:
        if self._refusals.pop((host, kind), None) is None:
            log.warning("%s", text)
        self._refusals[host, kind] = now, text
        if len(self._refusals) > _SHOWN:
            del self._refusals[next(iter(self._refusals))]


def _text(guest: Guest) -> str:
    return f"{ip_text(guest.ip) if guest.ip else mac_text(guest.mac)} at {guest.host}"
