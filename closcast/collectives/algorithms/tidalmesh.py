"""TidalMesh: allreduce on a 2D mesh, using every link in both directions.

Reconstructed from the abstract of Lim and Kim, HPCA 2025. Along a line of n nodes, a
reduce-scatter needs the link from node i only from step i on, and an allgather only up to step i.
So when the buffer is cut into slices, one slice's allgather fits into the idle half of another's
reduce-scatter. Half of each slice goes along the rows first and half along the columns, each as
reduce-scatter 1, reduce-scatter 2, allgather 2, allgather 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from closcast.collectives.grid import full_grid, positions
from closcast.collectives.layout import Ints
from closcast.collectives.model import DATA, SCRATCH, Call, Schedule, Step, View
from closcast.collectives.patterns import slices


@dataclass(frozen=True)
class _Lines:
    """The directed links of a phase, each the `i`th of a line of `n` nodes."""

    src: Ints
    dst: Ints
    i: Ints
    n: Ints
    origin: Ints
    """Within a slice, the first chunk that the line's first node owns."""
    pitch: Ints
    """From one node's chunks to the next's. Negative on the links that run backwards."""
    slice_chunks: int

    @classmethod
    def of(cls, grid: Ints, view: View, *, second: bool) -> "_Lines":
        tables = []
        for half, nodes in enumerate((grid, grid.T)):
            lines = nodes.T if second else nodes
            count, n = lines.shape
            line, i = np.mgrid[:count, : n - 1]
            origin, pitch = (line * n, 1) if second else (0, count)
            origin = origin + half * grid.size
            backwards = lines[:, ::-1], origin + (n - 1) * pitch, -pitch
            for way, start, along in (lines, origin, pitch), backwards:
                columns = np.broadcast_arrays(way[:, :-1], way[:, 1:], i, n, start, along)
                tables.append(np.reshape(columns, (6, -1)))
        table = np.hstack(tables)
        if view.position is not None:
            table = table[:, (table[:2] == view.position).any(axis=0)]
        src, dst, index, length, first, pitches = table
        return cls(src, dst, index, length, first, pitches, 2 * grid.size)

    def wave(self, piece: int, time: int, *, reduce: bool, dense: bool = False) -> Step:
        """One step of a slice's reduce-scatter or allgather."""
        running = (time >= 0) & (time < self.n - 1)
        useful = time >= self.i if reduce else time <= self.i
        owner = (self.i - reduce - time) % self.n
        chunk = piece * self.slice_chunks + self.origin + owner * self.pitch
        count = abs(self.pitch) * (running & (useful | dense))
        if not dense:
            return Step(self.src, self.dst, chunk, count, reduce=reduce)
        # What is of no use lands in SCRATCH, in a half of its own for each direction.
        return Step(
            self.src,
            self.dst,
            chunk,
            count,
            reduce=useful & reduce,
            to_buffer=np.where(useful, DATA, SCRATCH),
            to_chunk=chunk + (self.pitch < 0) * self.slice_chunks,
        )


def tidalmesh(call: Call) -> Schedule:
    """Sparse and unrolled: round r reduces slice r while it spreads earlier ones."""
    grid = full_grid(call.layout)
    longest = max(grid.shape)
    count = slices(call, 2, 0.4 * call.size / longest)

    def overlapped(lines: _Lines, reducing: int, spreading: int) -> Iterator[Step]:
        reduces, spreads = 0 <= reducing < count, 0 <= spreading < count
        # Both want a link at step i, so the reduce-scatter starts one step late.
        late = reduces and spreads
        for time in range(longest - 1 + late if reduces or spreads else 0):
            waves = [lines.wave(reducing, time - late, reduce=True)] if reduces else []
            waves += [lines.wave(spreading, time, reduce=False)] if spreads else []
            yield Step.join(waves)

    def steps(view: View) -> Iterator[Step]:
        first, second = (_Lines.of(positions(grid), view, second=flag) for flag in (False, True))
        for piece in range(count + 2):
            yield from overlapped(first, piece, piece - 2)
            yield from overlapped(second, piece, piece - 1)

    return Schedule(call, steps, 2 * grid.size * count, ranks=grid.ravel())


def tidalmesh_dense(call: Call) -> Schedule:
    """Every link sends at every step, useful or not, which leaves nothing to overlap."""
    grid = full_grid(call.layout)

    def steps(view: View) -> Iterator[Step]:
        for second, reduce in (False, True), (True, True), (True, False), (False, False):
            lines = _Lines.of(positions(grid), view, second=second)
            for time in range(max(grid.shape) - 1):
                yield lines.wave(0, time, reduce=reduce, dense=True)

    return Schedule(call, steps, 2 * grid.size, scratch=4 * grid.size, ranks=grid.ravel())
