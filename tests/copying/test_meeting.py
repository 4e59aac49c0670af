"""A rank that is missing before the data starts costs only its own copy."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from copying.trees import snapshot, write

from closcast.agent.launch import Launch
from closcast.copying import session
from closcast.copying.meeting import meet_and_push
from closcast.copying.order import PushOrder
from closcast.remote.keeper import free_port


def push_as(ranks, patience=60):
    """Of a job of three. Each rank's report, or what it raised."""
    where = {"master": "127.0.0.1", "master_port": free_port(), "interface": "lo"}

    def main(rank):
        launch = Launch(rank=rank, size=3, patience=60 if rank else patience, **where)
        return meet_and_push(launch, PushOrder("src", "out/{rank}"))

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(main, rank) for rank in ranks]
    return [future.exception() or future.result() for future in futures]


@pytest.fixture(autouse=True)
def source(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write("src/one", 100)


def assert_only_rank_1_is_missing(report):
    assert report.problems == ["rank 1 never started, or died while the ranks met"]
    assert [copy.rank for copy in report.copies] == [0, 2, 1]
    assert snapshot("out/0") == snapshot("out/2") == snapshot("src")
    assert not os.path.exists("out/1")


def test_a_rank_that_never_starts():
    other, report = push_as([2, 0], patience=4)
    assert other == report
    assert_only_rank_1_is_missing(report)


def test_a_rank_that_dies_once_all_have_met(monkeypatch):
    arrange = session.PushSession.arrange

    def die(self):
        if self._path == "out/1":
            raise MemoryError
        arrange(self)

    monkeypatch.setattr(session.PushSession, "arrange", die)
    report, dead, other = push_as([0, 1, 2])
    assert isinstance(dead, MemoryError) and other == report and "met again" in report.notes[0]
    assert_only_rank_1_is_missing(report)
