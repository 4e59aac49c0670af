"""Groups with a rate or a partner in the core: requests, restarts, IGMP and failures."""

import pytest
from simulated_switches import World

from closcast.controller.hosts.reports import RecordType
from closcast.controller.http import views
from closcast.errors import InputError
from closcast.fabric import Group

ADDRESS = "239.9.9.9"


@pytest.fixture
def world():
    return World("leafspine:spines=2,leaves=3,hosts=2,rate=10Mbit", flap_hold=0).connect()


def test_a_partner_must_be_known_but_may_be_removed(world):
    world.add("feed-a", "h3", "h1")
    with pytest.raises(InputError, match=r"no group 'feed_a'.*'feed-a'"):
        world.ask("b", "h4", "h2", apart_from="feed_a")
    address = world.add("b", "h4", "h2", apart_from="feed-a")
    assert world.core.requests.remove(["feed-a"], world.now).refused == {}
    world.core.requests.join("b", ["h5"], world.now)
    world.run()
    assert (world.receivers("h2", address), world.status["problems"]) == ("h4 h5", [])


def test_a_partner_may_be_a_group_of_the_file_that_is_not_planned_yet(world):
    world.core.reload(None, [Group("a", ("h3",), ("h1",), ADDRESS)], world.now)
    address = world.add("b", "h4", "h2", apart_from="a")
    assert world.spine_of("h1", ADDRESS) != world.spine_of("h2", address)


def test_rates_and_pairs_outlast_a_restart(world):
    world.add("a", "h3", "h1", rate=6e6)
    world.add("b", "h4", "h2", apart_from="a")
    reserved, edits = dict(world.core.planner.reserved), world.edits
    world.restart()
    world.connect()
    assert (world.core.planner.reserved, world.edits) == (reserved, edits)
    shown = [views.group(world.core, name) for name in "ab"]
    assert [(one["rate"], one["apart_from"]) for one in shown] == [(6e6, None), (None, "a")]
    assert "c" in world.ask("c", "h3", "h5", rate=6e6).refused


@pytest.mark.parametrize("address", [ADDRESS, "232.9.9.9"])
@pytest.mark.parametrize("more", [{"rate": 9e6}, {"apart_from": "other"}])
def test_source_filters_hold_within_the_groups_one_reservation_and_its_pair(world, address, more):
    other = world.add("other", "h4", "h2")
    world.add("g", "h3", "h1 h2", address=address, **more)
    world.report("h5", RecordType.ALLOW, address, "h1")
    world.report("h6", RecordType.ALLOW, address, "h2")
    world.run(1)
    for _ in range(2):
        assert [world.receivers(host, address) for host in ("h1", "h2")] == ["h3 h5", "h3 h6"]
        assert set(world.core.planner.reserved.values()) == {more.get("rate")} - {None}
        (spine,) = {world.spine_of(host, address) for host in ("h1", "h2")}
        assert spine != world.spine_of("h2", other) or "rate" in more
        assert world.status["problems"] == []
        world.restart()
        world.connect()
    world.core.requests.remove(["g"], world.now)
    assert not world.core.planner.reserved


@pytest.mark.parametrize("address", [ADDRESS, "232.9.9.9"])
def test_a_feed_with_one_sender_needs_no_further_group_for_its_filters(world, address):
    world.add("g", "h3", "h1", address=address, rate=9e6)
    world.report("h5", RecordType.ALLOW, address, "h1")
    world.report("h6", RecordType.ALLOW, address, "h2")
    world.run(1)
    assert (world.receivers("h1", address), set(world.core.planner.groups)) == ("h3 h5", {"g"})


def test_a_filtered_source_keeps_off_a_group_that_names_its_own_or_status_says_so(world):
    world.add("a", "", "h1 h2", address=ADDRESS)
    world.report("h5", RecordType.ALLOW, ADDRESS, "h1")
    world.report("h3", RecordType.ALLOW, ADDRESS, "h2")
    world.run(1)
    assert world.ask("b", "h4", "h2", apart_from="a", rate=11e6).refused
    world.run()
    assert [world.receivers(host, ADDRESS) for host in ("h1", "h2")] == ["h5", "h3"]
    address = world.add("b", "h4 h6", "h2", apart_from="a")
    for _ in range(2):
        assert [world.receivers(host, ADDRESS) for host in ("h1", "h2")] == ["h5", "h3"]
        assert world.spine_of("h2", address) not in {
            world.spine_of(h, ADDRESS) for h in ("h1", "h2")
        }
        world.restart()
        world.connect()
    world.set_link("leaf1", "spine1", False)
    world.run(1)
    [problem] = world.status["problems"]
    assert problem.startswith("group 'b' shares spine2 with 'igmp:239.9.9.9 from h")
    world.core.requests.remove(["b"], world.now)
    world.run()
    assert (world.receivers("h1", ADDRESS), world.status["problems"]) == ("h5", [])


def test_a_join_that_would_overload_a_link_waits_and_says_why(world):
    world.add("first", "h5", "h1", rate=6e6)
    world.add("second", "h4", "h3", rate=7e6, address=ADDRESS)
    for host in "h5", "h6":
        world.report(host, RecordType.TO_EXCLUDE, ADDRESS)
        world.run(1)
    assert world.receivers("h3", ADDRESS) == "h4 h6"
    [problem] = world.status["problems"]
    assert "needs 7Mbit from leaf3 to h5, and that link has 6Mbit of its 10Mbit" in problem
    assert list(world.status["refused"]) == ["second"]
    world.core.requests.remove(["first"], world.now)
    world.run()
    assert (world.receivers("h3", ADDRESS), world.status["problems"]) == ("h4 h5 h6", [])


@pytest.mark.parametrize("is_mutual", [False, True])
def test_a_pair_that_shares_is_one_problem_and_is_logged_once(world, caplog, is_mutual):
    a, b = world.add("a", "h3", "h1"), world.add("b", "h4", "h2", apart_from="a")
    if is_mutual:
        world.add("a", "h3", "h1", apart_from="b")
    world.set_link("leaf1", "spine1", False)
    world.run(1)
    world.core.requests.join("a", ["h4"], world.now)
    world.run(30)
    [problem] = world.status["problems"]
    assert "shares spine2" in problem
    assert caplog.text.count("shares") == 1
    assert (world.receivers("h1", a), world.receivers("h2", b)) == ("h3 h4", "h4")
    world.set_link("leaf1", "spine1", True)
    world.run(10)
    assert world.spine_of("h1", a) != world.spine_of("h2", b)
    assert world.status["problems"] == []
