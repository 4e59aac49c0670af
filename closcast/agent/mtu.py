"""Paths that carry less than the hosts' MTU: how a rank finds one, and gets through it. No I/O.

A switch drops a frame that is too large and tells nobody. So when a receiver answers, yet misses
one packet again and again, the sender tries the path with a *ladder* of padded packets of common
sizes. If the smallest keeps coming back and the largest never does, the rank
from then on cuts its packets into pieces that fit. Nothing above this layer changes, so it also
works for a path that shrinks in mid-transfer. A full packet is tried now and then, to undo it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from closcast.agent import wire
from closcast.agent.settings import Settings
from closcast.agent.wire import Kind

COMMON_MTUS = (576, 960, 1280, 1400, 1450, 1500, 2000, 4000, 8000, 8900, 9000)
"""Smallest first: Open vSwitch drops the rest of a batch along with a frame that is too large."""
PROOF = 5
"""Ladders whose smallest packet must come back. One lost ladder is only a loss."""
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 5.0
UNFINISHED = 1024
"""Packets whose other pieces are waited for."""


class Path(NamedTuple):
    rank: int
    stream: int
    flags: int
    """MULTICAST for the way through the stream's group, which may differ from the direct one."""


@dataclass(slots=True)
class _Search:
    pause: float = FIRST_PAUSE
    next_at: float = -math.inf
    largest: int = 0
    answers: int = 0


class PathMtu:
    def __init__(self, settings: Settings) -> None:
        self.narrow: dict[Path, int] = {}
        """The MTU of each path that is too small. All of this rank's packets fit the least."""
        self.out: list[wire.Datagram] = []
        """What it wants sent. The caller empties this."""
        self._settings = settings
        self._full = wire.mtu_of(settings.segment)
        self._searches: dict[Path, _Search] = {}
        self._retry_at = 0.0
        self._serial = 0
        self._pieces: dict[tuple[int, int], dict[int, bytes]] = {}

    def observe(self, path: Path, stuck: bool, now: float) -> None:
        """Say, after each acknowledgement, whether data seems not to get through."""
        if not stuck:
            self._searches.pop(path, None)
        elif now >= (search := self._searches.setdefault(path, _Search())).next_at:
            search.next_at, search.pause = now + search.pause, min(2 * search.pause, LONGEST_PAUSE)
            ladder = [*(mtu for mtu in COMMON_MTUS if mtu < self._in_use), self._in_use]
            self.out += [self._trial(path, mtu) for mtu in ladder]

    def on_trial(self, header: wire.Header, padding: memoryview) -> None:
        settings = self._settings
        if header.sequence == settings.rank:
            mtu = wire.mtu_of(len(padding))
            self.out.append(
                settings.control(Kind.FITS, header.source, header.stream, mtu, flags=header.flags)
            )

    def on_fits(self, header: wire.Header, now: float) -> None:
        path, mtu = Path(header.source, header.stream, header.flags), header.sequence
        if mtu == self._full:
            self.narrow.pop(path, None)
        if search := self._searches.get(path):
            search.largest = max(search.largest, mtu)
            search.answers += mtu == COMMON_MTUS[0]
            if search.answers >= PROOF:
                if search.largest < self._in_use:
                    self.narrow[path], self._retry_at = search.largest, now + LONGEST_PAUSE
                search.largest = search.answers = 0

    def fit(self, datagrams: list[wire.Datagram], now: float) -> list[wire.Datagram]:
        """The same, with each packet that is too large in pieces. Call it if a path is narrow."""
        room, segment = wire.segment_size(self._in_use), self._settings.segment
        fitting = []
        for datagram in datagrams:
            header, payload = datagram.header, datagram.payload
            if len(payload) <= room:
                fitting.append(datagram)
                continue
            for number, at in enumerate(range(0, len(payload), segment), header.sequence):
                packet = wire.HEADER.pack(*header[:-1], number) + payload[at : at + segment]
                fitting += self._cut(datagram, packet, room)
        if fitting and now >= self._retry_at:
            self._retry_at = now + LONGEST_PAUSE
            fitting += [self._trial(path, self._full) for path in self.narrow]
        return fitting

    def on_piece(self, header: wire.Header, piece: memoryview) -> bytes | None:
        """The whole packet, if this was its last piece."""
        (index, count), key = divmod(header.stride, 256), (header.source, header.sequence)
        pieces = self._pieces.setdefault(key, {})
        pieces[index] = bytes(piece)
        if len(pieces) == count:
            del self._pieces[key]
            return b"".join(pieces[index] for index in sorted(pieces))
        if len(self._pieces) > UNFINISHED:
            del self._pieces[next(iter(self._pieces))]
        return None

    @property
    def _in_use(self) -> int:
        return min(self.narrow.values(), default=self._full)

    def _trial(self, path: Path, mtu: int) -> wire.Datagram:
        destination, padding = wire.GROUP if path.flags else path.rank, wire.segment_size(mtu)
        return self._settings.control(
            Kind.TRIAL, destination, path.stream, path.rank, bytes(padding), path.flags
        )

    def _cut(self, whole: wire.Datagram, packet: bytes, room: int) -> list[wire.Datagram]:
        self._serial += 1
        starts, place = range(0, len(packet), room), (whole.destination, whole.stream, self._serial)
        return [
            self._settings.control(
                Kind.PIECE, *place, packet[at : at + room], stride=index << 8 | len(starts)
            )
            for index, at in enumerate(starts)
        ]
