"""`closcast demo`: the whole job, with every claim measured on the running fabric."""

from __future__ import annotations

import hashlib
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from closcast.agent import wire
from closcast.errors import ClosCastError
from closcast.fabric import Fabric, Group, load_fabric
from closcast.rules.plan.offline import plan
from closcast.rules.walk import Walker

from .lab import Lab
from .probe import probe
from .process import Process

FABRIC = "leafspine:spines=8,leaves=8,hosts=2"
FLOW_BUDGET = 80
TIMES_EXACT = 5
_CANDIDATES = 1000
_MEMBERS = (6, 12)
_SENDERS_TRIED = 2
_TOLERANCE = 0.15
_PATIENCE = 300
"""Seconds. On one slow processor, 16 ranks take minutes to load."""


def run_demo(target: str, datapath: str, seed: int, say: Callable[[str], None]) -> dict[str, Any]:
    start, fabric = time.monotonic(), load_fabric(FABRIC)
    file = Path(str(distribution("os-ken").locate_file("os_ken/ofproto/ofproto_v1_3_parser.py")))
    say(f"Starting {FABRIC}, with {FLOW_BUDGET} flows on each switch")
    with Lab(fabric, target=target, datapath=datapath, flow_budget=FLOW_BUDGET, poll=0) as lab:
        if lab.datapath:
            say(f"Open vSwitch is on the {lab.datapath} datapath")
        job = lab.launch([sys.executable, "-P", "-m", f"{__package__}.demo_rank", file])
        groups, exact_fit = _too_many_groups(fabric, seed)
        say(f"Installing {len(groups)} groups whose members all send; exact rules fit {exact_fit}")
        state = _install(lab, groups) | {"exact_rules_fit": exact_fit}
        say(f"Running a broadcast and an allgather of {file.name} on {len(job)} hosts")
        collectives = _collectives(lab, job, file.read_bytes(), {group.name for group in groups})
        ok = (
            state["groups"] == state["groups_delivered"] == len(groups)
            and not state["strays"]
            and state["max_flows"] <= FLOW_BUDGET
            and all(result["ranks_right"] == len(job) for result in collectives.values())
        )
    return {
        "ok": ok,
        "warnings": surprises(collectives),
        "fabric": FABRIC,
        "target": target,
        "datapath": lab.datapath,
        "flow_budget": FLOW_BUDGET,
        **state,
        "file_bytes": file.stat().st_size,
        "ranks": len(job),
        **collectives,
        "seconds": round(time.monotonic() - start, 1),
    }


def surprises(collectives: dict[str, Any]) -> list[str]:
    """The collectives whose captured bytes are far from the prediction."""
    return [
        f"The {name} put {ratio:.2f} times the predicted bytes on the links: "
        + ("slow switches draw polls, repairs and more ARP." if ratio > 1 else "some were missed.")
        for name, row in collectives.items()
        if abs((ratio := row["captured_bytes"] / row["predicted_bytes"]) - 1) > _TOLERANCE
    ]


def _too_many_groups(fabric: Fabric, seed: int) -> tuple[list[Group], int]:
    """Distinct random groups in which every member sends, and how many of them exact rules fit."""
    chance, hosts = random.Random(seed), [host.name for host in fabric.hosts]
    groups: dict[frozenset[str], Group] = {}
    while len(groups) < _CANDIDATES:
        members = tuple(chance.sample(hosts, chance.randint(*_MEMBERS)))
        group = Group(f"g{len(groups) + 1}", members, members)
        groups.setdefault(frozenset(members), group)
    candidates = list(groups.values())

    def fit(count: int) -> int:
        exact = plan(fabric, candidates[:count], encoding="exact", flow_budget=FLOW_BUDGET)
        return len(exact.groups)

    # More groups give exact rules more choice, so the count is taken on the very groups used.
    count = FLOW_BUDGET
    while count < TIMES_EXACT * (fitted := fit(count)):
        count = TIMES_EXACT * fitted
    return candidates[:count], fitted


