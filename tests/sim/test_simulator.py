"""The simulator, on cases that can be worked out by hand. Links carry a byte a second."""

from dataclasses import replace

import numpy as np
import pytest

from closcast.collectives import COLLECTIVES, Call, Schedule, Step, algorithms_for, choose, schedule
from closcast.errors import InputError, RefusedError
from closcast.fabric import load_fabric, parse_down
from closcast.sim import Costs, Simulator
from closcast.sim.costs import NICS
from closcast.sim.pipelined import PIECES

CLOS = "leafspine:spines=4,leaves=4,hosts=4,rate=8bit"


def simulator(spec=CLOS, down="", **costs):
    fabric = load_fabric(spec)
    damaged = fabric.with_down(parse_down(fabric, down))
    return Simulator(damaged, costs=Costs(**{"latency": 0, **costs}))


def run(model, collective, algorithm, size=16, hosts=None, slices=1, **more):
    call = Call(collective, model.layout(hosts), size, slices=slices)
    return model.run(schedule(call, algorithm), **more)[0]


@pytest.mark.parametrize("pipelined", [False, True])
@pytest.mark.parametrize(
    ("collective", "algorithm", "seconds", "bound", "link_bytes"),
    [
        ("broadcast", "multicast", 16, 16, 16 * 20),
        ("broadcast", "direct", 16 * 15, 16, 16 * (3 * 2 + 12 * 4)),
        ("broadcast", "binomial", 16 * 4, 16, 16 * (12 * 2 + 3 * 4)),
        ("allgather", "multicast", 15, 15, 16 * 20),
        ("allgather", "ring", 15, 15, 15 * 40),
        ("allreduce", "multicast", 30, 30, 15 * 40 + 16 * 20),
        ("alltoall", "pairwise", 15, 15, 16 * (3 * 2 + 12 * 4)),
        ("gather", "binomial", 15, 15, 8 * 2 + 4 * 2 * 2 + 2 * 4 * 4 + 8 * 4),
    ],
)
def test_time_bound_and_bytes(collective, algorithm, seconds, bound, link_bytes, pipelined):
    timing = run(simulator(), collective, algorithm, pipelined=pipelined)
    assert (timing.seconds, timing.lower_bound_seconds) == pytest.approx((seconds, bound))
    assert timing.link_bytes == link_bytes


@pytest.mark.parametrize("algorithm", ["direct", "multicast"])
def test_delay_and_latency_add_to_a_message(algorithm):
    model = simulator(f"{CLOS},delay=250ms", latency=0.5)
    assert run(model, "broadcast", algorithm, hosts=["h1", "h5"]).seconds == 16 + 4 * 0.25 + 0.5


def test_pipelining_hides_the_latency_that_barriers_pay_at_every_step():
    model, hosts = simulator(latency=1), ["h1", "h2", "h3"]
    assert run(model, "broadcast", "chain", 16, hosts, 4).seconds == 5 * (4 + 1)
    assert run(model, "broadcast", "chain", 16, hosts, 4, pipelined=True).seconds == 16 + 4 / 8 + 2


def test_pipelined_ranks_pass_a_message_on_while_it_still_arrives():
    stepped, pipelined = (
        run(simulator(), "broadcast", "chain", pipelined=p) for p in (False, True)
    )
    assert (stepped.seconds, pipelined.seconds) == (16 * 15, 16 + 14 * 16 / PIECES)
    assert stepped.link_bytes == pipelined.link_bytes == 16 * 36


def test_a_later_step_takes_what_an_earlier_one_leaves_of_the_senders_link():
    """h1 and h2 share the uplink for 32 s, so half of h1's link is free for its send to h2."""
    model = simulator("leafspine:spines=1,leaves=2,hosts=2,rate=8bit")
    steps = [Step(np.array([0, 1]), np.array([2, 3])), Step(0, 1)]
    plan = Schedule(Call("broadcast", model.layout(), 16), lambda view: steps)
    times = [model.run(plan, pipelined=mode)[0].seconds for mode in (False, True)]
    assert times == pytest.approx([32 + 16, 32])


@pytest.mark.parametrize("spec", ["dragonfly:p=1,a=2,h=1", "mesh:rows=2,cols=3"])
def test_pipelining_keeps_the_bytes_and_the_bound(spec):
    model = Simulator(load_fabric(spec), costs=NICS["offload"])
    for collective in COLLECTIVES:
        call = Call(collective, model.layout(), 6 * 2**16, root=1, slices=2)
        for name in algorithms_for(call):
            [stepped], [pipelined] = (
                model.run(schedule(call, name), pipelined=mode) for mode in (False, True)
            )
            assert pipelined.link_bytes == pytest.approx(stepped.link_bytes), name
            assert pipelined.seconds >= pipelined.lower_bound_seconds * (1 - 1e-9), name


