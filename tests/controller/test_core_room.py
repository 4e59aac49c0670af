"""Full tables in the pure core: waiting, sharing rules, fair shares, and closed groups."""

import logging
import random

import pytest
from simulated_switches import World

from closcast.controller.hosts.reports import RecordType
from closcast.controller.http.trace import trace
from closcast.fabric import Group

ADDRESS = "239.9.9.9"
FEEDS = {f"233.54.{12 + n // 200}.{1 + n % 200}": f"h{3 + n // 100}" for n in range(300)}


def settle(world):
    while not world.core.is_settled():
        world.run(0.2)
    world.run(0.2)


def why(world, address, sender, host):
    return next(v["why"] for v in trace(world.core, address, sender)["hosts"] if v["host"] == host)


def metrics(world):
    return world.metrics


@pytest.mark.parametrize("way", ["file", "reload", "igmp", "igmp shuffled"])
def test_300_feeds_fit_64_flows_without_a_stray(way):
    world, feeds = World(flow_budget=64), list(FEEDS.items())
    groups = [Group(f"g{n}", (host,), None, address) for n, (address, host) in enumerate(feeds)]
    if way == "file":
        world.core.filing.expect(groups)
    world.connect()
    if way == "reload":
        world.core.reload(None, groups, world.now)
    if "shuffled" in way:
        random.Random(0).shuffle(feeds)
    for address, host in feeds if "igmp" in way else ():
        world.report(host, RecordType.TO_EXCLUDE, address)
        world.run()
    settle(world)
    world.run(6)
    assert {address: world.receivers("h1", address) for address in FEEDS} == FEEDS
    assert (world.status["problems"], world.receivers("h1", "233.54.12.201")) == ([], "")
    assert max(len(switch.table.rules) for switch in world.switches.values()) <= 64
    edits = world.edits
    world.restart()
    if "igmp" not in way:
        world.core.filing.expect(groups)
    assert world.connect().edits == edits
    for address, host in feeds if "igmp" in way else ():
        world.report(host, RecordType.TO_INCLUDE, address)
    world.run(15)
    assert bool(world.core.planner.groups) == ("igmp" not in way)


def test_a_filed_group_without_room_is_reported_everywhere_and_served_later(caplog):
    world = World(encoding="exact", flow_budget=14).connect()
    names = [f"f{n}" for n in range(9) if not world.ask(f"f{n}", "h3", "h4").refused]
    with caplog.at_level(logging.WARNING):
        world.core.reload(None, [Group("late", ("h3",), ("h4",), ADDRESS)], world.now)
        world.run()
    reason = "group 'late' does not fit: switch leaf2 has a flow budget of 14, which is full"
    assert (world.status["problems"], world.status["refused"]) == ([reason], {"late": reason})
    assert reason in caplog.text
    assert "closcast_groups_refused 1.0" in metrics(world)
    assert why(world, ADDRESS, "h4", "h3") == f"waiting for room: {reason}"
    assert world.receivers("h4", ADDRESS) == ""
    world.core.requests.remove(names[:1], world.now)
    world.run()
    assert (world.receivers("h4", ADDRESS), world.status["problems"]) == ("h3", [])


def test_a_join_to_a_served_group_waits_for_room_too():
    world = World(encoding="exact", flow_budget=14).connect()
    world.add("g", "h2", "h1", address=ADDRESS)
    names = [f"f{n}" for n in range(9) if not world.ask(f"f{n}", "h3", "h4").refused]
    world.report("h3", RecordType.TO_EXCLUDE, ADDRESS)
    world.run()
    assert world.receivers("h1", ADDRESS) == "h2"
    assert "its IGMP join waits for room" in why(world, ADDRESS, "h1", "h3")
    world.core.requests.remove(names[:1], world.now)
    world.run(0.2)
    assert (world.receivers("h1", ADDRESS), world.status["problems"]) == ("h2 h3", [])


def test_status_names_each_thing_that_waits_until_it_is_served():
    world = World(encoding="exact", flow_budget=15).connect()
    world.add("grown", "h2", "h1", address=ADDRESS)
    names = [f"f{n}" for n in range(9) if not world.ask(f"f{n}", "h3", "h4").refused]
    world.core.reload(None, [Group("filed", ("h3",), ("h4",))], world.now)
    for address in ADDRESS, "239.9.9.1":
        world.report("h3", RecordType.TO_EXCLUDE, address)
    world.run()
    for _ in range(2):
        status = world.status
        assert status["refused"].keys() == {"filed", "grown", "239.9.9.1"}
        assert all("leaf2" in reason for reason in status["refused"].values())
        assert sorted(status["problems"]) == sorted(status["refused"].values())
        assert status["settled"]
        world.restart()
        world.core.filing.expect([Group("filed", ("h3",), ("h4",))])
        world.connect()
    world.core.requests.remove(names, world.now)
    world.run()
    assert (world.status["refused"], world.status["problems"]) == ({}, [])
    assert [world.receivers("h1", to) for to in (ADDRESS, "239.9.9.1")] == ["h2 h3", "h3"]


