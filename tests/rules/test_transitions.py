"""An address's state changes only as the table allows, whatever the rest of the planner asks."""

from contextlib import nullcontext

import pytest
from rules.rig import Rig

from closcast import Group, load_fabric
from closcast.fabric.identifiers import number
from closcast.rules.plan.record import TRANSITIONS, Cause, NoRoomError, Refusal, State
from closcast.rules.plan.replacement import darken

SMALL = load_fabric("leafspine:spines=2,leaves=3,hosts=2")
GROUP = Group("g", ("h3", "h5"), ("h1",), "239.1.1.1")
ADDRESS = number(GROUP.address)
FULL = Refusal("does not fit")


def served():
    return Rig(SMALL, [GROUP]).planner._ledger


def test_every_cause_has_a_row_for_every_state_that_ends_in_service():
    for cause in Cause:
        assert TRANSITIONS[cause].keys() == set(State)
        for allowed in TRANSITIONS[cause].values():
            assert State.SERVED in allowed and State.ASKED not in allowed


@pytest.mark.parametrize("cause", Cause)
def test_only_a_failure_or_a_squeeze_darkens_a_served_group(cause):
    ledger, may = served(), cause in (Cause.FAILURE, Cause.SQUEEZE)
    tables, (holding,) = ledger.tables(), ledger.holdings.values()
    with nullcontext() if may else pytest.raises(NoRoomError), ledger.attempt():
        darken(ledger, holding, FULL, cause)
    assert ledger.records[ADDRESS].state is (State.WAITING if may else State.SERVED)
    assert (ledger.tables() != tables, ADDRESS in ledger.unmet, cause.is_forced) == (may,) * 3


def test_a_returning_link_may_leave_a_served_group_partial_but_a_wish_may_not():
    ledger = served()
    with pytest.raises(NoRoomError, match="does not fit"):
        ledger.conclude(ADDRESS, FULL, Cause.WISH)
    assert ledger.records[ADDRESS].state is State.SERVED
    ledger.conclude(ADDRESS, FULL, Cause.RETURN)
    assert ledger.records[ADDRESS].state is State.PARTIAL
