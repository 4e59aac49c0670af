"""Runs many trials, and names those that fail.

PYTHONPATH=tests python -m trials.sweep 0 2000
"""

import logging
import signal
import sys
from concurrent.futures import ProcessPoolExecutor

from trials.trial import Trial

LONGEST = 120
ENCODINGS = ["auto", "exact", "auto", "bitmap", "auto", "prefix", "merge", "header"]


def trial_of(seed):
    return Trial(seed, ENCODINGS[seed % len(ENCODINGS)])


def give_up(*_):
    raise TimeoutError("it does not end")


def fault_of(seed):
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, LONGEST)
    try:
        trial_of(seed).run(10)
    except Exception as error:
        return f"{seed} {ENCODINGS[seed % len(ENCODINGS)]} {type(error).__name__}: {error}"[:200]
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    seeds, faults = range(*map(int, sys.argv[1:])), 0
    with ProcessPoolExecutor() as pool:
        for fault in filter(None, pool.map(fault_of, seeds)):
            print(fault, flush=True)
            faults += 1
    print(f"{faults} of {len(seeds)} trials failed")
    sys.exit(bool(faults))
