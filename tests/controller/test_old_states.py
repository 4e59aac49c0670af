"""A state file of each released version opens whole. The dumps in `states/` never change.

`2-with-tables.json.gz` holds some states of version 2, each with the switches' tables, as the
daemon of that version left them when it was killed.
"""

import gzip
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from simulated_switches import World

from closcast.controller.http import views
from closcast.controller.state.file import SCHEMA_VERSION, FileStore, peek
from closcast.controller.state.migrations import migrated
from closcast.controller.state.records import gathered
from closcast.fabric.identifiers import number
from closcast.rules.model.document import table_from_document
from closcast.rules.walk import Walker

LEFT = json.loads(
    gzip.decompress((Path(__file__).with_name("states") / "2-with-tables.json.gz").read_bytes())
)


@pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))
def test_every_group_member_and_drain_is_there(version, tmp_path):
    dump = Path(__file__).with_name("states") / f"{version}.sql"
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.executescript(dump.read_text(encoding="utf-8"))
    world = World(flow_budget=60)
    with closing(FileStore(tmp_path / "state.db")) as store:
        world.saved = gathered(store.follow())
    world.restart()
    world.connect()

    keys = "address", "origin", "weight", "lease", "private", "source_specific", "exact"
    shown = {name: views.group(world.core, name) for name in world.core.catalog.declared}
    assert {name: [info[key] for key in keys] for name, info in shown.items()} == {
        "filed": ["239.1.0.1", "file", 3, None, False, False, False],
        "job": ["239.0.1.0", "api", 1, 30, False, False, True],
        "secret é": ["239.0.1.1", "api", 1, None, True, False, False],
        "one": ["239.9.9.9", "api", 1, None, False, True, False],
    }
    assert world.receivers("h1", "239.1.0.1") == "h2 h6"
    assert world.receivers("h3", "239.0.1.0") == "h1 h5"
    assert world.receivers("h6", "239.0.1.1") == "h4"
    assert [world.receivers(h, "239.9.9.9") for h in ("h1", "h2", "h4")] == ["h3 h5", "", "h5"]
    assert world.status["drained"] == ["leaf1:4-spine2:1"]
    assert world.is_in_step()


def test_a_version_1_job_becomes_closed_and_the_file_is_upgraded_once(tmp_path):
    path, dump = tmp_path / "state.db", Path(__file__).with_name("states") / "1.sql"
    text = dump.read_text(encoding="utf-8").replace("'job'", "'job-1'").replace('"job"', '"job-1"')
    with closing(sqlite3.connect(path)) as db:
        db.executescript(text)
    peeked = peek(path)
    for _ in range(2):
        with closing(FileStore(path)) as store:
            assert gathered(store.follow()) == peeked
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (SCHEMA_VERSION,)
    assert [name for name, one in peeked["declared"].items() if one["group"]["job"]] == ["job-1"]


def upgraded(case, seed=0, **changes):
    """Today's daemon, about to meet the switches that the old one left."""
    left = LEFT[case]
    world = World(left["fabric"], seed=seed, **left["options"] | changes)
    world.fabric, world.saved = world.fabric.with_down(left["down"]), migrated(left["saved"], 2)
    for name, table in left["tables"].items():
        world.switches[name].table = table_from_document(table)
    world.restart()
    return world


def served(case):
    """A packet of each group that had room, from a sender on each leaf, with who is to get it."""
    left, packets = LEFT[case], {}
    fabric, placed = World(left["fabric"]).fabric, left["saved"]["placed"]
    groups = [one["group"] for one in placed.values() if placed[one["with"]]["state"] == "SERVED"]
    for group in sorted(groups, key=lambda group: group["source_specific"]):
        for sender in group["senders"] or [host.name for host in fabric.hosts[::2]]:
            packets[sender, group["address"]] = {*group["receivers"]} - {sender}
    return packets


