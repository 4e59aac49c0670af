"""The Steiner problem as an integer program for HiGHS.

Each arc is in the tree or not, and one unit of flow goes from the root to each terminal along the
chosen arcs. This is Wong's formulation, whose linear relaxation is nearly always tight.
"""

from math import ceil, inf
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from closcast.trees.problem import Edge, Problem

_SOLVED, _INFEASIBLE = 0, 2
_TOLERANCE = 1e-7


class FlowProgram:
    """The columns are the arcs, and then each terminal's flow on each arc."""

    def __init__(self, problem: Problem, arcs: dict[Edge, float]) -> None:
        self._arcs = list(arcs)
        sinks = sorted(problem.terminals - {problem.root})
        nodes, count = len(problem.costs), len(arcs)
        self._costs = np.concatenate([list(arcs.values()), np.zeros(count * len(sinks))])
        self._whole_numbers = bool((self._costs == self._costs.round()).all())
        columns = len(self._costs)

        leaving, entering = (
            sparse.csr_array((np.ones(count), (ends, np.arange(count))), shape=(nodes, count))
            for ends in np.array(self._arcs).T
        )
        chosen, flows = sparse.eye(count, columns), sparse.eye(columns - count, columns, count)
        demand = np.zeros((len(sinks), nodes))
        demand[:, problem.root] = -1
        demand[np.arange(len(sinks)), sinks] = 1
        arriving = sparse.block_diag([entering - leaving] * len(sinks)) @ flows
        root_links = inf if problem.fabric.is_switch(problem.root) else 1
        self._constraints = [
            LinearConstraint(arriving, demand.ravel(), demand.ravel()),
            LinearConstraint(flows - sparse.vstack([chosen] * len(sinks)), ub=0),
            LinearConstraint(entering @ chosen, ub=1),
            LinearConstraint(leaving[[problem.root]] @ chosen, ub=root_links),
        ]

    def relaxed_bound(self, seconds: float) -> float:
        """The optimum when arcs may be taken in part; 0 if that takes too long."""
        result = self._run(seconds, [], integrality=None)
        return self._rounded(result.fun) if result.status == _SOLVED else 0

    def cheaper_than(self, cost: float, seconds: float) -> tuple[list[Edge], float]:
        """The edges of a cheaper tree, if one is found, and a bound: inf once all is settled."""
        cutoff = LinearConstraint(sparse.csr_array([self._costs]), ub=cost - self._whole_numbers)
        result = self._run(seconds, [cutoff], np.arange(len(self._costs)) < len(self._arcs))
        if result.x is None:
            return [], inf if result.status == _INFEASIBLE else 0
        edges = [arc for arc, used in zip(self._arcs, result.x, strict=False) if used > 0.5]
        return edges, inf if result.status == _SOLVED else self._rounded(result.mip_dual_bound)

    def _run(self, seconds: float, more: list[Any], integrality: Any) -> Any:
        return milp(
            self._costs,
            integrality=integrality,
            bounds=Bounds(0, 1),
            constraints=self._constraints + more,
            options={"time_limit": seconds, "mip_rel_gap": 0},
        )

    def _rounded(self, bound: float) -> float:
        bound = max(bound, 0)
        return ceil(bound * (1 - _TOLERANCE)) if self._whole_numbers else bound
