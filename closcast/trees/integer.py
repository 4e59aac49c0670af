"""The optimal tree, or the best that a time limit allows, with a bound that says how good it is.

The default algorithm's tree is the one to beat, so there is always an answer. Three bounds of
rising price try to prove it optimal: a count, a linear relaxation, and the integer program itself.
"""

from collections.abc import Collection
from dataclasses import dataclass
from math import inf
from time import monotonic

from closcast.fabric.model import Fabric
from closcast.trees.choose import default
from closcast.trees.clos import NONE, clos_of
from closcast.trees.model import Load, Tree, tree_cost
from closcast.trees.problem import Edge, Problem

TIME_LIMIT = 30.0
MAX_FLOWS = 500_000
"""Arcs times terminals. HiGHS cannot keep to a time limit on a larger program."""


@dataclass(frozen=True, slots=True)
class Solution:
    tree: Tree
    bound: float
    """No tree costs less. It equals the tree's cost once that is proved optimal."""


def optimal(
    fabric: Fabric, root: int, terminals: Collection[int], load: Load | None = None
) -> Tree:
    """The best tree that HiGHS finds in `TIME_LIMIT` seconds. `solve` also tells how good it is."""
    return solve(fabric, root, terminals, load).tree


def solve(
    fabric: Fabric,
    root: int,
    terminals: Collection[int],
    load: Load | None = None,
    time_limit: float = TIME_LIMIT,
) -> Solution:
    tree = default(fabric, root, terminals, load)
    if not tree:
        return Solution(tree, 0)
    problem = Problem(fabric, root, terminals, load)
    cost = tree_cost(fabric, tree)
    arcs = _arcs(problem)
    fixed = sum(fabric.links[link].cost for link in problem.replaced.values())
    if len(problem.terminals) == 1:
        return Solution(tree, cost)
    bound = fixed + _counted_bound(problem, arcs)
    if bound < cost and len(arcs) * (len(problem.terminals) - 1) <= MAX_FLOWS:
        from closcast.trees.program import FlowProgram

        program = FlowProgram(problem, arcs)
        deadline = monotonic() + time_limit
        bound = max(bound, fixed + program.relaxed_bound(time_limit))
        if bound < cost and (left := deadline - monotonic()) > 0:
            edges, proved = program.cheaper_than(cost - fixed, left)
            bound = max(bound, fixed + proved)
            if edges:
                tree = min(tree, problem.tree(edges), key=lambda own: tree_cost(fabric, own))
    return Solution(tree, min(bound, tree_cost(fabric, tree)))


def _arcs(problem: Problem) -> dict[Edge, float]:
    """Every way that a packet may cross an edge, with its true cost."""
    is_switch = problem.fabric.is_switch
    return {
        (a, b): problem.fabric.links[problem.link(a, b)].cost
        for a, costs in enumerate(problem.costs)
        for b in costs
        if b != problem.root and (is_switch(a) or a == problem.root)
    }


def _counted_bound(problem: Problem, arcs: dict[Edge, float]) -> float:
    """Each terminal needs a link in. On a Clos, so do a spine in each pod and a core above them."""
    into = dict.fromkeys(problem.terminals - {problem.root}, inf)
    for (_, node), cost in arcs.items():
        if node in into:
            into[node] = min(into[node], cost)
    clos = clos_of(problem.fabric)
    pods = {clos.pod[node] for node in problem.terminals} if clos else {NONE}
    relays = 0 if NONE in pods else len(pods) + (len(pods) > 1)
    return sum(into.values()) + relays * min(arcs.values())
