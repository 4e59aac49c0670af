"""A user's algorithm or encoding that fails costs the daemon that one group, and says so."""

import logging
import sys

import pytest
from simulated_switches import World

import closcast
from closcast.rules import Output
from closcast.rules.route.encodings import exact
from closcast.trees import default

SPEC = "leafspine:spines=2,leaves=3,hosts=2"
FABRIC = closcast.load_fabric(SPEC)
LEAF1, LEAF2 = FABRIC.index["leaf1"], FABRIC.index["leaf2"]


def throw(error):
    raise error


def edited(route, **changes):
    rule = route.rules[LEAF1][0]._replace(**changes)
    return closcast.Route("mine", {LEAF1: (rule,)}, route.links, 1)


CRASHES = {
    "KeyError: 7": lambda _: throw(KeyError(7)),
    "StopIteration": lambda _: next(iter(())),
    "RefusedError: no": lambda _: throw(closcast.RefusedError("no")),
    "tried to exit": lambda _: sys.exit(3),
}
TREES = {
    "got NoneType": lambda _: None,
    "does not reach leaf2": lambda _: {},
    "TypeError": lambda tree: {float(node): float(link) for node, link in tree.items()},
}
ROUTES = {
    "expected a Route, got dict": lambda route: dict(route.rules),
    "99 is not a switch number": lambda _: closcast.Route("mine", {99: ()}, (), 1),
    "999 is not a link number": lambda route: closcast.Route("mine", route.rules, (999,), 1),
    "None is not a number": lambda route: closcast.Route("mine", route.rules, (), None),
    "expected a Rule": lambda _: closcast.Route("mine", {LEAF1: ("drop",)}, (), 1),
    "3 is not an action": lambda route: edited(route, actions=(3,)),
    "no link on port 77": lambda route: edited(route, actions=(Output(77),)),
    "priority -1": lambda route: edited(route, priority=-1),
}
CASES = [("algorithm", *case) for case in (CRASHES | TREES).items()]
CASES += [("encoding", *case) for case in (CRASHES | ROUTES).items()]


def failing(option, spoil):
    """Options whose function fails on groups for leaf2, while a link is down."""

    def my_algorithm(fabric, root, terminals, load):
        tree = default(fabric, root, terminals, load)
        return spoil(tree) if fabric.down and LEAF2 in terminals else tree

    def my_encoding(request):
        route = exact.route(request)
        is_hit = request.layout.fabric.down and LEAF2 in request.demand.receivers
        return spoil(route) if is_hit else route

    return {option: my_algorithm if option == "algorithm" else my_encoding}


@pytest.mark.parametrize("option, words, spoil", CASES, ids=[f"{o} {w}" for o, w, _ in CASES])
def test_only_its_group_waits_or_is_refused(option, words, spoil, caplog):
    world = World(SPEC, poll=0, flap_hold=0, **failing(option, spoil)).connect()
    for n in range(4):
        world.add(f"hit{n}", "h3", "h1")
        world.add(f"spared{n}", "h5", "h1")
    planner = world.core.planner

    def reached(name):
        return set(world.walk("h1", planner.groups[name].address).received)

    spine = world.spine_of("h1", planner.groups["hit0"].address)
    world.set_link("leaf1", spine, False)
    world.run(1)
    assert all(reached(f"spared{n}") == {"h5"} for n in range(4))
    assert set(world.walk("h1", FABRIC.host_named("h3").ip).received) == {"h3"}
    assert reached("hit0") == set()
    for reason in planner.refused["hit0"], world.ask("late", "h4", "h2").refused["late"]:
        assert f"my_{option}" in reason
        assert words in reason
    world.run(1)
    problems = [problem for problem in world.status["problems"] if words in problem]
    assert all(any(name in problem for problem in problems) for name in ("'hit0'", "'late'"))
    (error,) = [record for record in caplog.records if record.levelno >= logging.ERROR]
    assert words in error.message
    assert bool(error.exc_info) == (words in CRASHES or words == "TypeError")

    world.set_link("leaf1", spine, True)
    world.run(1)
    world.add("late", "h4", "h2")
    assert all(reached(f"hit{n}") == {"h3"} for n in range(4))
    assert world.status["problems"] == []


@pytest.mark.parametrize("option", ["algorithm", "encoding"])
def test_plan_names_the_function_and_the_line(option):
    damaged, group = (
        FABRIC.with_down([len(FABRIC.links) - 1]),
        closcast.Group("g", ("h3",), ("h1",)),
    )
    with pytest.raises(closcast.InputError, match=rf"my_{option} failed at .*py:\d+: KeyError: 7"):
        closcast.plan(damaged, [group], **failing(option, CRASHES["KeyError: 7"]))


def test_static_rules_that_fail_are_an_error_that_names_them():
    def my_rules(layout, switch):
        yield "drop"

    encoding = closcast.Encoding(exact.route, bitmaps=False, static=my_rules)
    with pytest.raises(closcast.InputError, match="my_rules gave no valid rules: expected a Rule"):
        closcast.plan(FABRIC, [], encoding=encoding)


def test_a_branch_that_leads_to_no_member_is_left_out():
    def everywhere(fabric, root, terminals, load):
        return default(fabric, root, [LEAF2, FABRIC.index["leaf3"]], load)

    plan = closcast.plan(FABRIC, [closcast.Group("g", ("h3",), ("h1",))], algorithm=everywhere)
    assert plan.walk("h1", "g").crossings == 4