def watch(world, packets):
    """After every edit, each packet reaches each of its receivers once, and no table overflows."""
    walker = Walker(world.fabric, {name: switch.table for name, switch in world.switches.items()})

    def check(switch, entry):
        assert len(switch.table.rules) <= world.options.flow_budget
        for (sender, address), receivers in packets.items():
            if (block := entry.match.ip_dst) is None or number(address) & block.mask == block.value:
                walk = walker.walk(sender, address)
                assert (walk.received, walk.errors) == (dict.fromkeys(receivers, 1), []), address

    world.after_edit = check


def finished(world):
    return sum("finished" in holding for holding in world.saved["placed"].values())


@pytest.mark.parametrize("case", LEFT)
def test_an_upgrade_loses_no_packet(case):
    world, packets = upgraded(case), served(case)
    hosts = [host.name for host in world.fabric.hosts]
    unicast = {(hosts[0], world.host(host).ip): {host} for host in hosts[1:]}
    before = finished(world)
    watch(world, packets | unicast)
    world.connect().run(1)
    assert world.is_in_step()
    assert finished(world) < before / 2, "the old routes are taken over"
    assert not world.saved.get("steps")

    edits = world.edits
    world.restart()
    world.connect()
    assert world.edits == edits


def test_the_stored_tables_are_hard_ones():
    left = LEFT["crowded"]
    leaves = [len(table["rules"]) for name, table in left["tables"].items() if "leaf" in name]
    assert min(leaves) >= left["options"]["flow_budget"] - 5
    assert left["down"]
    assert any(name != one["with"] for name, one in left["saved"]["placed"].items()), "a block"
    assert LEFT["amid moves"]["saved"]["steps"]


def test_a_daemon_that_is_killed_all_through_the_upgrade_loses_no_packet():
    world = upgraded("crowded", seed=1)
    watch(world, served("crowded"))
    for writes in range(1, 25):
        world.connect(run=False)
        done = []
        world.after_write = lambda done=done: done.append(True)
        while len(done) < writes and not world.core.is_settled():
            world.now += 0 if world.step() else 0.02
        world.restart()
    world.connect().run(1)
    assert world.is_in_step()


def test_a_table_that_is_full_to_its_last_entry_keeps_its_groups_and_status_says_what_it_lacks():
    fullest = max(len(table["rules"]) for table in LEFT["open"]["tables"].values())
    world = upgraded("open", flow_budget=fullest)
    watch(world, served("open"))
    assert world.connect().is_in_step()
    assert any("not by MAC" in problem for problem in world.status["problems"])
    world.options = replace(world.options, flow_budget=200)
    world.restart()
    assert not any("not by MAC" in problem for problem in world.connect().status["problems"])


def test_a_larger_budget_may_come_with_the_upgrade():
    world = upgraded("crowded", flow_budget=47)
    watch(world, served("crowded"))
    assert world.connect().is_in_step()


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("crowded", {"encoding": "exact", "flow_budget": 200}),
        ("open", {"encoding": "auto", "flow_budget": 200}),
        ("crowded", {"first_priority": 2000, "flow_budget": 200}),
    ],
)
def test_other_options_with_the_upgrade_plan_every_group_anew_at_its_address(case, changes):
    world = upgraded(case, **changes).connect()
    fresh = World(LEFT[case]["fabric"], **LEFT[case]["options"] | changes)
    assert world.core.planner.base.layout.style == fresh.core.planner.base.layout.style
    assert world.is_in_step()
    assert not finished(world)
    for (sender, address), receivers in served(case).items():
        assert world.receivers(sender, address) == " ".join(sorted(receivers))


@pytest.mark.parametrize("encoding", ["auto", "exact"])
def test_a_group_that_arrives_with_a_restart_leaves_the_source_specific_one_above_it(encoding):
    world = World(flow_budget=60, encoding=encoding).connect()
    world.add("one", "h3 h5", "h1", source_specific=True, address="239.9.9.9")
    world.add("beneath", "h4", address="239.9.9.9")
    for switch in world.switches.values():
        own = world.core.planner.route("beneath").rules.get(world.fabric.index[switch.name], ())
        for rule in own:
            switch.table.delete(rule)
    world.restart()
    watch(world, {("h1", "239.9.9.9"): {"h3", "h5"}})
    assert world.connect().receivers("h2", "239.9.9.9") == "h4"
