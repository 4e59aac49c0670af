"""The order of writes, with updates made by hand."""

import pytest

from closcast.controller.events import Edit, Write
from closcast.controller.install.backlog import SETTLE
from closcast.controller.install.installer import Installer
from closcast.fabric import Switch
from closcast.rules.model.table import GroupEntry, Match, Output, Rule, RuleTable
from closcast.rules.model.update import Change, Step, Update

NAMES = "abc"


def rule(number, port=1):
    return Rule(0, number, Match(), (Output(port),))


def table(*entries):
    result = RuleTable()
    for entry in entries:
        result.put(entry)
    return result


def update(*switches, settle=False, group=None, entry=None):
    steps = [
        Step([Change(name, entry or rule(1))], settle and n > 0) for n, name in enumerate(switches)
    ]
    return Update(steps, {group} - {None})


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
    ("second", "first_writes"),
    [
        (update("c", group="h"), {"a", "c"}),
        (update("c", group="g"), {"a"}),
        (update("c", "b"), {"a"}),
    ],
)
def test_only_updates_with_nothing_in_common_run_side_by_side(second, first_writes):
    bench = Bench()
    bench.installer.submit(update("a", "b", group="g"))
    bench.installer.submit(second)
    assert bench.writes().keys() == first_writes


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
