"""This machine's IPv4 interfaces."""

from __future__ import annotations

import fcntl
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass

from closcast.errors import InputError

SIOCGIFADDR, SIOCGIFMTU = 0x8915, 0x8921


@dataclass(frozen=True, slots=True)
class Interface:
    name: str
    index: int
    address: str
    mtu: int


def interfaces() -> list[Interface]:
    """Those that have an address."""
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for index, name in socket.if_nameindex():
            request = struct.pack("40s", name.encode())
            with suppress(OSError):
                address = socket.inet_ntoa(fcntl.ioctl(probe, SIOCGIFADDR, request)[20:24])
                (mtu,) = struct.unpack_from("i", fcntl.ioctl(probe, SIOCGIFMTU, request), 16)
                found.append(Interface(name, index, address, mtu))
    return found


def named(name: str) -> Interface:
    """The interface of this name or address."""
    known = interfaces()
    for interface in known:
        if name in (interface.name, interface.address):
            return interface
    names = ", ".join(interface.name for interface in known) or "none"
    raise InputError(f"no interface {name!r} has an IPv4 address; those that do: {names}")


def towards(address: str) -> Interface:
    """The interface that the route to `address` leaves by."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((address, 9))  # Connecting a UDP socket sends nothing.
        except OSError as error:
            raise InputError(f"no route to {address}: {error.strerror}") from None
        return named(probe.getsockname()[0])
