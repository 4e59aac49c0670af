"""Collectives whose spreading half is left to the switches.

A switch can copy but not add, so the collecting half stays unicast. The three differ in that
half: a ring for bandwidth, recursive halving for fewer messages, a tree for the fewest.
"""

from collections.abc import Iterator

from closcast.collectives.algorithms.doubling import Cube
from closcast.collectives.algorithms.ring import Ring
from closcast.collectives.algorithms.stripes import can_stripe, striped
from closcast.collectives.algorithms.trees import binomial_spread
from closcast.collectives.model import EVERYONE, Call, Schedule, Step, Steps, View
from closcast.collectives.patterns import backwards, in_turn
from closcast.errors import InputError


def multicast(call: Call) -> Schedule:
    """Each owner multicasts its block, after a ring has reduced it if there is reducing to do."""
    if can_stripe(call):
        return striped(call, multicast)
    if call.collective in ("broadcast", "barrier"):
        return multicast_tree(call)
    if call.collective == "allgather":
        return Schedule(call, _publish(call, owners=call.ranks), call.ranks)
    ring = Ring.of(call)
    steps = in_turn(ring.reduce_scatter, _publish(call, call.ranks, ring.slices))
    return Schedule(call, steps, ring.chunks)


def multicast_halving(call: Call) -> Schedule:
    cube = Cube.of(call)
    halving = cube.folded(backwards(cube.exchanges(far_first=True)), cube.size, unfold=False)
    return Schedule(call, in_turn(halving, _publish(call, cube.size)), cube.size, ranks=cube.order)


def multicast_tree(call: Call) -> Schedule:
    """A binomial tree collects everything at one rank, which multicasts it as one message."""
    if call.collective == "broadcast":
        return Schedule(call, _publish(call, owners=1))
    blocks = call.collective == "allgather"
    chunks = call.ranks if blocks else 1
    collect = backwards(binomial_spread(call.ranks, blocks=blocks), reduce=not blocks)
    return Schedule(call, in_turn(collect, _publish(call, 1, chunks)), chunks)


def _publish(call: Call, owners: int, each: int = 1) -> Steps:
    """The first `owners` positions multicast `each` chunks apiece."""
    if not call.layout.multicast:
        raise InputError("it needs multicast, which these ranks do not have")

    def steps(view: View) -> Iterator[Step]:
        if call.ranks > 1:
            src = view.everyone[:owners]
            yield Step(src, EVERYONE, src * each, each)

    return steps
