"""Direct: every block goes straight to where it is needed, all in one step."""

from collections.abc import Iterator

import numpy as np

from closcast.collectives.layout import Ints
from closcast.collectives.model import BLOCKED, RESULT, Call, Schedule, Step, View
from closcast.errors import InputError

MOST_PAIRED = 2048
"""An alltoall's one step holds the square of this."""


def direct(call: Call) -> Schedule:
    if call.collective == "alltoall" and call.ranks > MOST_PAIRED:
        raise InputError(f"it takes at most {MOST_PAIRED:,} ranks")

    def steps(view: View) -> Iterator[Step]:
        others = view.everyone[1:]
        match call.collective:
            case "broadcast":
                yield Step(0, others)
            case "reduce":
                yield Step(others, 0, reduce=True)
            case "scatter":
                yield Step(0, others, others)
            case "gather":
                yield Step(others, 0, others)
            case "alltoall":
                src, dst = _pairs(view)
                yield Step(src, dst, dst, to_buffer=RESULT, to_chunk=src)

    return Schedule(call, steps, chunks=call.ranks if call.collective in BLOCKED else 1)


def _pairs(view: View) -> tuple[Ints, Ints]:
    """Every (sender, receiver) in view. Each sender starts at itself, so that none is swamped."""
    ranks, me = len(view.everyone), view.position
    if me is None:
        src, shift = np.divmod(np.arange(ranks * ranks), ranks)
    else:
        others = np.delete(view.everyone, me)
        src = np.concatenate([np.full(ranks, me), others])
        shift = np.concatenate([view.everyone, me - others])
    return src, (src + shift) % ranks
