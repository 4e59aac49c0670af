"""Where Open vSwitch forwards: in its kernel module, or in one thread of its own process.

A lab loads neither that module nor the one for bonds, since they would stay. Linux loads a module
as soon as anyone asks for what it offers, so nothing here asks until the module is seen.
"""

import platform
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL, addressof, c_ulong, create_string_buffer
from pathlib import Path
from typing import TypeVar

from closcast.errors import InputError
from closcast.fabric.names import suggest

from .namespaces import try_in_namespaces

T = TypeVar("T")

DATAPATHS = ("auto", "kernel", "userspace")

_SYS_SOCKET = {"x86_64": 41, "aarch64": 198, "riscv64": 198, "ppc64le": 326}
_SET_SECCOMP, _FILTER, _NO_NEW_PRIVILEGES = 22, 2, 38


def is_loaded(module: str) -> bool:
    return Path("/sys/module", module).is_dir()


def kernel_obstacles() -> list[str]:
    """Why no lab can have the kernel's datapath. Empty if one can."""
    if not is_loaded("openvswitch"):
        return ["Open vSwitch's kernel module is not loaded: modprobe openvswitch"]
    if refusal := try_in_namespaces("ovs-dpctl add-dp trial"):
        return [f"the kernel gives this user no datapath ({refusal}): run as root"]
    return []


def choose_datapath(wanted: str) -> str:
    """What `auto` comes to on this machine."""
    if wanted not in DATAPATHS:
        hint, known = suggest(str(wanted), DATAPATHS), ", ".join(DATAPATHS)
        raise InputError(f"no datapath {wanted!r}{hint}: there are {known}")
    if wanted != "auto":
        return wanted
    return "userspace" if kernel_obstacles() else "kernel"


def without_loading(start: Callable[[], T]) -> T:
    """Start ovs-vswitchd so that it cannot ask for the module, as it does on any datapath.

    It asks by generic netlink, and does as well without. A seccomp filter refuses it such a socket.
    The filter binds one thread and its children, so a thread is made for the purpose.
    """
    if is_loaded("openvswitch") or platform.machine() not in _SYS_SOCKET:
        return start()
    with ThreadPoolExecutor(1, initializer=_refuse_generic_netlink) as thread:
        return thread.submit(start).result()


def _refuse_generic_netlink() -> None:
    load, if_equal, answer = 32, 21, 6
    program = [
        *((load, 0, 0, 0), (if_equal, 0, 5, _SYS_SOCKET[platform.machine()])),
        *((load, 0, 0, 16), (if_equal, 0, 3, 16)),  # The first argument is AF_NETLINK,
        *((load, 0, 0, 32), (if_equal, 0, 1, 16)),  # and the third is NETLINK_GENERIC.
        (answer, 0, 0, 0x0005_0002),  # ENOENT, as for a family that the kernel lacks.
        (answer, 0, 0, 0x7FFF_0000),  # Allowed.
    ]
    code = create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    prctl = CDLL(None).prctl
    prctl(_NO_NEW_PRIVILEGES, *map(c_ulong, (1, 0, 0, 0)))
    prctl(_SET_SECCOMP, c_ulong(_FILTER), struct.pack("HP", len(program), addressof(code)))
