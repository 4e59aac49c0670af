"""What the core measures of groups and links, and what it does about it."""

import random
from itertools import pairwise

import pytest
from prometheus_client.parser import text_string_to_metric_families
from simulated_switches import World

from closcast.controller.http import bandwidth, metrics, views
from closcast.controller.topology import rounds

SPEC = "leafspine:spines=2,leaves=3,hosts=2,rate=10Mbit"
TWO_POLLS = 2.1


def started(spec=SPEC, *, lag=0, **flags):
    world = World(spec, poll=1, **flags).connect()
    world.lag = lag
    return world


def measured(world, name):
    return views.group(world.core, name)["measured"]


def about(rate):
    return pytest.approx(rate, rel=0.1)


def series(world):
    text = world.metrics
    return {
        f.name.removeprefix("closcast_"): f.samples for f in text_string_to_metric_families(text)
    }


def together(world, ballast=1000):
    """Two feeds on one spine, since a third that is declared heavy has the other."""
    world.add("ballast", "h3", "h1", weight=ballast)
    feeds = [("h1", world.add("one", "h3", "h1")), ("h2", world.add("two", "h4", "h2"))]
    assert world.spine_of(*feeds[0]) == world.spine_of(*feeds[1])
    return feeds


@pytest.mark.parametrize("senders", ["h1 h2 h5", None])
@pytest.mark.parametrize("encoding", ["exact", "bitmap", "prefix", "auto"])
@pytest.mark.parametrize("spec", [SPEC, "fattree:k=4", "mesh:rows=3,cols=3"])
def test_each_packet_counts_once_wherever_it_is_sent(spec, encoding, senders):
    if encoding in ("bitmap", "prefix") and spec.startswith("mesh"):
        encoding = "merge"
    world = started(spec, encoding=encoding)
    address, _ = world.add("g", "h1 h3 h4 h6", senders), world.add("idle", "h3", "h1", weight=3)
    assert measured(world, "g") is None
    world.carry({("h1", address): 1e6, ("h2", address): 2e6, ("h5", address): 4e6}, TWO_POLLS)
    assert (measured(world, "g"), measured(world, "idle")) == (about(7e6), 0)
    assert [views.group(world.core, name)["weight"] for name in ("g", "idle")] == [1, 3]


@pytest.mark.parametrize("encoding", ["exact", "bitmap", "prefix"])
def test_what_a_static_rule_counts_is_no_groups_traffic(encoding):
    world = started(encoding=encoding)
    static = {switch.name: list(switch.table.rules) for switch in world.switches.values()}
    world.add("g", "h3 h5", "h1 h2")
    for second in range(1, 5):
        for name, keys in static.items():
            world.switches[name].byte_counts |= dict.fromkeys(keys, second * 10**6)
        world.carry({}, 1)
    assert (measured(world, "g"), world.core.rounds.meter.busy_groups()) == (0, set())


def test_rates_are_by_real_time_though_the_cores_time_stands_still():
    world = started()
    feeds = {("h1", world.add("g", "h3", "h1")): 3e6}
    world.carry(feeds, 3)
    world.carry(feeds, 11, listening=False)
    for rate in readings(world, feeds, "g", 3):
        busiest = max(one["measured"] for one in bandwidth.directions(world.core))
        assert (rate, busiest) == (about(3e6), about(3e6))


def test_full_tables_lengthen_the_poll(monkeypatch):
    monkeypatch.setattr(rounds, "_FLOWS_A_SECOND", 20)
    world, flows = started(), []
    meter = world.core.rounds.meter
    monkeypatch.setattr(meter, "table_read", lambda _, read: flows.append(len(read.table.rules)))
    world.carry({}, 60)
    assert sum(flows) / 60 == about(20)


def test_a_source_specific_group_is_counted_apart_from_the_one_beneath():
    world = started()
    address = world.add("all", "h3 h5", "h1 h2")
    world.add("root", "h3 h6", "h1", address=address, source_specific=True)
    world.carry({("h1", address): 5e6, ("h2", address): 1e6}, TWO_POLLS)
    assert (measured(world, "root"), measured(world, "all")) == (about(5e6), about(1e6))


def test_groups_that_share_a_rule_show_its_rate_as_shared():
    world = started(flow_budget=40)
    names = [f"g{n}" for n in range(80)]
    addresses = {name: world.add(name, "h3", "h1") for name in names}
    busy = max(names, key=world.core.planner.sharers)
    world.carry({("h1", addresses[busy]): 4e6}, TWO_POLLS)
    shown = [info for name in names if (info := views.group(world.core, name))["measured"]]
    assert len(shown) == world.core.planner.sharers(busy) > 1
    assert all(info["shared"] and info["measured"] == about(4e6) for info in shown)
    assert {s.labels["shared"] for s in series(world)["group_measured_bits_per_second"]} == {"true"}


def readings(world, feeds, name, seconds):
    for _ in range(4 * seconds):
        world.carry(feeds, 0.25)
        yield measured(world, name)


def test_counters_that_lag_by_half_a_poll_still_give_the_rate():
    world = started(lag=0.5)
    feeds = {("h1", world.add("g", "h3", "h1")): 3e6, ("h2", world.add("other", "h4", "h2")): 1e6}
    world.carry(feeds, 3)
    assert all(rate == about(3e6) for rate in readings(world, feeds, "g", 30))


