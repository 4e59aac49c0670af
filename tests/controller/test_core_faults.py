"""Failures, restarts, drains and switches that take less than they say, in the pure core."""

import random

import pytest
from simulated_switches import World

from closcast.controller.events import Connected, Disconnect, Features, RuleRemoved
from closcast.controller.hosts.reports import RecordType
from closcast.errors import InputError, RefusedError
from closcast.rules.model.table import GroupEntry, Rule, RuleTable, SetSourceMac

ADDRESS = "239.9.9.9"


@pytest.fixture
def world():
    world = World(encoding="exact").connect()
    world.add("g", "h3 h5", "h1", address=ADDRESS)
    return world


def watch(world):
    """Who hears h1 after each write, from now on."""
    heard = set()
    world.after_write = lambda: heard.add(world.receivers("h1", ADDRESS))
    return heard


def test_a_failed_link_is_planned_around_and_other_groups_lose_nothing(world):
    spine = world.spine_of("h1", ADDRESS)
    local = world.add("local", "h2", "h1")
    heard = set()
    world.after_write = lambda: heard.add(world.receivers("h1", local))
    world.set_link("leaf2", spine, up=False)
    world.run()
    assert heard == {"h2"}
    assert world.receivers("h1", ADDRESS) == "h3 h5"
    assert all(world.receivers(host, world.host("h3").ip) == "h3" for host in ("h1", "h5"))
    assert [link["state"] for link in world.status["links"]] == ["down"]


def test_receivers_that_are_cut_off_are_reported_and_the_rest_served(world):
    for up, heard, cut_off in (False, "h5", {"g": ["h3"]}), (True, "h3 h5", {}):
        world.set_link("leaf2", "spine1", up)
        world.set_link("leaf2", "spine2", up)
        world.run()
        assert (world.receivers("h1", ADDRESS), world.status["unreachable"]) == (heard, cut_off)


def test_a_flapping_link_is_held_down_until_it_calms(world):
    states = []
    for _ in range(5):
        for up in False, True:
            world.set_link("leaf1", "spine1", up)
            world.run(0.1)
        states.append([link["state"] for link in world.status["links"]])
    assert states == [[], *[["damped"]] * 4]
    world.run(3)
    assert world.status["links"]
    world.run(10)
    assert not world.status["links"]


def test_a_switch_that_loses_only_its_controller_costs_no_packet(world):
    heard = watch(world)
    spine = world.spine_of("h1", ADDRESS)
    world.disconnect(spine)
    world.run(1)
    assert world.spine_of("h1", ADDRESS) != spine
    world.connect(spine)
    world.disconnect("leaf2")
    world.run(5)
    world.connect("leaf2")
    assert heard == {"h3 h5"}
    assert world.status["ready"]


def test_a_request_waits_for_a_switch_that_is_away_until_it_counts_as_failed(world):
    world.disconnect("leaf2")
    request = world.ask("late", "h4 h6", "h1")
    world.run(9)
    assert not world.core.requests.is_done(request)
    world.run(2)
    assert world.core.requests.is_done(request)
    assert world.status["unreachable"] == {"g": ["h3"], "late": ["h4"]}
    world.switches["leaf2"].table = RuleTable()
    world.connect("leaf2")
    assert world.receivers("h1", ADDRESS) == "h3 h5"
    assert world.is_in_step()


def test_a_switch_whose_links_are_down_too_is_not_waited_for(world):
    world.disconnect("leaf2")
    world.set_link("leaf2", "spine1", up=False)
    world.set_link("leaf2", "spine2", up=False)
    world.run(0.5)
    assert (world.status["settled"], world.status["ready"]) == (True, False)
    world.restart()
    world.connect(*world.switches.keys() - {"leaf2"})
    assert world.status["settled"]


@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_switch_that_never_answers_is_dropped(world, from_the_start):
    world.switches["leaf2"].hung = True
    if from_the_start:
        world.restart()
        world.connect()
    request = world.core.requests.join("g", ["h4", "h6"], world.now)
    world.run(45)
    assert world.core.requests.is_done(request)
    assert world.receivers("h1", ADDRESS) == "h5 h6"


