"""The other half of a backend string such as "cpu:closcast,cuda:nccl".

A process group in Python replaces the one that torch was filling with a backend for each device.
So we keep that group, finish filling it, and hand it every call whose tensors are not on the CPU.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore

from closcast.torch.errors import BackendInputError

T = TypeVar("T", bound=type)


def group_of_others() -> Any:
    """Call it while torch makes a group. None if the backend string names closcast alone."""
    # torch tells a backend nothing of the string, so it is read from the function that called us.
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    if frame is None:
        return None
    made = dict(frame.f_locals)
    group, wanted = made["pg"], dict(made["backend_config"].get_device_backend_map())
    if wanted.pop("cpu", None) != "closcast" or "closcast" in wanted.values():
        raise BackendInputError(f"{made['backend']!r}: closcast serves the device cpu only")
    for device, name in wanted.items():
        if torch.device(device) not in group._device_types:
            kind = dist.Backend.backend_type_map.get(name)
            group._register_backend(torch.device(device), kind, _backend(device, name, made))
            group._set_default_backend(kind)
    return group if wanted else None


def _backend(device: str, name: str, made: dict[str, Any]) -> Any:
    store = PrefixStore(f"{device}/", made["prefix_store"])
    place = store, made["group_rank"], made["group_size"]
    backend: Any
    if name == "gloo":
        backend = dist.ProcessGroupGloo(*place, timeout=made["timeout"])
    elif name == "nccl" and dist.is_nccl_available():
        options = made["backend_options"] or dist.ProcessGroupNCCL.Options()
        options._timeout, options.group_name = made["timeout"], made["group_name"]
        options.global_ranks_in_group = made["global_ranks_in_group"]
        backend = dist.ProcessGroupNCCL(*place, options)
    elif name == "nccl":
        raise BackendInputError(f"{made['backend']!r}: this torch was built without NCCL")
    else:
        raise BackendInputError(f"{made['backend']!r}: name {device}:{name} before cpu:closcast")
    backend._set_sequence_number_for_group()
    return backend


def device_of(arguments: Iterable[Any]) -> torch.device | None:
    """That of a call's first tensor; or the one that it names, itself or in its options."""
    for each in arguments:
        found = device_of(each) if isinstance(each, list | tuple) else getattr(each, "device", each)
        if isinstance(found, torch.device):
            return found
    return None


def by_device(names: str) -> Callable[[T], T]:
    """These methods of a class go to its `_others` when their device is not the CPU."""

    def routed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(self: Any, *values: Any, **named: Any) -> Any:
            device = self._others and device_of([*values, *named.values()])
            if device and device.type != "cpu":
                return getattr(self._others, name)(*values, **named)
            return method(self, *values, **named)

        return call

    def decorate(cls: T) -> T:
        for name in names.split():
            setattr(cls, name, routed(name, getattr(cls, name)))
        return cls

    return decorate
