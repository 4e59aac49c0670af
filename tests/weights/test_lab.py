"""Weights on a real fabric, with the daemon. One lab serves all of these."""

import signal
import sys

import pytest
from weights import programs

from closcast.agent import wire
from closcast.mininet_topos import Lab

KIB = 768
SIZE = KIB << 10
REPLICAS = "h2", "h3", "h4"


@pytest.fixture(scope="module")
def lab():
    with Lab("leafspine:spines=1,leaves=2,hosts=2,rate=20Mbit", poll=0, state="none") as lab:
        yield lab


@pytest.fixture
def start(lab, request):
    started = []

    def start(role, host, *address, env=None):
        command = [sys.executable, programs.__file__, role, request.node.name, str(KIB), *address]
        started.append(lab[host].start(command, env=env))
        return started[-1]

    yield start
    for each in started:
        each.kill()


def deliver(trainer, step, subscribers):
    trainer.write(f"{step} {subscribers}\n")
    trainer.wait_for(f"delivered {step}.")


def groups(lab, request):
    return [group for group in lab.client.groups() if request.node.name in group["name"]]


def groups_of_all(lab, request):
    return [group for group in groups(lab, request) if group["receivers"] == [*REPLICAS]]


def once_by_multicast(lab, trainer, steps, most):
    """A starved replica is left behind and served again, so a busy machine gets several tries."""
    costs = []
    for step in steps:
        with lab.capture() as capture:
            deliver(trainer, step, len(REPLICAS))
        sent = [frame.data for frame in capture.frames if frame.source == "h1"]
        start = bytes([wire.VERSION, wire.DATA])
        data = [frame for frame in sent if frame[wire.FRAMING :].startswith(start)]
        costs.append((sum(map(len, data)), sum(len(frame) for frame in data if frame[0] & 1)))
        if SIZE / 200 < costs[-1][1] <= costs[-1][0] < most:
            return step
    raise AssertionError(f"bytes, and those by multicast: {costs}")


def test_a_step_travels_once_in_a_closed_group(lab, start, request):
    replicas, trainer = [start("replica", host) for host in REPLICAS], start("trainer", "h1")
    deliver(trainer, 0, 3)
    step = once_by_multicast(lab, trainer, range(1, 9), 0.015 * SIZE)
    for replica in replicas:
        replica.wait_for(f"holds {step} as {step + 1}.")
    for group in lab.wait_until(lambda: groups_of_all(lab, request), "a group"):
        assert (group["private"], group["senders"]) == (True, ["h1"])

    rival = start("trainer", "h2")
    assert rival.wait() == 1 and f"has another publisher, at {lab['h1'].ip}:" in rival.stderr
    trainer.write("end\n")
    assert trainer.wait() == 0
    lab.wait_until(lambda: not groups(lab, request), "the groups to go", 60)


def test_replicas_outlast_their_daemon_and_their_publisher(lab, start, request):
    trainer, replicas = start("trainer", "h1"), [start("replica", host) for host in REPLICAS[:2]]
    deliver(trainer, 0, 2)
    lab.daemon.kill()
    deliver(trainer, 1, 2)
    replicas.append(start("replica", REPLICAS[2]))
    lab.daemon.start()
    deliver(trainer, 2, 3)
    lab.wait_until(lambda: groups_of_all(lab, request), "the group that the daemon forgot", 60)
    lab.client.wait_ready(60)
    step = once_by_multicast(lab, trainer, range(3, 11), 0.015 * SIZE)

    trainer.send_signal(signal.SIGSTOP)
    successor = start("trainer", "h2")
    deliver(successor, 20, 3)
    for replica in replicas:
        replica.wait_for(f"holds 20 as {step + 2}.")
    trainer.send_signal(signal.SIGCONT)
    trainer.write("21 3\n")
    assert trainer.wait() == 1 and "has another publisher" in trainer.stderr


def test_replicas_beside_the_trainer_hear_its_multicast(lab, start):
    trainer = start("trainer", "h1")
    for _ in REPLICAS:
        start("replica", "h1")
    deliver(trainer, 0, 3)
    once_by_multicast(lab, trainer, range(1, 9), 0.015 * SIZE)


def test_an_address_and_a_group_need_no_daemon(lab, start, request):
    env = {"CLOSCAST_API": "", "CLOSCAST_TOKEN": "open sesame", "CLOSCAST_GROUP": "auto"}
    address = f"{lab['h1'].ip}:7000"
    trainer = start("trainer", "h1", "0.0.0.0:7000", env=env)
    for host in REPLICAS:
        start("replica", host, address, env=env)
    deliver(trainer, 0, 3)
    once_by_multicast(lab, trainer, range(1, 9), 0.015 * SIZE)
    assert groups(lab, request) == []
