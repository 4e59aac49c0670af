"""Where a publisher and its subscribers meet: at the daemon, or at an address that both know."""

from __future__ import annotations

import ipaddress
import os
import secrets
import socket
import threading
from dataclasses import dataclass, replace

from closcast.agent import interfaces
from closcast.agent.interfaces import Interface
from closcast.agent.launch import read_launch
from closcast.api import Notice, parse_address
from closcast.client import Client
from closcast.errors import InputError, RefusedError
from closcast.weights.channel import BROKEN, JsonChannel, TurnedAwayError, greet, keep_from_children

DAEMON_PATIENCE = 10.0
LAST_CHANCE = 5.0
"""Seconds for which a publisher may be silent before another takes its name."""
LONGEST_NAME = 200
_PICKED = ipaddress.ip_network("239.194.0.0/15")
"""Within RFC 2365's scope for an organisation. None of these shares a MAC with 224.0.0.x."""
_IP_MTU = 14


@dataclass(frozen=True)
class PublisherSite:
    """A publisher's door, and what the daemon knows of the host."""

    listener: socket.socket
    notice: Notice
    host: str = ""
    rate: float | None = None
    headroom: int = 0


class MeetingPlace:
    def __init__(self, name: str, address: str | None) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and name.isprintable()):
            raise InputError(f"a name is 1 to {LONGEST_NAME} printable characters, not {name!r}")
        self.name = name
        self.settings = read_launch(os.environ, (0, 1))
        self.group = self.settings.group
        """One that the network serves without the daemon."""
        self.daemon: Client | None = None
        self.fixed: Notice | None = None
        """Stands in for the daemon's notice."""
        chosen = self.settings.interface
        self._interface = interfaces.named(chosen) if chosen else None
        if address is not None:
            _host_and_port(address)
            token = os.environ.get("CLOSCAST_TOKEN", "")
            self.fixed = Notice(name=name, address=address, secret=token)
            if self.settings.try_multicast:
                self.group = str(_PICKED[secrets.randbelow(_PICKED.num_addresses)])
        elif self.settings.api:
            self.daemon = Client(self.settings.api, timeout=DAEMON_PATIENCE)
        else:
            raise InputError(
                f"the publisher and the subscribers of {name!r} have nowhere to meet: "
                "set CLOSCAST_API to the daemon's address, or give address='HOST:PORT'"
            )

    def listen(self) -> PublisherSite:
        if self.fixed:
            return self._listen_at(self.fixed)
        assert self.daemon
        candidates = [self._interface] if self._interface else interfaces.interfaces()
        location = self.daemon.locate(each.address for each in candidates)
        for own, host, rate in zip(candidates, location["hosts"], location["rates"], strict=True):
            if host:
                secret = secrets.token_hex(16)
                site = self._listen_at(
                    Notice(name=self.name, address=f"{own.address}:0", secret=secret)
                )
                return replace(site, host=host, rate=rate, headroom=location["headroom"])
        addresses = ", ".join(each.address for each in candidates)
        raise InputError(f"the daemon knows no host at {addresses}: publish with address=")

    def claim(self, notice: Notice) -> bool:
        """Post a notice, unless the name has a live publisher. True if it had a silent one."""
        assert self.daemon
        replaces, was_silent = None, False
        while (standing := self.daemon.claim_name(notice, replaces)) != notice:
            try:
                self.connect(standing, LAST_CHANCE).socket.close()
            except (*BROKEN, TurnedAwayError) as error:
                replaces = standing["secret"]
                was_silent = not isinstance(error, ConnectionError | TurnedAwayError)
            else:
                raise RefusedError(
                    f"{self.name!r} has another publisher, at {standing['address']}: "
                    "stop it, or choose another name"
                )
        return was_silent

    def connect(self, notice: Notice, patience: float) -> JsonChannel:
        connection = socket.socket()
        try:
            connection.settimeout(patience)
            if self._interface:
                connection.bind((self._interface.address, 0))
            connection.connect(_host_and_port(notice["address"]))
            if connection.getsockname() == connection.getpeername():
                raise ConnectionRefusedError("nobody listens")  # TCP may connect to itself.
            greet(channel := JsonChannel(connection), self.name, notice["secret"], patience)
        except BaseException:
            connection.close()
            raise
        return channel

    def mtu(self, channel: JsonChannel) -> int:
        """That of the path, as far as this end knows."""
        return min(self.settings.mtu, channel.socket.getsockopt(socket.IPPROTO_IP, _IP_MTU))

    def _listen_at(self, notice: Notice) -> PublisherSite:
        host, port = _host_and_port(notice["address"])
        try:
            # Which of its addresses the other machines know this one's name by, it cannot tell.
            ip = "0.0.0.0" if interfaces.is_own_name(host) else socket.gethostbyname(host)
            if not notice["secret"] and not ipaddress.ip_address(ip).is_loopback:
                raise InputError(
                    f"anyone who reaches {notice['address']} could read the weights: "
                    "set CLOSCAST_TOKEN to one secret, here and for the subscribers"
                )
            listener = socket.create_server((ip, port), backlog=4096)
        except (OSError, UnicodeError) as error:
            raise RefusedError(f"cannot publish at {notice['address']}: {error}") from None
        keep_from_children(listener)
        listener.setblocking(False)
        return PublisherSite(listener, {**notice, "address": f"{host}:{listener.getsockname()[1]}"})


def interface_at(address: str) -> Interface:
    is_loopback = ipaddress.ip_address(address).is_loopback
    return replace(interfaces.named("lo" if is_loopback else address), address=address)


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parsed = parse_address(address) if isinstance(address, str) else ""
    except InputError:
        parsed = ""
    if isinstance(parsed, str) or ":" in parsed[0]:
        raise InputError(f"{address!r} is no address: write HOST:PORT, with an IPv4 host")
    return parsed


def seconds(timeout: float | None) -> float | None:
    """A user's time-out, as a lock takes it."""
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise InputError(f"a time-out is None, or a number of seconds from 0 up, not {timeout!r}")
    return None if timeout is None or timeout > threading.TIMEOUT_MAX else timeout