def test_a_switch_too_small_to_plan_for_spoils_neither_the_rest_nor_a_restart():
    world = World()
    world.switches["spine1"].size = 2
    world.switches["spine1"].features = Features(flow_budget=2)
    world.switches["spine2"].features = Features(flow_budget=30)
    for _ in range(2):
        world.connect().add("g", "h3 h5", "h1", address=ADDRESS)
        assert world.spine_of("h1", ADDRESS) == "spine2"
        assert world.core.planner.flow_budget("spine2") == 30
        assert any("spine1 takes too little" in text for text in world.status["problems"])
        world.restart()


def test_an_outage_of_the_control_network_changes_nothing(world):
    edits = world.edits
    for name in world.switches:
        world.disconnect(name)
        world.step()
    world.run(60)
    for name in world.switches:
        world.connect(name).run(5)
    assert world.edits == edits
    assert world.status["ready"]


@pytest.mark.parametrize("encoding", ["exact", "prefix", "bitmap", "merge", "auto"])
def test_a_restart_sends_no_rule(encoding):
    world = World("fattree:k=4", encoding=encoding, flow_budget=60)
    for switch in world.switches.values():
        switch.features = Features(flow_budget=50, group_budget=20, tables=8)
    world.connect()
    rng = random.Random(0)
    for number in range(12):
        world.add(f"g{number}", " ".join(f"h{n}" for n in rng.sample(range(1, 17), 3)), "h1")
    world.report("h9", RecordType.ALLOW, ADDRESS, "h1")
    world.set_link("leaf1", "agg1", up=False)
    world.run()
    world.core.drain("core4")
    world.run()
    edits = world.edits
    world.restart()
    for name in world.switches:
        world.connect(name).run(0.5)
    assert world.edits == edits
    assert world.status["ready"]
    assert world.status["drained"] == ["core4"]
    assert world.walk("h1", ADDRESS).received["h9"] == 1


@pytest.mark.parametrize("encoding", ["exact", "bitmap"])
def test_a_kill_at_any_moment_of_a_move_loses_nothing(encoding):
    for moment in range(0, 45, 3):
        world = World(encoding=encoding, seed=moment).connect()
        world.add("g", "h3 h5", "h1", address=ADDRESS)
        heard = watch(world)
        spine = world.spine_of("h1", ADDRESS)
        world.core.drain(spine)
        for _ in range(moment + 1):
            world.step()
            world.now += 0.02
        world.restart()
        world.connect()
        assert heard == {"h3 h5"}, moment
        assert world.spine_of("h1", ADDRESS) != spine
        assert world.is_in_step()
        assert not world.saved["steps"]


def test_a_drain_is_lossless_or_refused(world):
    heard = watch(world)
    spine = world.spine_of("h1", ADDRESS)
    world.core.drain(spine)
    world.run()
    other = world.spine_of("h1", ADDRESS)
    assert other != spine
    for target in "leaf2", f"{other}-leaf2":
        with pytest.raises(RefusedError, match="h3"):
            world.core.drain(target)
    with pytest.raises(InputError, match="is not drained"):
        world.core.undrain(other)
    world.core.undrain(spine)
    world.core.drain(f"{other}-leaf2")
    world.run()
    world.core.undrain(f"leaf2-{other}")
    world.run()
    assert heard == {"h3 h5"}
    assert not world.status["links"]


def test_rules_that_someone_removes_or_changes_are_restored(world):
    leaf = world.switches["leaf2"]
    key, _ = leaf.table.rules.popitem()
    world.core.handle(RuleRemoved(leaf.dpid, key), world.now)
    world.run(0.3)
    assert world.is_in_step()
    leaf.table.put(leaf.table.rules[key]._replace(actions=()))
    leaf.table.put(GroupEntry(99, ()))
    world.run(15)
    assert world.is_in_step()


def test_a_full_table_refuses_the_newcomer_and_spares_the_others(world):
    heard = watch(world)
    leaf = world.switches["leaf2"]
    leaf.size = len(leaf.table.rules)
    requests = [world.ask(f"heavy{n}", "h4", "h1", weight=100) for n in range(16)]
    world.run()
    assert all(map(world.core.requests.is_done, requests))
    assert "leaf2" in requests[-1].refused["heavy15"]
    accepted = {"g", *(f"heavy{n}" for n, one in enumerate(requests) if not one.refused)}
    assert world.core.planner.groups.keys() == world.saved["declared"].keys() == accepted
    assert not world.core.planner.refused
    assert world.core.planner.flow_budget("leaf2") == leaf.size
    assert heard == {"h3 h5"}
    assert world.is_in_step()


