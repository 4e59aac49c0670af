"""Named tensors as one run of bytes, and back.

An image starts with the length of its table, and the table: JSON that gives each tensor's dtype,
shape and place. Their bytes follow. Tensors that are one and the same memory, as tied weights are,
have one place. torch is never imported here: whoever has a tensor has imported it already.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from closcast.agent.arrays import Array
from closcast.errors import ClosCastError, InputError
from closcast.fabric.names import some

Tensors = Mapping[str, Any]
_ALIGNMENT = 16


class TensorEntry(NamedTuple):
    dtype: str
    shape: list[int]
    start: int
    """From the end of the table."""
    size: int


def take(tensors: Tensors, earlier: Array | None = None) -> Array:
    """A copy of these tensors, which must be like those of the `earlier` image."""
    table = _table(tensors)
    if earlier is not None:
        _compare(table, _open(earlier)[0], "the last version")
    text = json.dumps(table).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    head = len(text).to_bytes(_ALIGNMENT, "big") + text
    image = np.zeros(len(head) + max(each.start + each.size for each in table.values()), np.uint8)
    image[: len(head)] = np.frombuffer(head, np.uint8)
    places = {entry.start: name for name, entry in table.items() if entry.size}
    for name in places.values():
        tensor = tensors[name]
        _copy(_like(tensor, table[name], image[len(head) :]), tensor)
    return image


def write(image: Array, tensors: Tensors) -> None:
    """Write an image into these tensors: all of them or, after an InputError, none."""
    own, (table, body) = _table(tensors), _open(image)
    _compare(own, table, "the publisher")
    copies: list[Callable[[], None]] = []
    first_at: dict[int, str] = {}
    for name in (name for name, entry in own.items() if entry.size):
        first = first_at.setdefault(own[name].start, name)
        if first == name:
            _check_writable(name, tensors[name])
            copies.append(partial(_copy, tensors[name], _like(tensors[name], table[name], body)))
        elif table[first] != table[name] and not np.array_equal(
            _bytes(table[first], body), _bytes(table[name], body)
        ):
            raise InputError(f"{first!r} and {name!r} are tied here, but the publisher's differ")
    try:
        for copy in copies:
            copy()
    except BaseException:
        # An interrupt, say, must not leave tensors of two versions.
        try:
            for copy in copies:
                copy()
        except RuntimeError as error:
            raise ClosCastError(f"the tensors are only partly written: {error}") from error
        raise


def _table(tensors: Tensors) -> dict[str, TensorEntry]:
    is_named = isinstance(tensors, Mapping) and all(isinstance(name, str) for name in tensors)
    if not is_named or not tensors:
        raise InputError("expected names mapped to arrays or tensors, as in a state_dict()")
    entries: dict[Hashable, TensorEntry] = {}
    table, end = {}, 0
    for name in sorted(tensors):
        tensor = tensors[name]
        dtype, memory = _describe(name, tensor)
        if (key := (dtype, tuple(tensor.shape), memory)) not in entries:
            entries[key] = TensorEntry(dtype, list(tensor.shape), end, tensor.nbytes)
            end += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
        table[name] = entries[key]
    return table


def _describe(name: str, tensor: Any) -> tuple[str, Hashable]:
    """Its dtype, by a name that NumPy and torch share, and what tells its memory from another's."""
    if isinstance(tensor, np.ndarray):
        if tensor.dtype.hasobject:
            raise InputError(f"{name!r} holds Python objects, which cannot be sent: use numbers")
        return str(tensor.dtype), (tensor.ctypes.data, tensor.strides)
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        raise InputError(f"{name!r} is a {type(tensor).__name__}, not a NumPy array or a tensor")
    if hasattr(tensor, "device_mesh"):
        raise InputError(f"{name!r} is sharded: give its full_tensor(), or its to_local()")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise InputError(f"{name!r} is sparse, nested or quantized: give its parts as tensors")
    storage = tensor.untyped_storage()
    if tensor.is_meta or (tensor.numel() and not storage.nbytes()):
        raise InputError(f"{name!r} has no memory: it is on the meta device, or was freed")
    memory = (tensor.device, tensor.data_ptr() or name, tensor.stride())
    return str(tensor.dtype).removeprefix("torch."), (memory, tensor.is_conj(), tensor.is_neg())


def _open(image: Array) -> tuple[dict[str, TensorEntry], Array]:
    end = _ALIGNMENT + int.from_bytes(image[:_ALIGNMENT].tobytes(), "big")
    table = json.loads(image[_ALIGNMENT:end].tobytes())
    return {name: TensorEntry(*fields) for name, fields in table.items()}, image[end:]


def _compare(own: dict[str, TensorEntry], theirs: dict[str, TensorEntry], them: str) -> None:
    for odd, problem in (
        (theirs.keys() - own.keys(), f"{them} has tensors that are missing here"),
        (own.keys() - theirs.keys(), f"these tensors are unknown to {them}"),
    ):
        if odd:
            raise InputError(f"{problem}: {some(sorted(map(repr, odd)), 4)}")
    for name, (dtype, shape, *_) in own.items():
        if (dtype, shape) != (other := theirs[name])[:2]:
            raise InputError(
                f"{name!r} is {dtype} {shape} here, but {them} has {other.dtype} {other.shape}"
            )


def _check_writable(name: str, tensor: Any) -> None:
    is_array = isinstance(tensor, np.ndarray)
    steps = zip(tensor.shape, tensor.strides if is_array else tensor.stride(), strict=True)
    if any(size > 1 and not stride for size, stride in steps):
        raise InputError(f"{name!r} is an expanded view, whose elements share memory")
    if is_array and not tensor.flags.writeable:
        raise InputError(f"{name!r} is read-only")


def _bytes(entry: TensorEntry, body: Array) -> Array:
    return body[entry.start : entry.start + entry.size]


def _like(tensor: Any, entry: TensorEntry, body: Array) -> Any:
    """An entry's own bytes, seen as an array or a tensor of this kind."""
    if isinstance(tensor, np.ndarray):
        return np.ndarray(tensor.shape, tensor.dtype, _bytes(entry, body).data)
    return sys.modules["torch"].from_numpy(_bytes(entry, body)).view(tensor.dtype).view(entry.shape)


def _copy(target: Any, source: Any) -> None:
    if isinstance(target, np.ndarray):
        np.copyto(target, source)
    else:
        # Unlike no_grad, this also allows writing to a tensor that was made in this mode.
        with sys.modules["torch"].inference_mode():
            target.copy_(source)
