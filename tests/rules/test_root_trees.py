"""A job can do without its root's tree, so such trees leave the tables to groups that cannot."""

import random
from dataclasses import replace
from itertools import count

import pytest

from closcast import Group, load_fabric
from closcast.fabric.identifiers import number
from closcast.rules.options import Options
from closcast.rules.plan.planner import Planner
from closcast.rules.plan.record import Wish

FABRIC = load_fabric("leafspine:spines=4,leaves=8,hosts=4,rate=10Gbit")


def fill(encoding, *, trees):
    """How many jobs fit, and how many of them got a tree."""
    planner, rng = Planner(FABRIC, Options(flow_budget=81, encoding=encoding)), random.Random(0)

    def ask(address, *groups):
        wish = Wish(address, groups, None, True, frozenset([groups[-1].name]))
        return not planner.want([wish]).refused

    for jobs in count():
        ranks = tuple(rng.sample(sorted(FABRIC.host_names), 4))
        if not ask(None, Group(f"job{jobs}", ranks, ranks, job=True, exact=True)):
            return jobs, len(planner.groups) - jobs
        job = planner.groups[f"job{jobs}"]
        tree = replace(job, name=f"root{jobs}", senders=ranks[:1], source_specific=True, weight=1e7)
        if trees:
            ask(number(job.address), job, tree)


@pytest.mark.parametrize("encoding", ["auto", "exact"])
def test_roots_trees_keep_few_jobs_out(encoding):
    (most, _), (jobs, trees) = fill(encoding, trees=False), fill(encoding, trees=True)
    assert trees >= 10 and jobs >= 0.75 * most
