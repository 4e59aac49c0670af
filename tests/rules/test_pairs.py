"""The A and B copies of a feed share no link between switches, and no switch above the leaves."""

import pytest
from rules.rig import Rig, hosts
from trials.promises import common_ground

from closcast import Group, InputError, RefusedError, load_fabric, plan
from closcast.rules.walk import Walker

A = Group("a", hosts(3, 5), hosts(1))
B = Group("b", hosts(4, 6), hosts(2), apart_from="a")


def leaf_spine(spines):
    return load_fabric(f"leafspine:spines={spines},leaves=3,hosts=2")


def shared(rig):
    return common_ground(Walker(rig.planner.fabric, rig.installed), *map(rig.wanted.get, "ab"))


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap", "prefix", "header"])
@pytest.mark.parametrize("spec", ["fattree:k=4", "leafspine:spines=2,leaves=8,hosts=2"])
@pytest.mark.parametrize("senders", [hosts(1), None])
def test_a_pair_is_planned_apart(encoding, spec, senders):
    members = hosts(2, 3, 9, 16)
    pair = Group("a", members, senders), Group("b", members, senders, apart_from="a")
    rig = Rig(load_fabric(spec), pair, encoding=encoding)
    rig.check_all_served()
    assert not shared(rig)


def test_a_pair_stays_apart_through_every_single_failure_and_drain():
    rig = Rig(leaf_spine(3), [A, B], watched=False)
    for link in (x for x, ends in enumerate(rig.planner.fabric.ends) if max(ends) < 6):
        for change in {"failed": [link]}, {"drained": [link]}, {}:
            rig.rest(rig.set_down(**change))
            assert not shared(rig)
            rig.check_all_served()


def test_a_group_in_a_block_is_taken_out_when_another_names_it():
    rig = Rig(leaf_spine(2), flow_budget=45)
    rig.rest(rig.put(A, *(Group(f"twin{n}", A.receivers, A.senders) for n in range(63))))
    assert rig.planner.sharers("a") > 1
    assert not rig.put(B).refused
    assert not shared(rig)
    assert rig.rest() and rig.planner.sharers("a") == 1


def test_a_group_that_cannot_be_kept_apart_is_refused():
    rig = Rig(leaf_spine(1), [A])
    assert rig.put(B).refused == {"b": "group 'b' cannot be kept apart from 'a': both need spine1"}
    assert list(plan(leaf_spine(1), [A, B]).refused) == ["a"]


def test_both_are_served_while_a_failure_leaves_one_way_and_part_again_after_it():
    rig = Rig(leaf_spine(2), watched=False)
    rig.put(A, B)
    rig.rest(rig.set_down("leaf1-spine1"))
    rig.check_all_served()
    assert rig.planner.together["a"] == "group 'a' shares spine2 with 'b'"
    rig.restart()
    rig.watched = True
    rig.rest(rig.set_down())
    assert not (shared(rig) or rig.planner.together)


def test_a_pair_that_arrives_during_a_failure_is_served():
    rig = Rig(leaf_spine(2))
    rig.set_down("leaf1-spine1")
    assert not rig.put(A, B).refused
    assert rig.planner.together.keys() == {"a", "b"}


def test_a_drain_that_would_bring_a_pair_together_is_refused():
    rig = Rig(leaf_spine(2), [A, B])
    with pytest.raises(RefusedError, match="cannot be kept apart"):
        rig.set_down(drained="leaf1-spine1")
    assert not shared(rig)


def test_the_first_of_a_pair_moves_if_it_has_the_second_s_only_way():
    for cut in "spine1", "spine2":
        rig = Rig(leaf_spine(2).with_down(()), [Group("a", hosts(3), hosts(1))])
        rig.rest(rig.set_down(f"leaf3-{cut}"))
        assert not rig.put(B).refused
        assert not shared(rig)


def test_a_rival_that_does_not_exist_is_an_error():
    with pytest.raises(InputError, match="there is no group 'a'"):
        plan(leaf_spine(2), [B])
