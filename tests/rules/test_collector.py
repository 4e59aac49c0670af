"""A large plan is hidden from the cycle collector, but only for as long as it lives."""

import gc

import pytest

from closcast import Group, InputError, load_fabric, plan
from closcast.rules.plan import collector

FABRIC = load_fabric("fattree:k=4")
GROUPS = [Group("g", ("h2", "h9"), ("h1",))]


def test_a_small_plan_and_a_failed_one_leave_the_collector_as_it_was():
    frozen, result = gc.get_freeze_count(), plan(FABRIC, GROUPS)
    with pytest.raises(InputError):
        plan(FABRIC, [Group("g", ("nobody",))])
    assert result.groups
    assert (gc.isenabled(), gc.get_freeze_count()) == (True, frozen)


def test_a_large_plan_is_frozen_until_it_is_dropped(monkeypatch):
    monkeypatch.setattr(collector, "LARGE", 100)
    result = plan(FABRIC, GROUPS)
    assert gc.isenabled()
    assert gc.get_freeze_count() > 10_000
    del result
    assert gc.get_freeze_count() == 0