@pytest.mark.parametrize("encoding", ["auto", "merge"])
@pytest.mark.parametrize("leased_later", [False, True])
def test_a_lease_ends_among_twins_on_full_tables(encoding, leased_later):
    world, rng = World(encoding=encoding, flow_budget=48).connect(), random.Random(0)
    twins = [f"233.54.12.{n}" for n in range(64, 128)]
    leased = twins[37]
    for address in twins:
        lease = 20 if address == leased and not leased_later else None
        world.add(address, "h3 h5", "h1", lease, address=address)
    if leased_later:
        assert world.core.planner.sharers(leased) > 1
        world.add(leased, "h3 h5", "h1", 20, address=leased)
    assert world.core.planner.sharers(twins[0]) > 1
    fillers = [(f"f{n}", f"h{rng.randint(2, 6)}") for n in range(60)]
    assert [world.ask(*filler, "h1", private=True).refused for filler in fillers][-1]
    world.run()
    assert world.receivers("h1", leased) == "h3 h5"
    twins.remove(leased)
    heard = set()
    world.after_write = lambda: heard.update(world.receivers("h1", twin) for twin in twins[30:44])
    world.run(21)
    assert (world.receivers("h1", leased), heard) == ("", {"h3 h5"})
    assert {world.receivers("h1", twin) for twin in twins} == {"h3 h5"}
    assert world.status["problems"] == []


def test_a_group_that_a_failure_silences_is_reported(caplog):
    world = World().connect()
    world.add("g", "h3 h5", "h1")
    with caplog.at_level(logging.WARNING):
        world.set_link("h1", "leaf1", up=False)
        world.run()
    [problem] = world.status["problems"]
    assert "'g' reaches nobody" in problem
    assert problem in caplog.text
    assert "closcast_groups_silenced 1.0" in metrics(world)
    world.set_link("h1", "leaf1", up=True)
    world.run()
    assert world.status["problems"] == []


@pytest.mark.parametrize("encoding", ["auto", "exact"])
def test_a_port_that_joins_a_thousand_groups_gives_way_to_the_others(encoding):
    world = World(encoding=encoding, flow_budget=64).connect()
    for n in range(1000):
        world.report("h3", RecordType.TO_EXCLUDE, f"239.{1 + n // 100}.0.{2 * (n % 100)}")
    settle(world)
    assert len(world.core.planner.refused) > 900
    for n in range(10):
        world.report("h5", RecordType.TO_EXCLUDE, f"239.200.0.{2 * n}")
    settle(world)
    declared = world.add("declared", "h4", "h1", private=True)
    world.run(12)
    assert [world.receivers("h1", f"239.200.0.{2 * n}") for n in range(10)] == ["h5"] * 10
    assert world.receivers("h1", declared) == "h4"
    assert len(world.core.planner.groups) - len(world.core.planner.refused) > 40


@pytest.mark.parametrize("closed", [{"private": True}, {"job": True}])
@pytest.mark.parametrize("early", [False, True])
def test_an_outsider_cannot_join_a_closed_group(closed, early, caplog):
    world = World().connect()
    if early:
        world.report("h5", RecordType.TO_EXCLUDE, ADDRESS)
        world.run()
    with caplog.at_level(logging.WARNING):
        world.add("g", "h1 h3", "h1 h3", address=ADDRESS, **closed)
        world.report("h3", RecordType.TO_EXCLUDE, ADDRESS)
        world.report("h5", RecordType.TO_EXCLUDE, ADDRESS)
        world.report("h6", RecordType.ALLOW, ADDRESS, "h1")
        world.run()
    assert (world.receivers("h1", ADDRESS), world.receivers("h3", ADDRESS)) == ("h3", "h1")
    assert world.status["problems"] == [f"h5, h6 may not join {ADDRESS}: group 'g' is closed"]
    assert "may not join" in caplog.text
    assert "closcast_groups_barring 1.0" in metrics(world)
    assert why(world, ADDRESS, "h1", "h5") == "its IGMP join is refused: the group is closed"


def test_trace_says_what_becomes_of_a_non_senders_packet():
    world = World().connect()
    world.add("g", "h5", "h1 h3", address=ADDRESS)
    assert "h2 is no sender, but" in why(world, ADDRESS, "h2", "h5")
    assert why(world, ADDRESS, "h6", "h5") == "h6 is not a sender of this group"
    assert [world.receivers(host, ADDRESS) for host in ("h2", "h6")] == ["h5", ""]
