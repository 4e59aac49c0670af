"""Runs a host's ranks for the launcher, and ends all that they started when the launcher goes.

The launcher sends this file's text through ssh, so it may use only the standard library, of Python
3.8 or later. Each side then writes lines of JSON:

    keeper    ["hello", hostname, address, port]
    launcher  ["start", command, folder, variables, {rank: its own variables}]
    keeper    ["output", 1 or 2, text], ["exit", rank, status], ["alive"]
    launcher  ["signal", number]

The end of standard input ends the job, whether the launcher closed it or was killed.
"""

from __future__ import annotations

import ctypes
import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

MARK = "closcast-keeper "
"""Tells the keeper's lines from whatever a login script prints."""
GRACE = 3.0
"""Seconds between asking a process to end and killing it."""
HEARTBEAT = 15.0
LONGEST_LINE = 1 << 16
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36

_speaking = threading.Lock()


def say(*message: object) -> None:
    with _speaking, suppress(OSError):
        line = f"{MARK}{json.dumps(message)}\n".encode()
        while line:
            line = line[os.write(1, line) :]


def free_port() -> int:
    """One for torch's store, and the next for the agents. Neither is an ephemeral port."""
    for port in random.sample(range(10_000, 20_000, 2), 100):
        with socket.socket() as first, socket.socket() as second, suppress(OSError):
            first.bind(("", port))
            second.bind(("", port + 1))
            break
    return port


def children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(pid))
    return found


def relay(pipe: IO[bytes], stream: int) -> None:
    """Pass on whole lines, so that those of different ranks do not mix."""
    held = b""
    while chunk := os.read(pipe.fileno(), LONGEST_LINE):
        held += chunk
        end = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
        if end or len(held) >= LONGEST_LINE:
            end = end or len(held)
            say("output", stream, held[:end].decode("latin-1"))
            held = held[end:]
    if held:
        say("output", stream, held.decode("latin-1"))


def beat() -> None:
    """Only by sending does sshd learn that the launcher's machine has vanished."""
    while True:
        time.sleep(HEARTBEAT)
        say("alive")


class Keeper:
    def __init__(self) -> None:
        self._ranks: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}
        """Those that still run, by process id."""
        self._relays: list[threading.Thread] = []
        self._childless = threading.Event()
        self._childless.set()
        self._prctl = ctypes.CDLL(None).prctl
        # Orphans become our children, so not even a daemon that a rank started can get away.
        self._prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def start(
        self,
        command: list[str],
        folder: str,
        common: dict[str, str],
        ranks: dict[str, dict[str, str]],
    ) -> None:
        with suppress(OSError):
            os.chdir(folder)
        path = os.pathsep.join(filter(None, (common.get("PATH"), os.environ.get("PATH"))))
        for rank, own in ranks.items():
            try:
                process = subprocess.Popen(
                    command,
                    env={**os.environ, **common, **own, "PATH": path, "PWD": os.getcwd()},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                    preexec_fn=lambda: self._prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0),
                )
            except OSError as error:
                say("exit", int(rank), f"cannot run {command[0]}: {error.strerror}")
                continue
            self._ranks[process.pid] = int(rank), process
        for _, process in self._ranks.values():
            for each in ((process.stdout, 1), (process.stderr, 2)):
                self._relays.append(threading.Thread(target=relay, args=each, daemon=True))
                self._relays[-1].start()
        self._childless.clear()
        for task in (self._reap, beat):
            threading.Thread(target=task, daemon=True).start()

    def signal(self, number: int) -> None:
        for pid in list(self._ranks):
            with suppress(OSError):
                os.killpg(pid, number)

    def end(self) -> None:
        self.signal(signal.SIGTERM)
        deadline = time.monotonic() + GRACE
        while self._ranks and time.monotonic() < deadline:
            time.sleep(0.01)
        while not self._childless.wait(0.01):
            for pid in children():
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        for thread in self._relays:
            thread.join()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid in self._ranks:
                    rank, process = self._ranks.pop(pid)
                    killed = os.WIFSIGNALED(status)
                    process.returncode = -os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
                    say("exit", rank, process.returncode)
        self._childless.set()


def main() -> None:
    keeper, endings = Keeper(), (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
    for number in endings:
        signal.signal(number, lambda *_: sys.exit(1))
    connection = os.environ.get("SSH_CONNECTION", "").split()
    say("hello", socket.gethostname(), connection[2] if connection[2:] else "", free_port())
    try:
        for line in sys.stdin:
            order, *arguments = json.loads(line)
            getattr(keeper, order)(*arguments)
    finally:
        for number in endings:
            signal.signal(number, signal.SIG_IGN)
        keeper.end()


if __name__ == "__main__":
    main()
