"""Waiting for a condition, since no fixed time is right on every machine."""

import time
from collections.abc import Callable
from typing import TypeVar

from closcast.errors import ClosCastError

T = TypeVar("T")


class LabTimeoutError(ClosCastError, TimeoutError):
    """What was waited for did not happen."""


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """The first true value of `condition()`. `what` completes "waited 30 s for ..."."""
    deadline, pause = time.monotonic() + timeout, 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LabTimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
