"""One switch's connection: carries out the core's messages in order, and reports what happens.

finsy dials, wins the arbitration, and loads the pipeline unless the switch already runs this very
one, in which case its entries stay as they are. From then on `_serve` runs, until the connection
or the primary role is lost.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

import finsy
from finsy.gnmiclient import GNMIClientError

from closcast.p4program import P4INFO
from closcast.rules.model.table import RuleTable

from ..events import (
    Confirmed,
    Connected,
    Demoted,
    Disconnect,
    Disconnected,
    Features,
    Message,
    PacketIn,
    PacketOut,
    PortChanged,
    PortCounts,
    PortsRead,
    Read,
    ReadPorts,
    Rejected,
    Rival,
    TableRead,
    Term,
    Write,
)
from .addresses import Address
from .copies import UnsupportedError
from .entries import ALL_PORTS, RULE_TABLES, TREATMENTS, WIRING_KEYS, Wire
from .mirror import Entity, Mirror, WriteBatch
from .ports import GnmiPorts, LocalPorts, PortMonitor

log = logging.getLogger("closcast")

SWEEP_SECONDS = 1.0
"""A packet that a rule has matched leaves the switch's queues in far less than this."""
REDIAL_SECONDS = 0.5
PORT_POLL_SECONDS = 0.05
PACKET_QUEUE = 1000
ENTITIES_IN_A_WRITE = 200
"""Few enough that a slow switch answers before finsy gives up, and that all errors fit a reply."""

# BMv2 says UNKNOWN when it has less room than the P4Info promises.
_NO_ROOM = (finsy.GRPCStatusCode.RESOURCE_EXHAUSTED, finsy.GRPCStatusCode.UNKNOWN)

_Chore = Callable[[], Awaitable[None]]
"""Work of the session itself, which waits in line with the messages."""


