"""How two daemons that do not share a state notice each other.

A daemon has each switch hand a *hello* to all its controllers. It arrives from the controller's
own port, so no host can forge one. Of two rivals, the one that started later gives way, and stays
out of the way until it is restarted: its tables would otherwise replace the other's as soon as
that one paused.

Daemons on one state are no rivals. The one with the earlier generation has lost its lease.
"""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Callable

from ..events import Rival
from ..hosts import packets

GRACE = 0.25
"""How long a rival has to answer, before a switch that holds our kind of rules is claimed."""
_GONE_SECONDS = 12
_PREFIX = b"\x02cc\x02"
_HELLO = struct.Struct("!8sd64s")
_GENERATION_BYTES = 8
"""These follow, in the hello of a daemon that has them."""
_STARTED = time.time()


def is_hello(frame: bytes) -> bool:
    return _PREFIX in frame


class Rivals:
    def __init__(
        self, state: bytes, generation: int, who: str, post: Callable[[Rival], None]
    ) -> None:
        self._state, self._generation, self._who, self._post = state, generation, who, post
        self.is_succeeded = False
        """A daemon of a later generation has said hello."""
        self._started = _STARTED
        self._heard: float | None = None
        self._answered: set[bytes] = set()
        self.dpid: int | None = None
        """The switch through which a rival was last heard."""

    @property
    def have_prevailed(self) -> bool:
        return self._started == math.inf

    def hello(self) -> bytes:
        body = _HELLO.pack(self._state, self._started, self._who.encode())
        body += self._generation.to_bytes(_GENERATION_BYTES)
        return packets.lldp(b"closcast", b"controller", _PREFIX + body)

    def hear(self, dpid: int, frame: bytes, now: float) -> bool:
        """Returns whether to answer at once."""
        _, _, body = frame.partition(_PREFIX)
        if len(body) < _HELLO.size:
            return False
        if body.startswith(self._state):
            generation = int.from_bytes(body[_HELLO.size :][:_GENERATION_BYTES])
            self.is_succeeded |= generation > self._generation
            return generation < self._generation
        state, started, name = _HELLO.unpack_from(body)
        self._heard, self.dpid = now, dpid
        other = name.rstrip(b"\0").decode(errors="replace")
        problem = f"another daemon, {other}, controls these switches from a state of its own"
        if started < math.inf and (started, state) < (self._started, self._state):
            self._started = math.inf
        if self.have_prevailed:
            problem += ", so this one leaves them alone: stop it, or stop that one and restart this"
        else:
            problem += ", and should be stopped"
        self._post(Rival(problem, self.have_prevailed))
        is_new = body not in self._answered
        self._answered.add(body)
        return is_new

    def tick(self, now: float) -> None:
        if self._heard is not None and now - self._heard > _GONE_SECONDS:
            self._heard, self.dpid, self._answered = None, None, set()
            if not self.have_prevailed:
                self._post(Rival(None))
