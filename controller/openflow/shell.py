"""The os-ken application: OpenFlow messages become the core's events, and the other way round."""

from __future__ import annotations

import asyncio
import logging
import socket
import ssl
import struct
from collections.abc import Callable, Sequence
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
from closcast.rules.model.table import RuleKey, RuleTable
from closcast.rules.options import Options

from .. import events
from ..listeners import describe
from . import wire
from .apps import Apps
from .connection import FENCE, Connection, Exchange
from .features import Probe, explain

log = logging.getLogger("closcast")

_CHECK_SECONDS = 5
_QUIET_CHECKS = 3
_PORT_STATS = struct.Struct("!I4x4Q72x")
_FLOW_REMOVED = struct.Struct("!8xQHxB28x")
# Some of os-ken's parsers loop for ever on a length of zero. These do not.
_PARSED = {
    ofp.OFPT_ECHO_REQUEST,
    ofp.OFPT_FEATURES_REPLY,
    ofp.OFPT_PACKET_IN,
    ofp.OFPT_PORT_STATUS,
}


class OpenFlowShell(OFPHandler):  # type: ignore[misc]
    """os-ken's handshake, on our own listener. `admits` says whether a dpid is one of ours."""

    def __init__(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        options: Options,
        group_ids: range,
        admits: Callable[[int], bool],
        apps: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._listener, self._tls, self._admits = listener, tls, admits
        self._options, self._group_ids = options, group_ids
        self._connections: set[Connection] = set()
        self._switches: dict[int, Connection] = {}
        ofproto_protocol.set_app_supported_versions([ofp.OFP_VERSION])
        app_manager.register_app(self)
        self._apps = Apps(apps, self) if apps else None

    async def start(self, post: Callable[[events.Event], None]) -> str:
        self._post = post
        if self._apps:
            self._apps.start()
        self._server = await asyncio.get_running_loop().create_server(
            partial(Connection, self), sock=self._listener, ssl=self._tls, backlog=socket.SOMAXCONN
        )
        self._watcher = asyncio.create_task(self._watch())
        return describe(self._listener)

    async def stop(self) -> None:
        self._watcher.cancel()
        self._server.close()
        for connection in list(self._connections):
            connection.drop()
        app_manager.unregister_app(self)

    def rewire(self, fabric: Fabric) -> None:
        """OpenFlow switches know the fabric only through their rules."""

    def send(self, message: events.Message) -> None:
        switch = self._switches.get(message.dpid)
        if switch is None:
            return
        match message:
            case events.Write():
                self._write(switch, message)
            case events.Read(dpid):
                self._read(switch, dpid)
            case events.PacketOut(_, port, frame):
                switch.write(wire.packet_out(port, frame))
            case events.Disconnect():
                switch.drop()

    async def port_counts(self) -> dict[int, dict[int, events.PortCounts]]:
        asked = {dpid: self._count_ports(switch) for dpid, switch in self._switches.items()}
        if asked:
            await asyncio.wait(asked.values(), timeout=_CHECK_SECONDS)
        return {dpid: answer.result() for dpid, answer in asked.items() if answer.done()}

    def state_changed(self, connection: Connection) -> None:
        event = ofp_event.EventOFPStateChange(connection)
        event.state = connection.state
        self.send_event_to_observers(event, connection.state)
        if connection.state == HANDSHAKE_DISPATCHER:
            self._connections.add(connection)
        elif connection.state == MAIN_DISPATCHER:
            self._probe(connection)
        elif connection.state == DEAD_DISPATCHER:
            self._connections.discard(connection)
            if connection.id is not None and self._is_current(connection):
                del self._switches[connection.id]
                self._post(events.Disconnected(connection.id))

    def send_event_to_observers(self, ev: Any, state: str | None = None) -> None:
        if self._apps:
            self._apps.offer(lambda: ev, state)

    def received(self, connection: Connection, message: bytes) -> None:
        """Handle a message that answers none of our own requests."""
        kind, state = message[1], connection.state
        if kind == ofp.OFPT_HELLO:
            message = _checked_hello(message)
        elif kind == ofp.OFPT_FLOW_REMOVED:
            self._flow_removed(connection, message)
        if kind not in _PARSED and kind != ofp.OFPT_HELLO and not _describes_ports(message):
            if self._apps and state == MAIN_DISPATCHER:
                self._apps.offer(partial(_parse, connection, message), state)
            return
        event = _parse(connection, message)
        if kind == ofp.OFPT_FEATURES_REPLY and not self._admit(connection, event.msg):
            return
        self.send_event_to_observers(event, state)
        for handler in self.get_handlers(event, state):
            handler(event)
        if connection.id is not None and self._is_current(connection):
            self._report(connection.id, event.msg)

    def _is_current(self, connection: Connection) -> bool:
        return connection.id is not None and self._switches.get(connection.id) is connection

    def _admit(self, connection: Connection, features: Any) -> bool:
        connection.table_count = features.n_tables
        if self._admits(features.datapath_id):
            return True
        # The core hears of it only to tell the operator.
        self._post(events.Connected(features.datapath_id, events.Features(), {}))
        connection.drop()
        return False

    def _report(self, dpid: int, msg: Any) -> None:
        if isinstance(msg, parser.OFPPacketIn):
            self._post(events.PacketIn(dpid, msg.match["in_port"], bytes(msg.data)))
        elif isinstance(msg, parser.OFPPortStatus) and msg.desc.port_no <= ofp.OFPP_MAX:
            up = msg.reason != ofp.OFPPR_DELETE and _is_up(msg.desc)
            self._post(events.PortChanged(dpid, msg.desc.port_no, up))

    def _flow_removed(self, connection: Connection, message: bytes) -> None:
        cookie, priority, table = _FLOW_REMOVED.unpack_from(message)
        match, _ = wire.split_match(message[_FLOW_REMOVED.size :])
        if cookie == wire.COOKIE and match and connection.id is not None:
            self._post(events.RuleRemoved(connection.id, (table, priority, match)))

    def _probe(self, connection: Connection) -> None:
        probe = Probe(self._options, connection.table_count)

        def requests(xid: int) -> bytes:
            kinds = ofp.OFPMP_TABLE_FEATURES, ofp.OFPMP_GROUP_FEATURES
            return b"".join(wire.multipart_request(kind, xid) for kind in kinds)

        def finish(errors: list[bytes]) -> None:
            dpid = connection.id
            assert dpid is not None
            # A switch that rebooted is back before its old connection has timed out.
            if old := self._switches.get(dpid):
                log.warning("dpid %d connects again, from %s", dpid, connection.address)
                old.drop()
            self._switches[dpid] = connection
            ports = {n: _is_up(port) for n, port in connection.ports.items() if n <= ofp.OFPP_MAX}
            self._post(events.Connected(dpid, probe.features(), ports))

        connection.exchange(requests, Exchange(finish, probe.read))

    def _write(self, switch: Connection, write: events.Write) -> None:
        def finish(errors: list[bytes]) -> None:
            if errors:
                reason, lack = explain(errors[0], self._options.first_table)
                self._post(events.Rejected(write.dpid, write.batch, reason, lack))
            else:
                self._post(events.Confirmed(write.dpid, write.batch))

        switch.exchange(partial(_in_order, write.edits), Exchange(finish))

    def _read(self, switch: Connection, dpid: int) -> None:
        table = RuleTable()
        counts: dict[RuleKey, int] = {}

        def read(kind: int, body: bytes) -> None:
            if kind == ofp.OFPMP_FLOW:
                for rule, count in wire.unpack_flows(body):
                    table.put(rule)
                    if count:
                        counts[rule.key] = count
            elif kind == ofp.OFPMP_GROUP_DESC:
                entries = wire.unpack_groups(body)
                table.groups.update((e.id, e) for e in entries if e.id in self._group_ids)

        def requests(xid: int) -> bytes:
            return wire.flows_request(xid) + wire.multipart_request(ofp.OFPMP_GROUP_DESC, xid)

        def finish(errors: list[bytes]) -> None:
            self._post(events.TableRead(dpid, table, counts))

        switch.exchange(requests, Exchange(finish, read))

    def _count_ports(self, switch: Connection) -> asyncio.Future[dict[int, events.PortCounts]]:
        answer = asyncio.get_running_loop().create_future()
        ports = {}

        def read(kind: int, body: bytes) -> None:
            for port, *counts in _PORT_STATS.iter_unpack(body):
                ports[port] = events.PortCounts(*counts)

        every_port = struct.pack("!I4x", ofp.OFPP_ANY)
        requests = partial(wire.multipart_request, ofp.OFPMP_PORT_STATS, body=every_port)
        switch.exchange(requests, Exchange(lambda errors: answer.set_result(ports), read))
        return answer

    async def _watch(self) -> None:
        """Ask quiet switches for an echo, and drop those that stay quiet."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            for connection in list(self._connections):
                connection.quiet_checks += 1
                if connection.quiet_checks > _QUIET_CHECKS:
                    log.warning("dropping the switch at %s: it is silent", connection.address)
                    connection.drop()
                elif connection.quiet_checks > 1:
                    connection.write(wire.message(ofp.OFPT_ECHO_REQUEST, 0))


def _in_order(edits: list[events.Edit], xid: int) -> bytes:
    """A switch may reorder messages between barriers, so one goes wherever order can matter."""
    parts = []
    run: tuple[type, bool] | None = None
    for edit in edits:
        kind = type(edit.new or edit.old), edit.new is None
        if run and kind != run:
            parts.append(FENCE)
        run = kind
        parts.append(wire.pack_edit(edit, xid))
    return b"".join(parts)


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


def _is_up(port: Any) -> bool:
    return not (port.config & ofp.OFPPC_PORT_DOWN or port.state & ofp.OFPPS_LINK_DOWN)
