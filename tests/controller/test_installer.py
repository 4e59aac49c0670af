"""The order of writes, with updates made by hand."""

import pytest

from closcast.controller.events import Edit, Write
from closcast.controller.install.backlog import SETTLE
from closcast.controller.install.installer import Installer
from closcast.fabric import Switch
from closcast.rules.model.table import GroupEntry, Match, Output, Rule, RuleTable
from closcast.rules.model.update import STATIC, Change, Step, Strand, Update

NAMES = "abc"


def rule(number, port=1):
    return Rule(0, number, Match(), (Output(port),))


def table(*entries):
    result = RuleTable()
    for entry in entries:
        result.put(entry)
    return result


def update(*switches, settle=False, lanes=(), entry=None, grows=False, **more):
    steps = [
        Step([Change(name, entry or rule(1))], settle and n > 0) for n, name in enumerate(switches)
    ]
    growth = dict.fromkeys(switches if grows else (), 1)
    return Update(steps, strands=[Strand(steps, lanes, growth, 0, settle, **more)])


class Bench:
    def __init__(self, held=None):
        self.sent = []
        self.installer = Installer(self.sent.append)
        self.installer.set_switches(Switch(name, dpid) for dpid, name in enumerate(NAMES))
        self.channels = self.installer.channels
        for name in NAMES:
            self.connect(name, (held or {}).get(name, table()))
        self.installer.resume(lambda tables: [])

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
    assert bench.writes(2) == {}
    assert bench.installer.deadline == 2 + SETTLE
    assert list(bench.writes(2 + SETTLE)) == ["b"]
    assert not bench.installer.is_confirmed(1)
    bench.confirm("b")
    bench.writes(3)
    assert bench.installer.is_confirmed(1)


@pytest.mark.parametrize(
    ("first", "second", "passes"),
    [
        ({"lanes": [1]}, {"lanes": [2]}, True),
        ({"lanes": [1]}, {"lanes": [1, 2]}, False),
        ({"lanes": [1]}, {"lanes": [STATIC]}, True),
        ({"lanes": [1]}, {"lanes": [STATIC], "is_joint": True}, False),
        ({"lanes": [STATIC]}, {"lanes": [2]}, True),
        ({"lanes": [STATIC]}, {"lanes": [2], "settle": True}, False),
        ({"lanes": None}, {"lanes": [2]}, False),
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
        bench.installer.submit(update("a", entry=rule(number), lanes=[number]))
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
