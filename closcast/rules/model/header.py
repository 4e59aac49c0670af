"""The wire format of the `header` encoding: a multicast tree, written as nested port bitmaps.

A header lies between the Ethernet header (with type `ETH_TYPE`) and the IPv4 packet. It is one
byte of version, then the *part* of the switch that receives it:

    10 bits      the size of the part in bytes, its branches included
     4 bits      w - 1, where w is the width of each bitmap in bytes
     1 bit       there is a bitmap of hosts
     1 bit       there is a bitmap of branches
     w bytes     hosts: the ports that get the ordinary packet (big-endian, port 1 the lowest bit)
     w bytes     branches: the ports that lead to further switches
     ...         the part of each of those switches, by rising port

A switch sends each branch its own part and nothing else, so the header shrinks at every hop and
no packet can loop. `p4/closcast.p4` reads the same format.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from closcast.fabric.model import Fabric

ETH_TYPE = 0x88B5
"""IEEE 802's first type for local experiments."""
VERSION = b"\x01"
MAX_BYTES = 512
"""The largest header. Links between switches need this much MTU on top of the hosts'."""
MAX_PORT = 128
MAX_BRANCHES = 64
"""The most switches that one switch may forward to."""

_HEAD_BYTES = 2
_HAS_HOSTS, _HAS_BRANCHES = 0b10, 0b01
_ALL_PORTS = (1 << MAX_PORT) - 1
_UNUSABLE = 1 << 2 * MAX_PORT


def pack(fabric: Fabric, root: int, outputs: Mapping[int, Sequence[int]]) -> bytes | None:
    """The header for a tree, given the downstream links of each of its switches.

    The root's own hosts are left out: its rule serves them before it pushes the header.
    None if the tree is past a limit above, or crosses a switch that is not programmable.
    """
    smallest_part = _HEAD_BYTES + 1
    if len(outputs) * smallest_part > MAX_BYTES or not fabric.switches[root].programmable:
        return None
    wiring = _wiring(fabric)
    onward = [link for link in outputs[root] if wiring[root].bits[link] > _ALL_PORTS]
    try:
        return VERSION + _pack_part(wiring, outputs, root, onward)
    except OverflowError:
        return None


def forward(header: bytes) -> dict[int, bytes]:
    """What a switch does with a header: for each output port, the header of that copy.

    A host's copy has none, `b""`. The outputs after a `PushHeader` carry these, too.
    """
    hosts, branches, start = _read_part(header, len(VERSION))
    copies = dict.fromkeys(_ports(hosts), b"")
    for port in _ports(branches):
        end = start + _size(header, start)
        copies[port] = VERSION + header[start:end]
        start = end
    return copies


def total_bytes(header: bytes) -> int:
    """The header bytes of one packet on all the links of its tree."""
    total = 0
    _, _, start = _read_part(header, len(VERSION))
    while start < len(header):
        head = header[start] << 8 | header[start + 1]
        total += len(VERSION) + (head >> 6)
        start = _read_part(header, start)[2] if head & _HAS_BRANCHES else start + (head >> 6)
    return total


class _Wiring(NamedTuple):
    """One switch's links, laid out so that adding up `bits` gives both of its bitmaps at once."""

    bits: dict[int, int]
    """Link -> its port's bit: a host's in the low `MAX_PORT` bits, a switch's in the next."""
    peers: dict[int, int]


_WIRINGS: WeakKeyDictionary[Fabric, list[_Wiring]] = WeakKeyDictionary()


def _wiring(fabric: Fabric) -> list[_Wiring]:
    if fabric.intact not in _WIRINGS:
        _WIRINGS[fabric.intact] = [_wire(fabric, node) for node in range(len(fabric.switches))]
    return _WIRINGS[fabric.intact]


def _wire(fabric: Fabric, switch: int) -> _Wiring:
    wiring = _Wiring({}, {})
    for port, link in fabric.ports[switch].items():
        peer = wiring.peers[link] = fabric.peer(switch, link)
        if not 1 <= port <= MAX_PORT:
            wiring.bits[link] = _UNUSABLE
        elif not fabric.is_switch(peer):
            wiring.bits[link] = 1 << port - 1
        elif fabric.switches[peer].programmable:
            wiring.bits[link] = 1 << MAX_PORT + port - 1
        else:
            wiring.bits[link] = _UNUSABLE
    return wiring


def _pack_part(
    wiring: list[_Wiring], outputs: Mapping[int, Sequence[int]], switch: int, links: Sequence[int]
) -> bytes:
    """Raises OverflowError for what the format cannot hold."""
    bits, peers = wiring[switch]
    both = 0
    for link in links:
        both |= bits[link]
    if both <= _ALL_PORTS:  # A last hop. Most parts are, so it has a short cut.
        width = (both.bit_length() + 7) // 8 or 1
        head = (_HEAD_BYTES + width) << 6 | (width - 1) << 2 | _HAS_HOSTS
        return (head << 8 * width | both).to_bytes(_HEAD_BYTES + width)

    hosts, branches = both & _ALL_PORTS, both >> MAX_PORT
    if both >= _UNUSABLE or branches.bit_count() > MAX_BRANCHES:
        raise OverflowError
    width = ((hosts | branches).bit_length() + 7) // 8
    body = hosts.to_bytes(width) if hosts else b""
    body += branches.to_bytes(width)
    for link in sorted(links, key=bits.__getitem__)[hosts.bit_count() :]:
        body += _pack_part(wiring, outputs, peers[link], outputs[peers[link]])
    size = _HEAD_BYTES + len(body)
    if len(VERSION) + size > MAX_BYTES:
        raise OverflowError
    head = size << 6 | (width - 1) << 2 | (_HAS_HOSTS if hosts else 0) | _HAS_BRANCHES
    return head.to_bytes(_HEAD_BYTES) + body


def _size(header: bytes, start: int) -> int:
    return int.from_bytes(header[start : start + _HEAD_BYTES]) >> 6


def _read_part(header: bytes, start: int) -> tuple[int, int, int]:
    """The bitmaps of hosts and of branches of the part at `start`, and where they end."""
    flags = header[start + 1]
    width = (flags >> 2 & 0xF) + 1
    hosts_start = start + _HEAD_BYTES
    hosts_end = hosts_start + (width if flags & _HAS_HOSTS else 0)
    end = hosts_end + (width if flags & _HAS_BRANCHES else 0)
    return int.from_bytes(header[hosts_start:hosts_end]), int.from_bytes(header[hosts_end:end]), end


def _ports(bitmap: int) -> Iterator[int]:
    while bitmap:
        lowest = bitmap & -bitmap
        yield lowest.bit_length()
        bitmap ^= lowest
