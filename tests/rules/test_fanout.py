"""The short cut gives the very route that the general way does."""

import random
from collections import Counter

import pytest
from planner_trial import with_features

from closcast import Group, Options, load_fabric
from closcast.fabric import parse_down
from closcast.rules.plan.ledger import Ledger
from closcast.rules.route.encodings import ENCODINGS
from closcast.rules.route.fanout import fan_out
from closcast.rules.route.room import FULL
from closcast.rules.static.base import Base, Memory
from closcast.trees import ALGORITHMS

SPECS = ["fattree:k=4", "fattree:k=8", "leafspine:spines=3,leaves=6,hosts=3"]
SPECS += ["leafspine:spines=2,leaves=3,hosts=30"]


def compared(seed):
    """For each of many groups: the climbers of its route, "leaf" if it hangs there, or None."""
    rng = random.Random(seed)
    fabric = load_fabric(SPECS[seed % len(SPECS)])
    fabric = fabric.with_down(parse_down(fabric, rng.choice(["", "", "10%"]), seed))
    base = Base(with_features(fabric, rng), Options(), ENCODINGS["auto"], Memory())
    ledger = Ledger(base, ALGORITHMS[rng.choice(["default", "default", "peel"])])
    names = [host.name for host in fabric.hosts]
    for _ in range(60):
        near = names[: rng.choice([6, len(names)])]
        receivers = tuple(rng.sample(near, rng.randint(1, len(near))))
        address = rng.choice([None, f"239.1.1.{rng.randrange(256)}"])
        group = Group("g", receivers, (rng.choice(near),), address)
        levels = rng.choice([[0], [0, 0.5, 1, 2.5], [0, 7, FULL], [FULL]])
        prices = [rng.choice(levels) for _ in fabric.switches]
        request = ledger.request(ledger.demand(group))
        if route := fan_out(request, prices.__getitem__):
            assert route == request.on_tree(prices.__getitem__), group
        at_leaf = route and route.roots[0] in request.demand.senders
        yield "leaf" if at_leaf else route and len(route.climbers)


@pytest.mark.parametrize("first", [0, 16])
def test_it_agrees_with_the_general_way(first):
    kinds = Counter(kind for seed in range(first, first + 16) for kind in compared(seed))
    assert all(kinds[climbers] > 10 for climbers in (None, "leaf", 0, 1, 2)), kinds
