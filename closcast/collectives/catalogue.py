"""From an algorithm's name to its schedule."""

from contextlib import suppress

from closcast.collectives.algorithms import ALGORITHMS, Entry
from closcast.collectives.auto import choose
from closcast.collectives.model import Call, Schedule
from closcast.errors import InputError
from closcast.fabric.plugins import resolve


def schedule(call: Call, algorithm: str = "auto") -> Schedule:
    """The schedule that `algorithm` gives: a name, `auto` or `file.py:name`."""
    name = choose(call) if algorithm == "auto" else algorithm
    found = resolve(name, ALGORITHMS, "collective algorithm")
    if isinstance(found, Entry) and call.collective not in found.collectives.split():
        others = ", ".join(algorithms_for(call))
        raise InputError(f"{name} has no {call.collective}: choose from auto, {others}")
    try:
        made = found.build(call) if isinstance(found, Entry) else found(call)
    except InputError as error:
        raise InputError(f"{name} cannot run this {call.collective}: {error}") from None
    if not isinstance(made, Schedule):
        raise InputError(f"{name} must return a Schedule, not {type(made).__name__}")
    return made


def algorithms_for(call: Call) -> list[str]:
    """The names of the algorithms that can serve `call`."""
    names = []
    for name, entry in ALGORITHMS.items():
        if call.collective in entry.collectives.split():
            with suppress(InputError):
                entry.build(call)
                names.append(name)
    return names
