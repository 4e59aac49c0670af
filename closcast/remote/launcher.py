"""Starts a job's ranks on other machines, through one ssh connection to each.

The remote shell sees one fixed command. The user's command and the variables follow on standard
input, so no shell reads them and no list of processes shows them.
"""

from __future__ import annotations

import ctypes
import json
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from closcast.errors import ClosCastError, InputError
from closcast.remote import keeper
from closcast.remote.keeper import GRACE, MARK

SSH = "ssh -T -o BatchMode=yes -o ConnectTimeout=20 -o ServerAliveInterval=15"
HELLO_PATIENCE = 60.0
PASSED_ON = ("CLOSCAST_", "GLOO_", "OMP_", "PYTHON", "TORCH_")
"""Variables whose names start so go to every rank, as does PATH."""
_BOOT = "import json; exec(json.loads(input()))"
_FIND_PYTHON = 'PATH=$0:$PATH; exec python3 -ISc "$1"'


def parse_hosts(text: str) -> list[str]:
    """`A,B,C`, each as ssh takes it."""
    hosts = [host.strip() for host in text.split(",")]
    for host in hosts:
        if len(host.split()) != 1 or host.startswith("-") or not host.isprintable():
            raise InputError(f"--hosts takes names such as node1,me@node2, and {host!r} is none")
    return hosts


class RemoteJob:
    """A job with a rank for each of `hosts`, which may repeat. Closing it ends all its processes.

    Making one only starts to connect. The thread that makes it must outlive it.
    """

    def __init__(self, hosts: Sequence[str]) -> None:
        self.hosts = list(hosts)
        self.ranks: dict[int, str] = {}
        """Each rank's host, once started."""
        self.ended: dict[int, str] = {}
        """The ranks that have ended, in that order: why each failed, or "" if it did not."""
        self._news = threading.Condition()
        self._links: dict[str, _KeeperConnection] = {}
        ssh = _ssh()
        try:
            for host in dict.fromkeys(hosts):
                self._links[host] = _KeeperConnection(host, ssh, self._news, self.ended)
        except BaseException:
            self.close()
            raise

    def unreachable(self) -> dict[str, str]:
        """Wait for every host's answer. Says why for each that gave none; `start` omits those."""
        links = self._links.values()
        self._until(lambda: all(link.port or link.lost for link in links), HELLO_PATIENCE)
        for link in links:
            if not link.port and not link.lost:
                link.lost = f"no answer in {HELLO_PATIENCE:g} s"
                link.ssh.terminate()
        return {link.host: link.lost for link in links if link.lost}

    def start(
        self, command: Sequence[str], env: Mapping[str, str] = {}, *, with_caller: bool = False
    ) -> dict[str, str]:
        """Run `command` as every rank, with `env` added. Returns the variables of rank 0.

        `with_caller` leaves rank 0 to the calling process, and numbers the hosts from 1.
        """
        absent = self.unreachable()
        self.ranks = dict(enumerate((h for h in self.hosts if h not in absent), int(with_caller)))
        links = [self._links[host] for host in dict.fromkeys(self.ranks.values())]
        if not links:
            raise ClosCastError("; ".join(f"cannot reach {h}: {why}" for h, why in absent.items()))
        job = {
            "WORLD_SIZE": str(len(self.ranks) + with_caller),
            "MASTER_ADDR": _master(None if with_caller else links[0], links),
            "MASTER_PORT": str(keeper.free_port() if with_caller else links[0].port),
            "CLOSCAST_JOB": secrets.token_hex(8),
            **env,
        }
        passed = {name: text for name, text in os.environ.items() if name.startswith(PASSED_ON)}
        common = {"PYTHONUNBUFFERED": "1", "PATH": os.environ.get("PATH", ""), **passed, **job}
        for node, link in enumerate(links, int(with_caller)):
            ranks = [rank for rank, host in self.ranks.items() if host == link.host]
            link.start(command, common, _places(node, ranks))
        return job | _places(0, [0] if with_caller else links[0].ranks)[0]

    def wait(self, *, keep_going: bool = False) -> dict[int, str]:
        """Until all ranks have ended, or soon after one fails. Returns the failures, in order."""

        def over() -> bool:
            return len(self.ended) == len(self.ranks)

        try:
            self._until(lambda: over() or (not keep_going and any(self.ended.values())), None)
        except KeyboardInterrupt:
            for link in self._links.values():
                link.tell("signal", signal.SIGINT)
            raise
        finally:
            self._until(over, GRACE)  # Others that fail with it may have something to say.
        with self._news:
            return {rank: why for rank, why in self.ended.items() if why}

    def close(self) -> None:
        for link in self._links.values():
            link.hang_up()
        deadline = time.monotonic() + 4 * GRACE
        for link in self._links.values():
            link.finish(deadline)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _until(self, condition: Callable[[], bool], timeout: float | None) -> None:
        with self._news:
            self._news.wait_for(condition, timeout)


