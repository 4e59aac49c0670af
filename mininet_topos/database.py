"""A lab's private PostgreSQL, for daemons that share a state."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from closcast.errors import ClosCastError

from .process import Process
from .site import Site
from .waiting import wait_until

_FIRST_PORT = 5432
# PostgreSQL refuses to run as root, so it is told that it is nobody.
_AS_NOBODY = ["unshare", "--map-user=65534", "--map-group=65534"]


class PostgresServer:
    """It listens on the lab's own loopback, and on a Unix socket for the caller."""

    def __init__(self, lab: Site, primary: PostgresServer | None = None) -> None:
        """With a `primary`, it is a streaming replica of that, on the next port."""
        self.port: int = primary.port + 1 if primary else _FIRST_PORT
        self._lab, self._folder = lab, lab.directory / f"postgres{self.port}"
        self._server: Process | None = None
        self.url: str = f"postgresql://closcast@:{self.port}/postgres?host={lab.directory}"
        """For programs outside the lab too."""
        if primary:
            copying = "--write-recovery-conf", "--checkpoint=fast", f"--dbname={primary.url}"
            self._run("pg_basebackup", "--no-sync", *copying)
        else:
            access = "--auth=trust", "--username=closcast"
            self._run("initdb", "--no-sync", *access, "--encoding=UTF8", "--no-locale")

    def start(self) -> None:
        settings = ["-D", self._folder, "-k", self._lab.directory, "-h", "0.0.0.0", "-p", self.port]
        command = [*_AS_NOBODY, _program("postgres"), *map(str, settings), "-c", "lc_messages=C"]
        self._server = server = self._lab.start(command)

        def is_up() -> bool:
            if server.poll() is not None:
                raise ClosCastError(server.failure())
            return "ready to accept" in server.stderr

        wait_until(is_up, "PostgreSQL")

    def stop(self) -> None:
        if self._server:
            self._run("pg_ctl", "stop")
            self._server.wait()
        self._server = None

    def promote(self) -> None:
        """Make a replica the primary."""
        self._run("pg_ctl", "promote")

    def _run(self, program: str, *arguments: str) -> None:
        self._lab.run([*_AS_NOBODY, _program(program), *arguments, "-D", self._folder])


def _program(name: str) -> str:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([*map(str, debian), *os.get_exec_path()]))
    if found is None:
        raise ClosCastError("several daemons need PostgreSQL's server: install postgresql")
    return found
