"""The size of unicast tables, the time to compute them, and what one failure changes.

    python benchmarks/unicast_rules.py [FABRIC[/SHARE] ...]

Times are CPU time. A damaged fabric's is on top of the whole one's, as in a running daemon.
"""

import random
import sys
import time

from closcast.fabric import load_fabric, parse_down
from closcast.rules.static.unicast import unicast_rules, unicast_steps

CASES = [
    *("fattree:k=4/10%", "fattree:k=8/10%", "fattree:k=48/2%"),
    *("mesh:rows=8,cols=8/5%", "dragonfly:p=4,a=8,h=4/2%"),
]
FAILURES = 5


def row(spec: str, share: str) -> list[str]:
    whole = load_fabric(spec)
    budgets = [None] * len(whole.switches)
    cells = [f"`{spec}`", share]
    for fabric in whole, whole.with_down(parse_down(whole, share)):
        start = time.process_time()
        rules = unicast_rules(fabric, budgets)
        cells += [str(max(map(len, rules))), f"{(time.process_time() - start) * 1000:,.0f} ms"]
    before, changed = unicast_rules(whole, budgets), 0
    trunks = [link for link, ends in enumerate(whole.ends) if whole.is_switch(max(ends))]
    for link in random.Random(0).sample(trunks, FAILURES):
        failed = whole.with_down([link])
        steps = unicast_steps(whole, before, failed, unicast_rules(failed, budgets))
        changed += sum(len(step.changes) for step in steps)
    return [*cells, f"{changed / FAILURES:.1f}"]


if __name__ == "__main__":
    print("| fabric | down | most rules, whole | time | damaged | time | changes for one failure |")
    print("|---" * 7 + "|")
    for case in sys.argv[1:] or CASES:
        spec, _, share = case.partition("/")
        print(f"| {' | '.join(row(spec, share or '1%'))} |", flush=True)
