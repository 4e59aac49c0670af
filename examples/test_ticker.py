"""Tests of ticker.py on an emulated fabric: `pytest examples/test_ticker.py`."""

import sys
from pathlib import Path

import pytest

TICKER = [sys.executable, Path(__file__).with_name("ticker.py")]
GROUP = "239.1.2.3"

pytestmark = pytest.mark.fabric("leafspine:spines=2,leaves=2,hosts=2")


@pytest.fixture
def listener(lab):
    process = lab["h3"].start([*TICKER, "listen"])
    lab.wait_member(GROUP, "h3")
    return process


def test_only_the_listener_gets_the_ticks(lab, listener):
    with lab.capture(GROUP) as capture:
        lab["h1"].run([*TICKER, "send", "3"])
        listener.wait_for("tick 3")
    assert [packet.load for packet in capture.packets("h3")] == [b"tick 1", b"tick 2", b"tick 3"]
    assert capture.packets("h4") == []


def test_ticks_go_on_after_their_link_fails(lab, listener):
    lab["h1"].start([*TICKER, "send", "100000"])
    with lab.capture(GROUP) as before:
        before.wait(1, at="h3")
    spine = next(frame.source for frame in before.frames if frame.target == "leaf2")

    lab.fail_link(spine, "leaf2")
    heard = listener.stdout.count("\n")
    lab.wait_until(lambda: listener.stdout.count("\n") > heard + 100, "a hundred more ticks")
