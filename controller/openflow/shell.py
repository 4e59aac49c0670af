"""The os-ken application: OpenFlow messages become the core's events, and the other way round."""

from __future__ import annotations

import asyncio
import logging
import socket
import ssl
import struct
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from os_ken.base import app_manager
from os_ken.controller import ofp_event
from os_ken.controller.handler import DEAD_DISPATCHER, HANDSHAKE_DISPATCHER, MAIN_DISPATCHER
from os_ken.controller.ofp_handler import OFPHandler
from os_ken.ofproto import ofproto_protocol
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from closcast.fabric import Fabric
from closcast.rules.options import Options

from .. import events
from ..listeners import describe
from . import requests, wire
from .apps import Apps
from .charge import Charge
from .connection import Connection, Exchange
from .features import FeatureQuery

log = logging.getLogger("closcast")

_CHECK_SECONDS = 5
_QUIET_CHECKS = 3
_FLOW_REMOVED = struct.Struct("!8xQHxB28x")
# Some of os-ken's parsers loop for ever on a length of zero. These do not.
_PARSED = {ofp.OFPT_HELLO, ofp.OFPT_ECHO_REQUEST, ofp.OFPT_FEATURES_REPLY, ofp.OFPT_PORT_STATUS}


class OpenFlowShell(OFPHandler):  # type: ignore[misc]
    """os-ken's handshake, on our own listener. `who` is how a rival daemon will speak of us."""

    def __init__(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        options: Options,
        group_ids: range,
        who: str,
        apps: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._listener, self._tls, self._who = listener, tls, who
        self._options, self._group_ids = options, group_ids
        self._connections: set[Connection] = set()
        self._ready: dict[int, Connection] = {}
        """The switches that have said what they can do."""
        self._charge: Charge | None = None
        ofproto_protocol.set_app_supported_versions([ofp.OFP_VERSION])
        app_manager.register_app(self)
        self._apps = Apps(apps, self) if apps else None

    @property
    def reach(self) -> int:
        return len(self._ready)

    async def start(self) -> str:
        if self._apps:
            self._apps.start()
        self._server = await asyncio.get_running_loop().create_server(
            partial(Connection, self), sock=self._listener, ssl=self._tls, backlog=socket.SOMAXCONN
        )
        self._watcher = asyncio.create_task(self._watch())
        return describe(self._listener)

    def take_charge(self, term: events.Term) -> None:
        self._charge = Charge(term, self._who, is_alone=not self._options.multicast_only)
        for dpid, connection in list(self._ready.items()):
            self._charge.claim(dpid, connection)
        self._show_switches()

    def stand_by(self) -> None:
        if self._charge:
            self._charge.end()
        self._charge = None
        self._show_switches()

    async def stop(self) -> None:
        self._watcher.cancel()
        self._server.close()
        for connection in list(self._connections):
            connection.drop()
        app_manager.unregister_app(self)

    def rewire(self, fabric: Fabric) -> None:
        if self._apps:
            self._apps.rewire(fabric)

    def follow_links(self, failed: frozenset[int]) -> None:
        if self._apps:
            self._apps.follow_links(failed)

    def send(self, message: events.Message) -> None:
        if self._charge is None or (switch := self._charge.switches.get(message.dpid)) is None:
            return
        post = self._charge.term.post
        match message:
            case events.PacketOut(_, port, frame):
                switch.write(wire.packet_out(port, frame))
            case events.Write():
                requests.write(switch, message, self._options.first_table, post)
            case events.Read():
                requests.read(switch, message, self._group_ids, post)
            case events.ReadPorts():
                requests.read_ports(switch, post)
            case events.Disconnect():
                switch.drop()

    async def port_counts(self) -> dict[int, requests.Counts]:
        def ask(switch: Connection) -> asyncio.Future[requests.Counts]:
            answer = asyncio.get_running_loop().create_future()
            requests.read_ports(switch, lambda read: answer.set_result(dict(read.counts)))
            return answer

        asked = {dpid: ask(switch) for dpid, switch in self._ready.items()}
        if asked:
            await asyncio.wait(asked.values(), timeout=_CHECK_SECONDS)
        return {dpid: answer.result() for dpid, answer in asked.items() if answer.done()}

    def state_changed(self, connection: Connection) -> None:
        if not connection.is_auxiliary:
            event = ofp_event.EventOFPStateChange(connection)
            event.state = connection.state
            self.send_event_to_observers(event, connection.state)
        if connection.state == HANDSHAKE_DISPATCHER:
            self._connections.add(connection)
        elif connection.state == MAIN_DISPATCHER and not connection.is_auxiliary:
            self._probe(connection)
        elif connection.state == DEAD_DISPATCHER:
            self._connections.discard(connection)
            if connection.id is not None and self._ready.get(connection.id) is connection:
                del self._ready[connection.id]
                if self._charge:
                    self._charge.lost(connection.id)
                self._show_switches()

    def send_event_to_observers(self, ev: Any, state: str | None = None) -> None:
        if self._apps:
            self._apps.offer(lambda: ev, state)

    def demoted(self, connection: Connection) -> None:
        if self._charge and connection.id is not None:
            self._charge.demoted(connection.id)

    def received(self, connection: Connection, message: bytes) -> None:
        kind, state = message[1], connection.state
        if kind == ofp.OFPT_HELLO:
            message = _checked_hello(message)
        elif not self._report(connection, message):
            return
        if kind not in _PARSED and not _describes_ports(message):
            if self._apps and state == MAIN_DISPATCHER:
                self._apps.offer(partial(_parse, connection, message), state)
            return
        event = _parse(connection, message)
        if kind == ofp.OFPT_FEATURES_REPLY and not self._is_main(connection, event.msg):
            return
        self.send_event_to_observers(event, state)
        for handler in self.get_handlers(event, state):
            handler(event)
        if kind == ofp.OFPT_PORT_STATUS:
            self._show_switches()

    def _show_switches(self) -> None:
        """A standby's applications are told nothing, or they would route against the others."""
        if self._apps:
            self._apps.show(self._ready.values() if self._charge else None)

    def _is_main(self, connection: Connection, features: Any) -> bool:
        """Whether this is the main connection of a switch that may be ours."""
        dpid, connection.table_count = features.datapath_id, features.n_tables
        if self._charge and not self._charge.admits(dpid, connection):
            return False
        if features.auxiliary_id:
            connection.id, connection.is_auxiliary = dpid, True
            connection.set_state(MAIN_DISPATCHER)
        return not connection.is_auxiliary

    def _report(self, connection: Connection, message: bytes) -> bool:
        """Tell the core what a switch says unasked. Returns whether applications hear it too."""
        kind, dpid, charge = message[1], connection.id, self._charge
        if kind == ofp.OFPT_PACKET_IN:
            port, frame = wire.unpack_packet_in(message)
            return bool(charge and dpid is not None and charge.packet_in(dpid, port, frame))
        if charge is None or dpid is None or charge.switches.get(dpid) is not connection:
            return True
        if kind == ofp.OFPT_PORT_STATUS:
            for port, up in connection.port_states(message[16:]).items():
                charge.term.post(
                    events.PortChanged(dpid, port, up and message[8] != ofp.OFPPR_DELETE)
                )
        elif kind == ofp.OFPT_FLOW_REMOVED:
            cookie, priority, table = _FLOW_REMOVED.unpack_from(message)
            match, _ = wire.split_match(message[_FLOW_REMOVED.size :])
            if cookie == wire.COOKIE and match:
                charge.term.post(events.RuleRemoved(dpid, (table, priority, match)))
        return True

    def _probe(self, connection: Connection) -> None:
        probe = FeatureQuery(self._options, connection.table_count)

        def questions(xid: int) -> bytes:
            kinds = ofp.OFPMP_TABLE_FEATURES, ofp.OFPMP_GROUP_FEATURES
            return b"".join(wire.multipart_request(kind, xid) for kind in kinds)

        def finish(errors: list[bytes]) -> None:
            dpid, connection.features = connection.id, probe.features()
            connection.vlan = wire.NO_VLAN if probe.masks_vlan() else wire.UNTAGGED
            assert dpid is not None
            # A switch that rebooted is back before its old connection has timed out.
            if old := self._ready.get(dpid):
                log.warning("dpid %d connects again, from %s", dpid, connection.address)
                old.drop()
            self._ready[dpid] = connection
            if self._charge:
                self._charge.claim(dpid, connection)
            self._show_switches()

        connection.exchange(questions, Exchange(finish, probe.read))

    async def _watch(self) -> None:
        """Ask quiet switches for an echo, and drop those that stay quiet."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if self._charge:
                self._charge.tick(time.monotonic())
            for connection in list(self._connections):
                connection.quiet_checks += 1
                if connection.quiet_checks > _QUIET_CHECKS:
                    log.warning("dropping the switch at %s: it is silent", connection.address)
                    connection.drop()
                elif connection.quiet_checks > 1:
                    connection.write(wire.message(ofp.OFPT_ECHO_REQUEST, 0))


def _parse(connection: Connection, message: bytes) -> Any:
    msg = parser.msg_parser(connection, *wire.HEADER.unpack_from(message), message)
    return ofp_event.ofp_msg_to_ev(msg)


def _checked_hello(message: bytes) -> bytes:
    """The HELLO with only its list of versions: os-ken trusts the lengths of its elements."""
    version, kind, _, xid = wire.HEADER.unpack_from(message)
    elements = wire.records(message[wire.HEADER.size :], length_at=2, align=8)
    versions = next((e for e in elements if e[:2] == ofp.OFPHET_VERSIONBITMAP.to_bytes(2)), b"")
    return wire.HEADER.pack(version, kind, wire.HEADER.size + len(versions), xid) + versions


def _describes_ports(message: bytes) -> bool:
    is_reply: bool = message[1] == ofp.OFPT_MULTIPART_REPLY
    return is_reply and message[8:10] == ofp.OFPMP_PORT_DESC.to_bytes(2)
