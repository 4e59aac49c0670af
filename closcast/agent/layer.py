"""The wire format as scapy layers. Importing this makes scapy recognise closcast inside UDP."""

from __future__ import annotations

from typing import Any

from scapy import fields
from scapy.layers.inet import UDP
from scapy.packet import Packet, bind_layers

from closcast.agent import wire

__all__ = ["Ack", "Closcast", "Gap"]


class Closcast(Packet):
    """The header of every packet. Data and text follow it as `Raw`."""

    name = "closcast"
    fields_desc = [  # noqa: RUF012
        fields.XByteField("version", wire.VERSION),
        fields.ByteEnumField("kind", wire.Kind.DATA, wire.Kind),
        fields.FlagsField("flags", 0, 16, ["URGENT", "MULTICAST"]),
        fields.ShortField("source", 0),
        fields.ShortField("stride", 0),
        fields.XIntField("job", 0),
        fields.XIntField("stream", 0),
        fields.LongField("sequence", 0),
    ]

    def mysummary(self) -> str:
        return self.sprintf("closcast %kind% from rank %source% stream %stream% #%sequence%")


class Gap(Packet):
    """Missing packets, counted from the acknowledgement's `sequence`."""

    fields_desc = [fields.IntField("offset", 0), fields.IntField("length", 0)]  # noqa: RUF012

    def extract_padding(self, s: bytes) -> tuple[bytes, bytes]:
        return b"", s


class Ack(Packet):
    name = "closcast ACK"
    fields_desc = [  # noqa: RUF012
        fields.LongField("consumed", 0),
        fields.LongField("highest", 0),
        fields.IntField("delay", 0),
        fields.PacketListField("gaps", [], Gap, max_count=wire.MAX_GAPS),
    ]


def _guess(udp: UDP, payload: bytes) -> Any:
    """Ports are chosen for each job, so go by the first bytes where the ports say nothing."""
    ours = (
        len(payload) >= wire.HEADER.size
        and payload[0] == wire.VERSION
        and payload[1] in list(wire.Kind)
        and int.from_bytes(payload[2:4]) <= wire.URGENT | wire.MULTICAST
    )
    return Closcast if ours else Packet.default_payload_class(udp, payload)


bind_layers(Closcast, Ack, kind=wire.Kind.ACK)
UDP.default_payload_class = _guess  # type: ignore[method-assign, assignment]
