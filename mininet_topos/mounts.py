"""A `/run` of the lab's own. It is made only inside a lab's namespaces.

`ip netns add` keeps its names in `/run/netns`, and makes that folder if it is missing. A mount can
hide only a folder that exists. So `/run` itself is replaced, and the rest of it is mounted back.
"""

import os
from contextlib import suppress
from ctypes import CDLL, get_errno
from pathlib import Path

NETNS = "/run/netns"

_BIND_ALL = 0x1000 | 0x4000


def replace_run() -> None:
    machine = os.open("/run", os.O_RDONLY | os.O_DIRECTORY)
    _mount("none", "/run", "tmpfs", 0, "mode=755")
    os.mkdir(NETNS)
    for entry in Path(f"/proc/self/fd/{machine}").iterdir():
        own = Path("/run", entry.name)
        with suppress(FileNotFoundError, FileExistsError):
            if entry.is_symlink():
                own.symlink_to(entry.readlink())
                continue
            own.mkdir() if entry.is_dir() else own.touch(exist_ok=False)
            _mount(str(entry), str(own), "", _BIND_ALL, "")
    os.close(machine)


def _mount(source: str, target: str, kind: str, flags: int, options: str) -> None:
    names = map(os.fsencode, (source, target, kind))
    if CDLL(None, use_errno=True).mount(*names, flags, options.encode()):
        raise OSError(get_errno(), os.strerror(get_errno()), target)
