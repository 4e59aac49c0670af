"""Runs many trials, and names those that fail.

PYTHONPATH=tests python -m trials.sweep FIRST END [BURSTS]
"""

import logging
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from trials.trial import Trial

LONGEST = 120
"""Seconds of the processor."""
ENCODINGS = ["auto", "exact", "auto", "bitmap", "auto", "prefix", "merge", "header"]


def trial_of(seed):
    return Trial(seed, ENCODINGS[seed % len(ENCODINGS)])


def give_up(*_):
    raise TimeoutError("it does not end")


def fault_of(seed, bursts=10):
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, LONGEST)
    try:
        trial_of(seed).run(bursts)
    except Exception as error:
        return f"{seed} {ENCODINGS[seed % len(ENCODINGS)]} {type(error).__name__}: {error}"[:200]
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None


def main(first, end, bursts=10):
    logging.disable(logging.ERROR)
    seeds, faults = range(first, end), 0
    with ProcessPoolExecutor() as pool:
        for done, fault in enumerate(pool.map(partial(fault_of, bursts=bursts), seeds), 1):
            faults += bool(fault)
            if fault:
                print(fault, flush=True)
            if not done % 100 or done == len(seeds):
                print(f"{faults} of {done} trials failed", flush=True)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
