"""Takes a new source's first packets to their group.

A leaf lets only known sources climb, and hands the daemon the packets of any other. No switch has
forwarded those, so once their source is learned, they go straight to the receivers' ports.
"""

from __future__ import annotations

from collections import deque

from closcast.fabric.identifiers import ip_text

from ..groups.catalog import Catalog
from ..topology.network import Port
from .claims import Stranger
from .ports import HostPorts

_MOST_WAITING = 4096
_LIFETIME = 1
"""Seconds. Packets wait only while the daemon installs nothing."""


class Strangers:
    def __init__(self, ports: HostPorts, catalog: Catalog) -> None:
        self._ports, self._catalog = ports, catalog
        self._inbox: deque[tuple[Port, Stranger, bytes, float]] = deque(maxlen=_MOST_WAITING)

    def receive(self, port: Port, stranger: Stranger, frame: bytes, now: float) -> None:
        self._inbox.append((port, stranger, frame, now + _LIFETIME))

    def advance(self, now: float) -> None:
        """Call it once their sources have been learned, as far as they can be."""
        while self._inbox:
            port, (_, source, group), frame, until = self._inbox.popleft()
            if now < until and (host := self._ports.host_at(port)):
                receivers = self._catalog.audience(host, source, ip_text(group))
                self._ports.copy_to(port, receivers, frame, now)
