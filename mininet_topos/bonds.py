"""Hosts with several links: Linux's active-backup bond, or an imitation where the kernel has none.

The imitation is a bridge with one port at a time. As the real thing does, it keeps to a link until
that fails, then takes the first that is up, and announces itself there by ARP.
"""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Collection
from typing import TYPE_CHECKING

from closcast.errors import InputError

from .waiting import wait_until
from .wiring import BOND, Port

if TYPE_CHECKING:
    from .network import LabNetwork

_ARP_REQUEST = struct.pack("!HHHBBH", 0x806, 1, 0x800, 6, 4, 1)


class Bond:
    def __init__(self, network: LabNetwork, host: str) -> None:
        self._network, self._host = network, host
        self._ports = network.wiring.ports[host]

    def active(self) -> Port | None:
        """As the host's kernel says, since a program there may have changed it."""
        shown = self._network.batch("ip -json -details", self._host, [f"link show master {BOND}"])
        states = {
            each["ifname"]: each["linkinfo"]["info_slave_data"]["state"]
            for each in filter(None, json.loads(shown))
        }
        return next((p for p in self._ports if states.get(p.interface, "BACKUP") != "BACKUP"), None)

    def use(self, port: Port) -> None:
        if port.link in self._network.down:
            raise InputError(f"the link between {self._host} and {port.peer} is down")
        if self._network.wiring.real_bonds:
            self._ip(f"link set dev {BOND} type bond active_slave {port.interface}")
            return
        others = (f"link set dev {p.interface} nomaster" for p in self._ports if p != port)
        self._ip(*others, f"link set dev {port.interface} master {BOND}")
        self._announce(port)

    def follow(self, down: Collection[int]) -> None:
        """These links have lost their carrier. Returns once the bond is on another, if it can."""
        live = [port for port in self._ports if port.link not in down]
        if live and self._network.wiring.real_bonds:
            wait_until(lambda: self.active() in live, f"the bond of {self._host} to fail over")
        elif live and self.active() not in live:
            self.use(live[0])
        elif not live and not self._network.wiring.real_bonds:
            self._ip(*(f"link set dev {port.interface} nomaster" for port in self._ports))

    def _announce(self, port: Port) -> None:
        host = self._network.wiring.fabric.host_named(self._host)
        mac, ip = bytes.fromhex(host.mac.replace(":", "")), socket.inet_aton(host.ip)
        frame = b"\xff" * 6 + mac + _ARP_REQUEST + mac + ip + bytes(6) + ip
        with self._network.entered(self._host):
            raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        with raw:
            raw.sendto(frame, (port.interface, 0))

    def _ip(self, *lines: str) -> None:
        self._network.batch("ip", self._host, lines)
