"""Passes on the ARP, RARP, neighbour discovery and DHCP that switches trap, once checked.

Nothing is answered in a host's name, so an address is found only while its owner is there. A frame
that brings a new address waits for that address's rules, or the answer to it would be lost.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from closcast.fabric import LearnedAddress
from closcast.fabric.identifiers import is_ipv6

from ..install.installer import Installer
from ..topology.network import LiveLinks, Port
from .claims import AddressClaim, probe
from .frames import OUR_MAC
from .learner import AddressLearner
from .ports import HostPorts

_HOLD_SECONDS = 0.9
"""The longest that a frame waits, for rules or for its target. Linux asks again after a second."""
_MOST_WAITING = 4096
_ASK_AGAIN_SECONDS = 10


class _Heard(NamedTuple):
    port: Port
    claim: AddressClaim
    frame: bytes | None
    until: float


class Relay:
    def __init__(
        self, network: LiveLinks, ports: HostPorts, learner: AddressLearner, installer: Installer
    ) -> None:
        self._network, self._ports, self._learner, self._installer = (
            network,
            ports,
            learner,
            installer,
        )
        self._inbox: deque[_Heard] = deque(maxlen=_MOST_WAITING)
        self._unanswered: deque[_Heard] = deque(maxlen=_MOST_WAITING)
        self._held: dict[str, tuple[int, list[_Heard]]] = {}
        """For each host, the mark that its frames wait for."""
        self._asked: dict[int, float] = {}

    def receive(self, port: Port, claim: AddressClaim, frame: bytes | None, now: float) -> None:
        """With no frame, the claim is only learned from."""
        self._inbox.append(_Heard(port, claim, frame, now + _HOLD_SECONDS))

    def look_for(self, address: int, port: Port, now: float) -> None:
        """Find out whether an address that a port has named is some host's."""
        if not self._learner.is_known(address) and now >= self._asked.get(address, now):
            self._asked[address] = now + _ASK_AGAIN_SECONDS
            if len(self._asked) > _MOST_WAITING:
                del self._asked[next(iter(self._asked))]
            self._ports.flood((port, "probes"), None, probe(address), now)

    def rewired(self, now: float) -> None:
        """Hosts that have just been found get the requests that were meant for them."""
        owners, waiting = self._network.fabric.owners, list(self._unanswered)
        self._unanswered.clear()
        for heard in (heard for heard in waiting if now < heard.until):
            (self._inbox if heard.claim.wanted in owners else self._unanswered).append(heard)

    def advance(self, now: float) -> None:
        learner, honest = self._learner, []
        while self._inbox:
            heard = self._inbox.popleft()
            host, (mac, ip, _, _) = self._ports.host_at(heard.port), heard.claim
            if host and learner.is_honest(learned := LearnedAddress(host, mac, ip), now):
                honest.append(
                    (heard._replace(frame=None) if learner.is_copied(learned) else heard, learned)
                )
        waiting = {learned.host for heard, learned in honest if self._needs_rules(heard, learned)}
        learner.learn(filter(None, [self._lesson(*each, now) for each in honest]), now)
        for heard, learned in honest:
            # A host's own address needs no room: the daemon can carry its frames.
            if heard.frame and (self._may_pass(heard, learned) or learner.is_own(learned)):
                mark, frames = self._held.get(learned.host, (0, []))
                mark = self._installer.mark if learned.host in waiting else mark
                self._held[learned.host] = mark, [*frames, heard]
        for host, (mark, frames) in list(self._held.items()):
            if not mark or self._installer.is_confirmed(mark) or now >= frames[0].until:
                for heard in self._held.pop(host)[1]:
                    self._pass_on(host, heard, now)
        for learned in learner.age(now):
            self._ports.emit(self._ports.live(learned.host), probe(learned.ip))

    def _may_pass(self, heard: _Heard, learned: LearnedAddress) -> bool:
        return heard.claim.is_probe or self._learner.is_served(learned)

    def _needs_rules(self, heard: _Heard, learned: LearnedAddress) -> bool:
        """The answer to an ARP probe goes to the prober's MAC; in IPv6, to every host."""
        is_answered_to_all = heard.claim.is_probe and is_ipv6(heard.claim.wanted)
        return not (is_answered_to_all or self._learner.is_served(learned))

    def _lesson(self, heard: _Heard, learned: LearnedAddress, now: float) -> LearnedAddress | None:
        """An IPv6 host announces nothing, so its probe for an address that is free must do."""
        if not (heard.claim.is_probe and is_ipv6(heard.claim.wanted)):
            return learned if learned.ip or heard.frame else None
        tentative = learned._replace(ip=heard.claim.wanted)
        is_free = is_ipv6(tentative.ip) and not self._learner.is_known(tentative.ip)
        return tentative if is_free and self._learner.is_honest(tentative, now) else None

    def _pass_on(self, host: str, heard: _Heard, now: float) -> None:
        (_, _, wanted, to_mac), ports, fabric = heard.claim, self._ports, self._network.fabric
        assert heard.frame
        if to_mac == OUR_MAC or host not in fabric.host_names:
            return
        if target := fabric.owners.get(wanted) or self._learner.host_of_mac(to_mac):
            ports.emit(ports.live(target) if target != host else (), heard.frame)
        elif ports.flood(heard.port, host, heard.frame, now):
            self._search(heard)

    def _search(self, heard: _Heard) -> None:
        """An open port may be a link that is not found yet, so it gets only frames of our own."""
        wanted, ports = heard.claim.wanted, self._ports
        if wanted and not self._learner.is_known(wanted):
            self._unanswered.append(heard)
            ports.emit(filter(ports.awaits_discovery, ports.working()), probe(wanted))
