"""A lab's own network, mount and process namespaces, as their owner sees them.

One process, `inside`, holds them open and watches its owner. When either ends, even by SIGKILL,
the kernel takes down every process, interface and mount in them, and a shell that waits outside
removes the lab's folder. So there is nothing to clean up by name, and labs run side by side.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from multiprocessing import Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import Any

from closcast.errors import ClosCastError
from closcast.linux import pidfd_open

_CAP_SYS_ADMIN = 21
_REMOVE_AFTER = '"$@"; rm -rf -- "$0"'
_INIT = '"$@"; exit'  # A shell as process 1 reaps orphans.


def search_path() -> str:
    """The caller's PATH, then our own programs and those that only root's PATH has."""
    extra = [str(Path(sys.executable).parent), "/usr/local/sbin", "/usr/sbin", "/sbin"]
    return os.pathsep.join(dict.fromkeys([*os.get_exec_path(), *extra]))


def privileged() -> bool:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return bool(int(status["CapEff"], 16) >> _CAP_SYS_ADMIN & 1)


def allow_open_files(pid: int) -> None:
    """The usual limit of 1,024 is too few for the ports and hosts of a large lab."""
    import resource  # Windows has none, and `doctor` must be able to say why there is no lab.

    soft, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))


def unshare() -> list[str]:
    user = [] if privileged() else ["--user", "--map-root-user"]
    return ["unshare", *user, "--net", "--mount", "--pid", "--fork", "--kill-child"]


@cache
def try_in_namespaces(script: str) -> str:
    """The script's complaint, or nothing if it worked."""
    done = subprocess.run(
        [*unshare(), "sh", "-ec", script],
        capture_output=True,
        text=True,
        env={**os.environ, "PATH": search_path()},
    )
    return (done.stderr.strip() or "it failed").splitlines()[0] if done.returncode else ""


class Namespaces:
    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="closcast-lab-"))
        self._lock = threading.Lock()
        self._channel, theirs = Pipe()
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        handles = (theirs.fileno(), pidfd_open(os.getpid()))
        folder = str(self.directory)
        inside = [sys.executable, "-P", "-m", f"{__package__}.inside", folder, *map(str, handles)]
        init = ["sh", "-c", _INIT, "init", *inside]
        self._shell = subprocess.Popen(
            ["sh", "-c", _REMOVE_AFTER, folder, *unshare(), *init],
            stdin=subprocess.DEVNULL,
            stdout=self._errors,
            stderr=self._errors,
            pass_fds=handles,
            process_group=0,
            env={**os.environ, "PATH": search_path()},
        )
        theirs.close()
        os.close(handles[1])
        self.pid = 0
        try:
            self.pid = self.ask("begin")
            allow_open_files(self.pid)
        except BaseException:
            self.close()
            raise

    def ask(self, request: str, *arguments: object) -> Any:
        """Call a method of `Inside`."""
        with self._lock:
            self._send(request, *arguments)
            return self._answer()

    def socket(self, host: str | None, family: int, kind: int, protocol: int) -> socket.socket:
        """A socket stays in the namespace that made it, whoever holds it."""
        with self._lock:
            self._send("open_socket", host, family, kind, protocol)
            self._answer()
            made = socket.socket(family, kind, protocol, fileno=recv_handle(self._channel))
        made.set_inheritable(False)
        return made

    def prompt(self, environment: dict[str, str]) -> None:
        self._send("prompt", environment)
        for stream in range(3):
            send_handle(self._channel, stream, 0)
        before = signal.signal(signal.SIGINT, lambda number, _: os.kill(self.pid, number))
        try:
            self._answer()
        finally:
            signal.signal(signal.SIGINT, before)

    def enter(self, host_pid: int | None = None) -> list[str]:
        """The words that run a command among the switches, or on a host, in the current folder."""
        if self._channel.closed:
            raise ClosCastError("the lab is closed")
        user = [] if privileged() else ["--user", "--preserve-credentials"]
        lab = ["nsenter", f"--target={self.pid}", *user, "--net", "--mount", "--pid"]
        host = ["nsenter", f"--target={host_pid}", "--net", "--mount", "--uts"] if host_pid else []
        return [*lab, *host, "env", "-C", os.getcwd(), "--"]

    def close(self) -> None:
        if self.pid and not self._channel.closed and self._shell.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self._channel.close()
        self._errors.close()
        # The namespaces are dead by now, but a zombie that nobody reaps would hold the shell up.
        with suppress(subprocess.TimeoutExpired):
            self._shell.wait(30)

    def _send(self, request: str, *arguments: object) -> None:
        if self._channel.closed:
            raise ClosCastError("the lab is closed")
        with suppress(ConnectionError):  # `_answer` will say why.
            self._channel.send((request, arguments))

    def _answer(self) -> Any:
        try:
            answer = self._channel.recv()
        except (EOFError, ConnectionError):
            self._errors.seek(0)
            raise ClosCastError(f"the lab has died: {self._errors.read().strip()}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer
