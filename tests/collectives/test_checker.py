"""The checker must catch each way in which a schedule can be wrong."""

from dataclasses import replace

import numpy as np
import pytest

from closcast.collectives import (
    EVERYONE,
    RESULT,
    SCRATCH,
    Call,
    Layout,
    Schedule,
    ScheduleError,
    Step,
    check,
    schedule,
)
from closcast.collectives.algorithms import ALGORITHMS

OTHERS = np.array([1, 2])
SPREAD = Step(0, OTHERS)
COLLECT = Step(OTHERS, 0, reduce=True)
ALL_PAIRS = np.array([[0, 0, 1, 1, 2, 2], [1, 2, 0, 2, 0, 1]])


def three(collective, *steps, **more):
    return Schedule(Call(collective, Layout.flat(3)), lambda _: steps, **more)


def test_right_schedules_pass():
    check(three("allreduce", COLLECT, SPREAD))
    check(three("barrier", COLLECT, COLLECT, SPREAD))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (three("broadcast", Step(0, 1)), "at position 2 is empty"),
        (three("broadcast", Step(np.array([0, 1]), OTHERS)), "step 0: .* before it holds"),
        (three("broadcast", SPREAD, Step(1, 0)), "caller's input"),
        (three("broadcast", Step(0, 1), Step(np.array([0, 1]), 2)), "written twice"),
        (three("broadcast", Step(0, 3)), "no such position"),
        (three("broadcast", Step(0, EVERYONE)), "no multicast"),
        (three("broadcast", Step(0, 1, to_buffer=RESULT)), "no buffer RESULT"),
        (three("broadcast", Step(0, 1, to_buffer=SCRATCH)), "asks for none"),
        (three("broadcast", Step(0, 1, 0, to_chunk=1), chunks=2), "differ in length"),
        (three("broadcast", SPREAD, ranks=np.array([0, 1, 1])), "every rank once"),
        (three("reduce", Step(1, 0, reduce=True)), "lacks chunk 0 from position 2"),
        (three("reduce", COLLECT, Step(1, 0, reduce=True)), "extra chunk 0 from position 1"),
        (three("allreduce", Step(*ALL_PAIRS, reduce=True)), "bits may differ"),
        (three("allgather", chunks=4), "do not suit"),
        (three("gather", Step(OTHERS, 0, OTHERS, to_chunk=3 - OTHERS), chunks=3), "lacks"),
        (three("gather", Step(0, 0, 0), chunks=3), "both read and write"),
        (three("barrier", COLLECT), "position 1 lacks"),
    ],
)
def test_wrong_schedule_is_caught(wrong, message):
    with pytest.raises(ScheduleError, match=message):
        check(wrong)


def test_a_rank_that_would_not_hear_of_its_sender_is_caught():
    def forgetful(view):
        src = view.senders()
        yield Step(src[src == 0, None], OTHERS)

    with pytest.raises(ScheduleError, match="position 1, asked alone"):
        check(Schedule(Call("broadcast", Layout.flat(3)), forgetful))


@pytest.mark.parametrize("name", ["ring", "rabenseifner", "bruck", "multicast-halving", "leader"])
def test_leaving_out_any_one_transfer_is_caught(name):
    collective = ALGORITHMS[name].collectives.split()[-1].replace("barrier", "alltoall")
    layout = Layout([(0, 0, rank // 2) for rank in range(6)], multicast=True)
    plan = schedule(Call(collective, layout), name)
    tables = [step.table() for step in plan.steps()]
    for number, table in enumerate(tables):
        for transfer in range(table.shape[1]):
            fewer = [*tables[:number], np.delete(table, transfer, axis=1), *tables[number + 1 :]]
            with pytest.raises(ScheduleError):
                check(replace(plan, generate=lambda _, kept=fewer: [Step(*rows) for rows in kept]))
