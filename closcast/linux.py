"""System calls that the `os` module leaves out when Python was built against an old C library.

conda-forge's Python is, and the machine that it runs on has them all the same.
"""

import ctypes
import errno
import os

_MFD_CLOEXEC = 1
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_SYS_PIDFD_OPEN, _SYS_PIDFD_GETFD = 434, 438


def memfd_create(name: str) -> int:
    return _call("memfd_create", name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return _call("syscall", _SYS_PIDFD_OPEN, pid, 0)


def pidfd_getfd(pidfd: int, descriptor: int) -> int:
    """A copy of another process's descriptor."""
    return _call("syscall", _SYS_PIDFD_GETFD, pidfd, descriptor, 0)


def exchange(one: str, other: str) -> None:
    """Swap what two paths name, at one instant. NFS and some other file systems cannot."""
    paths = os.fsencode(one), os.fsencode(other)
    try:
        _call("renameat2", _AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _RENAME_EXCHANGE)
    except AttributeError:
        raise OSError(errno.ENOSYS, "this C library has no renameat2") from None


def _call(function: str, *arguments: int | bytes) -> int:
    made: int = ctypes.CDLL(None, use_errno=True)[function](*arguments)
    if made < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return made
