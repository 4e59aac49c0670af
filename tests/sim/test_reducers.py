from dataclasses import replace

import pytest

from closcast.collectives import (
    Call,
    Layout,
    Schedule,
    ScheduleError,
    Step,
    check,
    choose,
    schedule,
)
from closcast.fabric import load_fabric
from closcast.sim import Simulator

SIZE = 2 << 20
CLOS = "leafspine:spines=4,leaves=4,hosts=4"


def agents(spec, hosts=None):
    fabric = load_fabric(spec)
    return Layout.of(fabric, hosts or fabric.rank_servers, multicast=True)


@pytest.mark.parametrize(
    ("spec", "buffers"),
    [
        (CLOS, 1),
        ("leafspine:spines=2,leaves=5,hosts=3", 1),
        ("leafspine:spines=8,leaves=8,hosts=2", 1),
        ("fattree:k=4", 1),
        ("leafspine:spines=1,leaves=4,hosts=4", 1.5),
    ],
)
def test_an_allreduce_takes_one_buffers_time_if_sums_and_partial_sums_have_a_link_each(
    spec, buffers
):
    simulator = Simulator(load_fabric(f"{spec},rate=10Mbit,reducers=true"))
    call = Call("allreduce", simulator.layout(), SIZE)
    (timing,) = simulator.run(schedule(call))
    assert timing.seconds == pytest.approx(buffers * 8 * SIZE / 10e6, rel=0.03)
    assert timing.lower_bound_seconds <= timing.seconds


def test_an_allgather_and_a_reduce_scatter_take_one_buffers_time_together():
    simulator = Simulator(load_fabric(f"{CLOS},rate=10Mbit,reducers=true"))
    calls = [Call(name, simulator.layout(), SIZE) for name in ("allgather", "reduce-scatter")]
    plans = schedule(calls[0], "multicast"), schedule(calls[1], "reducers")
    assert max(each.seconds for each in simulator.run(*plans)) < 1.1 * 8 * SIZE / 10e6


@pytest.mark.parametrize("spec", [CLOS, "fattree:k=4", "fattree:k=8"])
def test_reducers_leave_unicast_between_the_other_hosts_as_fast_as_it_was(spec):
    simulators = [Simulator(load_fabric(spec + more)) for more in ("", ",reducers=true")]
    plans = [schedule(Call("alltoall", each.layout(), SIZE), "pairwise") for each in simulators]
    plain, beside = (each.run(plan)[0] for each, plan in zip(simulators, plans, strict=True))
    assert beside.seconds == pytest.approx(plain.seconds)


def test_a_thousand_ranks_are_simulated():
    simulator = Simulator(load_fabric("leafspine:spines=4,leaves=32,hosts=32,reducers=true"))
    call = Call("allreduce", simulator.layout(), 1 << 30)
    assert simulator.run(schedule(call))[0].seconds < 1.05 * 8 * call.size / 100e9


@pytest.mark.parametrize(
    ("more", "hosts", "size", "wins"),
    [
        ("rate=10Mbit", None, SIZE, True),
        ("rate=1Gbit", None, 64 * SIZE, True),
        ("rate=10Mbit", None, 64, False),
        ("rate=10Mbit", ["h1", "h5"], SIZE, False),
        ("rate=10Mbit", ["h1", "h5", "h9"] * 4, SIZE, False),
        ("rate=100Gbit", None, 512 * SIZE, False),
        ("", None, SIZE, False),
    ],
)
def test_auto_takes_reducers_only_where_they_win(more, hosts, size, wins):
    layout = agents(f"{CLOS},reducers=true,{more}", hosts)
    assert (choose(Call("allreduce", layout, size)) == "reducers") == wins


def test_auto_leaves_a_reducer_that_is_alone_or_on_an_ordinary_link():
    layout = agents(f"{CLOS},rate=10Mbit,reducers=true")
    slow = [each._replace(rate=10e6) for each in layout.reducers]
    for reducers in slow, layout.reducers[:1], layout.reducers[:3]:
        assert choose(Call("allreduce", replace(layout, reducers=reducers), SIZE)) != "reducers"


def test_a_layout_without_reducers_is_sent_as_earlier_agents_expect_it():
    assert not {"reducers", "add_rate"} & agents(CLOS).document().keys()
    layout = agents(f"{CLOS},reducers=true")
    assert Layout(**layout.document()) == layout


@pytest.mark.parametrize(
    ("reduce", "fault"),
    [([0, 1], None), ([1, 1], "before it holds anything"), ([0, 0], "written twice")],
)
def test_the_first_operand_at_a_relay_is_a_write_and_only_the_first(reduce, fault):
    steps = [Step([0, 1], 2, reduce=reduce), Step(2, [0, 1])]
    plan = Schedule(Call("allreduce", Layout.flat(2)), lambda _: steps, relays=(9,))
    if fault is None:
        check(plan)
    else:
        with pytest.raises(ScheduleError, match=fault):
            check(plan)
