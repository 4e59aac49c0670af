"""The order of writes, with updates made by hand."""

from types import SimpleNamespace

import pytest

from closcast.controller.events import Edit, Write
from closcast.controller.install.backlog import BEAT, BEATS, SETTLE
from closcast.controller.install.installer import Installer
from closcast.fabric import Switch
from closcast.rules.model.table import GroupEntry, Match, Output, Rule, RuleTable
from closcast.rules.model.update import WAY_UP, Change, Strand, Update, UpdateStep

NAMES = "abc"


def rule(number, port=1):
    return Rule(0, number, Match(), (Output(port),))


def table(*entries):
    result = RuleTable()
    for entry in entries:
        result.put(entry)
    return result


def update(*switches, settle=False, subjects=(), entry=None, grows=False, **more):
    steps = [
        UpdateStep([Change(name, entry or rule(1))], settle and n > 0)
        for n, name in enumerate(switches)
    ]
    growth = dict.fromkeys(switches if grows else (), 1)
    return Update([Strand(steps, subjects, growth, 0, **more)])


class Bench:
    def __init__(self, held=None):
        self.sent = []
        self.installer = Installer(self.sent.append)
        self.installer.set_switches(Switch(name, dpid) for dpid, name in enumerate(NAMES))
        self.channels = self.installer.channels
        for name in NAMES:
            self.connect(name, (held or {}).get(name, table()))
        self.installer.resume(SimpleNamespace(catch_up=lambda held: []))

    def connect(self, name, held):
        self.installer.connected(self.channels[name])
        self.installer.table_read(self.channels[name], held)

    def writes(self, now=0):
        self.installer.advance(now)
        writes = {NAMES[m.dpid]: m.edits for m in self.sent if isinstance(m, Write)}
        self.sent.clear()
        return writes

    def confirm(self, *names):
        for name in names:
            for batch in list(self.channels[name].writes):
                self.installer.confirmed(self.channels[name], batch)


def test_a_step_waits_for_the_last_to_be_confirmed_and_to_settle():
    bench = Bench()
    bench.installer.submit(update("a", "b", settle=True))
    assert bench.writes(0) == {"a": [Edit(None, rule(1))]}
    assert bench.writes(1) == {}
    bench.confirm("a")
    for beat in range(BEATS):
        assert bench.writes(2 + 1.01 * beat * BEAT) == {"a": [], "b": []}
        bench.confirm("a", "b")
        assert bench.writes(2 + 1.01 * beat * BEAT) == {}
    assert bench.installer.deadline == 2 + SETTLE
    assert list(bench.writes(2 + SETTLE)) == ["b"]
    assert not bench.installer.is_confirmed(1)
    bench.confirm("b")
    bench.writes(3)
    assert bench.installer.is_confirmed(1)


def test_no_time_ends_a_pause_while_a_switch_leaves_its_beat_unanswered():
    bench = Bench()
    bench.installer.submit(update("a", "b", settle=True))
    bench.writes()
    bench.confirm("a")
    assert bench.writes(1) == {"a": [], "b": []}
    for now in range(2, 10):
        bench.confirm("b")
        assert bench.writes(now) == {"b": []}
    bench.installer.disconnected(bench.channels["a"])
    written = []
    for now in range(10, 10 + 2 * BEATS):
        bench.confirm("b")
        written += bench.writes(now).get("b", [])
    assert written == [Edit(None, rule(1))]


@pytest.mark.parametrize(
    ("first", "second", "passes"),
    [
        ({"subjects": [1]}, {"subjects": [2]}, True),
        ({"subjects": [1]}, {"subjects": [1, 2]}, False),
        ({"subjects": [1]}, {"subjects": [WAY_UP]}, True),
        ({"subjects": [1]}, {"subjects": [WAY_UP], "is_joint": True}, False),
        ({"subjects": [WAY_UP]}, {"subjects": [2]}, True),
        ({"subjects": [WAY_UP]}, {"subjects": [2], "after": [WAY_UP]}, False),
        ({"subjects": None}, {"subjects": [2]}, False),
        ({"grows": True}, {}, True),
        ({}, {"grows": True}, True),
        ({"grows": True}, {"grows": True}, False),
    ],
)
def test_a_strand_passes_earlier_ones_unless_it_depends_on_them(first, second, passes):
    bench = Bench()
    bench.installer.budget = lambda switch: 1
    bench.installer.submit(update("a", "b", **first))
    bench.installer.submit(update("b", entry=rule(2), **second))
    assert bench.writes().keys() == ({"a", "b"} if passes else {"a"})


def test_strands_that_are_due_together_share_a_batch():
    bench = Bench()
    for number in range(3):
        bench.installer.submit(update("a", entry=rule(number), subjects=[number]))
    assert bench.writes() == {"a": [Edit(None, rule(number)) for number in range(3)]}


def test_a_switch_that_is_away_holds_up_only_the_answer():
    bench = Bench()
    bench.installer.submit(update("a", "b"))
    bench.writes()
    bench.installer.disconnected(bench.channels["a"])
    assert list(bench.writes()) == ["b"]
    bench.confirm("b")
    bench.writes()
    assert not bench.installer.is_confirmed(1)
    bench.connect("a", table(rule(2)))
    assert bench.writes() == {"a": [Edit(rule(2), None), Edit(None, rule(1))]}
    assert not bench.installer.is_confirmed(1)
    bench.confirm("a")
    assert bench.installer.is_confirmed(1)


def test_damage_is_mended_without_undoing_a_write_made_during_the_reading():
    entry = GroupEntry(1, ((Output(1),),))
    held = table(rule(1), rule(2), entry)
    bench = Bench({"a": held})
    bench.installer.read(bench.channels["a"])
    bench.installer.submit(update("a", entry=rule(1, port=2)))
    bench.writes()
    bench.installer.table_read(bench.channels["a"], table(rule(3)))
    assert bench.writes() == {"a": [Edit(rule(3), None), Edit(None, entry), Edit(None, rule(2))]}
