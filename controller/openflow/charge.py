"""One term in charge of the switches: claiming each, and knowing when to let go.

Before a switch is claimed, any rival gets the chance to speak up. Under a lease, the claim is a
request for the master role with the lease's generation. The switch then refuses the writes of the
daemons that came before, and their claims too.

There is one master, so on switches that another controller shares we ask for no role. There an
earlier daemon lets go when it hears our hello, or finds that its lease has passed.
"""

from __future__ import annotations

import asyncio
import logging
import time
from functools import partial

from os_ken.ofproto import ofproto_v1_3 as ofp

from .. import events
from . import requests, wire
from .connection import Connection, Exchange
from .features import error_name
from .rivals import GRACE, Rivals, is_hello

log = logging.getLogger("closcast")


class Charge:
    def __init__(self, term: events.Term, who: str, *, is_alone: bool) -> None:
        self.term = term
        self.switches: dict[int, Connection] = {}
        """Those that are ours to write to."""
        self.has_ended = False
        self._offered: dict[int, Connection] = {}
        self._as_master = term.generation if is_alone else None
        """The generation with which to ask for the master role."""
        generation = term.generation or 0
        self._rivals = Rivals(term.state, generation, who, term.post) if term.state else None

    def admits(self, dpid: int, connection: Connection) -> bool:
        if self.term.admits(dpid):
            return True
        # The core hears of it only to tell the operator.
        self.term.post(events.Connected(dpid, events.Features(), {}))
        connection.drop()
        return False

    def claim(self, dpid: int, switch: Connection) -> None:
        def finish(errors: list[bytes]) -> None:
            is_empty = bool(totals) and not any(totals[0][16:20])
            wait = 0 if is_empty or self._rivals is None else GRACE
            asyncio.get_running_loop().call_later(wait, self._seize, dpid, switch)

        if not self.admits(dpid, switch):
            return
        self._offered[dpid], totals = switch, list[bytes]()
        if self._as_master:
            # It may hold us for a slave since an earlier term, and a slave cannot say hello.
            switch.write(wire.role_request(ofp.OFPCR_ROLE_EQUAL, 0, 0))
        self._say_hello(dpid)
        count = partial(wire.flows_request, kind=ofp.OFPMP_AGGREGATE)
        switch.exchange(count, Exchange(finish, lambda kind, body: totals.append(body)))

    def lost(self, dpid: int) -> None:
        self._offered.pop(dpid, None)
        if self.switches.pop(dpid, None):
            self.term.post(events.Disconnected(dpid))

    def demoted(self, dpid: int) -> None:
        if self.term.generation and not self.has_ended:
            self.end()
            self.term.post(events.Demoted(dpid))

    def end(self) -> None:
        self.has_ended = True
        self.switches.clear()

    def packet_in(self, dpid: int, port: int | None, frame: bytes) -> bool:
        """Returns whether users' applications should see it too."""
        if port == ofp.OFPP_CONTROLLER and is_hello(frame):
            self._overhear(dpid, frame)
            return False
        if port is not None and port <= ofp.OFPP_MAX and dpid in self.switches:
            self.term.post(events.PacketIn(dpid, port, frame))
        return not self.has_ended

    def _overhear(self, dpid: int, frame: bytes) -> None:
        if self._rivals and self._rivals.hear(dpid, frame, time.monotonic()):
            self._say_hello(dpid)
        if self._rivals and self._rivals.is_succeeded:
            self.demoted(dpid)
        if self._rivals and self._rivals.have_prevailed:
            for ours in self.switches:
                self.term.post(events.Disconnected(ours))
            self.end()

    def tick(self, now: float) -> None:
        if self._rivals:
            self._rivals.tick(now)
            self._say_hello(self._rivals.dpid)

    def _say_hello(self, dpid: int | None) -> None:
        if self._rivals and dpid is not None and (switch := self._offered.get(dpid)):
            switch.write(wire.packet_out(ofp.OFPP_CONTROLLER, self._rivals.hello()))

    def _seize(self, dpid: int, switch: Connection) -> None:
        def answered(errors: list[bytes]) -> None:
            for error in errors:
                text = "dpid %d takes no role (%s), so it cannot shut out an earlier daemon"
                log.warning(text, dpid, error_name(error))

        def finish(read: events.PortsRead) -> None:
            if not self.has_ended:
                self.switches[dpid] = switch
                self.term.post(events.Connected(dpid, switch.features, read.ports))

        if self.has_ended:
            return
        if generation := self._as_master:
            as_master = partial(wire.role_request, ofp.OFPCR_ROLE_MASTER, generation)
            switch.exchange(as_master, Exchange(answered))
        requests.read_ports(switch, finish)
