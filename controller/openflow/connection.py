"""One switch's connection: os-ken's `Datapath`, on asyncio instead of two threads.

os-ken's own loops miss a disconnect until the next send, and block on short queues, echo replies
included. This class keeps its interface, so that its handshake and users' applications run as
they are.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from os_ken.controller.controller import Datapath
from os_ken.controller.handler import DEAD_DISPATCHER, HANDSHAKE_DISPATCHER
from os_ken.ofproto import ofproto_protocol
from os_ken.ofproto import ofproto_v1_3 as ofp

from ..events import Features
from . import wire

log = logging.getLogger("closcast")

_MOST_UNSENT = 256 << 20
_PORT = struct.Struct("!I28xII24x")
_NOT_MASTER = {
    struct.pack("!HH", ofp.OFPET_BAD_REQUEST, ofp.OFPBRC_IS_SLAVE),
    struct.pack("!HH", ofp.OFPET_ROLE_REQUEST_FAILED, ofp.OFPRRFC_STALE),
}
OUR_XIDS = 1 << 31
"""Transaction ids from here up are ours. Those below belong to os-ken and other applications."""
BARRIER = wire.message(ofp.OFPT_BARRIER_REQUEST, OUR_XIDS)
"""A barrier that only keeps order: nothing waits for its reply."""


@dataclass(slots=True)
class Exchange:
    """Requests that share a transaction id, followed by a barrier whose reply ends them."""

    finish: Callable[[list[bytes]], None]
    """Gets the bodies of the error messages."""
    read: Callable[[int, bytes], None] | None = None
    """Gets the kind and the body of each part of each multipart reply."""
    errors: list[bytes] = field(default_factory=list)


class Owner(Protocol):
    def state_changed(self, connection: Connection) -> None: ...

    def received(self, connection: Connection, message: bytes) -> None:
        """Handle a message that answers none of our own requests."""

    def demoted(self, connection: Connection) -> None:
        """The switch has refused something, because another controller is its master."""


class Connection(Datapath, asyncio.Protocol):  # type: ignore[misc]
    def __init__(self, shell: Owner) -> None:
        # Datapath's own constructor sets up a blocking socket and its queues.
        ofproto_protocol.ProtocolDesc.__init__(self, ofp.OFP_VERSION)
        self.ofp_brick = shell
        self.id: int | None = None
        self.state: str | None = None
        self.is_active = True
        self.xid = 0
        self.unreplied_echo_requests: list[int] = []
        self.table_count = 1
        self.features = Features()
        self.vlan = wire.UNTAGGED
        """How its rules keep the frames of VLANs out."""
        self.is_auxiliary = False
        self._reports_live = False
        self.quiet_checks = 0
        """How many times in a row the shell has found that nothing came in."""
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._exchanges: dict[int, Exchange] = {}
        self._serial = itertools.count()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_MOST_UNSENT)
        self.address = transport.get_extra_info("peername")
        self.socket = transport.get_extra_info("socket")
        self.set_state(HANDSHAKE_DISPATCHER)
        self.write(wire.message(ofp.OFPT_HELLO, 0))

    def connection_lost(self, exc: Exception | None) -> None:
        self.drop()

    def pause_writing(self) -> None:
        log.warning("dropping the switch at %s: it does not read what we send", self.address)
        self._loop.call_soon(self.drop)

    def data_received(self, data: bytes) -> None:
        self.quiet_checks = 0
        self._received += data
        try:
            while self.is_active and (message := self._next_message()):
                self._dispatch(message)
        except Exception as error:
            # os-ken's parsers raise errors of every kind. Any of them costs this connection only.
            log.warning("dropping the switch at %s: bad OpenFlow: %r", self.address, error)
            self.drop()

    def exchange(self, requests: Callable[[int], bytes], exchange: Exchange) -> None:
        xid = OUR_XIDS + 1 + next(self._serial) % (OUR_XIDS - 1)
        self._exchanges[xid] = exchange
        self.write(requests(xid) + wire.message(ofp.OFPT_BARRIER_REQUEST, xid))

    def port_states(self, described: bytes) -> dict[int, bool]:
        """Whether each of these ports is up. LIVE counts once the switch is seen to set it."""
        ports = [port for port in _PORT.iter_unpack(described) if port[0] <= ofp.OFPP_MAX]
        self._reports_live |= any(state & ofp.OFPPS_LIVE for _, _, state in ports)
        wanted = ofp.OFPPS_LIVE if self._reports_live else 0
        return {
            number: not config & ofp.OFPPC_PORT_DOWN
            and state & (ofp.OFPPS_LINK_DOWN | ofp.OFPPS_LIVE) == wanted
            for number, config, state in ports
        }

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def drop(self) -> None:
        if self.is_active:
            self.is_active = False
            self._transport.abort()
            self.set_state(DEAD_DISPATCHER)

    # Users' applications call these four from threads of their own.

    def send(self, buf: bytes, close_socket: bool = False) -> bool:
        self._loop.call_soon_threadsafe(self.write, bytes(buf))
        if close_socket:
            self.close()
        return self.is_active

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self.drop)

    def set_xid(self, msg: Any) -> int:
        self.xid = xid = (self.xid + 1) % OUR_XIDS
        msg.set_xid(xid)
        return xid

    def set_state(self, state: str) -> None:
        self.state = state
        self.ofp_brick.state_changed(self)

    def _next_message(self) -> bytes | None:
        if len(self._received) < wire.HEADER.size:
            return None
        version, kind, length, _ = wire.HEADER.unpack_from(self._received)
        if length < wire.HEADER.size or (version != ofp.OFP_VERSION and kind != ofp.OFPT_HELLO):
            raise wire.MalformedError(f"a header of version {version} and length {length}")
        if len(self._received) < length:
            return None
        message = bytes(self._received[:length])
        del self._received[:length]
        return message

    def _dispatch(self, message: bytes) -> None:
        _, kind, _, xid = wire.HEADER.unpack_from(message)
        exchange = self._exchanges.get(xid)
        if kind == ofp.OFPT_BARRIER_REPLY and xid >= OUR_XIDS:
            if exchange:
                self._exchanges.pop(xid).finish(exchange.errors)
        elif kind == ofp.OFPT_ERROR and message[8:12] in _NOT_MASTER:
            self._exchanges.pop(xid, None)
            self.ofp_brick.demoted(self)
        elif kind == ofp.OFPT_ERROR and exchange:
            exchange.errors.append(message[wire.HEADER.size :])
        elif kind == ofp.OFPT_MULTIPART_REPLY and exchange and exchange.read:
            exchange.read(struct.unpack_from("!8xH", message)[0], message[16:])
        else:
            self.ofp_brick.received(self, message)
