"""Jobs that broadcast at once keep off each other's links."""

from dataclasses import replace
from statistics import mean

import pytest

from closcast.collectives import Call, schedule
from closcast.fabric import load_fabric
from closcast.sim import Costs, Simulator
from closcast.sim.arrivals import Arrival
from closcast.sim.cluster import Cluster
from closcast.sim.multicast import groups_of, planning_options
from closcast.sim.placement import Placer

OPTIONS = planning_options("auto", None, False, "refuse")
TRIANGLE = [["h1", "h4", "h7"], ["h5", "h8", "h2"], ["h9", "h3", "h6"]]
"""Every two enter the same leaf, so on two spines some job must use both."""


@pytest.fixture
def simulator():
    fabric = load_fabric("leafspine:spines=2,leaves=3,hosts=3,rate=8Mbit")
    return Simulator(fabric, costs=Costs(latency=0))


def made(simulator, hosts, size, collective="broadcast", algorithm="multicast", root=0):
    return schedule(Call(collective, simulator.layout(hosts), size, root), algorithm)


def sixteen(seed, root):
    """The mean time of scattered broadcasts, over the bound."""
    simulator = Simulator(fabric := load_fabric("leafspine:spines=8,leaves=16,hosts=8"))
    (jobs,) = Placer(fabric, [], "scattered", None, seed).allocations(16, 8)
    calls = (made(simulator, hosts, 8 << 20, root=root(job)) for job, hosts in enumerate(jobs))
    return mean(each.seconds / each.lower_bound_seconds for each in simulator.run(*calls))


def test_sixteen_scattered_broadcasts_come_near_the_bound():
    assert mean(sixteen(seed, lambda job: job % 8) for seed in range(5)) <= 1.15


def test_they_do_so_even_with_their_roots_crowded_onto_a_few_leaves():
    assert mean(sixteen(seed, lambda _: 0) for seed in range(5)) <= 1.15


@pytest.mark.parametrize("pipelined", [False, True])
@pytest.mark.parametrize("encoding", ["auto", "exact"])
def test_a_second_uplink_parts_jobs_that_one_spine_each_cannot(simulator, pipelined, encoding):
    def run(size):
        jobs = (made(simulator, hosts, size) for hosts in TRIANGLE)
        timings = simulator.run(*jobs, pipelined=pipelined, encoding=encoding)
        seconds = max(each.seconds for each in timings) / (size / 1e6)
        return seconds, sum(each.link_bytes for each in timings) / size

    assert run(1_000_000) == pytest.approx((1, 19))
    assert run(100_000) == pytest.approx((2, 18))


def test_jobs_that_arrive_get_trees_only_if_they_outlast_the_controller(simulator):
    def slowest(delay):
        arrivals = [Arrival(0, "broadcast", 1_000_000, hosts) for hosts in TRIANGLE]
        outcome = Cluster(simulator, OPTIONS, "multicast", delay).run(arrivals, [], lambda: None)
        return outcome.p99_seconds - delay

    assert (slowest(0.1), slowest(1.1)) == pytest.approx((1, 2))


def test_only_a_calls_one_sender_gets_a_tree(simulator):
    def trees(*call, options=OPTIONS, **more):
        plan = made(simulator, TRIANGLE[0], 3_000_000, *call, **more)
        groups = groups_of(simulator.network, plan, 0, options).values()
        return [(group.senders, group.weight) for group in groups if group.job]

    assert trees(root=1) == [(("h4",), 8000)]
    assert trees("allreduce", "multicast-tree") == [(("h1",), 8000)]
    assert trees("allgather") == trees("allreduce") == []
    assert trees(options=replace(OPTIONS, overflow="merge")) == []
