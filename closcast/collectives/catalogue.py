"""From an algorithm's name to its schedule."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from closcast.collectives.algorithms import ALGORITHMS, Entry
from closcast.collectives.auto import choose
from closcast.collectives.model import Call, CollectiveAlgorithm, Schedule, Step, Steps, View
from closcast.errors import InputError
from closcast.fabric.plugins import resolve, user_error


def schedule(call: Call, algorithm: str = "auto") -> Schedule:
    """The schedule that `algorithm` gives: a name, `auto` or `file.py:name`."""
    name = choose(call) if algorithm == "auto" else algorithm
    entry = resolve(name, ALGORITHMS, "collective algorithm")
    if not isinstance(entry, Entry):
        entry = Entry(_guarded(entry, name.rpartition(":")[0]), call.collective)
    try:
        if call.collective not in entry.collectives.split():
            raise InputError(f"it is for {entry.collectives.replace(' ', ', ')}")
        return entry.build(call)
    except InputError as error:
        others = f"; choose from auto, {', '.join(algorithms_for(call))}" * (name in ALGORITHMS)
        raise InputError(f"{name} cannot run this {call.collective}: {error}{others}") from None


def algorithms_for(call: Call) -> list[str]:
    """The names of the algorithms that can serve `call`."""
    names = []
    for name, entry in ALGORITHMS.items():
        if call.collective in entry.collectives.split():
            with suppress(InputError):
                entry.build(call)
                names.append(name)
    return names


def _guarded(algorithm: CollectiveAlgorithm, file: str) -> CollectiveAlgorithm:
    """A user's algorithm, whose faults become messages with a line, however late they show."""

    def steps(generate: Steps, view: View) -> Iterator[Step]:
        with _blaming(file):
            for step in generate(view):
                if not isinstance(step, Step):
                    raise TypeError(f"a step must be a Step, not {type(step).__name__}")
                np.broadcast(*step.columns())
                yield step

    def build(call: Call) -> Schedule:
        with _blaming(file):
            made = algorithm(call)
            if not isinstance(made, Schedule):
                raise TypeError(f"it must return a Schedule, not {type(made).__name__}")
        return replace(made, generate=partial(steps, made.generate))

    return build


@contextmanager
def _blaming(file: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise user_error(file, error) from error
