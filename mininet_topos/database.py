"""A lab's private PostgreSQL, for daemons that share a state."""

import os
import shutil
from pathlib import Path

from closcast.errors import ClosCastError

from .process import Process
from .site import Site
from .waiting import wait_until

# PostgreSQL refuses to run as root, so it is told that it is nobody.
_AS_NOBODY = ["unshare", "--map-user=65534", "--map-group=65534"]


class Database:
    """It listens on the lab's own loopback, and on a Unix socket for the caller."""

    def __init__(self, lab: Site) -> None:
        self._lab, self._folder = lab, lab.directory / "postgres"
        self._server: Process | None = None
        self.url = f"postgresql://closcast@/postgres?host={lab.directory}"
        """For programs outside the lab too."""
        initdb = [_program("initdb"), "--no-sync", "--auth=trust", "--username=closcast"]
        lab.run([*_AS_NOBODY, *initdb, "--encoding=UTF8", "--no-locale", self._folder])

    def start(self) -> None:
        settings = ["-D", self._folder, "-k", self._lab.directory, "-h", "0.0.0.0"]
        command = [*_AS_NOBODY, _program("postgres"), *map(str, settings), "-c", "lc_messages=C"]
        self._server = server = self._lab.start(command)

        def is_up() -> bool:
            if server.poll() is not None:
                raise ClosCastError(server.failure())
            return "ready to accept connections" in server.stderr

        wait_until(is_up, "PostgreSQL")

    def stop(self) -> None:
        if self._server:
            self._lab.run([*_AS_NOBODY, _program("pg_ctl"), "stop", "-D", self._folder])
            self._server.wait()
        self._server = None


def _program(name: str) -> str:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([*map(str, debian), *os.get_exec_path()]))
    if found is None:
        raise ClosCastError("several daemons need PostgreSQL's server: install postgresql")
    return found
