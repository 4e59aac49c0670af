"""Groups in the pure core: requests, IGMP, the groups file, leases, weights and `trace`."""

import pytest
from simulated_switches import World

from closcast.controller.groups.declarations import Declaration
from closcast.controller.hosts.reports import RecordType
from closcast.controller.http import views
from closcast.controller.http.trace import trace
from closcast.errors import InputError
from closcast.fabric import Group, load_fabric

ADDRESS = "239.9.9.9"


@pytest.fixture
def world():
    return World().connect()


def test_a_request_is_saved_before_it_is_sent_and_done_only_when_confirmed(world):
    request = world.ask("g", "h3 h5", "h1", address=ADDRESS)
    world.step()
    assert "g" in world.saved["declared"]
    while world.receivers("h1", ADDRESS) != "h3 h5":
        assert not world.core.requests.is_done(request)
        world.now += 0.01
        world.step()
    world.run()
    assert world.core.requests.is_done(request)


def test_a_change_and_its_undo_leave_the_old_tables(world):
    before = {name: switch.table.copy() for name, switch in world.switches.items()}
    address = world.add("g", "h3", "h1")
    world.core.requests.join("g", ["h6", "h3"], world.now)
    world.run()
    assert world.receivers("h1", address) == "h3 h6"
    world.core.requests.leave("g", ["h3"], world.now)
    world.run()
    assert world.receivers("h1", address) == "h6"
    world.core.requests.remove(["g"], world.now)
    world.run()
    assert {name: switch.table for name, switch in world.switches.items()} == before
    assert not world.saved["declared"]
    assert not world.saved["placed"]


@pytest.mark.parametrize(
    ("name", "address", "message"),
    [
        ("other", ADDRESS, "is taken by group 'g'"),
        ("g", "239.9.9.8", "has the address 239.9.9.9"),
        ("igmp:239.1.1.1", None, "reserved"),
    ],
)
def test_a_clash_is_refused_and_changes_nothing(world, name, address, message):
    world.add("g", "h3", address=ADDRESS)
    with pytest.raises(InputError, match=message):
        world.ask(name, "h4", address=address)
    world.run()
    assert world.receivers("h1", ADDRESS) == "h3"


def test_a_lease_lasts_while_it_is_renewed_and_gets_a_new_term_after_a_restart(world):
    address = world.add("job", "h3", lease=5)
    for _ in range(3):
        world.run(4)
        assert world.core.requests.renew(["job", "gone"], world.now) == ["gone"]
    world.now += 100
    world.restart()
    world.connect().run(4)
    assert world.receivers("h1", address) == "h3"
    world.run(2)
    assert world.receivers("h1", address) == ""


@pytest.mark.parametrize("encoding", ["exact", "prefix", "bitmap", "merge", "auto"])
def test_source_filters_hold_under_each_encoding(encoding):
    world = World(encoding=encoding).connect()
    world.report("h3", RecordType.TO_EXCLUDE, ADDRESS)
    world.report("h4", RecordType.ALLOW, ADDRESS, "h1")
    world.report("h5", RecordType.TO_EXCLUDE, ADDRESS, "h2")
    world.run()
    heard = [world.receivers(sender, ADDRESS) for sender in ("h1", "h2", "h6")]
    assert heard == ["h3 h4 h5", "h3", "h3 h5"]
    for host in "h3", "h4", "h5":
        world.report(host, RecordType.TO_INCLUDE, ADDRESS)
    world.run(3)
    assert not world.core.planner.groups
    assert not world.saved["members"]
    assert world.is_in_step()


def test_igmp_adds_to_a_declared_group_and_never_takes_from_it(world):
    world.add("g", "h3", "h1", address=ADDRESS)
    edits = world.edits
    world.report("h3", RecordType.TO_EXCLUDE, ADDRESS)
    world.report("h3", RecordType.TO_INCLUDE, ADDRESS)
    world.run(3)
    assert world.edits == edits
    world.report("h5", RecordType.TO_EXCLUDE, ADDRESS)
    world.run()
    assert world.receivers("h1", ADDRESS) == "h3 h5"


@pytest.mark.parametrize("encoding", ["exact", "bitmap"])
def test_members_lose_nothing_when_their_address_is_declared(encoding):
    world = World(encoding=encoding).connect()
    world.report("h5", RecordType.TO_EXCLUDE, ADDRESS)
    world.run()
    heard = []
    world.after_write = lambda: heard.append(world.walk("h1", ADDRESS).received["h5"])
    world.add("g", "h3", address=ADDRESS)
    assert set(heard) == {1}
    assert list(world.core.planner.groups) == ["g"]
    assert world.receivers("h1", ADDRESS) == "h3 h5"


