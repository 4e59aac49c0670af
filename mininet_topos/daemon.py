"""A lab's `closcast serve`: an ordinary process, reached through its API as any user would."""

from __future__ import annotations

import json
import re
import socket
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from closcast.client import Client
from closcast.errors import ClosCastError, InputError
from closcast.fabric import fabric_document

from .process import Process
from .site import Site
from .waiting import wait_until

_FIRST_PORT = 6653
_CUT_OFF = """table ip {table} {{
    chain leaving {{
        type filter hook output priority 0
        {rules}
    }}
}}
"""


def flags(options: Mapping[str, Any]) -> Iterator[str]:
    """`flow_budget=64` is `--flow-budget=64`. True is a bare flag, and a list repeats it."""
    for key, values in options.items():
        flag = f"--{key.replace('_', '-')}"
        for value in values if isinstance(values, list | tuple) else [values]:
            if value is not None and value is not False:
                yield flag if value is True else f"{flag}={value}"


class Daemon:
    """The daemon with this `number`, counting from 0, of a lab that has `count`."""

    def __init__(
        self,
        lab: Site,
        number: int,
        count: int,
        arguments: Sequence[str],
        discover: bool,
        page: socket.socket | None,
    ) -> None:
        self._lab, self._number = lab, number
        self._handles = [page.fileno()] if page else []
        self._runs: list[Process] = []
        self.fabric_file = lab.directory / "fabric.json"
        self.fabric_file.write_text(json.dumps(fabric_document(lab.fabric)))
        self.state_file = lab.directory / "state.db"
        # A daemon that the user starts in the lab keeps its state there too.
        lab._environment["XDG_STATE_HOME"] = str(lab.directory)
        apis = [str(lab.directory / f"api{n + 1 if n else ''}.sock") for n in range(count)]
        self.api, self.all_apis = apis[number], ",".join(apis)
        self.listen = f"127.0.0.1:{_FIRST_PORT + number}"
        """Where the switches look for it, in their own namespace."""
        # Each reaches the database at an address of its own, so that one can be cut off.
        self._database = f"127.0.1.{number + 1}"
        own = {
            "listen": self.listen,
            "api": [self.api, *(f"fd:{handle}" for handle in self._handles)],
            "state": f"postgresql://closcast@{self._database}/postgres"
            if count > 1
            else self.state_file,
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
        """Start it on the same state, with more arguments for this run only."""
        if self._runs and self.process.poll() is None:
            raise ClosCastError("this lab's daemon is running already")
        self._lab._environment["CLOSCAST_API"] = self.all_apis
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
        client, deadline = Client(self.all_apis), time.monotonic() + timeout
        while time.monotonic() < deadline:
            with suppress(ClosCastError):
                return client.wait_ready(1)
            self._check()
        client.wait_ready(0)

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

    def term(self) -> int:
        """0 unless it is in charge. Of two that believe so, the higher is right."""
        with suppress(ClosCastError):
            role = Client(self.api, timeout=0.5).role()
            return 1 + role["generation"] if role["active"] else 0
        return 0

    def cut_off(self, *, database: bool = True, switches: bool = True) -> None:
        """Lose every packet between it and the database, its OpenFlow switches, or both."""
        port, table = _FIRST_PORT + self._number, f"daemon{self._number}"
        rules = [f"ip {end} {self._database} drop" for end in ("saddr", "daddr") if database]
        rules += [f"tcp {end} {port} drop" for end in ("sport", "dport") if switches]
        script = f"table ip {table}\ndelete table ip {table}\n"
        script += _CUT_OFF.format(table=table, rules="\n".join(rules))
        self._lab.run(["nft", "-f", "-"], input=script)

    def reconnect(self) -> None:
        self.cut_off(database=False, switches=False)

    def _check(self) -> None:
        if (status := self.process.poll()) == 2:
            reason = re.split(r"(?m)^(?:closcast|Error): ", self.process.stderr)[-1].strip()
            raise InputError(f"the daemon refused to start: {reason}")
        if status is not None:
            raise ClosCastError(self.process.failure())
