"""How the daemon's tables compare with a fresh plan's, after a history that a plan does not have.

    python benchmarks/recovery.py [capacity] [pressure] [maintenance] [--fabrics SPEC ...]

capacity     Groups are asked for one at a time, until the first is refused. Beside that is the
             longest start of the same sequence that `plan` fits.
pressure     The tables are filled, and then all but the last fifth of the groups are removed.
maintenance  With nine tenths of what the daemon took, each top switch in turn is off for a minute.

Groups have 3 to 6 random members, and half of them have one sender. The figures are counts and
ratios, so they do not depend on the machine.
"""

import argparse
import inspect
import random
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import count, islice, takewhile
from typing import NamedTuple

from core_rig import Rig

from closcast import plan
from closcast.fabric import Fabric, Group, load_fabric
from closcast.rules import Options


class Case(NamedTuple):
    fabric: str
    budget: int
    seed: int


FABRICS = {"leafspine:spines=4,leaves=8,hosts=4": 100, "fattree:k=4": 200, "fattree:k=6": 100}


def sequence(fabric: Fabric, seed: int) -> Iterator[Group]:
    chance, hosts = random.Random(seed), [host.name for host in fabric.hosts]
    for number in count():
        members = tuple(chance.sample(hosts, chance.randint(3, 6)))
        if chance.random() < 0.5:
            yield Group(f"g{number}", members[1:], members[:1])
        else:
            yield Group(f"g{number}", members)


def empty(case: Case) -> Rig:
    return Rig(load_fabric(case.fabric), Options(flow_budget=case.budget))


@cache
def accepted(case: Case) -> list[Group]:
    rig = empty(case)
    return list(takewhile(rig.add, sequence(rig.fabric, case.seed)))


def holding(case: Case, groups: list[Group]) -> Rig:
    rig = empty(case)
    if not all(map(rig.add, groups)):
        raise SystemExit("the daemon refused a group that it had accepted in the same place")
    return rig


def beside_fresh(case: Case, rig: Rig) -> list[str]:
    """The traffic ratios of the daemon, and of a plan of its groups at their addresses."""
    fresh = plan(rig.fabric, rig.core.planner.groups.values(), flow_budget=case.budget)
    audits = rig.audit(sample=10**6), fresh.audit(sample=10**6)
    return [f"{each.traffic_ratio:.3f}" for each in audits]


def capacity(case: Case) -> list[str]:
    fabric, held = load_fabric(case.fabric), len(accepted(case))
    groups = list(islice(sequence(fabric, case.seed), 3 * held))

    def is_too_many(number: int) -> bool:
        return bool(plan(fabric, groups[:number], flow_budget=case.budget).refused)

    fitted = bisect_left(range(len(groups)), True, key=is_too_many) - 1
    return [f"{held:,}", f"{fitted:,}", f"{held / fitted:.0%}"]


def pressure(case: Case) -> list[str]:
    rig = holding(case, groups := accepted(case))
    full, remove = rig.audit(sample=10**6).traffic_ratio, rig.core.requests.remove
    # Earlier revisions are not told the time.
    takes_time = "now" in inspect.signature(remove).parameters
    for group in groups[: len(groups) * 4 // 5]:
        remove([group.name], *[rig.now] * takes_time)
        rig.settle()
    rig.rest()
    return [f"{full:.3f}", *beside_fresh(case, rig)]


def maintenance(case: Case) -> list[str]:
    groups = accepted(case)[: len(accepted(case)) * 9 // 10]
    rig = holding(case, groups)
    fabric = rig.fabric
    for switch in (s for s in range(len(fabric.switches)) if fabric.tiers[s] == max(fabric.tiers)):
        for down in fabric.ports[switch].values(), ():
            rig.set_down(down)
            rig.rest()
    return [f"{len(groups):,}", f"{len(rig.core.planner.refused):,}", *beside_fresh(case, rig)]


PARTS = {
    "capacity": (capacity, ["the daemon holds", "`plan` fits", "share"]),
    "pressure": (pressure, ["traffic ratio when full", "afterwards", "of a fresh plan"]),
    "maintenance": (maintenance, ["groups", "dark afterwards", "traffic ratio", "of a fresh plan"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--fabrics", nargs="+", choices=FABRICS, default=list(FABRICS))
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    if unknown := set(settings.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)!r}: choose from {', '.join(PARTS)}")
    for measure, columns in (PARTS[name] for name in settings.parts or PARTS):
        print(f"| fabric | flow budget | {' | '.join(columns)} |\n{'|---' * (len(columns) + 2)}|")
        for fabric, budget in ((fabric, FABRICS[fabric]) for fabric in settings.fabrics):
            cells = measure(Case(fabric, budget, settings.seed))
            print(f"| `{fabric}` | {budget} | {' | '.join(cells)} |", flush=True)
        print()


if __name__ == "__main__":
    main()
