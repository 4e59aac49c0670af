"""How evenly groups fill the links: the fullest direction of a link, over a lower bound.

    python benchmarks/spreading.py [plans] [drains] [rates] [--seeds N]

plans    Five workloads are planned offline.
drains   The daemon takes the first one request by request, and then each spine is drained in turn.
rates    Groups with rates, a tenth of them A/B pairs, are offered at 115% of the downlinks of
         spines that differ in speed.

Groups have 3 to 8 random members, and weights from 1 to 10; `--skewed` makes those log-normal.
Loads come from walking every sender's packet. The bound is the traffic that must cross into or out
of one leaf or one pod, spread evenly over its live links. The figures are ratios, so they do not
depend on the machine.
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from statistics import mean

from core_rig import Rig

from closcast import plan
from closcast.fabric import Fabric, Group, load_fabric
from closcast.rules import Options, RuleTable
from closcast.rules.walk import Walker

LEAF_SPINE = "leafspine:spines=8,leaves=16,hosts=8"
CASES = {
    "600 one-sender groups": (LEAF_SPINE, 600, False, 0, None),
    "the same, six links down": (LEAF_SPINE, 600, False, 6, None),
    "the same, every member sending": (LEAF_SPINE, 600, True, 0, None),
    "800 groups on fattree:k=8": ("fattree:k=8", 800, False, 0, None),
    "1,500 groups in 300 flows": (LEAF_SPINE, 1500, False, 0, 300),
}
Arc = tuple[int, int]
"""The switches at its start and at its end."""


def workload(fabric: Fabric, count: int, all_send: bool, seed: int, skewed: bool) -> list[Group]:
    chance, hosts, groups = random.Random(seed), [host.name for host in fabric.hosts], []
    for number in range(count):
        members = tuple(chance.sample(hosts, chance.randint(3, 8)))
        weight = chance.lognormvariate(0, 1) if skewed else chance.randint(1, 10)
        groups.append(
            Group(f"g{number}", members, members[: None if all_send else 1], None, weight)
        )
    return groups


def arcs_of(walker: Walker, sender: str, address: str) -> Iterator[Arc]:
    fabric = walker.fabric
    for hop in walker.walk(sender, address).hops:
        node = fabric.index[hop.switch]
        peers = (fabric.peer(node, fabric.ports[node][port]) for port, _ in hop.outputs)
        yield from ((node, peer) for peer in peers if fabric.is_switch(peer))


def loads(fabric: Fabric, tables: Mapping[str, RuleTable], groups: Iterable[Group]) -> Counter[Arc]:
    walker, load = Walker(fabric, tables), Counter[Arc]()
    for group in groups:
        for sender in group.senders:
            for arc in arcs_of(walker, sender, group.address):
                load[arc] += group.weight / len(group.senders)
    return load


def bound(fabric: Fabric, groups: list[Group]) -> float:
    tiers, cuts = fabric.tiers, Counter[frozenset[str]]()

    def below(node: int) -> set[str]:
        lower = (peer for peer, _ in fabric.intact.adjacent[node] if tiers[peer] < tiers[node])
        return set().union(*map(below, lower)) if tiers[node] else {fabric.names[node]}

    for switch in range(len(fabric.switches)):
        if rising := sum(tiers[peer] > tiers[switch] for peer, _ in fabric.adjacent[switch]):
            cuts[frozenset(below(switch))] += rising
    worst = 0.0
    for inside, links in cuts.items():
        inward = outward = 0.0
        for group in groups:
            share = len(inside.intersection(group.senders)) / len(group.senders)
            inward += group.weight * (1 - share) * (not inside.isdisjoint(group.receivers))
            outward += group.weight * share * (not inside.issuperset(group.receivers))
        worst = max(worst, inward / links, outward / links)
    return worst


def over_bound(fabric: Fabric, tables: Mapping[str, RuleTable], groups: Iterable[Group]) -> float:
    served = list(groups)
    return max(loads(fabric, tables, served).values()) / bound(fabric, served)


def show(what: str, figures: list[float], form: str = ".3f") -> None:
    low, high = min(figures), max(figures)
    print(f"{what:44} {mean(figures):{form}}  ({low:{form}} to {high:{form}})", flush=True)


def plans(seeds: range, skewed: bool) -> None:
    for name, (spec, count, all_send, down, budget) in CASES.items():
        whole, ratios = load_fabric(spec), []
        trunks = [link for link, ends in enumerate(whole.ends) if whole.is_switch(max(ends))]
        for seed in seeds:
            fabric = whole.with_down(random.Random(seed).sample(trunks, down))
            made = plan(fabric, workload(whole, count, all_send, seed, skewed), flow_budget=budget)
            if made.refused:
                raise SystemExit(f"{name}: {len(made.refused)} groups were refused")
            ratios.append(over_bound(fabric, made.tables, made.groups.values()))
        show(name, ratios)


def drains(seeds: range, skewed: bool) -> None:
    fabric, figures = load_fabric(LEAF_SPINE), []
    for seed in seeds:
        rig = Rig(fabric, Options())
        planner = rig.core.planner
        for group in workload(fabric, 600, False, seed, skewed):
            rig.add(group)
        rig.rest(5)
        before = over_bound(fabric, planner.tables, planner.groups.values())
        for spine in (f"spine{number}" for number in range(1, 9)):
            for change in rig.core.drain, rig.core.undrain:
                change(spine)
                rig.rest(5)
        fresh = plan(fabric, planner.groups.values())
        planned = over_bound(fabric, fresh.tables, fresh.groups.values())
        after = over_bound(fabric, planner.tables, planner.groups.values())
        figures.append((before / planned, after / planned))
    show("the daemon over a fresh plan, before", [before for before, _ in figures])
    show("the same, after every spine was drained", [after for _, after in figures])


def rates(seeds: range, _: bool) -> None:
    if "rate" not in {field.name for field in fields(Group)}:
        print("this revision has no rates")
        return
    whole = load_fabric("leafspine:spines=4,leaves=8,hosts=8")
    speeds = {"spine1": 100e9, "spine2": 100e9, "spine3": 40e9, "spine4": 25e9}
    links = [replace(x, rate=speeds.get(x.a) or speeds.get(x.b) or 400e9) for x in whole.links]
    fabric = Fabric(whole.switches, whole.hosts, links)
    leaf_of = {h.name: fabric.adjacent[fabric.index[h.name]][0][0] for h in fabric.hosts}
    capacity, filled, fullest = 8 * sum(speeds.values()), [], []
    for seed in seeds:
        chance, groups, offered = random.Random(seed), list[Group](), 0.0
        for group in workload(fabric, 2000, False, seed, False):
            feed = replace(group, weight=1, rate=chance.choice([0.5, 1.5, 3, 6]) * 1e9)
            twin = replace(feed, name=f"{feed.name}b", apart_from=feed.name)
            leaves = {leaf_of[host] for host in feed.receivers} - {leaf_of[feed.senders[0]]}
            for one in [feed, twin][: 1 + (chance.random() < 0.1)] * (offered < 1.15 * capacity):
                groups.append(one)
                offered += one.rate * len(leaves)
        made = plan(fabric, groups)
        load = loads(fabric, made.tables, (replace(g, weight=g.rate) for g in made.groups.values()))
        spines = {arc: fabric.names[max(arc)] for arc in load}
        filled.append(sum(rate for (a, b), rate in load.items() if a > b) / capacity)
        fullest.append(max(rate / speeds[spines[arc]] for arc, rate in load.items()))
    show("downlinks filled", filled, ".1%")
    show("the fullest link", fullest, ".1%")


def main() -> None:
    parts = {part.__name__: part for part in (plans, drains, rates)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--skewed", action="store_true")
    settings = parser.parse_args()
    if unknown := set(settings.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    for name in settings.parts or parts:
        parts[name](range(settings.seeds), settings.skewed)


if __name__ == "__main__":
    main()
