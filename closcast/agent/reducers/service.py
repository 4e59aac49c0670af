"""`closcast reducer`: waits at the daemon for jobs, and serves each in a thread of its own.

Each job has its own port and engine, so whatever goes wrong with one ends only that. A job that
would take the reducer past its memory is turned away, and its ranks add among themselves.
"""

from __future__ import annotations

import logging
import math
import secrets
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import NoReturn, cast

from closcast.agent import interfaces, wire
from closcast.agent.engine import Engine
from closcast.agent.program import Program
from closcast.agent.reducers.hiring import PATIENCE, Brief, serving
from closcast.agent.reducers.orders import STREAM
from closcast.agent.reducers.shift import Shift
from closcast.agent.settings import Member, Settings
from closcast.agent.shared import SharedMemory
from closcast.agent.submission import Binding, Submission
from closcast.agent.udp import RECEIVE_BUFFER, Udp
from closcast.api import Assignment
from closcast.client import Client, NoEntryError
from closcast.errors import ClosCastError, InputError
from closcast.fabric.names import some

WAIT, RETRY = 10.0, 0.25
"""Seconds of each wait at the daemon, and between tries to reach it."""
EACH_JOB = RECEIVE_BUFFER
"""The bytes that a job counts for before its first call."""

log = logging.getLogger("closcast")


class Memory:
    """What the jobs may take at worst, counted before they take it."""

    def __init__(self, size: int) -> None:
        self._size, self._taken, self._lock = size, 0, threading.Lock()

    def reserve(self, undo: ExitStack, size: int) -> None:
        with self._lock:
            if self._taken + size > self._size:
                raise ClosCastError(
                    f"it is full: the job needs {_mib(size)} more, and {_mib(self._taken)} of "
                    f"its --memory of {_mib(self._size)} are taken"
                )
            self._taken += size
        undo.callback(self._release, size)

    def _release(self, size: int) -> None:
        with self._lock:
            self._taken -= size


class Reducer:
    def __init__(self, daemon: Client, interface: str | None, memory: int) -> None:
        self._daemon, self._memory = daemon, Memory(memory)
        self._named = interfaces.named(interface) if interface else None

    def run(self) -> NoReturn:
        """Jobs that it has go on while the daemon is away."""
        trouble = None
        while True:
            try:
                host, interface = self._find_itself()
                log.info("%s adds on %s, and waits for jobs", host, interface.name)
                while True:
                    for assignment in self._daemon.wait_for_jobs(host, WAIT):
                        arguments = host, interface, assignment
                        threading.Thread(target=self._work, args=arguments, daemon=True).start()
                    trouble = None
            except (InputError, NoEntryError):
                raise
            except ClosCastError as error:
                if not trouble:
                    log.warning("%s; trying again", trouble := error)
                time.sleep(RETRY)

    def _find_itself(self) -> tuple[str, interfaces.Interface]:
        own = [self._named] if self._named else interfaces.interfaces()
        hosts = self._daemon.locate(each.address for each in own)["hosts"]
        reducers = {each["host"] for each in self._daemon.reducers()}
        for host, interface in zip(hosts, own, strict=True):
            if host and host in reducers:
                return host, interface
        if known := [host for host in hosts if host]:
            raise InputError(
                f"{known[0]} is no reducer: give it `reducer: true` in the fabric file"
            )
        addresses = some([each.address for each in own])
        raise InputError(f"no host of the daemon's fabric has this machine's address ({addresses})")

    def _work(self, host: str, interface: interfaces.Interface, assignment: Assignment) -> None:
        brief = cast(Brief, assignment["job"])
        name = "a job"
        try:
            name = f"job {brief['number']:08x}"
            with ExitStack() as undo:
                engine, shift = self._join(host, interface, assignment, undo)
                log.info("%s: serving %d ranks", name, len(brief["ranks"]))
                binding = Binding(Program(), STREAM, (), "adding", begin=shift)
                engine.submit(Submission(binding, (memoryview(b""),) * 2, math.inf)).result()
            log.info("%s: ended", name)
        except (ClosCastError, OSError) as error:
            log.warning("%s: given up: %s", name, error)
        except (LookupError, TypeError, ValueError) as error:
            log.warning("%s is not described as this closcast does it: %r", name, error)

    def _join(
        self, host: str, interface: interfaces.Interface, assignment: Assignment, undo: ExitStack
    ) -> tuple[Engine, partial[Shift]]:
        brief, asked = cast(Brief, assignment["job"]), assignment["hosts"]
        place = brief["meeting"], 1 + asked.index(host), 1 + len(asked)
        meet = partial(self._daemon.rendezvous, *place, timeout=2 * PATIENCE)
        try:
            _check(brief, interface)
            self._memory.reserve(undo, EACH_JOB)
            udp = Udp(interface)
        except (ClosCastError, OSError) as error:
            with suppress(ClosCastError):
                meet(str(error))
            raise
        undo.callback(udp.close)
        me = Member(host, interface.address, udp.port)
        layout, reducers = serving(brief, dict(zip(asked, meet(me)[1:], strict=True)))
        ranks, index = [Member(*rank) for rank in brief["ranks"]], reducers.index(me)
        rate = layout.reducers[index].rate or None
        settings = Settings(brief["number"], len(ranks) + index, len(ranks), brief["segment"], rate)
        shared = SharedMemory(f"closcast-{secrets.token_hex(8)}")
        loop = any(rank.address == me.address for rank in ranks)
        engine = Engine(settings, ranks, brief["timeout"], udp, shared, {}, loop=loop)
        undo.callback(engine.close)
        engine.run(lambda: engine.admit(reducers))
        reserve = partial(self._memory.reserve, undo)
        return engine, partial(Shift, layout, brief["group_port"], reserve)


def _check(brief: Brief, interface: interfaces.Interface) -> None:
    if brief["version"] != wire.VERSION:
        raise ClosCastError("it has another version of closcast: install the same on every host")
    if interface.mtu < (needed := wire.mtu_of(brief["segment"])):
        raise ClosCastError(f"the MTU of its {interface.name} is below the ranks' {needed}")


def _mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"
