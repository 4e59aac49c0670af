"""Servers with several NICs, and the rows that name what carried them."""

import json

import pytest
from sim.test_command import sim

from closcast.collectives import Call, choose, schedule
from closcast.errors import InputError
from closcast.fabric import fabric_document, load_fabric
from closcast.fabric.document import fabric_from_document
from closcast.sim import Costs, Simulator

FREE = Costs(latency=0)
SPECS = ["leafspine:spines=8,leaves=2,hosts=2,nics=4", "rail:spines=2,units=2,hosts=2,nics=4"]


def timed(spec, collective, algorithm, **how):
    simulator = Simulator(load_fabric(f"{spec},rate=8Mbit"), costs=FREE)
    return simulator.run(schedule(Call(collective, simulator.layout(), 10**6), algorithm), **how)[0]


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("encoding", ["exact", "auto", "optimal"])
def test_four_nics_broadcast_in_a_quarter_of_the_time(spec, encoding):
    striped = timed(spec, "broadcast", "multicast", encoding=encoding)
    assert striped.seconds == pytest.approx(1 / 4) == striped.lower_bound_seconds
    assert timed(spec, "broadcast", "multicast-tree").seconds == pytest.approx(1)


@pytest.mark.parametrize("algorithm", ["multicast", "striped-ring"])
@pytest.mark.parametrize(("collective", "buffers"), [("allgather", 3 / 4), ("allreduce", 6 / 4)])
def test_striped_laps_keep_every_nic_busy(collective, buffers, algorithm):
    timing = timed(SPECS[0], collective, algorithm)
    assert timing.seconds == pytest.approx(buffers / 4) == timing.lower_bound_seconds


def test_the_links_inside_a_server_take_time():
    timing = timed(f"{SPECS[0]},inside=80Mbit", "broadcast", "multicast")
    assert timing.seconds == pytest.approx(1 / 4 + 2 * (3 / 4) / 10)


def test_auto_stripes_only_what_is_worth_it():
    layout = Simulator(load_fabric(SPECS[0])).layout()
    assert [choose(Call("broadcast", layout, size)) for size in (1 << 24, 8)] == [
        "multicast",
        "multicast-tree",
    ]


def two_links(**settings):
    hosts = {"a": settings, "b": settings}
    links = [{"endpoints": [h, s], "rate": "8Mbit"} for h in "ab" for s in ("s1", "s2")]
    return {"switches": ["s1", "s2"], "hosts": hosts, "links": [*links, ["s1", "s2"]]}


@pytest.mark.parametrize(("settings", "seconds"), [({}, 1), ({"nics": 2}, 1 / 2)])
def test_two_links_are_a_bond_unless_they_are_declared_as_nics(settings, seconds):
    simulator = Simulator(fabric_from_document(two_links(**settings)), costs=FREE)
    (timing,) = simulator.run(schedule(Call("broadcast", simulator.layout(), 10**6)))
    assert timing.seconds == pytest.approx(seconds) == timing.lower_bound_seconds


@pytest.mark.parametrize("spec", [*SPECS, "fattree:k=2,nics=3,inside=900GB/s"])
def test_servers_survive_a_file(spec):
    fabric = load_fabric(spec)
    again = fabric_from_document(json.loads(json.dumps(fabric_document(fabric))))
    assert (again.hosts, again.servers, again.shape) == (fabric.hosts, fabric.servers, fabric.shape)
    assert len({host.ip for host in fabric.hosts}) == len(fabric.hosts)


def test_the_nth_nics_of_a_unit_share_a_leaf():
    fabric = load_fabric("rail:units=2,hosts=2,nics=2")
    leaves = {name: fabric.names[fabric.leaf(fabric.index[name])] for name in fabric.host_names}
    assert [leaves[name] for name in ("h1", "h2", "h1-nic1", "h2-nic1", "h3")] == [
        f"leaf{number}" for number in (1, 1, 2, 2, 3)
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"nics": 3}, "needs a link for each, but has 2"), ({"server": "s1"}, "must be a host")],
)
def test_wrong_servers(settings, message):
    with pytest.raises(InputError, match=message):
        fabric_from_document(two_links(**settings))


def test_a_row_names_the_encoding_that_stood_in():
    arguments = "broadcast fattree:k=8 --ranks 8 --placement scattered --encoding prefix"
    tight, roomy = json.loads(sim(f"{arguments} --flow-budget 40,100 --json").stdout)["results"]
    assert [row["encoding"] for row in (tight, roomy)] == ["exact", "prefix"]
    assert tight["asked_encoding"] == "prefix" and tight["seconds"] < roomy["seconds"]
    assert "prefix: exact" in sim(f"{arguments} --flow-budget 40").stdout


def test_the_tree_algorithm_can_be_chosen():
    arguments = "broadcast fattree:k=6 --ranks 12 --placement scattered --encoding exact --down 25%"
    best, other = (
        json.loads(sim(f"{arguments} --trials 3 --json --tree {tree}").stdout)["link_bytes"]
        for tree in ("optimal", "networkx")
    )
    assert best < other


def test_work_beyond_memory_is_refused_before_it_starts():
    result = sim("alltoall fattree:k=4 --ranks 32768 --algorithm send-side")
    assert result.exit_code == 2 and "memory allows" in result.stderr
