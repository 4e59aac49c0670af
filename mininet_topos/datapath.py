"""Where Open vSwitch forwards: in its kernel module, or in one thread of its own process.

A lab loads neither that module nor the one for bonds, since they would stay. Linux loads a module
as soon as anyone asks for what it offers, so nothing here asks until the module is seen.
"""

from pathlib import Path

from closcast.errors import InputError
from closcast.fabric.names import suggest

from .namespaces import try_in_namespaces

DATAPATHS = ("auto", "kernel", "userspace")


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