def rewrites(entry):
    actions = entry.actions if isinstance(entry, Rule) else sum(entry.buckets, ())
    return any(isinstance(action, SetSourceMac) for action in actions)


@pytest.mark.parametrize(
    ("lack", "refuses"),
    [
        ("groups", lambda entry: isinstance(entry, GroupEntry)),
        ("tables", lambda entry: isinstance(entry, Rule) and (entry.table or entry.goto)),
        ("set_field", rewrites),
    ],
)
def test_a_switch_that_lacks_a_feature_gets_rules_without_it(lack, refuses):
    world = World(encoding="bitmap")
    for switch in world.switches.values():
        switch.objection = lambda entry: ("refused", lack) if refuses(entry) else None
    world.connect().add("g", "h3 h5", "h1", address=ADDRESS)
    assert world.core.trouble.rejections
    assert world.receivers("h1", ADDRESS) == "h3 h5"
    assert world.is_in_step()
    assert world.status["ready"]


def test_a_switch_that_refuses_everything_is_planned_around():
    world = World()
    world.switches["spine1"].objection = lambda entry: ("EPERM", None)
    world.connect().add("g", "h3 h5", "h1", address=ADDRESS)
    assert world.spine_of("h1", ADDRESS) == "spine2"
    assert "spine1 keeps rejecting rules (EPERM)" in world.status["problems"][0]
    world.switches["spine1"].objection = None
    world.run(31)
    world.connect("spine1")
    assert world.status["ready"]
    assert not world.status["problems"]


def test_a_switch_outside_the_fabric_is_refused(world):
    world.core.handle(Connected(999, Features(), {}), world.now)
    assert world.core.advance(world.now).messages == [Disconnect(999)]
    assert "dpid 999" in world.status["problems"][0]


def test_a_dry_run_writes_nothing():
    world = World(dry_run=True).connect()
    world.run(200)
    assert world.edits == 0
    assert not any(world.frames.values())


@pytest.mark.parametrize("seed", range(5))
def test_after_any_mix_of_trouble_every_member_is_served(seed):
    rng = random.Random(seed)
    encoding = ["auto", "bitmap", "merge", "prefix", "exact"][seed % 5]
    world = World("fattree:k=4", seed=seed, encoding=encoding, flow_budget=60).connect()
    hosts = [host.name for host in world.fabric.hosts]
    cables = [(link.a, link.b) for link in world.fabric.links if link.a not in hosts]
    members = {f"239.7.7.{number}": set() for number in range(4)}
    for address in members:
        world.add(address, "", address=address)
    for _ in range(40):
        address, host = rng.choice(list(members)), rng.choice(hosts)
        switch = world.switches[rng.choice(list(world.switches))]
        match rng.randrange(8):
            case 0 | 1 | 2:
                world.core.requests.join(address, [host], world.now)
                members[address].add(host)
            case 3:
                world.core.requests.leave(address, [host], world.now)
                members[address].discard(host)
            case 4 | 5:
                world.set_link(*rng.choice(cables), up=rng.random() < 0.3)
            case 6 if switch.connected:
                world.disconnect(switch.name)
                switch.table = RuleTable()
            case 7:
                world.restart()
                world.connect(*rng.sample(list(world.switches), rng.choice([19, 20])))
        for _ in range(rng.randint(1, 30)):
            world.step()
            world.now += rng.choice([0.001, 0.02, 0.2])
        assert all(len(one.table.rules) <= 60 for one in world.switches.values())
    for cable in cables:
        world.set_link(*cable, up=True)
    for switch in world.switches.values():
        if not switch.connected:
            world.connect(switch.name)
    world.run(10)
    assert world.status["ready"]
    assert world.is_in_step()
    for address, receivers in members.items():
        for sender in rng.sample(hosts, 3):
            copies = world.walk(sender, address).received
            assert all(copies[host] == 1 for host in receivers - {sender})
