"""The ranks of a mesh, as the rectangle that they fill."""

import numpy as np

from closcast.collectives.layout import SWITCH, Ints, Layout
from closcast.errors import InputError

ABSENT = -1


def rank_grid(layout: Layout) -> Ints:
    """The rank at each row and column of the job's rectangle, or ABSENT."""
    if layout.kind != "mesh":
        raise InputError("it needs a mesh")
    row, column = np.divmod(layout.array[:, SWITCH], layout.columns)
    grid = np.full((np.ptp(row) + 1, np.ptp(column) + 1), ABSENT)
    grid[row - row.min(), column - column.min()] = np.arange(len(layout))
    if np.count_nonzero(grid != ABSENT) < len(layout):
        raise InputError("it needs one rank at each switch, and some switch has more")
    return grid


def full_grid(layout: Layout) -> Ints:
    grid = rank_grid(layout)
    if ABSENT in grid:
        raise InputError("it needs ranks that fill a rectangle of the mesh")
    return grid


def positions(grid: Ints) -> Ints:
    """The grid's positions, when they are numbered row by row."""
    return np.arange(grid.size).reshape(grid.shape)
