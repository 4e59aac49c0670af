"""Max-min fairness, against its definition and against a simulation too plain to be wrong."""

import numpy as np
import pytest

from closcast.sim.fluid import Clock, Flows, fair_rates


def random_flows(seed):
    random = np.random.default_rng(seed)
    needs = random.choice([0, 0, 1, 2.5], (random.integers(1, 14), 6))
    needs[np.arange(len(needs)), random.integers(6, size=len(needs))] = 1
    size = random.choice([1.0, 2.0, 7.0] if seed % 3 else [3.0], len(needs))
    flow, resource = np.nonzero(needs)
    return needs, Flows(size, flow, resource, needs[flow, resource] * size[flow])


def plain_rates(needs):
    rates, rising = np.zeros(len(needs)), np.ones(len(needs), bool)
    while rising.any():
        room, load = 1 - rates @ needs, rising @ needs
        rates[rising] += (room[load > 0] / load[load > 0]).min()
        rising &= needs @ (rates @ needs > 1 - 1e-12) == 0
    return rates


def plain_ends(needs, size):
    left, ends, now = size.copy(), np.zeros(len(size)), 0
    while (active := left > 1e-9).any():
        rates = plain_rates(needs[active])
        elapsed = (left[active] / rates).min()
        now += elapsed
        left[active] -= rates * elapsed
        ends[active] = now
    return ends


@pytest.mark.parametrize("seed", range(30))
def test_rates_and_end_times_match_plain_progressive_filling(seed):
    needs, flows = random_flows(seed)
    np.testing.assert_allclose(fair_rates(flows), plain_rates(needs))
    expected = plain_ends(needs, flows.size)

    together = Clock()
    together.start(flows, lambda: None)
    together.run()
    assert together.now == pytest.approx(expected.max())

    apart, ends = Clock(), {}
    for flow in range(len(needs)):
        alone = flows.only(np.arange(len(needs)) == flow)
        apart.start(alone, lambda flow=flow: ends.update({flow: apart.now}))
    apart.run()
    np.testing.assert_allclose([ends[flow] for flow in sorted(ends)], expected)


def test_a_late_flow_slows_one_that_is_under_way():
    def flow(size):
        return Flows(np.array([size]), np.array([0]), np.array([0]), np.array([size]))

    clock, ends = Clock(), []
    clock.start(flow(4.0), lambda: ends.append(clock.now))
    clock.after(1, lambda: clock.start(flow(1.0), lambda: ends.append(clock.now)))
    clock.run()
    assert ends == [3, 5]