def test_hosts_hear_queries_but_no_reports(world):
    assert all(any(frame[23] == 2 for frame in frames) for frames in world.frames.values())
    for frames in world.frames.values():
        frames.clear()
    world.report("h3", RecordType.TO_EXCLUDE, ADDRESS)
    world.report("h3", RecordType.TO_EXCLUDE, "224.0.0.251")
    world.run()
    assert not any(world.frames.values())
    assert list(world.core.planner.groups) == [f"igmp:{ADDRESS}"]


def test_a_reload_changes_only_what_came_from_the_file(world):
    kept, changed = Group("kept", ("h3",)), Group("changed", ("h3",))
    world.core.reload(world.fabric, [kept, changed, Group("gone", ("h3",))], world.now)
    world.add("api", "h4")
    world.core.requests.join("kept", ["h6"], world.now)
    world.core.reload(world.fabric, [kept, Group("changed", ("h5",))], world.now)
    world.run()
    groups = world.core.planner.groups
    heard = {name: world.receivers("h1", group.address) for name, group in groups.items()}
    assert heard == {"kept": "h3 h6", "changed": "h5", "api": "h4"}
    edits = world.edits
    world.core.reload(world.fabric, [kept, Group("changed", ("h5",))], world.now)
    with pytest.raises(InputError, match="'api' was added through the API"):
        world.core.reload(load_fabric("fattree:k=4"), [Group("api", ("h2",))], world.now)
    world.run()
    assert world.edits == edits


def test_a_large_reload_lets_a_repair_in_between(world):
    address = world.add("g", "h3", "h1")
    world.core.reload(world.fabric, [Group(f"f{n}", ("h5",), ("h6",)) for n in range(1000)], 0)
    world.step()
    world.set_link("leaf2", world.spine_of("h1", address), up=False)
    while world.receivers("h1", address) != "h3":
        world.now += 0.01
        world.step()
    assert len(world.core.planner.groups) < 1000
    world.run(1)
    assert len(world.core.planner.groups) == 1001
    assert world.status["ready"]


def test_without_a_state_file_a_restart_on_the_same_groups_file_sends_nothing():
    world, edits = World(), []
    for _ in range(2):
        world.saved = {}
        world.restart()
        world.core.filing.expect([Group(f"f{n}", (f"h{n % 6 + 1}",)) for n in range(300)])
        edits.append(world.connect().edits)
    assert edits[0] == edits[1] > 300


def full_world():
    world = World(encoding="exact", flow_budget=14).connect()
    world.report("h3", RecordType.TO_EXCLUDE, ADDRESS)
    world.run()
    names = (f"filler{n}" for n in range(20))
    refused = next(name for name in names if world.ask(name, "h3", "h4").refused)
    assert refused != "filler0"
    world.run()
    return world


def test_a_member_that_does_not_fit_is_served_once_there_is_room():
    world = full_world()
    world.report("h4", RecordType.TO_EXCLUDE, "239.9.9.8")
    world.run()
    assert "leaf2" in world.status["refused"]["239.9.9.8"]
    world.core.requests.remove(list(world.core.catalog.declared), world.now)
    world.run(6)
    assert world.receivers("h1", "239.9.9.8") == "h4"
    assert not world.status["refused"]


def test_metrics_count_the_groups_that_status_has_no_room_to_list(monkeypatch):
    monkeypatch.setattr(views, "_MOST_LISTED", 0)
    world = full_world()
    world.report("h4", RecordType.TO_EXCLUDE, "239.9.9.8")
    world.run()
    assert not world.status["refused"]
    assert "closcast_groups_refused 1.0" in world.metrics
    world = World().connect()
    world.core.requests.add([Declaration(Group("g", ("h3", "h5"), ("h1",)))], world.now)
    for is_up in False, True:
        world.set_link("h3", "leaf2", up=is_up)
        world.run(1)
        assert not world.status["unreachable"]
        assert f"closcast_groups_cut_off {float(not is_up)}" in world.metrics


def test_a_source_filter_that_does_not_fit_is_left_to_the_host():
    world = full_world()
    world.report("h4", RecordType.ALLOW, ADDRESS, "h1")
    world.run()
    heard = set()
    world.after_write = lambda: heard.add(world.receivers("h1", ADDRESS))
    world.report("h5", RecordType.TO_EXCLUDE, ADDRESS)
    world.run()
    assert world.receivers("h2", ADDRESS) == "h3 h4 h5"
    assert heard <= {"h3 h4", "h3 h4 h5"}


