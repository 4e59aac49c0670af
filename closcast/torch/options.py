"""The options of one call, which torch gives as an object or, in its short forms, one by one."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, NamedTuple

from closcast.torch.errors import BackendInputError

_OPS = {"SUM": "sum", "PRODUCT": "product", "MIN": "min", "MAX": "max", "AVG": "average"}
_OPS |= {"BAND": "and", "BOR": "or", "BXOR": "xor"}
_ATTRIBUTES = {
    "root": "rootRank",
    "root_tensor": "rootTensor",
    "op": "reduceOp",
    "timeout": "timeout",
}


class CallOptions(NamedTuple):
    root: int
    root_tensor: int
    """Which tensor of the root's list is broadcast."""
    op: str
    timeout: float | None


def read_options(short_form: str, values: tuple[Any, ...], named: dict[str, Any]) -> CallOptions:
    """`short_form` names the arguments that come before the time-out, such as "root op"."""
    options = named.get("opts", values[0] if values else None)
    if hasattr(options, "timeout"):
        given = {name: getattr(options, there, None) for name, there in _ATTRIBUTES.items()}
    else:
        given = dict(zip([*short_form.split(), "timeout"], values, strict=False)) | named
    # An object whose time-out was never set holds a negative one.
    seconds = (given.get("timeout") or timedelta()).total_seconds()
    root, tensor = given.get("root") or 0, given.get("root_tensor") or 0
    return CallOptions(root, tensor, _op(given.get("op")), seconds if seconds > 0 else None)


def _op(op: Any) -> str:
    name = "SUM" if op is None else getattr(op, "op", op).name
    if name not in _OPS:
        raise BackendInputError(f"the closcast backend has no {name}: use one of {', '.join(_OPS)}")
    return _OPS[name]