def _install(lab: Lab, groups: list[Group]) -> dict[str, Any]:
    """Install the groups, then ask the switches what they hold and send to each group."""
    addresses = lab.client.add_groups(
        {"name": g.name, "receivers": list(g.receivers), "senders": list(g.receivers)}
        for g in groups
    )["addresses"]
    members = {addresses[g.name]: g.receivers for g in groups if g.name in addresses}
    sends = [(host, to) for to, hosts in members.items() for host in hosts[:_SENDERS_TRIED]]
    failed, strays = set(), 0
    for one in probe(lab, sends):
        others = Counter(set(members[one.address]) - {one.sender})
        strays += (one.received - others).total()
        if any(one.received[host] != 1 for host in others):
            failed.add(one.address)
    return {
        "groups": len(members),
        "groups_delivered": len(members) - len(failed),
        "strays": strays,
        "max_flows": max(len(lab.flows(switch.name)) for switch in lab.fabric.switches),
        "max_flows_exact": plan(load_fabric(FABRIC), groups, encoding="exact").max_flows,
    }


def _collectives(lab: Lab, job: list[Process], data: bytes, others: set[str]) -> dict[str, Any]:
    _step(job, "joined")
    addresses = [group["address"] for group in lab.client.groups() if group["name"] not in others]
    if not addresses:
        raise ClosCastError(f"the job got no multicast group: {job[0].stderr.strip()}")
    hosts, results = [host.name for host in lab.hosts], {}
    share = -(-len(data) // len(hosts))
    for name, senders, size in ("broadcast", hosts[:1], len(data)), ("allgather", hosts, share):
        with lab.capture() as capture:
            start = time.monotonic()
            _step(job, name)
            seconds = time.monotonic() - start
        right = f"{name} {hashlib.sha256(data).hexdigest()}"
        results[name] = {
            "ranks_right": sum(right in rank.stdout for rank in job),
            "captured_bytes": capture.link_bytes().total(),
            **_predict(lab, senders, addresses[0], size),
            "seconds": round(seconds, 2),
        }
    return results


def _step(job: list[Process], name: str) -> None:
    for rank in job:
        rank.write("\n")
    for rank in job:
        rank.wait_for(name, _PATIENCE)


def _predict(lab: Lab, senders: list[str], address: str, size: int) -> dict[str, int]:
    """Bytes on all links if each sender's `size` bytes go once to the group, or to each host."""
    walker = Walker(lab.fabric, lab.client.tables(), frozen=True)
    packets = -(-size // wire.segment_size(lab.wiring.mtu - lab.wiring.headroom))
    framed = size + packets * (wire.FRAMING + wire.HEADER.size)

    def on_links(sender: str, to: str) -> int:
        walk = walker.walk(sender, to, size=0)  # What is left in `link_bytes` is headers.
        return walk.crossings * framed + walk.link_bytes.total() * packets

    return {
        "predicted_bytes": sum(on_links(sender, address) for sender in senders),
        "unicast_bytes": sum(
            on_links(sender, host.ip)
            for sender in senders
            for host in lab.hosts
            if host.name != sender
        ),
    }


def show(result: dict[str, Any]) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table

    def table(first: str, *headers: str) -> Table:
        return Table(first, *(Column(text, justify="right") for text in headers), box=SIMPLE_HEAD)

    rules = table("rules", f"groups in {FLOW_BUDGET} flows", "flows on the fullest switch")
    rules.add_row("closcast", str(result["groups"]), f"{result['max_flows']} used")
    rules.add_row("exact", str(result["exact_rules_fit"]), f"{result['max_flows_exact']} needed")
    links = table("bytes on links", "captured", "predicted", "as unicast", "ranks right", "time")
    for name in ("broadcast", "allgather"):
        row = result[name]
        sizes = (f"{row[f'{kind}_bytes']:,}" for kind in ("captured", "predicted", "unicast"))
        right = f"{row['ranks_right']}/{result['ranks']}"
        links.add_row(name, *sizes, right, f"{row['seconds']} s")
    console = Console(highlight=False)
    console.print(rules, links)
    for warning in result["warnings"]:
        console.print(warning)
    verdict = "FAILED" if not result["ok"] else "OK, but see above" if result["warnings"] else "OK"
    console.print(
        f"{result['groups_delivered']} groups reached each member once, with {result['strays']} "
        "stray copies.\nCaptured bytes include acknowledgements and repairs.\n"
        f"{verdict}, in {result['seconds']} s."
    )
