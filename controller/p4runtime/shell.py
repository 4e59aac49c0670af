"""Keeps one session for each switch of the fabric, and hands each the core's messages for it."""

from __future__ import annotations

import asyncio
import logging
from pathlib import Path

from closcast.errors import InputError
from closcast.fabric import Fabric
from closcast.p4program import CPU_PORT

from ..events import Message, PortCounts, Term
from .addresses import load_addresses
from .entries import wires
from .session import SwitchSession

log = logging.getLogger("closcast")


class P4RuntimeShell:
    """Implements `events.Shell`. Unlike an OpenFlow controller, it dials the switches."""

    def __init__(self, fabric: Fabric, path: Path) -> None:
        _check_ports(fabric)
        self._fabric = fabric
        self._path = path
        self._addresses = load_addresses(path, fabric)
        self._sessions: dict[int, SwitchSession] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._term: Term | None = None
        finsy_log = logging.getLogger("finsy")
        finsy_log.setLevel(logging.ERROR)
        finsy_log.addFilter(_in_one_line)

    @property
    def reach(self) -> int:
        """A standby dials nobody, so it cannot tell."""
        return 0

    async def start(self) -> str:
        return f"P4Runtime, at the addresses in {self._path}"

    def take_charge(self, term: Term) -> None:
        self._term = term
        self._update_sessions()

    def stand_by(self) -> None:
        self._term = None
        self._update_sessions()

    def rewire(self, fabric: Fabric) -> None:
        """Take a changed fabric, and read the file of addresses again for its new switches."""
        only_learned = (
            fabric.intact is self._fabric.intact
            and fabric.learned_addresses != self._fabric.learned_addresses
        )
        self._fabric = fabric
        try:
            if not only_learned:
                _check_ports(fabric)
                self._addresses = load_addresses(self._path, fabric)
        except InputError as error:
            log.error("%s; going on with the switches known so far", error)
        self._update_sessions()

    def follow_links(self, failed: frozenset[int]) -> None:
        """P4 switches know of failures only through their rules."""

    def send(self, message: Message) -> None:
        if message.dpid in self._sessions:
            self._sessions[message.dpid].send(message)

    async def port_counts(self) -> dict[int, dict[int, PortCounts]]:
        sessions = dict(self._sessions)
        counts = await asyncio.gather(*(session.port_counts() for session in sessions.values()))
        return {dpid: ports for dpid, ports in zip(sessions, counts, strict=True) if ports}

    async def stop(self) -> None:
        sessions, self._sessions = self._sessions, {}
        await asyncio.gather(*(session.stop() for session in sessions.values()), *self._stopping)

    def _update_sessions(self) -> None:
        before, self._sessions = self._sessions, {}
        for node, switch in enumerate(self._fabric.switches if self._term else ()):
            dpid, address = switch.dpid, self._addresses.get(switch.name)
            plugged = wires(self._fabric, node)
            if dpid in before and before[dpid].address == address:
                self._sessions[dpid] = before.pop(dpid)
                self._sessions[dpid].rewire(plugged)
            elif address and self._term:
                self._sessions[dpid] = SwitchSession(
                    switch.name, dpid, address, plugged, self._term
                )
        for session in before.values():
            task = asyncio.create_task(session.stop())
            self._stopping.add(task)
            task.add_done_callback(self._stopping.discard)


def _check_ports(fabric: Fabric) -> None:
    for node, switch in enumerate(fabric.switches):
        if (port := max(fabric.ports[node], default=0)) >= CPU_PORT:
            raise InputError(f"{switch.name}:{port}: P4 switches have ports below {CPU_PORT} only")


def _in_one_line(record: logging.LogRecord) -> bool:
    """finsy logs a failed connection with a traceback, and then dials again."""
    if record.exc_info and (error := record.exc_info[1]):
        record.msg, record.args = "%s: %s", (record.getMessage(), " ".join(str(error).split()))
        record.exc_info = None
    return True
