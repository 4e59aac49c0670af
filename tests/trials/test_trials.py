"""A few dozen trials. `sweep.py` runs more."""

import pytest
from trials.sweep import trial_of
from trials.trial import Trial

MENDED = [6, 22, 36, 56, 65, 70, 72, 100, 108, 121, 396, 1073, 1083, 1173, 1250, 10563, 10573]
MENDED += [11705, 11725, 11895, 11963]
"""Each of these has found a fault."""


@pytest.mark.parametrize("seed", [*range(300, 316), *MENDED])
def test_the_daemon_keeps_its_invariants(seed):
    trial_of(seed).run(10)


@pytest.mark.parametrize(
    "seed, bursts",
    [(10097, 5), (11059, 1), (11432, 3), (11487, 0), (11600, 3)],
    ids=[
        "a route leaves a table with no free entry",
        "the load's ties lengthen no tree",
        "a restart beside an empty switch cuts nothing",
        "a bulk removal frees the room to split a block",
        "a leaf that outgrows its group entries cuts nothing",
    ],
)
def test_a_fault_that_a_short_trial_found(seed, bursts):
    trial_of(seed).run(bursts)


def test_trials_serve_groups_and_find_witnesses():
    trials = [Trial(seed, "auto") for seed in range(5)]
    for trial in trials:
        trial.run(2)
    assert sum(trial.served for trial in trials) > 30
    assert sum(trial.witnessed for trial in trials) > 10
