"""The user's buffers as bytes, and the arithmetic on them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from closcast.agent.execution import Combine
from closcast.errors import InputError

OPS: dict[str, np.ufunc] = {
    "sum": np.add,
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "average": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_BITWISE = ("and", "or", "xor")
_REFUSED = {"b": ("average",), "i": (), "u": (), "f": _BITWISE, "c": ("min", "max", *_BITWISE)}
"""The ops that have no meaning, for each kind of number."""
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""Stands for the type that NumPy lacks: the upper half of a float32."""

Array = NDArray[Any]


class Borrowed:
    """A buffer as a flat array: the same memory if it is contiguous, and otherwise a copy."""

    __slots__ = ("_original", "flat")

    def __init__(self, buffer: Any, name: str, *, writable: bool) -> None:
        array = buffer if isinstance(buffer, np.ndarray) else _as_array(buffer, name)
        if array.dtype.hasobject:
            raise InputError(f"{name} holds Python objects, which cannot be sent: use numbers")
        if writable and not array.flags.writeable:
            raise InputError(f"{name} is read-only, but this rank's result is written to it")
        self.flat: Array = np.asarray(array).ravel()
        self._original = array if writable and not array.flags.c_contiguous else None

    def give_back(self) -> None:
        if self._original is not None:
            self._original[...] = self.flat.reshape(self._original.shape)


def _as_array(buffer: Any, name: str) -> Array:
    try:
        if hasattr(buffer, "__dlpack__"):
            return np.from_dlpack(buffer)
        return np.asarray(memoryview(buffer))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InputError(
            f"{name} must be a NumPy array or another buffer in main memory: {error}"
        ) from None


def bytes_of(flat: Array) -> memoryview:
    return flat.view(np.uint8).data


def type_name(dtype: np.dtype[Any]) -> str:
    """A type that NumPy lacks is a structure, whose one field bears its name."""
    return dtype.names[0] if dtype.names and len(dtype.names) == 1 else str(dtype)


def combiner(op: str, dtype: np.dtype[Any]) -> Combine:
    if op not in OPS:
        raise InputError(f"unknown op {op!r}: choose from {', '.join(OPS)}")
    if op in _REFUSED.get("f" if dtype == BFLOAT16 else dtype.kind, OPS):
        raise InputError(f"{type_name(dtype)} has no {op}")
    function = OPS[op]

    def combine(mine: memoryview, incoming: memoryview, incoming_first: bool) -> None:
        target, other = np.frombuffer(mine, dtype), np.frombuffer(incoming, dtype)
        left, right = (other, target) if incoming_first else (target, other)
        if dtype == BFLOAT16:
            _narrow(function(_widen(left), _widen(right)), target)
        else:
            function(left, right, out=target)

    return combine


def divide(flat: Array, ranks: int) -> None:
    """Turn a sum into an average. Integers round down."""
    if flat.dtype == BFLOAT16:
        _narrow(_widen(flat) / np.float32(ranks), flat)
    elif flat.dtype.kind in "iu":
        flat[:] = flat // np.array([ranks], f"{flat.dtype.kind}8")
    else:
        flat /= ranks


def _widen(halves: Array) -> Array:
    wide: Array = halves.view(np.uint16).astype(np.uint32) << 16
    return wide.view(np.float32)


def _narrow(values: Array, halves: Array) -> None:
    """Round to the nearest bfloat16, and to the even one of two as near."""
    bits = values.view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    halves.view(np.uint16)[:] = np.where(np.isnan(values), 0x7FC0, rounded)
