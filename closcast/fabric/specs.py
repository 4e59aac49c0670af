"""Specs such as `fattree:k=4,rate=20Mbit`. A new kind is one function and one line in `SPECS`."""

import re
from collections.abc import Callable, Collection
from inspect import signature

from closcast.errors import InputError
from closcast.fabric.builder import Builder
from closcast.fabric.clos import fattree, leafspine, rail
from closcast.fabric.dragonfly import dragonfly
from closcast.fabric.mesh import mesh
from closcast.fabric.model import Fabric
from closcast.fabric.names import suggest
from closcast.fabric.units import parse_rate, parse_time
from closcast.fabric.value import truth

SPECS: dict[str, Callable[..., Fabric]] = {
    "leafspine": leafspine,
    "fattree": fattree,
    "rail": rail,
    "dragonfly": dragonfly,
    "mesh": mesh,
}
"""Each takes a `Builder`, then its parameters: whole numbers from 1 up, with defaults."""


def build_spec(kind: str, arguments: str) -> Fabric:
    """The fabric `kind:arguments`."""
    _, *parameters = signature(SPECS[kind]).parameters
    common = ["inside", "reducers"] * ("nics" in parameters) + ["rate", "delay", "ipv6"]
    given = parse_arguments(arguments, [*parameters, *common])
    inside = parse_rate(given.pop("inside")) if "inside" in given else None
    ipv6 = truth(given.pop("ipv6", False))
    reducers = truth(given.pop("reducers", False))
    rate = parse_rate(given.pop("rate")) if "rate" in given else None
    delay = parse_delay(given.pop("delay", 0))
    for name, value in given.items():
        if not re.fullmatch("0*[1-9][0-9]{0,17}", value):
            raise InputError(f"{name} must be a whole number from 1 up, not {value!r}")
    builder = Builder(rate, delay, ipv6, inside, reducers)
    return SPECS[kind](builder, **{name: int(value) for name, value in given.items()})


def parse_arguments(text: str, known: Collection[str]) -> dict[str, str]:
    """`a=1,b=2` as a dictionary."""
    arguments = {}
    for item in filter(str.strip, text.split(",")):
        name, equals, value = (part.strip() for part in item.partition("="))
        if not equals:
            raise InputError(f"{name!r} is not name=value; the names are {', '.join(known)}")
        if name not in known:
            raise InputError(
                f"unknown parameter {name!r}{suggest(name, known)}; it takes {', '.join(known)}"
            )
        if name in arguments:
            raise InputError(f"{name} is given twice")
        arguments[name] = value
    return arguments


def parse_delay(text: str | float) -> float:
    """A link's delay. The limit catches a bare 5 that was meant as 5ms."""
    delay = parse_time(text)
    if delay >= 1:
        raise InputError(f"a delay must be under a second, such as 5ms, not {text!r}")
    return delay
