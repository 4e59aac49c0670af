"""One rank's part of a schedule: its messages, in real ranks and elements, and what each awaits.

Steps fix the meaning of a schedule, but nobody need wait for a step to end. An operation waits
only for the earlier ones that touch its chunks, so a long transfer is pipelined by its data.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from closcast.collectives.model import BLOCKED, RAIL, SCRATCH, Schedule, Step
from closcast.errors import InputError

Address = tuple[int, int]
"""A buffer, and a chunk of it."""


class Span(NamedTuple):
    """Elements `start` up to `stop` of DATA, RESULT or SCRATCH."""

    buffer: int
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class Operation:
    """A message to send or receive, or a copy within the rank. It may hold no elements."""

    kind: Literal["send", "receive", "local"]
    step: int
    peer: int
    """The other rank or relay, or for the sender of a multicast its group."""
    multicast: int
    """The group, EVERYONE or RAIL, or 0 for a unicast."""
    reads: tuple[Span, ...]
    writes: tuple[Span, ...]
    reduce: bool
    incoming_first: bool
    """The operand order, which decides the bits of a minimum of zeros or a sum of NaNs."""
    after: tuple[int, ...]
    """The operations to complete first. A message that arrives sooner is kept aside till then."""


@dataclass(frozen=True, slots=True)
class Part:
    operations: tuple[Operation, ...]
    """In an order in which they could run one at a time, given buffered sends."""
    scratch: int
    """Elements of SCRATCH."""


class Message(NamedTuple):
    """An operation as the schedule sees it: between positions, and of chunks."""

    step: int
    src: int
    dst: int
    reduce: bool
    reads: list[Address]
    writes: list[Address]
    after: tuple[int, ...] = ()


def part(schedule: Schedule, rank: int, length: int) -> Part:
    """What `rank` does when the whole buffer has `length` elements.

    The relays count as the ranks after the last, and need a DATA of that length too.
    """
    call = schedule.call
    if call.collective in BLOCKED and length % call.ranks:
        raise InputError(f"{call.collective} cannot share {length} elements among {call.ranks}")
    me = int(np.argmax(schedule.members == rank))
    linked = with_dependencies(messages(schedule, me))
    operations = (_operation(schedule, message, me, length) for message in linked)
    return Part(tuple(operations), schedule.scratch * length // schedule.chunks)


def messages(schedule: Schedule, me: int) -> Iterator[Message]:
    """Those that position `me` sends or receives, in order."""
    for number, step in enumerate(schedule.steps(me)):
        yield from _step_messages(schedule, number, step, me)


def with_dependencies(in_order: Iterable[Message]) -> Iterator[Message]:
    """Each of one position's messages, with the earlier ones that it waits for."""
    writer: dict[Address, int] = {}
    readers: dict[Address, list[int]] = defaultdict(list)
    for index, message in enumerate(in_order):
        after = {writer[at] for at in (*message.reads, *message.writes) if at in writer}
        for at in message.writes:
            after.update(readers.pop(at, ()))
            writer[at] = index
        for at in message.reads:
            readers[at].append(index)
        yield message._replace(after=tuple(sorted(after)))


def _step_messages(schedule: Schedule, number: int, step: Step, me: int) -> list[Message]:
    """Sends, then local copies, then receives: all must read what the step before left."""
    found: dict[tuple[int, int, int], Message] = {}
    for transfer in step.transfers(me):
        src, dst = transfer.src, transfer.dst
        if dst < 0 and src != me and not _hears(schedule, src, dst, me):
            continue
        new = Message(number, src, dst, bool(transfer.reduce), [], [])
        message = found.setdefault((src, dst, transfer.reduce), new)
        if src == me:
            message.reads.extend(schedule.reads(transfer))
        if src != me or dst == me:
            message.writes.extend(schedule.writes(transfer))
    return sorted(found.values(), key=lambda message: (message.src != me, message.dst == me))


def _hears(schedule: Schedule, src: int, group: int, me: int) -> bool:
    return me in schedule.audience(src, group) if group == RAIL else me < schedule.call.ranks


def _operation(schedule: Schedule, message: Message, me: int, length: int) -> Operation:
    other = message.dst if message.src == me else message.src
    return Operation(
        kind="local" if other == me else "send" if message.src == me else "receive",
        step=message.step,
        peer=other if other < 0 else int(schedule.members[other]),
        multicast=min(message.dst, 0),
        reads=_spans(schedule, message.reads, me, length),
        writes=_spans(schedule, message.writes, me, length),
        reduce=message.reduce,
        incoming_first=message.src < me,
        after=message.after,
    )


def _spans(schedule: Schedule, addresses: list[Address], me: int, length: int) -> tuple[Span, ...]:
    """Where these chunks lie in a position's memory, with neighbours merged.

    A relay owes its DATA to nobody, and keeps the same piece of all blocks together.
    """
    ranks, chunks = schedule.call.ranks, schedule.chunks
    per_block, blocked = chunks // ranks, schedule.call.collective in BLOCKED
    spans: list[Span] = []
    for buffer, chunk in addresses:
        block, piece = divmod(chunk, per_block) if blocked and buffer != SCRATCH else (None, chunk)
        start, stop = piece * length // chunks, (piece + 1) * length // chunks
        if block is not None:
            shift = int(schedule.order[block]) * length // ranks
            shift = shift if me < ranks else (ranks - 1) * start + block * (stop - start)
            start, stop = start + shift, stop + shift
        if spans and spans[-1].buffer == buffer and spans[-1].stop == start:
            spans[-1] = Span(buffer, spans[-1].start, stop)
        elif start < stop:
            spans.append(Span(buffer, start, stop))
    return tuple(spans)
