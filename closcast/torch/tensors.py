"""A tensor's own memory as a NumPy array.

`Tensor.numpy` will not do: it knows few of torch's types, and it forbids resizing the storage for
good, which is how FSDP frees its parameters.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from closcast.agent.arrays import Array
from closcast.torch.errors import BackendInputError

_NUMPYS = {"bool", "float16", "float32", "float64", "complex64", "complex128"}
_NUMPYS |= {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}


class _Memory:
    def __init__(self, tensor: Tensor) -> None:
        width = tensor.element_size()
        self._storage = tensor.untyped_storage()
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * width for stride in tensor.stride()),
            "typestr": f"|V{width}",
        }


def source(tensor: Tensor) -> Array:
    """For a tensor that the call only reads."""
    return target(_plain(tensor).resolve_conj().resolve_neg())


def target(tensor: Tensor) -> Array:
    """For a tensor that the call writes."""
    tensor = _plain(tensor)
    if tensor.is_conj() or tensor.is_neg():
        raise BackendInputError("a result cannot go to a conjugated or negated view of a tensor")
    dtype = _dtype(tensor.dtype)
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
    if not tensor.data_ptr() or tensor.untyped_storage().nbytes() < (last + 1) * dtype.itemsize:
        raise BackendInputError(
            f"this {type(tensor).__name__} has no memory of its own, or its storage was freed"
        )
    return np.asarray(_Memory(tensor)).view(dtype)


def _plain(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise BackendInputError(f"expected a tensor, not a {type(tensor).__name__}")
    if tensor.device.type != "cpu":
        raise BackendInputError(f"the closcast backend takes CPU tensors only, not {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise BackendInputError("this call takes dense tensors only; all_reduce takes sparse ones")
    # A functional collective's result stands for a tensor that is still to come.
    return tensor.trigger_wait() if hasattr(tensor, "trigger_wait") else tensor


@cache
def _dtype(dtype: torch.dtype) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(name) if name in _NUMPYS else np.dtype([(name, f"u{dtype.itemsize}")])
