"""The daemon serves a host with several links on the one that its bond uses."""

import random

import pytest
from simulated_switches import World

from closcast.errors import RefusedError
from closcast.fabric import Fabric, Link, load_fabric
from closcast.fabric.identifiers import DAEMON_MAC
from closcast.rules.model.table import ARP, CONTROLLER, Output

PLAIN = load_fabric("leafspine:spines=2,leaves=3,hosts=1")
FABRIC = Fabric(
    PLAIN.switches,
    PLAIN.hosts,
    [*PLAIN.links, Link("h1", 1, "leaf2", 9), Link("h1", 2, "leaf3", 9)],
)
LINKS = [link for _, link in FABRIC.adjacent[FABRIC.index["h1"]]]


def start(kind=World, **settings):
    world = kind(FABRIC, **settings).connect()
    world.address = world.add("g", "h1 h3", "h1 h3")
    move(world, 0, announce=False)
    return world


def move(world, place, announce=True):
    world.passed_over = set(LINKS) - {LINKS[place]}
    if announce:
        world.arp("h1", world.host("h1").ip)


def is_served(world):
    ends = [("h1", "h3"), ("h3", "h1")]
    return all(
        world.receivers(sender, address) == receiver
        for sender, receiver in ends
        for address in (world.address, world.host(receiver).ip)
    )


def a_second_passes(world):
    world.carry({}, 0.8)
    world.run()


@pytest.mark.parametrize("encoding", ["exact", "bitmap"])
def test_a_bond_stays_on_its_second_link_when_the_first_returns(encoding):
    world = start(encoding=encoding, poll=0)
    world.set_link("h1", "leaf1", False)
    move(world, 1, announce=False)
    world.run()
    assert is_served(world)
    world.set_link("h1", "leaf1", True)
    world.run(3)
    assert is_served(world)
    assert (world.status["links"], world.status["problems"]) == ([], [])
    edits = world.edits
    world.restart()
    world.connect().run(3)
    assert is_served(world) and world.edits == edits


@pytest.mark.parametrize(("announce", "poll"), [(True, 0), (False, 5)])
def test_a_bond_that_moves_by_itself_is_followed_within_a_second(announce, poll):
    world = start(poll=poll)
    for place in 2, 1, 0, 1:
        move(world, place, announce)
        assert not is_served(world)
        world.carry({}, 1, step=0.01)
        assert is_served(world)
        world.run()


def test_on_shared_switches_its_igmp_tells():
    world = start(multicast_only=True)
    move(world, 1, announce=False)
    world.report("h1", 2, "239.1.1.1")
    a_second_passes(world)
    assert world.receivers("h3", world.address) == "h1"
    world.restart()
    move(world, 0, announce=False)
    world.connect()
    assert world.receivers("h3", world.address) == "h1"


def test_a_move_while_the_daemon_is_away_is_found():
    world = start(poll=0)
    for place in 2, 0:
        world.restart()
        move(world, place)
        world.connect()
        a_second_passes(world)
        assert is_served(world)


def test_relayed_arp_goes_to_the_link_in_use():
    world = start(poll=0)
    move(world, 1)
    a_second_passes(world)
    world.arp("h3", world.host("h1").ip)
    sent = world.core.advance(world.now).messages
    assert [(each.dpid, each.port) for each in sent] == [(world.switches["leaf2"].dpid, 9)]


def test_neither_a_host_that_answers_everywhere_nor_a_stranger_moves_anything(caplog):
    class Everywhere(World):
        def _bond_hears(self, node, link, question):
            self._arrive(node, link, self._answer_of(node, question))

    caplog.set_level("INFO", "closcast")
    for kind in Everywhere, World:
        world = start(kind)
        move(world, 1, announce=False)
        world.arp("h1", "10.9.9.9", ip="0.0.0.0", mac="06:00:00:00:00:01")
        move(world, 0, announce=False)
        world.carry({}, 3)
        assert "the bond of h1" not in caplog.text
    move(world, 1)
    a_second_passes(world)
    assert "the bond of h1 is now on leaf2:9" in caplog.text


def test_an_answer_is_trapped_where_other_arp_passes_the_daemon_by():
    rules = start().switches["leaf1"].table.rules.values()
    top = max((rule for rule in rules if rule.match.eth_type == ARP), key=lambda r: r.priority)
    assert any(rule.match.eth_type == ARP and rule.match.in_port for rule in rules)
    assert (top.match.eth_dst.value, top.actions) == (DAEMON_MAC, (Output(CONTROLLER),))


def test_a_flapping_link_is_not_held_down_under_a_bond():
    world = start()
    for up in (False, True) * 4:
        world.set_link("h1", "leaf1", up)
        world.run()
    assert is_served(world)


def test_draining_a_bonds_link_says_what_to_do_and_cuts_nobody_off():
    world = start()
    for target in "h1-leaf1", "leaf1":
        with pytest.raises(RefusedError, match=r"active_slave .* on h1, the one to leaf2:9$"):
            world.core.drain(target)
    with pytest.raises(RefusedError, match="would cut off h2"):
        world.core.drain("leaf2")
    move(world, 1)
    a_second_passes(world)
    world.core.drain("leaf1")
    world.run()
    assert is_served(world) and not world.status["problems"]

    move(world, 0)
    a_second_passes(world)
    assert is_served(world)
    [problem] = world.status["problems"]
    assert problem == "leaf1 is drained, but stays in use: the bond of h1 has moved there"
    move(world, 2)
    a_second_passes(world)
    assert is_served(world) and not world.status["problems"]
    assert set(FABRIC.ports[FABRIC.index["leaf1"]].values()) <= world.core.planner.fabric.down


@pytest.mark.parametrize("lost", ["daemon", "uplinks"])
def test_a_bond_on_a_link_that_leads_nowhere_is_a_problem(lost):
    world = start(switch_timeout=1)
    if lost == "daemon":
        world.disconnect("leaf1")
    for spine in ("spine1", "spine2") * (lost == "uplinks"):
        world.set_link("leaf1", spine, False)
    world.run(2)
    assert any(problem.startswith("h1 may be cut off") for problem in world.status["problems"])
    move(world, 1, announce=False)
    a_second_passes(world)
    assert is_served(world)
    assert not any("h1 may" in problem for problem in world.status["problems"])


@pytest.mark.parametrize("seed", range(6))
def test_any_failures_moves_and_restarts_end_with_the_host_served(seed):
    chance, world = random.Random(seed), start(seed=seed)
    for _ in range(12):
        if is_away := chance.random() < 0.2:
            world.restart()
        for _ in range(chance.randint(1, 3)):
            place = chance.randrange(3)
            world.set_down({n for n in LINKS if n != LINKS[place] and chance.random() < 0.3})
            move(world, place, announce=chance.random() < 0.5)
            for _ in range(chance.randrange(20)):
                world.step()
        if is_away:
            world.connect()
        a_second_passes(world)
        assert is_served(world)
