"""What the counters at the two ends of a link say about the frames that it loses, one way.

The *balance* is what the sender has counted, less what the receiver has. It grows by one for each
frame that is lost, but the two ends are never read at the same moment. So there are two ways to
look at it:

- `Screen` estimates it from the ordinary polls. That is free, and wrong when traffic is uneven, so
  it only raises suspicion.
- A `Bracket` has a reading of the receiver between two of the sender, and so bounds the balance.
  Two brackets bound the loss between them, however late any reading was. `judge` goes by that.

Frames that either end reports as dropped met a full queue, and are never held against the link.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..events import PortCounts
from .network import Port

TOLERATED = 0.01
"""A link that loses a greater share of its frames is lossy."""
_DEVIATIONS, _FEWEST_LOST = 4, 10
"""Loss must be this far above what chance gives a link at the limit, and of so many frames."""
_ENOUGH_FRAMES, _ENOUGH_BRACKETS, _MOST_BRACKETS = 2000, 10, 120
_SCREENED_FRAMES, _SCREEN_NOISE = 1000, 4


class FrameCounts(NamedTuple):
    """One end's counters, for one direction."""

    frames: int
    dropped: int


def sent(counts: PortCounts | None) -> FrameCounts | None:
    return FrameCounts(counts.tx_packets, counts.dropped[1]) if counts and counts.dropped else None


def received(counts: PortCounts | None) -> FrameCounts | None:
    return FrameCounts(counts.rx_packets, counts.dropped[0]) if counts and counts.dropped else None


class Bracket(NamedTuple):
    """When `arrived` was counted, all of `before` had crossed, and nothing beyond `after` left."""

    before: FrameCounts
    arrived: FrameCounts
    after: FrameCounts


class _Loss(NamedTuple):
    """Between two brackets. No more than `frames` were sent."""

    least: int
    likely: int
    most: int
    frames: int
    share: float
    """What `likely` comes to."""


def judge(brackets: Sequence[Bracket]) -> float | None:
    """The share that is lost, if it is surely too much. 0 if it seems not. None: ask again."""
    if _was_reset(brackets):
        return 0
    for start in range(len(brackets) - 2):
        if _is_lossy(brackets[start], brackets[(start + len(brackets)) // 2], brackets[-1]):
            return min(1, _between(brackets[start], brackets[-1]).share)
    whole = _between(brackets[0], brackets[-1])
    limit = TOLERATED * whole.frames
    is_sound = len(brackets) > 1 and whole.frames >= _ENOUGH_FRAMES and whole.most <= limit
    seems_sound = len(brackets) >= _ENOUGH_BRACKETS and whole.likely <= limit + 1
    return 0 if is_sound or seems_sound or len(brackets) >= _MOST_BRACKETS else None


def _is_lossy(first: Bracket, middle: Bracket, last: Bracket) -> bool:
    """Both halves must show it, so that no single mishap does."""
    whole, halves = _between(first, last), (_between(first, middle), _between(middle, last))
    limit = TOLERATED * whole.frames
    return (
        whole.least >= max(_FEWEST_LOST, limit + _DEVIATIONS * math.sqrt(limit))
        and all(half.least > TOLERATED * half.frames for half in halves)
        # A counter that was cleared unseen would hold no more than has been sent since.
        and last.arrived.frames > whole.frames
    )


def _between(first: Bracket, last: Bracket) -> _Loss:
    came = last.arrived.frames - first.arrived.frames
    dropped = last.after.dropped - first.before.dropped
    dropped += last.arrived.dropped - first.arrived.dropped
    fewest, most = last.before.frames - first.after.frames, last.after.frames - first.before.frames
    # A probe that is lost keeps `before` far from `arrived`, so `after` is the better guess.
    about = last.after.frames - first.after.frames
    least, likely, at_most = (frames - came - dropped for frames in (fewest, about, most))
    return _Loss(least, likely, at_most, most, likely / max(1, about))


def _was_reset(brackets: Sequence[Bracket]) -> bool:
    """Whether a counter has gone back, since it was cleared or has wrapped."""
    sender = [tally for bracket in brackets for tally in (bracket.before, bracket.after)]
    receiver = [bracket.arrived for bracket in brackets]
    counters = *zip(*sender, strict=True), *zip(*receiver, strict=True)
    return any(list(readings) != sorted(readings) for readings in counters)


class Screen:
    """Takes a switch's counters no more often than every `gap` seconds."""

    def __init__(self, gap: float) -> None:
        self._gap = gap
        self._polls: dict[int, tuple[float, Mapping[int, PortCounts]]] = {}
        self._marks: dict[Port, tuple[float, float]] = {}
        """For each sending port: its frames and its balance, when it was last looked at."""

    def forget(self, dpid: int) -> None:
        self._polls.pop(dpid, None)

    def suspects(
        self, dpid: int, clock: float, counts: Mapping[int, PortCounts], far: Mapping[Port, Port]
    ) -> Iterator[Port]:
        """The sending ports whose balance seems to grow, of this switch's links."""
        then, old = self._polls.get(dpid, (-math.inf, {}))
        if clock - then <= self._gap:
            return
        self._polls[dpid] = clock, counts
        for number in old.keys() & counts.keys():
            if (other := far.get((dpid, number))) is None:
                continue
            at, theirs = self._polls.get(other[0], (-math.inf, {}))
            if at < then:
                continue
            ours = _interpolated(old[number], counts[number], (at - then) / (clock - then))
            if self._has_grown((dpid, number), sent(ours), received(theirs.get(other[1]))):
                yield dpid, number
            if self._has_grown(other, sent(theirs.get(other[1])), received(ours)):
                yield other

    def _has_grown(self, origin: Port, left: FrameCounts | None, came: FrameCounts | None) -> bool:
        if left is None or came is None:
            return False
        balance = left.frames - left.dropped - came.frames - came.dropped
        frames_then, balance_then = self._marks.setdefault(origin, (left.frames, balance))
        frames, lost = left.frames - frames_then, balance - balance_then
        has_grown = frames >= 0 and lost > TOLERATED / 2 * frames + _SCREEN_NOISE
        if has_grown or lost < 0 or not 0 <= frames < _SCREENED_FRAMES:
            self._marks[origin] = left.frames, balance
        return has_grown


def _interpolated(old: PortCounts, new: PortCounts, part: float) -> PortCounts | None:
    if not (old.dropped and new.dropped):
        return None
    pairs = zip((*old[:2], *old.dropped), (*new[:2], *new.dropped), strict=True)
    rx, tx, rx_dropped, tx_dropped = (was + round(part * (now - was)) for was, now in pairs)
    return PortCounts(rx, tx, 0, 0, (rx_dropped, tx_dropped))