def test_hosts_that_leave_the_fabric_file_return_to_their_groups(world):
    both, theirs = world.add("both", "h3 h5", "h1"), world.add("theirs", "h1", "h6")
    whole = world.fabric
    links = [link for link in whole.links if {link.a, link.b}.isdisjoint({"h5", "h6"})]
    world.core.reload(type(whole)(whole.switches, whole.hosts[:4], links), [], world.now)
    world.run()
    assert (world.receivers("h1", both), world.receivers("h6", theirs)) == ("h3", "")
    world.core.reload(whole, [], world.now)
    world.run()
    assert (world.receivers("h1", both), world.receivers("h6", theirs)) == ("h3 h5", "h1")


@pytest.mark.parametrize("budget", [45, 47, 49])
def test_a_heavy_group_earns_the_entries_that_shorten_its_way(budget):
    world = World("leafspine:spines=2,leaves=3,hosts=4", poll=1, flow_budget=budget).connect()
    members = {f"g{a}-{b}": f"h{a} h{b}" for a in range(2, 5) for b in range(5, 13)}
    addresses = {name: world.add(name, hosts, "h1") for name, hosts in members.items()}

    def crossings(name):
        return world.walk("h1", addresses[name]).crossings

    heavy = max(members, key=crossings)
    assert crossings(heavy) == 6
    world.carry({("h1", addresses[heavy]): 5e6}, 10)
    assert crossings(heavy) == 5


def test_trace_says_why_each_host_does_or_does_not_receive():
    world = World(encoding="exact").connect()
    world.add("g", "h3 h6", "h1 h2", address=ADDRESS)
    world.report("h4", RecordType.TO_EXCLUDE, ADDRESS)
    world.report("h5", RecordType.ALLOW, ADDRESS, "h2")
    world.set_link("h6", "leaf3", up=False)
    world.run()
    result = trace(world.core, ADDRESS, "h1")
    assert [(verdict["copies"], verdict["why"]) for verdict in result["hosts"]] == [
        (0, "the sender"),
        (0, "not a member"),
        (1, "a receiver"),
        (1, "joined by IGMP"),
        (0, "its IGMP filter leaves out h1"),
        (0, "cut off: the link h6:0-leaf3:2 is down"),
    ]
    last = result["hops"][-1]
    assert (last["switch"], last["to"]) == ("leaf2", ["h3", "h4"])
    assert f"nw_dst={ADDRESS}" in last["rules"][0]


def test_removing_a_source_specific_group_keeps_the_members_of_its_address(world):
    world.add("one", "h3", "h1", address=ADDRESS, source_specific=True)
    world.report("h5", RecordType.TO_EXCLUDE, ADDRESS)
    world.run()
    world.core.requests.remove(["one"], world.now)
    world.run()
    assert [world.receivers(sender, ADDRESS) for sender in ("h1", "h2")] == ["h5", "h5"]


@pytest.mark.parametrize("encoding", ["exact", "bitmap", "auto"])
def test_removing_a_declared_group_keeps_serving_those_who_joined_it(encoding):
    world = World(encoding=encoding).connect()
    world.add("g", "h3 h4", "h1", address=ADDRESS)
    for host in "h4", "h5":
        world.report(host, RecordType.TO_EXCLUDE, ADDRESS)
    world.run()
    heard = set()
    world.after_write = lambda: heard.add(world.receivers("h1", ADDRESS))
    world.core.requests.remove(["g"], world.now)
    world.run()
    assert heard <= {"h3 h4 h5", "h4 h5"}
    world.restart()
    world.connect()
    assert [world.receivers(sender, ADDRESS) for sender in ("h1", "h6")] == ["h4 h5", "h4 h5"]
    assert list(world.core.planner.groups) == [f"igmp:{ADDRESS}"]


@pytest.mark.parametrize("closed", [{"private": True}, {"job": True}])
def test_removing_a_closed_group_opens_it_to_nobody(world, closed):
    world.add("g", "h3", "h1", address=ADDRESS, **closed)
    for host in "h3", "h5":
        world.report(host, RecordType.TO_EXCLUDE, ADDRESS)
    world.run()
    heard = set()
    world.after_write = lambda: heard.add(world.receivers("h1", ADDRESS))
    world.core.requests.remove(["g"], world.now)
    world.run()
    world.restart()
    world.connect()
    assert heard <= {"h3", ""}
    assert (world.receivers("h1", ADDRESS), world.status["groups"]) == ("", 0)
    assert world.status["problems"] == []


def test_a_full_daemon_still_replaces_a_group(world, monkeypatch):
    monkeypatch.setattr("closcast.controller.groups.requests.MAX_GROUPS", 1)
    address = world.add("only", "h3")
    world.add("only", "h4")
    assert world.receivers("h1", address) == "h4"
    with pytest.raises(InputError, match="at most 1 groups"):
        world.ask("another", "h3")
