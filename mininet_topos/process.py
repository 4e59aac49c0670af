"""A program running in a lab.

`nsenter` forks to enter a process namespace. It is our child, and reports the program's exit as
its own, but passes no signal on: those go straight to its child.
"""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from closcast.errors import ClosCastError

from .waiting import LabTimeoutError, wait_until

Command = str | Sequence[str | int | float | os.PathLike[str]]
"""A program and its arguments, or a line for bash."""


def words(command: Command) -> list[str]:
    return ["bash", "-c", command] if isinstance(command, str) else [str(word) for word in command]


class Process:
    """Its output goes to files, so it never blocks on a reader, and a failed test keeps it."""

    def __init__(
        self,
        enter: list[str],
        command: Command,
        place: str,
        env: Mapping[str, str],
        log: Path | None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.args = words(command)
        text = command if isinstance(command, str) else shlex.join(self.args)
        self._title = f"`{text if len(text) < 200 else text[:200] + '...'}` on {place}"
        self._logs = [Path(f"{log}.out"), Path(f"{log}.err")] if log else []
        self._output: list[str] | None = None
        with ExitStack() as files:
            streams = [files.enter_context(path.open("wb")) for path in self._logs]
            self._nsenter = subprocess.Popen(
                [*enter, *self.args],
                stdin=subprocess.PIPE if log else subprocess.DEVNULL,
                stdout=streams[0] if log else None,
                stderr=streams[1] if log else None,
                env=env,
                pass_fds=pass_fds,
                process_group=0,
            )

    def __str__(self) -> str:
        return self._title

    @cached_property
    def pid(self) -> int:
        """The program's process id, as the caller sees it."""
        children = Path(f"/proc/{self._nsenter.pid}/task/{self._nsenter.pid}/children")
        found = wait_until(lambda: self.poll() is not None or children.read_text(), f"{self}")
        if found is True:
            raise ProcessLookupError(f"{self} has ended")
        return int(found)

    @property
    def stdout(self) -> str:
        """What it has printed so far."""
        return self._read(0)

    @property
    def stderr(self) -> str:
        return self._read(1)

    def poll(self) -> int | None:
        """Its exit status, negative after a signal, or None while it runs."""
        return self._nsenter.poll()

    def wait(self, timeout: float | None = 60) -> int:
        """End its input, and wait for its exit status."""
        self._end_input()
        with self._in_time():
            return self._nsenter.wait(timeout)

    def wait_for(self, text: str, timeout: float = 60) -> None:
        """Wait until it has printed `text`, on either stream."""

        def printed() -> bool:
            return text in self.stdout or text in self.stderr

        wait_until(lambda: printed() or self.poll() is not None, f"{text!r} from {self}", timeout)
        if not printed():
            raise ClosCastError(f"no {text!r}: {self.failure()}")

    def write(self, text: str) -> None:
        """Add to its standard input."""
        assert self._nsenter.stdin
        try:
            self._nsenter.stdin.write(text.encode())
            self._nsenter.stdin.flush()
        except BrokenPipeError:
            raise ClosCastError(f"cannot write: {self.failure()}") from None

    def send_signal(self, number: int) -> None:
        # nsenter stops when its child does, and must be woken to go on with it. It then wakes the
        # child too, which may undo the next stop.
        events = os.WSTOPPED | os.WEXITED | os.WNOWAIT | os.WNOHANG
        while self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)
            if number in (signal.SIGCONT, signal.SIGKILL):
                self._nsenter.send_signal(signal.SIGCONT)
            if number != signal.SIGSTOP or os.waitid(os.P_PID, self._nsenter.pid, events):
                return
            time.sleep(0.002)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """SIGKILL, and wait until it is gone."""
        self.send_signal(signal.SIGKILL)
        self.wait()

    def failure(self) -> str:
        """How it ended, and its last words."""
        status = self.wait()
        how = f"exited with {status}" if status >= 0 else f"was ended by signal {-status}"
        return f"{self} {how}{self._tail()}"

    def _feed(self, text: str, timeout: float | None) -> int:
        """Give it all of its input, as far as it reads, and wait for its exit status."""
        with self._in_time():
            self._nsenter.communicate(text.encode(), timeout)
        return self._nsenter.returncode

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        try:
            yield
        except subprocess.TimeoutExpired as late:
            cause = f"waited {late.timeout:g} s for {self} to end{self._tail()}"
            raise LabTimeoutError(cause) from None

    def _release(self) -> None:
        """Kill it, and keep its output readable after the lab's folder has gone."""
        self.kill()
        self._output = [self.stdout, self.stderr]

    def _end_input(self) -> None:
        if self._nsenter.stdin:
            with suppress(BrokenPipeError):
                self._nsenter.stdin.close()

    def _read(self, stream: int) -> str:
        if self._output:
            return self._output[stream]
        with suppress(FileNotFoundError, IndexError):
            return self._logs[stream].read_text(encoding="utf-8", errors="replace")
        return ""

    def _tail(self) -> str:
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()[-30:]
        return ":\n" + "\n".join(lines) if lines else ""