def test_frames_that_no_rule_counts_do_not_pass_for_lag():
    world = started(lag=0.5)
    feeds, rates = {("h1", world.add("g", "h3", "h1")): 4e6}, []
    for _ in range(40):
        world.switches["leaf1"].port_bytes[2][0] += 200_000
        world.carry(feeds, 1)
        rates.append(measured(world, "g"))
    assert sum(rates[10:]) / 30 == about(4e6)


@pytest.mark.parametrize("senders", ["h1", None])
@pytest.mark.parametrize("encoding", ["exact", "bitmap"])
def test_a_rate_stands_while_its_rules_move(encoding, senders):
    world = started(encoding=encoding)
    feeds = {("h1", world.add("g", "h3 h5", senders)): 3e6}
    world.carry(feeds, 4)
    for spine in "spine1", "spine2":
        world.core.drain(spine)
        assert all(rate == about(3e6) for rate in readings(world, feeds, "g", 4))
        world.core.undrain(spine)
        assert all(rate == about(3e6) for rate in readings(world, feeds, "g", 4))


def test_each_direction_has_its_reserved_and_its_measured_rate():
    world = started()
    address = world.add("g", "h3", "h1", rate=4e6)
    world.carry({("h1", address): 3e6}, TWO_POLLS)
    path = "h1", "leaf1", world.spine_of("h1", address), "leaf2", "h3"
    for one in bandwidth.directions(world.core):
        is_used = (one["sender"], one["receiver"]) in pairwise(path)
        assert (one["reserved"], one["measured"]) == ((4e6, about(3e6)) if is_used else (0, 0))
    assert world.status["problems"] == []


def test_a_switch_that_is_away_has_no_rates():
    world = started()
    world.carry({("h1", world.add("g", "h3", "h1")): 3e6}, 4)
    world.disconnect("leaf1")
    world.carry({}, 6)
    assert measured(world, "g") is None
    assert {d["measured"] for d in bandwidth.directions(world.core) if d["sender"] == "h1"} == {
        None
    }


def test_a_full_link_and_a_group_over_its_rate_are_problems_while_they_last():
    world = started()
    address = world.add("g", "h2", "h1", rate=4e6)
    world.carry({("h1", address): 10e6}, TWO_POLLS)
    *full, over = world.status["problems"]
    assert sorted(text.partition(" is ")[2][:21] for text in full) == [
        "full from h1 to leaf1",
        "full from leaf1 to h2",
    ]
    assert over == "group 'g' sends over its rate: 10Mbit measured, 4Mbit reserved"
    assert [series(world)[name][0].value for name in ("links_full", "groups_over_rate")] == [2, 1]
    world.carry({("h1", address): 4e6}, TWO_POLLS)
    assert world.status["problems"] == []


def test_the_series_are_bounded_and_keep_the_largest(monkeypatch):
    monkeypatch.setattr(metrics, "MOST_GROUPS", 3)
    monkeypatch.setattr(metrics, "MOST_DIRECTIONS", 2)
    world = started()
    feeds = {("h1", world.add(f"g{n}", "h2", "h1", rate=n * 1e5)): n * 1e5 for n in range(1, 9)}
    world.carry(feeds, TWO_POLLS)
    found = series(world)
    for kind in "reserved", "measured":
        groups, links = (found[f"{what}_{kind}_bits_per_second"] for what in ("group", "link"))
        assert [sample.labels["group"] for sample in groups] == ["g8", "g7", "g6"]
        assert [sample.value for sample in links] == [about(36e5)] * 2


@pytest.mark.parametrize("seed", range(3))
def test_feeds_that_turn_out_heavy_are_parted_once_whatever_the_noise(seed):
    world, chance = started(lag=0.5, seed=seed), random.Random(seed)
    feeds = together(world)
    world.carry(dict.fromkeys(feeds, 4e6), 5)
    assert world.spine_of(*feeds[0]) != world.spine_of(*feeds[1])
    world.carry(dict.fromkeys(feeds, 4e6), 8)
    edits = world.edits
    for second in range(40):
        world.carry({f: 4e6 * chance.uniform(0.85, 1.15) * (second != 20) for f in feeds}, 1)
    assert world.edits == edits


def test_a_group_counts_by_its_rate_then_by_its_traffic_then_by_its_weight():
    world = started()
    declared = {"rated": {"rate": 2e6}, "light": {"weight": 5000}, "idle": {"weight": 700}}
    addresses = {name: world.add(name, "h3", "h1", **more) for name, more in declared.items()}
    feeds = {("h1", addresses[name]): 1e5 for name in ("rated", "light")}
    world.carry(feeds, 6)
    assert world.core.planner.measured == {"light": about(100)}
    world.carry(dict.fromkeys(feeds, 3e4), 6)
    assert world.core.planner.measured == {"light": about(30)}
    world.carry({}, 9)
    assert world.core.planner.measured == {}


def test_an_idle_groups_weight_gives_way_when_a_link_is_crowded():
    world = started()
    feeds = together(world, ballast=10**6)
    world.carry(dict.fromkeys(feeds, 4e6), 8)
    assert world.spine_of(*feeds[0]) != world.spine_of(*feeds[1])
    edits = world.edits
    world.carry(dict.fromkeys(feeds, 4e6), 20)
    assert world.edits == edits
