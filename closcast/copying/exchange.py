"""The rounds of a push, which all the ranks that write make together.

In each round rank 0 offers a batch, and sends what any host lacks of the batch before it. While
that travels, every host stores the batch before that one and surveys the new one. Memory therefore
holds three batches, and disks and network work at the same time.

If no host has anything yet, there is nothing to ask, and rank 0 streams one batch after another.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from itertools import cycle

import numpy as np

from closcast.agent.arrays import Array
from closcast.copying.base import Offer
from closcast.copying.batch import BATCH_BLOCKS, BLOCK, Batch, FolderEntry, Mask, checksum
from closcast.copying.destination import DAMAGED, Destination, Piece
from closcast.copying.star import LENGTH, Star

_BITMAP = BATCH_BLOCKS // 8
Done = Callable[[Batch], None]
Listed = list[tuple[int, int, int]]
"""For each difference that is sent: its entry, its start in that, and its length."""


def exchange(
    star: Star,
    batches: Iterator[Batch],
    base: str | None,
    destination: Destination | None,
    done: Done,
) -> None:
    """Only rank 0 has `batches`. It has no `destination` if its source is its copy."""
    offers = (Offer(batch, base if star.size > 1 else None) for batch in batches)
    upcoming, offered = next(offers, Offer(Batch())), Offer(Batch())
    wanted = np.zeros((2, BATCH_BLOCKS), bool)
    arrived: tuple[Batch, list[Piece]] | None = None
    room = _Buffers()
    while True:
        mask, differences = offered.choose(*wanted) if not star.rank else (wanted[0], [])
        listed = [(each.entry, each.start, len(each.data)) for each in differences]
        plan = np.packbits(mask).tobytes() + json.dumps(listed).encode() + b"\n"
        message = star.tell(plan + upcoming.batch.encode())
        if star.rank:
            mask = np.unpackbits(np.frombuffer(message, np.uint8, _BITMAP)).view(bool)
            plan, _, offer = message[_BITMAP:].partition(b"\n")
            listed, upcoming = json.loads(plan), Offer(Batch.decode(offer))
        data, pieces = _lay_out(offered.batch, mask, listed, room)
        if not star.rank:
            pieces = _pack(offered.batch, differences, pieces)
        finish = star.start(data) if len(data) else lambda: None
        if destination and arrived:
            destination.store(*arrived, checked=not star.rank)
        current, lacking = upcoming, np.zeros((2, BATCH_BLOCKS), bool)
        if destination and current.batch.entries:
            lacking[:, : current.batch.blocks] = destination.survey(current.batch)
        upcoming = next(offers, Offer(Batch()))
        finish()
        done(offered.batch)
        arrived = (offered.batch, pieces) if offered.batch.entries else None
        if not current.batch.entries:
            break
        answers = np.bitwise_or.reduce(star.collect(np.packbits(lacking))[1:])
        wanted, offered = np.unpackbits(answers).view(bool).reshape(2, -1), current
    if destination and arrived:
        destination.store(*arrived, checked=not star.rank)


def stream(
    star: Star, batches: Iterator[Batch], destination: Destination | None, done: Done
) -> None:
    """Each message has the length of the next, a batch's entries and checksum, and its data."""
    room = _Buffers()
    if star.rank:
        assert destination is not None
        _receive_stream(star, room, destination)
        return
    batch, following = next(batches), next(batches, Batch())
    star.tell_json(_length(batch))
    message = _message(batch, following, room)
    while batch.entries:
        finish = star.start(message)
        later = next(batches, Batch())
        message = _message(following, later, room)
        if destination:
            _take_whole(batch, destination)
        finish()
        done(batch)
        batch, following = following, later


def _receive_stream(star: Star, room: _Buffers, destination: Destination) -> None:
    length, arrived = star.tell_json(0), None
    while length:
        finish = star.start(message := room.take(length))
        if arrived is not None:
            _open_message(arrived, destination)
        finish()
        length, arrived = int.from_bytes(message[:LENGTH].tobytes()), message.data
    assert arrived is not None
    _open_message(arrived, destination)


def _head(batch: Batch) -> bytes:
    entries = json.dumps(batch.entries).encode()
    head = checksum(entries + batch.digests).encode() + entries
    return len(head).to_bytes(LENGTH) + head


def _length(batch: Batch) -> int:
    return LENGTH + len(_head(batch)) + sum(map(len, batch.data)) if batch.entries else 0


def _message(batch: Batch, following: Batch, room: _Buffers) -> Array:
    message, at = room.take(_length(batch)), 0
    if batch.entries:
        for part in (memoryview(_length(following).to_bytes(LENGTH) + _head(batch)), *batch.data):
            message.data[at : at + len(part)] = part
            at += len(part)
    return message


def _open_message(message: memoryview, destination: Destination) -> None:
    if destination.problem:
        return
    at = 2 * LENGTH + int.from_bytes(message[LENGTH : 2 * LENGTH])
    head, batch = bytes(message[LENGTH:at]), Batch()
    try:
        for fields in json.loads(head[head.index(b"[", LENGTH) :]):
            entry = FolderEntry(*fields)
            batch.add(entry, message[at : (at := at + entry.carried)])
    except (ValueError, TypeError):
        batch = Batch()
    if _head(batch) == head:
        _take_whole(batch, destination)
    else:
        destination.fail(DAMAGED)


def _take_whole(batch: Batch, destination: Destination) -> None:
    destination.survey(batch)
    destination.store(batch, _whole(batch), checked=True)


def _whole(batch: Batch) -> list[Piece]:
    return [Piece(index, 0, data) for index, data in enumerate(batch.data) if data]


def _pack(batch: Batch, differences: list[Piece], pieces: list[Piece]) -> list[Piece]:
    """Fill the pieces that rank 0 sends. Returns those for its own copy, which are all there is."""
    patches = iter(differences)
    for index, start, data, is_difference in pieces:
        data[:] = next(patches).data if is_difference else batch.data[index][start:][: len(data)]
    return _whole(batch)


def _lay_out(batch: Batch, mask: Mask, listed: Listed, room: _Buffers) -> tuple[Array, list[Piece]]:
    """The buffer that rank 0 will send, and the pieces that will then be in it."""
    parts = [(index, run.start, run.stop - run.start, False) for index, run in batch.pieces(mask)]
    parts += [(index, start, length, True) for index, start, length in listed]
    data, pieces, at = room.take(sum(part[2] for part in parts)), [], 0
    for index, start, length, is_difference in parts:
        pieces.append(Piece(index, start, data[at : (at := at + length)].data, is_difference))
    return data, pieces


class _Buffers:
    """One is filled while the other is in use. Fresh memory would cost a fault for each page."""

    def __init__(self) -> None:
        self._buffers = cycle(np.empty((2, (BATCH_BLOCKS + 16) * BLOCK), np.uint8))

    def take(self, length: int) -> Array:
        buffer = next(self._buffers)
        return buffer[:length] if length <= len(buffer) else np.empty(length, np.uint8)
