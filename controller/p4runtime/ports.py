"""Port status and counters, which P4Runtime does not carry.

A switch that speaks gNMI is asked through that. Plain BMv2 does not, but its ports are network
interfaces, and where the daemon runs beside it the kernel knows all about them.
"""

from __future__ import annotations

import errno
import fcntl
import socket
import struct
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import finsy

from ..events import PortCounts

_SIOCGIFFLAGS = 0x8913
_IFF_RUNNING = 0x40
_IFREQ = struct.Struct("16sH22x")
_GNMI_COUNTERS = finsy.GNMIPath("interfaces/interface[name=*]/state/counters")
_GNMI_FRAMES = [
    f"{way}-{kind}"
    for way in ("in", "out")
    for kind in ("unicast-pkts", "multicast-pkts", "broadcast-pkts", "discards")
]


class PortMonitor(Protocol):
    def states(self) -> dict[int, bool]:
        """For each port that this source knows, whether it is up."""

    async def counts(self) -> dict[int, PortCounts]: ...


class LocalPorts:
    """Ports that are interfaces in the daemon's own network namespace."""

    def __init__(self, interfaces: Mapping[int, str]) -> None:
        self._interfaces = interfaces

    def states(self) -> dict[int, bool]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as kernel:
            return {port: _is_running(kernel, name) for port, name in self._interfaces.items()}

    async def counts(self) -> dict[int, PortCounts]:
        counts = {}
        for line in Path("/proc/self/net/dev").read_text().splitlines()[2:]:
            name, _, columns = line.partition(":")
            rx_bytes, rx_packets, *_ = numbers = [int(column) for column in columns.split()]
            tx_bytes, tx_packets = numbers[8:10]
            dropped = numbers[3] + numbers[4], numbers[11] + numbers[12]  # "drop" and "fifo"
            counts[name.strip()] = PortCounts(rx_packets, tx_packets, rx_bytes, tx_bytes, dropped)
        return {port: counts[name] for port, name in self._interfaces.items() if name in counts}


def _is_running(kernel: socket.socket, interface: str) -> bool:
    try:
        reply = fcntl.ioctl(kernel, _SIOCGIFFLAGS, _IFREQ.pack(interface.encode(), 0))
    except OSError as error:
        if error.errno == errno.ENODEV:
            return False
        raise
    return bool(_IFREQ.unpack(reply)[1] & _IFF_RUNNING)


class GnmiPorts:
    """Ports as the switch describes them in OpenConfig's terms. Without gNMI, there are none."""

    def __init__(self, switch: finsy.Switch) -> None:
        self._switch = switch

    def states(self) -> dict[int, bool]:
        return {port.id: port.up for port in self._switch.ports}

    async def counts(self) -> dict[int, PortCounts]:
        if self._switch.gnmi_client is None:
            return {}
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for update in await self._switch.gnmi_client.get(_GNMI_COUNTERS):
            totals[update.path["name"]][update.path.last] = update.value
        return {port.id: _port_counts(totals[port.name]) for port in self._switch.ports}


def _port_counts(counters: Counter[str]) -> PortCounts:
    received, sent = (
        sum(counters[f"{way}-{kind}-pkts"] for kind in ("unicast", "multicast", "broadcast"))
        for way in ("in", "out")
    )
    # A kind of frame that only one end counts would look like loss.
    is_whole = all(name in counters for name in _GNMI_FRAMES)
    dropped = (counters["in-discards"], counters["out-discards"]) if is_whole else None
    return PortCounts(received, sent, counters["in-octets"], counters["out-octets"], dropped)
