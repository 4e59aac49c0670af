"""Publishers and subscribers without a daemon, in this process and as processes of their own."""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import tracemalloc
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from weights import programs
from weights.programs import blank, is_right, model

from closcast import ClosCastError, InputError, Publisher, RefusedError, Subscriber
from closcast.agent.udp import Udp
from closcast.weights import parcel, publisher, subscriber, track, transfer

KIB = 1024


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("CLOSCAST_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def trainer(keep, monkeypatch):
    monkeypatch.setattr(publisher, "REUNION", 0)
    return keep(Publisher("policy", address="127.0.0.1:0"))


@pytest.fixture
def start(keep):
    started = []

    def start(role, address):
        command = [sys.executable, programs.__file__, role, "policy", str(KIB), address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True}
        started.append(keep(subprocess.Popen(command, start_new_session=True, **pipes)))
        return started[-1]

    yield start
    for each in started:
        with suppress(ProcessLookupError):
            os.killpg(each.pid, signal.SIGKILL)


def hear(process, text):
    """Its first line that starts so."""
    (alarm := threading.Timer(60, process.kill)).start()
    line = next((line for line in process.stdout if line.startswith(text)), None)
    alarm.cancel()
    assert line, f"it ended without printing {text!r}"
    return line


def following(keep, address, count):
    return [keep(Subscriber("policy", address=address)) for _ in range(count)]


def taken(replica):
    version = replica.update(tensors := blank(KIB), 60)
    assert is_right(tensors)
    return version, int(tensors["step"])


def test_versions_arrive_in_the_background_and_update_takes_the_newest(keep, trainer):
    replicas, tensors = following(keep, trainer.address, 2), blank(KIB)
    assert replicas[0].update(tensors, 0) is None
    for step in 0, 1, 2, 2:
        source = model(KIB, step)
        version = trainer.publish(source)
        source["weights"][:] = 0
        trainer.wait(2, 60)
    assert version == 4 and not tensors["weights"].any()
    assert replicas[0].update(tensors, 0) == 4 and is_right(tensors)
    assert replicas[0].update(tensors, 0.01) is None
    with pytest.raises(InputError, match=r"'weights' is uint16 \[512\] here"):
        replicas[1].update(blank(1))
    assert taken(replicas[1]) == (4, 2)
    with pytest.raises(InputError, match="the last version has uint16"):
        trainer.publish(blank(1))
    replicas[1].close()
    with pytest.raises(TimeoutError, match="version 4 of 'policy' has reached 2 of 3"):
        trainer.wait(3, 0.05)


def test_closing_delivers_the_last_version_and_leaves_nothing_open(monkeypatch):
    monkeypatch.setattr(publisher, "LINGER", 60)
    before = set(os.listdir("/proc/self/fd")), set(threading.enumerate())
    with ExitStack() as stack:
        trainer = stack.enter_context(Publisher("policy", address="localhost:0"))
        [replica] = following(stack.enter_context, trainer.address, 1)
        trainer.publish(model(KIB, 0))
        trainer.wait(1, 60)
        trainer.publish(model(KIB, 5))
        trainer.close()
        assert taken(replica) == (2, 5)
    for call in lambda: trainer.publish(blank(KIB)), lambda: replica.update(blank(KIB)):
        with pytest.raises(ClosCastError, match="'policy' is closed"):
            call()
    for thread in set(threading.enumerate()) - before[1]:
        thread.join(60)
        assert not thread.is_alive()
    assert len(os.listdir("/proc/self/fd")) <= len(before[0])


def test_old_versions_are_freed_without_the_garbage_collector(keep, trainer):
    following(keep, trainer.address, 2)
    tensors = blank(KIB)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(20):
            tensors["weights"] += 257
            trainer.publish(tensors)
            trainer.wait(2, 60)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    # One copy for each of the three, and what the last transfer may still have.
    assert held < 12 * (KIB << 10)


def test_a_frozen_or_dead_replica_holds_nobody_up_and_one_that_wakes_catches_up(
    keep, trainer, start, monkeypatch
):
    monkeypatch.setattr(track, "STANDSTILL", 600)
    frozen, dead = start("replica", trainer.address), start("replica", trainer.address)
    [live] = following(keep, trainer.address, 1)
    trainer.publish(model(KIB, 0))
    trainer.wait(3, 60)
    assert taken(live) == (1, 0)
    begin = transfer.ParcelSender.start

    def strike_in_mid_transfer(*arguments):
        monkeypatch.setattr(transfer.ParcelSender, "start", begin)
        frozen.send_signal(signal.SIGSTOP)
        dead.kill()
        os.waitpid(frozen.pid, os.WUNTRACED)
        begin(*arguments)

    monkeypatch.setattr(transfer.ParcelSender, "start", strike_in_mid_transfer)
    for version, step in enumerate([40, 41, 42], 2):
        trainer.publish(model(KIB, step))
        assert taken(live) == (version, step)
    frozen.send_signal(signal.SIGCONT)
    hear(frozen, "holds 42 as 4.")
    frozen.send_signal(signal.SIGSTOP)
    trainer.publish(model(KIB, 43))
    assert taken(live) == (5, 43)


def test_a_restarted_publisher_carries_on_though_the_first_left_a_child(keep, start, free_port):
    address = f"127.0.0.1:{free_port}"
    [replica] = following(keep, address, 1)
    first = start("trainer", address)
    first.stdin.write("0 1\n1 1\n2 1\nfork\n")
    hear(first, "forked")
    assert taken(replica) == (3, 2)
    with pytest.raises(RefusedError, match=f"cannot publish at {address}: .*in use"):
        Publisher("policy", address=address)
    first.kill()
    first.wait()
    second = keep(Publisher("policy", address=address))
    second.publish(model(KIB, 1))
    assert taken(replica) == (4, 1)
    assert second.publish(model(KIB, 2)) == 5
    assert taken(replica) == (5, 2)


def test_strangers_get_nothing_and_disturb_nobody(keep, monkeypatch):
    monkeypatch.setenv("CLOSCAST_TOKEN", "open sesame")
    trainer = keep(Publisher("policy", address="127.0.0.1:0"))
    trainer.publish(model(KIB, 0))
    door = ("127.0.0.1", int(trainer.address.split(":")[1]))
    keep(socket.create_connection(door))
    report = {"kind": "report", "number": 99, "digest": "", "partial": None, "mtu": 1500}
    for words in b"GET / HTTP/1.1\r\n", b"[]\n", b"x" * 40_000, json.dumps(report).encode() + b"\n":
        with socket.create_connection(door, 60) as stranger, suppress(ConnectionError):
            stranger.sendall(words)
            answers = [json.loads(line)["kind"] for line in stranger.makefile("rb")]
            assert answers == ["challenge"]
    with pytest.raises(ClosCastError, match="it publishes 'policy'"):
        keep(Subscriber("critic", address=trainer.address)).update(blank(KIB), 60)
    [friend] = following(keep, trainer.address, 1)
    for token in "", "open barley":
        monkeypatch.setenv("CLOSCAST_TOKEN", token)
        with pytest.raises(ClosCastError, match="CLOSCAST_TOKEN must be the same"):
            taken(following(keep, trainer.address, 1)[0])
    assert taken(friend) == (1, 0)


def test_a_damaged_version_is_never_written_but_sent_again(keep, trainer, monkeypatch, caplog):
    [replica], frame = following(keep, trainer.address, 1), parcel.Parcel.frame

    def damaged(self, index):
        monkeypatch.setattr(parcel.Parcel, "frame", frame)
        head, piece = frame(self, index)
        return head, bytes(len(piece))

    for step in 0, 1:
        monkeypatch.setattr(parcel.Parcel, "frame", damaged)
        trainer.publish(model(KIB, step))
        assert taken(replica) == (step + 1, step)
    assert "does not match its digest" in caplog.text


def test_a_replica_that_udp_does_not_reach_is_told(keep, trainer, monkeypatch):
    monkeypatch.setattr(Udp, "send", lambda self, datagrams: None)
    monkeypatch.setattr(track, "STANDSTILL", 0.3)
    monkeypatch.setattr(subscriber, "PING", 0.02)
    trainer.publish(model(KIB, 0))
    with pytest.raises(ClosCastError, match="nothing arrives from it by UDP"):
        taken(following(keep, trainer.address, 1)[0])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: Publisher("policy"), "nowhere to meet"),
        (lambda: Subscriber("policy"), "nowhere to meet"),
        (lambda: Subscriber("", address="127.0.0.1:1"), "a name is 1 to 200"),
        (lambda: Subscriber("policy", address="127.0.0.1"), "write HOST:PORT"),
        (lambda: Publisher("policy", address="[::1]:0"), "with an IPv4 host"),
        (lambda: Publisher("policy", address="0.0.0.0:0"), "set CLOSCAST_TOKEN"),
    ],
)
def test_a_wrong_place_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_wrong_calls_are_refused(trainer):
    for call, message in [
        (lambda: trainer.wait(1), "publish one first"),
        (lambda: trainer.publish([np.zeros(1)]), "expected names"),
        (lambda: trainer.publish(blank(1)) and trainer.wait(1, -1), "a time-out is"),
        (lambda: trainer.wait("all"), "a number of subscribers"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
