"""The querier against the tables of RFC 3376. Sources are small numbers here."""

import pytest

from closcast.controller.hosts.igmp import MAX_SOURCES, NOTHING, Filter, Querier
from closcast.controller.hosts.reports import GroupRecord, RecordType
from closcast.controller.settings import DaemonSettings

GROUP = 0xEF000001


def only(*sources):
    return Filter(False, frozenset(sources))


def all_but(*sources):
    return Filter(True, frozenset(sources))


class Port:
    def __init__(self, **settings):
        self.querier, self.now = Querier(DaemonSettings(**settings)), 0
        self.querier.tick(0)

    def hears(self, kind, *sources, version=3, group=GROUP, host="h1"):
        self.querier.report(host, version, GroupRecord(kind, group, frozenset(sources)), self.now)

    def wait(self, seconds):
        for _ in range(round(seconds * 4)):
            self.now += 0.25
            self.querier.tick(self.now)

    @property
    def filter(self):
        return self.querier.filters(GROUP).get("h1", NOTHING)


# The state is INCLUDE({1, 2}), or EXCLUDE({1, 2}, {3, 4}), and the report names {2, 3, 5}.
@pytest.mark.parametrize(
    ("excluding", "kind", "at_once", "queried", "if_unanswered"),
    [
        (False, RecordType.IS_INCLUDE, only(1, 2, 3, 5), [], None),
        (False, RecordType.ALLOW, only(1, 2, 3, 5), [], None),
        (False, RecordType.IS_EXCLUDE, all_but(3, 5), [], None),
        (False, RecordType.BLOCK, only(1, 2), [(2,)], only(1)),
        (False, RecordType.TO_EXCLUDE, all_but(3, 5), [(2,)], all_but(2, 3, 5)),
        (False, RecordType.TO_INCLUDE, only(1, 2, 3, 5), [(1,)], only(2, 3, 5)),
        (True, RecordType.IS_INCLUDE, all_but(4), [], None),
        (True, RecordType.ALLOW, all_but(4), [], None),
        (True, RecordType.IS_EXCLUDE, all_but(3), [], None),
        (True, RecordType.BLOCK, all_but(3, 4), [(2, 5)], all_but(2, 3, 4, 5)),
        (True, RecordType.TO_EXCLUDE, all_but(3), [(2, 5)], all_but(2, 3, 5)),
        (True, RecordType.TO_INCLUDE, all_but(4), [(), (1,)], only(2, 3, 5)),
    ],
)
def test_each_row_of_the_state_tables(excluding, kind, at_once, queried, if_unanswered):
    port = Port()
    if excluding:
        port.hears(RecordType.IS_EXCLUDE, 3, 4)
    port.hears(RecordType.ALLOW, 1, 2)
    port.hears(kind, 2, 3, 5)
    assert port.filter == at_once
    assert [query.sources for query in port.querier.queries] == queried
    port.wait(3)
    assert port.filter == (if_unanswered or at_once)


def test_a_leave_is_queried_twice_and_then_prunes():
    port = Port()
    port.hears(RecordType.IS_EXCLUDE, version=2)
    port.hears(RecordType.TO_INCLUDE, version=2)
    port.wait(1.75)
    assert port.filter == all_but()
    assert [(query.host, query.group) for query in port.querier.queries] == [("h1", GROUP)] * 2
    port.wait(0.25)
    assert port.querier.groups() == []


def test_another_member_on_the_port_keeps_it_by_answering():
    port = Port()
    port.hears(RecordType.TO_EXCLUDE)
    port.querier.take_changed(9)
    port.hears(RecordType.TO_INCLUDE)
    port.wait(0.5)
    port.hears(RecordType.IS_EXCLUDE)
    port.wait(10)
    assert port.filter == all_but()
    assert port.querier.take_changed(9) == []


def test_older_hosts_on_the_port_are_not_pruned_on_a_newer_ones_word():
    port = Port()
    port.hears(RecordType.IS_EXCLUDE, version=2)
    port.hears(RecordType.BLOCK, 1)
    port.hears(RecordType.TO_EXCLUDE, 2)
    port.hears(RecordType.IS_EXCLUDE, version=1)
    port.hears(RecordType.TO_INCLUDE, version=2)
    port.wait(10)
    assert port.filter == all_but()


def test_a_member_that_answers_stays_and_a_dead_one_expires():
    port = Port()
    port.hears(RecordType.TO_EXCLUDE)
    for _ in range(1000):
        port.wait(1)
        if port.querier.queries:
            port.querier.queries.clear()
            port.hears(RecordType.IS_EXCLUDE)
        assert port.filter == all_but()
    port.wait(265)
    assert port.filter == NOTHING
    port.hears(RecordType.TO_EXCLUDE)
    assert port.filter == all_but()


def test_a_port_has_a_limit_of_groups_and_of_sources():
    port = Port(groups_per_port=3)
    port.hears(RecordType.ALLOW, *range(MAX_SOURCES + 1))
    assert port.filter == all_but()
    for group in range(10):
        port.hears(RecordType.TO_EXCLUDE, group=group)
    port.hears(RecordType.TO_EXCLUDE, group=9, host="h2")
    assert port.querier.groups() == [GROUP, 0, 1, 9]
    assert port.querier.full_hosts() == ["h1"]


def test_a_busy_host_does_not_keep_another_waiting():
    port = Port()
    for group in range(1000):
        port.hears(RecordType.TO_EXCLUDE, group=group)
    port.hears(RecordType.TO_EXCLUDE, host="h2")
    assert GROUP in port.querier.take_changed(2)
