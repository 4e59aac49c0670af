"""System calls that the `os` module leaves out when Python was built against an old C library.

conda-forge's Python is, and the machine that it runs on has them all the same.
"""

import ctypes
import os

_MFD_CLOEXEC = 1
_SYS_PIDFD_OPEN, _SYS_PIDFD_GETFD = 434, 438


def memfd_create(name: str) -> int:
    return _descriptor("memfd_create", name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return _descriptor("syscall", _SYS_PIDFD_OPEN, pid, 0)


def pidfd_getfd(pidfd: int, descriptor: int) -> int:
    """A copy of another process's descriptor."""
    return _descriptor("syscall", _SYS_PIDFD_GETFD, pidfd, descriptor, 0)


def _descriptor(function: str, *arguments: int | bytes) -> int:
    made: int = ctypes.CDLL(None, use_errno=True)[function](*arguments)
    if made < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return made
