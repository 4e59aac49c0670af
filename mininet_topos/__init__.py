"""Mininet topologies, and the lab: an emulated fabric with its daemon, for scripts and tests."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .capture import Capture, Frame
    from .host import Host
    from .lab import Lab
    from .process import Process

__all__ = ["Capture", "Frame", "Host", "Lab", "Process"]

_MODULES = {
    "Capture": "capture",
    "Frame": "capture",
    "Host": "host",
    "Lab": "lab",
    "Process": "process",
}


def __getattr__(name: str) -> Any:
    # Every pytest run and `closcast --help` import this package, mostly without wanting a lab.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
