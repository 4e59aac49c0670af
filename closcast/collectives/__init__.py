"""Collectives as schedules: written once, then checked, run by agents and simulated."""

from closcast.collectives.auto import choose
from closcast.collectives.catalogue import algorithms_for, schedule
from closcast.collectives.checker import ScheduleError, check
from closcast.collectives.layout import Layout
from closcast.collectives.model import (
    COLLECTIVES,
    DATA,
    EVERYONE,
    RAIL,
    RESULT,
    SCRATCH,
    Call,
    CollectiveAlgorithm,
    Schedule,
    Step,
    View,
)
from closcast.collectives.parts import Operation, Part, Span, part

__all__ = [
    "COLLECTIVES",
    "DATA",
    "EVERYONE",
    "RAIL",
    "RESULT",
    "SCRATCH",
    "Call",
    "CollectiveAlgorithm",
    "Layout",
    "Operation",
    "Part",
    "Schedule",
    "ScheduleError",
    "Span",
    "Step",
    "View",
    "algorithms_for",
    "check",
    "choose",
    "part",
    "schedule",
]