class SwitchSession:
    def __init__(
        self,
        name: str,
        dpid: int,
        address: Address,
        wires: set[Wire],
        term: Term,
    ) -> None:
        self.name, self.dpid, self.address = name, dpid, address
        self._wires = wires
        self._post, self._generation = term.post, term.generation
        self._mirror = Mirror((), [])
        self._inbox: asyncio.Queue[Message | _Chore] | None = None
        """None while the switch is not ours."""
        self._ended = asyncio.Event()
        self._task = asyncio.create_task(self._keep_connected())

    def send(self, message: Message | _Chore) -> None:
        if self._inbox is not None:
            self._inbox.put_nowait(message)

    def rewire(self, wires: set[Wire]) -> None:
        self._wires = wires
        self.send(self._wire)

    async def port_counts(self) -> dict[int, PortCounts]:
        with suppress(GNMIClientError):
            return await self._ports.counts() if self._inbox is not None else {}
        return {}

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _keep_connected(self) -> None:
        """finsy dials until it gets through, but would rest 10 s after a short connection."""
        options = finsy.SwitchOptions(
            p4info=P4INFO,
            p4blob=self.address.pipeline,
            device_id=self.address.device_id,
            channel_credentials=self.address.credentials,
            ready_handler=self._serve,
        )
        if self._generation:
            options = options(initial_election_id=self._generation)
        while True:
            self._switch = finsy.Switch(self.name, self.address.target, options)
            self._ended.clear()
            async with asyncio.TaskGroup() as tasks:
                running = tasks.create_task(self._switch.run())
                await self._ended.wait()
                running.cancel()
            await asyncio.sleep(REDIAL_SECONDS)

    async def _serve(self, switch: finsy.Switch) -> None:
        """finsy cancels this, and the tasks made here, when the switch is no longer ours."""
        # finsy would take up a later daemon's election id, once that one has left the switch.
        if self._generation and not (switch.is_primary and switch.election_id == self._generation):
            self._post(Demoted(self.dpid))
            return
        if not switch.is_primary:
            self._post(
                Rival(f"{self.name} has another primary controller: waiting for it to leave")
            )
            return
        self._post(Rival(None))
        switch.create_task(self._pass_packets())
        await self._load()
        await self._wire()
        states = self._port_states()
        self._inbox = asyncio.Queue()
        self._post(Connected(self.dpid, self._features(), states))
        switch.create_task(self._watch_ports(states))
        switch.create_task(self._ask_for_sweeps())
        try:
            while not isinstance(message := await self._inbox.get(), Disconnect):
                await self._carry_out(message)
        finally:
            self._inbox = None
            self._post(Disconnected(self.dpid))
            self._ended.set()

    async def _carry_out(self, message: Write | Read | ReadPorts | PacketOut | _Chore) -> None:
        match message:
            case Write(edits=[]):
                # A beat. The switch itself must answer it, and finsy sends no empty write.
                await self._read([finsy.P4MulticastGroupEntry(ALL_PORTS)])
                self._post(Confirmed(self.dpid, message.batch))
            case Write():
                self._post(await self._write(message))
            case Read():
                began = time.monotonic()  # The rules' tables are read first.
                await self._load()
                await self._wire()
                table = RuleTable(dict(self._mirror.rules))
                self._post(TableRead(self.dpid, table, self._mirror.byte_counts, clock=began))
            case ReadPorts():
                counts = await self.port_counts()
                self._post(PortsRead(self.dpid, {}, counts, time.monotonic()))
            case PacketOut(port=port, frame=frame):
                await self._switch.write([finsy.P4PacketOut(frame, port=port)])
            case _:
                await message()

    async def _write(self, write: Write) -> Confirmed | Rejected:
        await self._make_room()
        try:
            await self._request(self._mirror.write(write.edits))
        except UnsupportedError as error:
            rejection = Rejected(self.dpid, write.batch, str(error))
        except finsy.P4ClientError as error:
            cause = next(iter(error.details.values()), None)
            if cause is None:
                raise  # The connection failed, not an entry.
            full = cause.canonical_code in _NO_ROOM
            reason = f"{cause.canonical_code.name}: {cause.message}"
            rejection = Rejected(self.dpid, write.batch, reason, "flows" if full else None)
        else:
            return Confirmed(self.dpid, write.batch)
        await self._load()
        return rejection

    def _features(self) -> Features:
        """The budget is as many rules as can all be replaced at once, whatever they do.

        A rule has at most two outputs for each port, and each may need a treatment of its own.
        """
        by_treatments = self._size(TREATMENTS) // (2 * 2 * max(len(self._port_numbers()), 1))
        budget = min(by_treatments, *map(self._size, RULE_TABLES))
        return Features(budget, group_budget=0, tables=len(RULE_TABLES))

    async def _make_room(self) -> None:
        """Half of the room is for the coming write. Wait, if unused entries reach into that."""
        mirror = self._mirror
        while not mirror.tidy and (
            mirror.treatment_count > self._size(TREATMENTS) // 2
            or mirror.fanout_count > self._size(RULE_TABLES[0])
        ):
            await asyncio.sleep(SWEEP_SECONDS)
            await self._request(mirror.sweep())

    def _size(self, table: str) -> int:
        return self._switch.p4info.tables[table].size

    async def _load(self) -> None:
        wildcards: list[Entity] = [
            *(finsy.P4TableEntry(t, counter_data=finsy.P4CounterData()) for t in RULE_TABLES),
            *(finsy.P4TableEntry(table) for table in (TREATMENTS, *WIRING_KEYS)),
            finsy.P4MulticastGroupEntry(),
            finsy.P4CloneSessionEntry(),
        ]
        self._mirror = Mirror(self._port_numbers(), await self._read(wildcards))

    async def _read(self, patterns: Iterable[Entity]) -> list[Entity]:
        """One at a time, since gRPC limits the size of a reply."""
        read: Any = self._switch.read  # Its overloads hide that it is a generator.
        return [entity for pattern in patterns async for entity in read(pattern)]

    async def _wire(self) -> None:
        await self._request(self._mirror.wire(self._wires))

    async def _request(self, requests: Iterable[WriteBatch]) -> None:
        for verb, entities in requests:
            for start in range(0, len(entities), ENTITIES_IN_A_WRITE):
                await getattr(self._switch, verb)(entities[start : start + ENTITIES_IN_A_WRITE])

    async def _ask_for_sweeps(self) -> None:
        """Sweeps take their turn among the messages, and each is timed from the one before."""
        swept = asyncio.Event()

        async def sweep() -> None:
            if not self._mirror.tidy:
                await self._request(self._mirror.sweep())
            swept.set()

        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            swept.clear()
            self.send(sweep)
            await swept.wait()

    async def _pass_packets(self) -> None:
        async for packet in self._switch.read_packets(queue_size=PACKET_QUEUE):
            if self._inbox is not None:
                self._post(PacketIn(self.dpid, packet["port"], packet.payload))

    @property
    def _ports(self) -> PortMonitor:
        interfaces = self.address.interfaces
        return LocalPorts(interfaces) if interfaces else GnmiPorts(self._switch)

    def _port_numbers(self) -> set[int]:
        return {wire.key[0] for wire in self._wires}

    def _port_states(self) -> dict[int, bool]:
        """A port of which nothing is known counts as up."""
        return dict.fromkeys(self._port_numbers(), True) | self._ports.states()

    async def _watch_ports(self, states: dict[int, bool]) -> None:
        while True:
            await asyncio.sleep(PORT_POLL_SECONDS)
            before, states = states, self._port_states()
            for port, up in states.items() - before.items():
                self._post(PortChanged(self.dpid, port, up))
