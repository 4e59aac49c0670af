"""Joining a job: find the fabric's interface, swap cards with the other ranks, start the engine."""

from __future__ import annotations

import logging
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from hashlib import blake2b
from typing import TypedDict

from closcast.agent import interfaces, rendezvous, wire
from closcast.agent.engine import Engine
from closcast.agent.interfaces import Interface
from closcast.agent.launch import SMALLEST_MTU, Launch
from closcast.agent.master import with_master
from closcast.agent.settings import Member, Settings
from closcast.agent.shared import SharedMemory, host_identity
from closcast.agent.udp import Udp
from closcast.client import Client
from closcast.errors import ClosCastError, InputError

FIRST_GROUP_PORT, GROUP_PORTS = 20_000, 10_000
DAEMON_PATIENCE = 20.0

log = logging.getLogger("closcast")


class Card(TypedDict):
    """What a rank tells the others of itself."""

    version: int
    name: str
    """Random. Its Unix socket has this name, and all of them make the job's number."""
    hostname: str
    memory: str
    """Equal for ranks that share memory."""
    address: str
    port: int
    mtu: int


Exchange = Callable[[Card], list[Card]]


class Job:
    """What all the communicators of one process's rank have in common."""

    def __init__(self, launch: Launch, exchange: Exchange | None = None) -> None:
        self.launch = launch
        self.daemon: Client | None = None
        self.no_daemon = "CLOSCAST_API names no daemon"
        self._said: set[str] = set()
        self._rate, self._headroom = launch.rate, 0
        chosen = [interfaces.named(launch.interface)] if launch.interface else []
        on_fabric = self._ask_daemon(chosen or interfaces.interfaces()) if launch.api else None
        if not (
            exchange or self.daemon or launch.size == 1 or (launch.master and launch.master_port)
        ):
            self.launch = launch = with_master(launch, os.environ)
        self._master_is_here = not launch.one_node and interfaces.is_own_name(launch.master or "")
        interface = on_fabric or (chosen[0] if chosen else self._guess_interface())
        with ExitStack() as undo:
            udp = Udp(interface)
            undo.callback(udp.close)
            card = self._card(interface, udp.port)
            shared = SharedMemory(card["name"])
            undo.callback(shared.close)
            cards = [card] if launch.size == 1 else (exchange or self._exchange)(card)
            self.present = [rank for rank, each in enumerate(cards) if each]
            """The launcher's number for each rank. Those that came are numbered without gaps."""
            self.cards = [cards[rank] for rank in self.present]
            self.launch = replace(
                launch, rank=self.present.index(launch.rank), size=len(self.present)
            )
            self.engine = self._start(udp, shared)
            undo.pop_all()
        self.group_port = FIRST_GROUP_PORT + self.number % GROUP_PORTS

    @property
    def members(self) -> list[Member]:
        return [Member(card["hostname"], card["address"], card["port"]) for card in self.cards]

    def say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning("closcast: %s", message)

    def _guess_interface(self) -> Interface:
        launch = self.launch
        if name := os.environ.get("GLOO_SOCKET_IFNAME"):
            return interfaces.named(name.split(",")[0])
        if self._master_is_here:
            return interfaces.outward()
        if launch.master:
            return interfaces.towards(launch.master)
        outward = [each for each in interfaces.interfaces() if each.name != "lo"]
        return outward[0] if self.daemon and len(outward) == 1 else interfaces.named("lo")

    def _ask_daemon(self, candidates: list[Interface]) -> Interface | None:
        """The interface that is on the daemon's fabric. A server's ranks take its NICs in turn."""
        daemon = Client(self.launch.api, timeout=min(DAEMON_PATIENCE, self.launch.timeout / 2))
        try:
            location = daemon.locate(each.address for each in candidates)
        except ClosCastError as error:
            self.no_daemon = str(error)
            return None
        self.daemon, self._headroom = daemon, location["headroom"]
        found = zip(location["hosts"], candidates, location["rates"], strict=True)
        if not (nics := [(each, rate) for host, each, rate in found if host]):
            return None
        interface, rate = nics[self.launch.local_rank % len(nics)]
        self._rate = self._rate or rate
        return interface

    def _card(self, interface: Interface, port: int) -> Card:
        name = f"closcast-{secrets.token_hex(8)}"
        if interface.mtu < (needed := SMALLEST_MTU + self._headroom):
            raise InputError(f"the MTU of {interface.name} must be at least {needed}")
        return Card(
            version=wire.VERSION,
            name=name,
            hostname=socket.gethostname(),
            memory=host_identity() if self.launch.shared_memory else name,
            address=interface.address,
            port=port,
            mtu=min(interface.mtu - self._headroom, self.launch.mtu),
        )

    def _exchange(self, card: Card) -> list[Card]:
        launch = self.launch
        if self.daemon and launch.job:
            # Every machine's single-node torchrun has the same default address and port.
            local = launch.master == "localhost" or (launch.master or "").startswith("127.")
            name = f"{launch.job}/{host_identity()}" if local else launch.job
            # Under `patience` rank 0 ends the meeting, so the others must wait for longer.
            waits = (launch.patience or 0) * (2 if launch.rank else 1) or launch.timeout
            ends = bool(launch.patience) and not launch.rank
            return self.daemon.rendezvous(
                name, launch.rank, launch.size, card, timeout=waits, partial=ends
            )
        if launch.master and launch.master_port is not None:
            # Which of its addresses the other machines know this one's name by, it cannot tell.
            host = "0.0.0.0" if self._master_is_here and launch.rank == 0 else launch.master
            return rendezvous.meet((host, launch.master_port + 1), launch, card)
        if self.daemon:
            raise InputError("the launcher gave this job no name: set CLOSCAST_JOB on every rank")
        raise ClosCastError(
            f"the ranks cannot find each other: MASTER_ADDR and MASTER_PORT are not both set, "
            f"and {self.no_daemon}"
        )

    def _start(self, udp: Udp, shared: SharedMemory) -> Engine:
        launch, cards = self.launch, self.cards
        mine = cards[launch.rank]
        for rank, card in enumerate(cards):
            if card["version"] != wire.VERSION:
                raise ClosCastError(
                    f"rank {rank} on {card['hostname']} speaks version {card['version'] & 15} of "
                    f"the wire format, and rank {launch.rank} version {wire.VERSION & 15}: install "
                    "the same closcast on every host"
                )
            if card["address"].startswith("127.") != mine["address"].startswith("127."):
                raise ClosCastError(
                    f"rank {rank} is at {card['address']}, which {mine['address']} cannot reach: "
                    "name the fabric's interface in CLOSCAST_INTERFACE"
                )
        self.number = digest(*(card["name"] for card in cards))
        segment = wire.segment_size(min(card["mtu"] for card in cards))
        settings = Settings(self.number, launch.rank, launch.size, segment, self._rate)
        others = {rank: card for rank, card in enumerate(cards) if rank != launch.rank}
        near = {rank: c["name"] for rank, c in others.items() if c["memory"] == mine["memory"]}
        loop = any(c["address"] == mine["address"] for r, c in others.items() if r not in near)
        return Engine(settings, self.members, launch.timeout, udp, shared, near, loop=loop)


def digest(*parts: object) -> int:
    """A 32-bit number that every rank derives alike."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=4).digest())