class _KeeperConnection:
    """The connection to one host's keeper."""

    def __init__(
        self, host: str, ssh: list[str], news: threading.Condition, ended: dict[int, str]
    ) -> None:
        self.host, self._news, self._ended = host, news, ended
        self.hostname, self.address, self.port = "", "", 0
        self.ranks: list[int] = []
        self.lost = ""
        self._complaint = ""
        remote = shlex.join(["sh", "-c", _FIND_PYTHON, str(Path(sys.executable).parent), _BOOT])
        try:
            # In a session of its own, since Ctrl-C must reach the ranks before it ends ssh.
            self.ssh = subprocess.Popen(
                [*ssh, host, f"exec {remote}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                preexec_fn=_end_with_parent(),
            )
        except OSError as error:
            raise ClosCastError(
                f"cannot run {ssh[0]}: {error.strerror}; install it, or set CLOSCAST_SSH"
            ) from None
        self._write(Path(keeper.__file__).read_text())
        self._complaints = threading.Thread(target=self._read_complaints, daemon=True)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._complaints.start()
        self._reader.start()

    def start(
        self, command: Sequence[str], common: dict[str, str], ranks: dict[int, dict[str, str]]
    ) -> None:
        with self._news:
            self.ranks = list(ranks)
            if self.lost:
                self._lose_ranks()
        self.tell("start", list(command), os.getcwd(), common, ranks)

    def tell(self, *order: object) -> None:
        self._write(order)

    def hang_up(self) -> None:
        assert self.ssh.stdin
        with suppress(OSError):
            self.ssh.stdin.close()
        if not self.port:
            self.ssh.terminate()

    def finish(self, deadline: float) -> None:
        """Wait for the last output, however slowly ours is read, but not for a frozen host."""
        while self._reader.is_alive() and (time.monotonic() < deadline or _printing.locked()):
            if _printing.locked():
                deadline = max(deadline, time.monotonic() + GRACE)
            self._reader.join(0.1)
        self.ssh.kill()
        self.ssh.wait()

    def _write(self, value: object) -> None:
        assert self.ssh.stdin
        with suppress(OSError):  # The reader will say why.
            self.ssh.stdin.write(json.dumps(value).encode() + b"\n")
            self.ssh.stdin.flush()

    def _read(self) -> None:
        assert self.ssh.stdout
        with self.ssh.stdout as lines:
            for line in lines:
                with suppress(ValueError):
                    self._hear(*json.loads(line.partition(MARK.encode())[2]))
        status = self.ssh.wait()
        self._complaints.join(1)  # A shared connection's master may keep that pipe open.
        with self._news:
            self.lost = self.lost or self._complaint or f"ssh {_failure(status) or 'ended'}"
            self._lose_ranks()

    def _lose_ranks(self) -> None:
        for rank in self.ranks:
            self._ended.setdefault(rank, f"lost its connection: {self.lost}")
        self._news.notify_all()

    def _hear(self, kind: str, *details: Any) -> None:
        if kind == "output":
            _print(details[0], details[1].encode("latin-1"))
            return
        with self._news:
            if kind == "hello":
                self.hostname, self.address, self.port = details
                self._complaint = ""
            elif kind == "exit":
                self._ended[details[0]] = _failure(details[1])
            self._news.notify_all()

    def _read_complaints(self) -> None:
        assert self.ssh.stderr
        with self.ssh.stderr as lines:
            for line in lines:
                self._complaint = line.decode(errors="replace").strip() or self._complaint


_printing = threading.Lock()


def _print(descriptor: int, text: bytes) -> None:
    with _printing, suppress(OSError):
        while text:
            text = text[os.write(descriptor, text) :]


def _ssh() -> list[str]:
    try:
        return shlex.split(os.environ.get("CLOSCAST_SSH", "").strip() or SSH)
    except ValueError as error:
        raise InputError(f"CLOSCAST_SSH is no command: {error}") from None


def _end_with_parent() -> Callable[[], object] | None:
    """An ssh that is still connecting would not notice that the launcher was killed."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, keeper.PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)


def _master(first: _KeeperConnection | None, links: Sequence[_KeeperConnection]) -> str:
    """Where the ranks reach rank 0, which is on `first`, or else here.

    A name in --hosts may be an alias that only ssh knows, so go by the address that sshd was
    reached at. A loopback address there means this machine.
    """

    def is_here(link: _KeeperConnection) -> bool:
        return link.address.startswith(("127.", "::1"))

    if first and not is_here(first):
        return first.address if "." in first.address else first.hostname
    if all(map(is_here, links)):
        return "127.0.0.1"
    for link in links:
        if "." in link.address and not is_here(link):
            with socket.socket(type=socket.SOCK_DGRAM) as probe, suppress(OSError):
                probe.connect((link.address, 9))  # Connecting a UDP socket sends nothing.
                return str(probe.getsockname()[0])
    return socket.gethostname()


def _places(node: int, ranks: Sequence[int]) -> dict[int, dict[str, str]]:
    """What torchrun would tell each of one host's ranks."""
    host = {"GROUP_RANK": str(node), "LOCAL_WORLD_SIZE": str(len(ranks))}
    return {
        rank: host | {"RANK": str(rank), "LOCAL_RANK": str(at)} for at, rank in enumerate(ranks)
    }


def _failure(status: int | str) -> str:
    if isinstance(status, str):
        return status
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}" if status else ""
