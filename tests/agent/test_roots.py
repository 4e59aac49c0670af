"""Which roots get trees of their own, and that a job never depends on them."""

import threading
import time
from dataclasses import asdict

import numpy as np
import pytest
from agent.threaded import GROUP, succeed

from closcast.agent import multicast, world
from closcast.agent.roots import KEEPS, Tally
from closcast.collectives import Layout
from closcast.copying.session import push_among
from closcast.errors import ClosCastError, RefusedError

MIB = 1 << 20
RATE = 20e6


def send(tally, host, size=MIB):
    tally.begin(host, size)
    tally.end(host, size)
    return tally.deserving


def test_a_root_earns_a_tree_once_its_link_has_had_enough_to_do():
    tally = Tally(1e9)
    assert [bool(send(tally, "h1", 5 * MIB)) for _ in range(3)] == [False, False, True]


def test_a_job_that_takes_its_ranks_in_turn_asks_for_few_trees_and_keeps_none():
    tally, ever = Tally(RATE), set()
    for call in range(6000):
        ever |= send(tally, f"h{call % 2000}")
        assert len(tally.deserving) <= KEEPS
        if call % 500 == 499:
            tally.next_period()
    assert (ever, tally.deserving) == ({"h0", "h1", "h2"}, set())


def test_two_roots_both_keep_their_trees_until_a_third_outweighs_them():
    tally = Tally(RATE)
    send(tally, "h1")
    assert all(send(tally, host) == {"h1", "h2"} for host in ["h2", "h1"] * 5)
    assert send(tally, "h3", 100 * MIB) == {"h3"}


def test_a_tree_lasts_through_a_long_call_and_for_one_whole_period_after_it():
    tally, kept = Tally(RATE), []
    tally.begin("h1", 1000 * MIB)
    for period in range(7):
        tally.next_period()
        kept.append(bool(tally.deserving))
        if period == 4:
            tally.end("h1", 1000 * MIB)
    assert kept == [True] * 6 + [False]


class Daemon:
    """Keeps the groups that it is asked for. Loopback carries the packets."""

    def __init__(self):
        self.held, self.asked, self.renewed, self.waiting = {}, [], [], set()
        self.on_tree = lambda: None

    def add_group(self, name, receivers, **settings):
        if settings.get("source_specific"):
            self.asked += settings["senders"]
            self.on_tree()
        self.held[name] = {"receivers": receivers, **settings}
        return {"address": GROUP}

    def renew(self, names):
        self.renewed += names
        return [name for name in names if name not in self.held]

    def group(self, name):
        return {"refused": "does not fit" if name in self.waiting else None}

    def remove_groups(self, names):
        for name in names:
            self.held.pop(name, None)

    def trees(self):
        return {name: each for name, each in self.held.copy().items() if "-root" in name}


@pytest.fixture
def daemon(monkeypatch):
    daemon = Daemon()

    def locate(job):
        places = [(0, 0, int(card["memory"])) for card in job.cards]
        nics = range(len(places)) if places[0] == places[1] else ()
        hosts = [card["hostname"] for card in job.cards]
        return asdict(Layout(places, rate=RATE, nics=nics)), asdict(multicast.Placement(hosts)), []

    monkeypatch.setattr(world, "_locate", locate)
    monkeypatch.setattr(multicast.Multicast, "_daemon", lambda _: daemon)
    return daemon


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(multicast, "LONGEST_LEASE", 0.6)


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def broadcast(comm, root, size=300_000):
    wanted = np.random.default_rng(root).integers(0, 256, size, np.uint8)
    data = wanted * (comm.rank == root)
    comm.broadcast(data, root, algorithm="multicast")
    assert np.array_equal(data, wanted)


def broadcast_until(comm, condition):
    """Rank 0 decides."""
    deadline = time.monotonic() + 20
    while not comm.announce(comm.rank or bool(condition())):
        assert time.monotonic() < deadline
        broadcast(comm, 1)


