"""The checker: replays a schedule on symbols, from its collective's precondition to its post.

It knows nothing of how the schedule was made. A chunk's value is the multiset of its origins, each
a (position, chunk), so a missing or doubled contribution shows. A value also remembers the order
in which it was reduced. Ranks whose orders agree hold the same bits, whatever the arithmetic.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from closcast.collectives.model import (
    BLOCKED,
    DATA,
    RAIL,
    RESULT,
    SCRATCH,
    Schedule,
    Step,
    Transfer,
)
from closcast.errors import ClosCastError

Origin = tuple[int, int]
Cell = tuple[int, int, int]
"""A position, a buffer and a chunk."""

_BUFFERS = {DATA: "DATA", RESULT: "RESULT", SCRATCH: "SCRATCH"}
_VIEWS_CHECKED = 8


class ScheduleError(ClosCastError):
    """A schedule does not do what its collective promises."""


class _Value(NamedTuple):
    origins: tuple[Origin, ...]
    recipe: Origin | int
    """Equal for two values only if the same operands were reduced in the same order."""


def check(schedule: Schedule) -> None:
    """Raise ScheduleError unless the schedule is right. It takes time for every chunk sent."""
    call = schedule.call
    if sorted(schedule.order.tolist()) != list(range(call.ranks)):
        raise ScheduleError("the order must name every rank once")
    if schedule.chunks < 1 or (call.collective in BLOCKED and schedule.chunks % call.ranks):
        raise ScheduleError(f"{schedule.chunks} chunks do not suit {call.ranks} ranks")
    replay = _Replay(schedule)
    steps = list(schedule.steps())
    for number, step in enumerate(steps):
        try:
            replay.run(step)
        except ClosCastError as error:
            raise ScheduleError(f"step {number}: {error}") from None
    _check_result(schedule, replay.cells)
    positions = len(schedule.members)
    for position in {*range(0, positions, -(-positions // _VIEWS_CHECKED)), positions - 1}:
        alone = [step.transfers(position) for step in schedule.steps(position)]
        if alone != [step.transfers(position) for step in steps]:
            raise ScheduleError(f"position {position}, asked alone, gets other transfers")


def _precondition(schedule: Schedule) -> Iterator[Origin]:
    """The chunks of DATA that hold something at the start."""
    call, per_block = schedule.call, schedule.chunks // schedule.call.ranks
    for position in range(1 if call.collective in ("broadcast", "scatter") else call.ranks):
        for chunk in range(schedule.chunks):
            if call.collective not in ("allgather", "gather") or chunk // per_block == position:
                yield position, chunk


def _postcondition(schedule: Schedule) -> Iterator[tuple[Cell, list[Origin]]]:
    """The cells that matter at the end, each with the origins that it must hold."""
    collective, ranks = schedule.call.collective, schedule.call.ranks
    per_block = max(schedule.chunks // ranks, 1)
    for position in range(1 if collective in ("reduce", "gather") else ranks):
        for chunk in range(schedule.chunks):
            block, piece = divmod(chunk, per_block)
            if collective in ("scatter", "reduce-scatter") and block != position:
                continue
            if collective == "alltoall":
                yield (position, RESULT, chunk), [(block, position * per_block + piece)]
            elif collective in ("broadcast", "scatter"):
                yield (position, DATA, chunk), [(0, chunk)]
            elif collective in ("allgather", "gather"):
                yield (position, DATA, chunk), [(block, chunk)]
            else:
                yield (position, DATA, chunk), [(origin, chunk) for origin in range(ranks)]


def _check_result(schedule: Schedule, cells: dict[Cell, _Value]) -> None:
    collective = schedule.call.collective
    recipes: dict[int, Origin | int] = {}
    for cell, wanted in _postcondition(schedule):
        if cell not in cells:
            raise ScheduleError(f"at the end, {_name(cell)} is empty")
        value = cells[cell]
        # To hear of a rank twice does a barrier no harm.
        held = Counter(set(value.origins) if collective == "barrier" else value.origins)
        if missing := Counter(wanted) - held:
            raise ScheduleError(f"at the end, {_name(cell)} lacks {_origin(min(missing))}")
        if extra := held - Counter(wanted):
            raise ScheduleError(f"at the end, {_name(cell)} has an extra {_origin(min(extra))}")
        if collective == "allreduce" and recipes.setdefault(cell[2], value.recipe) != value.recipe:
            raise ScheduleError(
                f"{_name(cell)} is reduced in another order than position 0's, "
                "so their bits may differ"
            )


class _Replay:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.call = schedule.call
        self.cells = {
            (position, DATA, chunk): _Value(((position, chunk),), (position, chunk))
            for position, chunk in _precondition(schedule)
        }
        self.recipes: dict[tuple[Origin | int, Origin | int], int] = {}
        blocks = self.call.ranks if self.call.collective in BLOCKED else 1
        self.period = schedule.chunks // blocks
        """Chunks this far apart are equally long, whatever the buffer's length."""

    def run(self, step: Step) -> None:
        transfers = sorted(step.transfers(), key=lambda t: (t.src != t.dst, t.src))
        moves = [(t, source, target) for t in transfers for source, target in self._moves(t)]
        values = [self._read(source) for _, source, _ in moves]
        writers = Counter(target for _, _, target in moves)
        local = {target for transfer, _, target in moves if transfer.src == transfer.dst}
        opened = {cell for cell in writers if cell[0] >= self.call.ranks and cell not in self.cells}
        for (transfer, source, target), value in zip(moves, values, strict=True):
            if transfer.src == transfer.dst and source in local:
                raise ScheduleError(f"local copies both read and write {_name(source)}")
            if transfer.reduce:
                mine = self._read(target)
                value = self._reduce(*((value, mine) if source[0] < target[0] else (mine, value)))
            elif target in opened:
                opened.remove(target)
            elif writers[target] > 1:
                raise ScheduleError(f"{_name(target)} is written twice")
            self.cells[target] = value

    def _moves(self, transfer: Transfer) -> Iterator[tuple[Cell, Cell]]:
        pairs = zip(self.schedule.reads(transfer), self.schedule.writes(transfer), strict=True)
        receivers = self._receivers(transfer)
        for read, write in pairs:
            if (read[1] - write[1]) % self.period:
                raise ScheduleError(f"chunks {read[1]} and {write[1]} may differ in length")
            for receiver in receivers:
                self._check_writable((receiver, *write))
                yield (transfer.src, *read), (receiver, *write)

    def _receivers(self, transfer: Transfer) -> list[int]:
        positions = len(self.schedule.members)
        if not (0 <= transfer.src < positions and RAIL <= transfer.dst < positions):
            raise ScheduleError(f"there is no such position: {transfer.src} to {transfer.dst}")
        if transfer.dst >= 0:
            return [transfer.dst]
        if not self.call.layout.multicast:
            raise ScheduleError("it multicasts, but the layout has no multicast")
        audience = self.schedule.audience(transfer.src, transfer.dst).tolist()
        if transfer.dst == RAIL and (not audience or self.call.layout.stripes == 1):
            raise ScheduleError(f"position {transfer.src} multicasts to its rail, but is on none")
        return [position for position in audience if position != transfer.src]

    def _check_writable(self, cell: Cell) -> None:
        position, buffer, _ = cell
        collective = self.call.collective
        if buffer not in _BUFFERS or (buffer == RESULT and collective != "alltoall"):
            raise ScheduleError(f"{collective} has no buffer {_BUFFERS.get(buffer, buffer)}")
        is_source = collective in ("broadcast", "scatter") and position == 0
        if buffer == DATA and (is_source or collective == "alltoall"):
            raise ScheduleError(f"{_name(cell)} is the caller's input, and may only be read")

    def _read(self, cell: Cell) -> _Value:
        if cell not in self.cells:
            raise ScheduleError(f"{_name(cell)} is used before it holds anything")
        return self.cells[cell]

    def _reduce(self, left: _Value, right: _Value) -> _Value:
        recipe = self.recipes.setdefault((left.recipe, right.recipe), len(self.recipes))
        return _Value(left.origins + right.origins, recipe)


def _name(cell: Cell) -> str:
    position, buffer, chunk = cell
    return f"chunk {chunk} of {_BUFFERS.get(buffer, buffer)} at position {position}"


def _origin(origin: Origin) -> str:
    return f"chunk {origin[1]} from position {origin[0]}"
