"""Keeps Python's cycle collector away from a large plan.

A plan is millions of objects and no garbage. Each full collection would read them all, which takes
seconds: many times over while the plan grows, and then now and again in the middle of a join.
"""

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

LARGE = 1_000_000
"""Objects: about as many as a k=48 fat-tree's static rules take."""


@contextmanager
def growing(owner: object) -> Iterator[None]:
    """Pause the collector. If much is made meanwhile, it stays unread for as long as `owner` lives.

    So does all that the process had made before. Objects without cycles are freed as ever.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
        if gc.get_count()[0] > LARGE:
            gc.freeze()
            weakref.finalize(owner, gc.unfreeze)
    finally:
        gc.enable()
