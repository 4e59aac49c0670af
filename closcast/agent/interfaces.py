"""This machine's IPv4 interfaces."""

from __future__ import annotations

import array
import fcntl
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass

from closcast.errors import InputError

SIOCGIFCONF, SIOCGIFMTU, SIOCGIFINDEX = 0x8912, 0x8921, 0x8933
_LISTING = struct.Struct("iP")
_REQUEST = struct.calcsize("16sLLHBBB0L")
"""The size of an ifreq: a name, and then what was asked for."""
_ELSEWHERE = "192.0.2.1"
"""Reserved for documentation, so only a default route leads to it."""


@dataclass(frozen=True, slots=True)
class Interface:
    name: str
    index: int
    address: str
    mtu: int


def interfaces() -> list[Interface]:
    """One for each address, with an interface's first address before its others."""
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        size, _ = _LISTING.unpack(fcntl.ioctl(probe, SIOCGIFCONF, _LISTING.pack(0, 0)))
        listing = array.array("B", bytes(size))
        asked = _LISTING.pack(size, listing.buffer_info()[0])
        size, _ = _LISTING.unpack(fcntl.ioctl(probe, SIOCGIFCONF, asked))
        for start in range(0, size, _REQUEST):
            request = listing[start : start + _REQUEST].tobytes()
            with suppress(OSError):
                index, mtu = (
                    struct.unpack_from("i", fcntl.ioctl(probe, question, request), 16)[0]
                    for question in (SIOCGIFINDEX, SIOCGIFMTU)
                )
                name, address = socket.if_indextoname(index), socket.inet_ntoa(request[20:24])
                found.append(Interface(name, index, address, mtu))
    return found


def named(name: str) -> Interface:
    """The interface of this name or address."""
    known = interfaces()
    for interface in known:
        if name in (interface.name, interface.address):
            return interface
    names = ", ".join(dict.fromkeys(interface.name for interface in known)) or "none"
    raise InputError(f"no interface {name!r} has an IPv4 address; those that do: {names}")


def outward() -> Interface:
    """The default route's interface, or else the first that is not the loopback, if any is."""
    with suppress(InputError):
        return towards(_ELSEWHERE)
    return next((each for each in interfaces() if each.name != "lo"), None) or named("lo")


def facing(host: str) -> str | None:
    """This machine's address towards a host, unless that is a loopback address or there is none."""
    with suppress(InputError, UnicodeError):
        if not (address := towards(host).address).startswith("127."):
            return address
    return None


def is_own_name(host: str) -> bool:
    """Whether only this machine takes the name for a loopback address, as Debian does its own."""
    try:
        address = socket.gethostbyname(host)
    except (OSError, UnicodeError):
        return False
    return address.startswith("127.") and host != address and host.split(".")[0] != "localhost"


def towards(address: str) -> Interface:
    """The interface that the route to `address` leaves by."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((address, 9))  # Connecting a UDP socket sends nothing.
        except OSError as error:
            raise InputError(f"no route to {address}: {error.strerror}") from None
        return named(probe.getsockname()[0])