def test_headers_add_to_the_time_and_the_bytes():
    timing = run(simulator(overhead=0.25), "broadcast", "multicast")
    assert (timing.seconds, timing.link_bytes) == (20, 20 * 20)


def test_cores_nics_and_copies_are_charged():
    hosts = ["h1", "h1", "h2", "h2"]
    assert run(simulator(core=10), "alltoall", "direct", 4, hosts).seconds == pytest.approx(60)
    assert run(simulator(nic=10), "alltoall", "direct", 4, hosts).seconds == pytest.approx(80)
    shared = run(simulator(copy_rate=4), "broadcast", "direct", 16, ["h1", "h1"])
    assert (shared.seconds, shared.link_bytes, shared.messages) == (32, 0, 0)


def test_ranks_of_one_host_take_one_copy_of_a_multicast():
    timing = run(simulator(), "broadcast", "multicast", hosts=["h1", "h2", "h2", "h2"])
    assert timing.link_bytes == 16 * 2


@pytest.mark.parametrize("pipelined", [False, True])
def test_jobs_share_a_link_until_one_is_done(pipelined):
    model = simulator("leafspine:spines=1,leaves=2,hosts=2,rate=8bit")
    jobs = [(["h1", "h3"], 10), (["h2", "h4"], 30)]
    plans = [schedule(Call("broadcast", model.layout(h), size), "direct") for h, size in jobs]
    assert [timing.seconds for timing in model.run(*plans, pipelined=pipelined)] == [20, 40]


def test_failed_links_are_avoided_and_raise_the_bound():
    timing = run(simulator(down="leaf1-spine1,leaf1-spine2,leaf1-spine3"), "alltoall", "direct")
    assert (timing.seconds, timing.lower_bound_seconds) == pytest.approx((4 * 12, 4 * 12))


@pytest.mark.parametrize("down", ["h2-leaf1", ",".join(f"leaf1-spine{n}" for n in "1234")])
@pytest.mark.parametrize("algorithm", ["direct", "multicast"])
def test_a_rank_that_is_cut_off_is_an_error(down, algorithm):
    with pytest.raises(InputError, match=r"h\d"):
        run(simulator(down=down), "broadcast", algorithm)


def test_prefix_labels_pay_for_their_extra_copies():
    hosts = ["h1", "h6", "h11", "h16"]
    times = {
        encoding: run(simulator(), "broadcast", "multicast", hosts=hosts, encoding=encoding).seconds
        for encoding in ("optimal", "auto", "prefix")
    }
    assert times == {"optimal": 16, "auto": 16, "prefix": 48}


def test_strays_are_charged_to_their_links():
    hosts = ["h1", "h5", "h6", "h7"]
    exact, generous = (
        run(simulator(), "broadcast", "multicast", 1, hosts, encoding="prefix", over_cover=flag)
        for flag in (False, True)
    )
    assert (exact.seconds, exact.link_bytes) == (2, 2 * 3 + 3)
    assert (generous.seconds, generous.link_bytes) == (1, 3 + 4)


def test_a_budget_too_small_for_the_group_is_refused():
    with pytest.raises((RefusedError, InputError), match="budget"):
        run(simulator(), "broadcast", "multicast", encoding="exact", flow_budget=2)


def test_pipelining_refuses_a_schedule_that_would_take_too_long():
    with pytest.raises(InputError, match="too many to pipeline"):
        run(simulator("dragonfly:p=4,a=8,h=4"), "allgather", "ring", pipelined=True)


@pytest.mark.parametrize(
    ("spec", "ranks", "per_host", "nic"),
    [
        ("fattree:k=4", 11, 1, "ideal"),
        ("leafspine:spines=2,leaves=2,hosts=2", 4, 4, "offload"),
        ("dragonfly:p=2,a=2,h=1", 12, 1, "ideal"),
        ("mesh:rows=3,cols=4", 12, 1, "ideal"),
    ],
)
def test_nothing_beats_the_bound_and_auto_is_near_the_best(spec, ranks, per_host, nic):
    model = Simulator(load_fabric(spec), costs=NICS[nic])
    layout = model.layout([f"h{number + 1}" for number in range(ranks)] * per_host)
    ratios = []
    for collective in COLLECTIVES:
        for size in [0] if collective == "barrier" else [2**10, 2**22]:
            call = Call(collective, layout, size, root=3)
            timings = {name: model.run(schedule(call, name))[0] for name in algorithms_for(call)}
            best = min(timings.values(), key=lambda timing: timing.seconds)
            assert best.seconds >= best.lower_bound_seconds * (1 - 1e-9)
            ratios.append(timings[choose(call)].seconds / best.seconds)
            assert "multicast" not in choose(replace(call, layout=replace(layout, multicast=False)))
    assert max(ratios) < 2
    assert sum(ratios) / len(ratios) < 1.15