def test_only_a_large_broadcast_gets_a_tree_and_it_goes_with_the_job(daemon):
    def program(comm):
        broadcast(comm, 1, 200_000)
        comm.allgather(np.zeros(MIB, np.uint8), np.empty(3 * MIB, np.uint8), algorithm="multicast")
        comm.broadcast(np.zeros(MIB, np.uint8), algorithm="chain")
        broadcast(comm, 2)
        until(daemon.trees)
        trees = list(daemon.trees().values())
        comm.barrier()
        return trees

    (tree,) = succeed(3, program, group=None)[0]
    assert tree == {
        "receivers": ["h0", "h1", "h2"],
        "senders": ["h2"],
        "address": GROUP,
        "weight": RATE / 1000,
        "lease": 30,
        **dict.fromkeys(["source_specific", "exact", "job"], True),
    }
    assert (daemon.asked, daemon.held) == (["h2"], {})


def test_a_push_gets_a_tree(daemon, tmp_path):
    (source := tmp_path / "weights").write_bytes(np.random.default_rng(0).bytes(MIB))

    def program(comm):
        report = push_among(comm, str(source), tmp_path / "copy{rank}", False, None)
        until(lambda: daemon.asked)
        return report.problems

    assert not any(succeed(3, program, group=None))
    assert (daemon.asked, daemon.held) == (["h0"], {})
    assert (tmp_path / "copy2").read_bytes() == source.read_bytes()


def test_a_subgroups_root_is_its_own_rank(daemon):
    def program(comm):
        if sub := comm.subgroup([3, 1, 2]):
            broadcast(sub, 1)
        until(daemon.trees)
        found = [(tree["senders"], tree["receivers"]) for tree in daemon.trees().values()]
        comm.barrier()
        return found

    assert succeed(4, program, group=None)[0] == [(["h1"], ["h3", "h1", "h2"])]
    assert daemon.held == {}


def test_each_rail_of_a_striped_broadcast_gets_a_tree(daemon):
    def program(comm):
        broadcast(comm, 3, 600_000)
        until(lambda: len(daemon.trees()) == 2)
        found = sorted((tree["senders"], tree["receivers"]) for tree in daemon.trees().values())
        comm.barrier()
        return found

    wanted = [(["h2"], ["h0", "h2"]), (["h3"], ["h1", "h3"])]
    assert succeed(4, program, per_host=2, group=None)[0] == wanted


def test_a_tree_is_renewed_while_used_comes_back_if_lost_and_goes_when_idle(daemon, short_lease):
    def program(comm):
        broadcast_until(comm, lambda: sum("-root" in name for name in daemon.renewed) > 2)
        if comm.rank == 0:
            daemon.held.clear()
        broadcast_until(comm, lambda: len(daemon.held) == 2)
        until(lambda: len(daemon.held) == 1 and not daemon.trees())
        comm.barrier()

    succeed(2, program, group=None)


@pytest.mark.parametrize("error", [RefusedError, ClosCastError])
def test_a_refused_tree_is_not_asked_for_at_every_call(daemon, error):
    def refuse():
        raise error("no")

    def program(comm):
        broadcast_until(comm, lambda: daemon.asked)
        for root in [1, 0] * 5:
            broadcast(comm, root)

    daemon.on_tree = refuse
    succeed(2, program, group=None)
    assert daemon.asked.count("h1") == 1


def test_a_slow_answer_delays_neither_calls_nor_the_jobs_renewal(daemon, short_lease):
    answer = threading.Event()

    def program(comm):
        broadcast_until(comm, lambda: daemon.asked)
        before = len(daemon.renewed)
        broadcast_until(comm, lambda: len(daemon.renewed) > before + 1)
        was_pending = not daemon.trees()
        comm.barrier()
        answer.set()
        return was_pending

    daemon.on_tree = lambda: answer.wait(30)
    assert succeed(2, program, group=None)[0]
    assert daemon.held == {}


def test_a_tree_that_has_lost_its_room_is_given_back(daemon, short_lease):
    def refuse():
        raise RefusedError("does not fit")

    def program(comm):
        broadcast_until(comm, daemon.trees)
        daemon.on_tree = refuse
        daemon.waiting.update(daemon.trees())
        broadcast_until(comm, lambda: len(daemon.asked) > 1 and not daemon.trees())

    succeed(2, program, group=None)
