"""A lab's `closcast serve`: an ordinary process, reached through its API as any user would."""

from __future__ import annotations

import json
import re
import socket
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from closcast.errors import ClosCastError, InputError
from closcast.fabric import fabric_document

from .process import Process
from .waiting import wait_until

if TYPE_CHECKING:
    from .lab import Lab

LISTEN = "127.0.0.1:6653"
"""Where the switches look for their controller, in their own namespace."""


def flags(options: Mapping[str, Any]) -> Iterator[str]:
    """`flow_budget=64` is `--flow-budget=64`. True is a bare flag, and a list repeats it."""
    for key, values in options.items():
        flag = f"--{key.replace('_', '-')}"
        for value in values if isinstance(values, list | tuple) else [values]:
            if value is not None and value is not False:
                yield flag if value is True else f"{flag}={value}"


class Daemon:
    def __init__(
        self, lab: Lab, arguments: Sequence[str], discover: bool, page: socket.socket | None
    ) -> None:
        self._lab = lab
        self._handles = [page.fileno()] if page else []
        self._runs: list[Process] = []
        self.fabric_file = lab.directory / "fabric.json"
        self.fabric_file.write_text(json.dumps(fabric_document(lab.fabric)))
        self.state_file = lab.directory / "state.db"
        own = {
            "listen": LISTEN,
            "api": [lab.api, *(f"fd:{handle}" for handle in self._handles)],
            "state": self.state_file,
        }
        self.command = [
            *(sys.executable, "-P", "-m", "closcast", "serve"),
            *([] if discover else [str(self.fabric_file)]),
            *flags(own),
            *arguments,
        ]
        """What `start` runs. Change it freely."""

    @property
    def process(self) -> Process:
        """The latest run."""
        if not self._runs:
            raise ClosCastError("this lab's daemon was never started")
        return self._runs[-1]

    @property
    def log(self) -> str:
        """The log of every run so far."""
        return "".join(run.stderr for run in self._runs)

    def start(self, *arguments: str, wait: bool = True) -> None:
        """Start it on the same state file, with more arguments for this run only."""
        if self._runs and self.process.poll() is None:
            raise ClosCastError("this lab's daemon is running already")
        self._lab._environment["CLOSCAST_API"] = self._lab.api
        self._runs.append(self._lab.start([*self.command, *arguments], pass_fds=self._handles))
        if wait:
            self.wait_ready()

    def wait_listening(self, timeout: float = 120) -> None:
        run = self.process
        wait_until(lambda: '"api"' in run.stdout or run.poll() is not None, "the daemon", timeout)
        self._check()

    def wait_ready(self, timeout: float = 120) -> None:
        """Wait until every switch is connected and holds its rules."""
        self.wait_listening(timeout)
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with suppress(ClosCastError):
                return self._lab.client.wait_ready(1)
            self._check()
        self._lab.client.wait_ready(0)

    def send_signal(self, number: int) -> None:
        self.process.send_signal(number)

    def stop(self) -> int:
        """SIGTERM. Gives the exit status."""
        self.process.terminate()
        return self.process.wait()

    def kill(self) -> None:
        self.process.kill()

    def restart(self, *arguments: str) -> None:
        self.stop()
        self.start(*arguments)

    def _check(self) -> None:
        if (status := self.process.poll()) == 2:
            reason = re.split(r"(?m)^(?:closcast|Error): ", self.process.stderr)[-1].strip()
            raise InputError(f"the daemon refused to start: {reason}")
        if status is not None:
            raise ClosCastError(self.process.failure())
