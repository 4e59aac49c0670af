"""The lab by itself, with no daemon: the tests write the few rules that they need."""

import signal
import socket
import sys
import time
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP, Ether
from scapy.utils import rdpcap

from closcast.errors import ClosCastError, InputError
from closcast.fabric import Fabric, Host, Link, Switch
from closcast.mininet_topos import Lab, capture
from closcast.mininet_topos.doctor import examine

ONE_SWITCH = Fabric(
    [Switch("s1", 1, flow_budget=3)],
    [Host(f"h{n}", f"10.0.0.{n}", f"02:00:00:00:00:0{n}") for n in (1, 2, 3)],
    [Link("h1", 0, "s1", 1), Link("h2", 0, "s1", 2, rate=1e6), Link("h3", 0, "s1", 3)],
)

pytestmark = pytest.mark.fabric(ONE_SWITCH, daemon=False, target="ovs")


@pytest.fixture
def hub(lab):
    lab.ofctl("add-flow", "s1", "actions=flood")
    yield lab
    lab.ofctl("del-flows", "s1")


def datagram(address, size=100):
    return Ether(src="02:00:00:00:00:01", dst="01:00:5e:01:01:01") / (
        IP(src="10.0.0.1", dst=address) / UDP(dport=5000) / bytes(size - 42)
    )


def test_a_program_runs_on_its_host_with_the_callers_folder_and_environment(
    lab, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINE", "1")
    script = "hostname; pwd; echo $MINE $MORE $GLOO_SOCKET_IFNAME; cat; on h3 hostname -i"
    done = lab["h2"].run(script, env={"MORE": "2"}, input="typed\n")
    assert done.stdout.splitlines() == ["h2", str(tmp_path), "1 2 h2-eth0", "typed", "10.0.0.3"]


def test_a_program_that_fails_or_hangs_is_an_error_with_its_last_words(lab):
    with pytest.raises(ClosCastError, match=r"on h1 exited with 3:\nno luck"):
        lab["h1"].run("echo no luck >&2; exit 3")
    assert lab["h1"].run(["no-such-program"], check=False).returncode == 127
    with pytest.raises(TimeoutError, match="sleep 100"):
        lab["h1"].run(["sleep", 100], timeout=0.05)
    with pytest.raises(ClosCastError, match="no 'ready'"):
        lab["h1"].start(["true"]).wait_for("ready")


def test_signals_reach_the_program_itself(lab):
    process = lab["h1"].start("trap 'exit 7' TERM; echo ready; while :; do sleep 0.01; done")
    process.wait_for("ready")
    process.send_signal(signal.SIGSTOP)
    assert "stopped" in Path(f"/proc/{process.pid}/status").read_text()
    process.send_signal(signal.SIGCONT)
    process.terminate()
    assert process.wait() == 7

    frozen = lab["h1"].start(["sleep", "100"])
    frozen.send_signal(signal.SIGSTOP)
    frozen.kill()
    assert frozen.poll() == -signal.SIGKILL


def test_ranks_beyond_the_host_count_share_hosts(lab):
    script = "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $(hostname) $MASTER_ADDR"
    assert lab.run_ranks(script, 3, hosts=["h3", "h1"]) == [
        "0/3 0/2 h3 10.0.0.3\n",
        "1/3 1/2 h3 10.0.0.3\n",
        "2/3 0/1 h1 10.0.0.3\n",
    ]
    assert lab.run_ranks("echo $GROUP_RANK", 3, hosts=["h3", "h1"]) == ["0\n", "0\n", "1\n"]
    assert lab.run_ranks(["hostname"], 2) == ["h1\n", "h2\n"]
    with pytest.raises(ClosCastError, match=r"rank 1: .* exited with 5"):
        lab.run_ranks("[ $RANK = 1 ] && exit 5; sleep 100")


def test_tcp_works_between_sockets_held_by_the_test(hub):
    server = hub["h3"].socket(type=socket.SOCK_STREAM)
    server.bind(("10.0.0.3", 80))
    server.listen()
    client = hub["h1"].socket(type=socket.SOCK_STREAM)
    client.settimeout(30)
    client.connect(("10.0.0.3", 80))
    client.sendall(b"hello")
    connection, (peer, _) = server.accept()
    with connection:
        assert (peer, connection.recv(5)) == ("10.0.0.1", b"hello")


def test_a_capture_sees_each_frame_once_on_each_link(hub, tmp_path):
    with hub.capture("239.1.1.0/24") as seen:
        hub["h1"].send([datagram("239.9.9.9"), datagram("239.1.1.1")])
        seen.wait(3)
    assert seen.link_bytes() == {("h1", "s1"): 100, ("s1", "h2"): 100, ("s1", "h3"): 100}
    assert [packet[IP].dst for packet in seen.packets("h3")] == ["239.1.1.1"]
    seen.save(tmp_path / "seen.pcapng")
    saved = rdpcap(str(tmp_path / "seen.pcapng"))
    assert sorted(packet.sniffed_on for packet in saved) == ["h1>s1", "s1>h2", "s1>h3"]
    assert float(saved[0].time) == pytest.approx(time.time(), abs=600)


def test_a_capture_that_missed_frames_fails(lab, monkeypatch):
    monkeypatch.setattr(capture, "_BUFFER", 1)
    monkeypatch.setattr(capture.Capture, "_read", lambda self: None)
    with pytest.raises(ClosCastError, match="the capture missed"), lab.capture():
        lab["h1"].send([bytes(datagram("239.1.1.1"))] * 100)


def test_a_slow_link_holds_its_rate_and_loses_nothing_on_the_others(hub):
    before = hub.link_bytes()
    with hub.capture("239.1.1.1") as seen:
        for burst in range(1, 9):  # Each fits the switch's socket, even without root.
            hub["h1"].send([bytes(datagram("239.1.1.1", 1500))] * 50)
            seen.wait(burst * 50, at="h3")
        seen.wait(100, at="h2")
    times = [frame.time for frame in seen.frames if frame.target == "h2"]
    assert (len(times) - 3) * 1500 * 8 / (times[-1] - times[0]) <= 1e6
    assert (hub.link_bytes() - before)["s1", "h3"] >= 400 * 1500


def test_the_switch_itself_refuses_flows_past_its_budget(hub):
    hub.ofctl("add-flow", "s1", "in_port=1,actions=drop")
    hub.ofctl("add-flow", "s1", "in_port=2,actions=drop")
    with pytest.raises(ClosCastError, match="TABLE_FULL"):
        hub.ofctl("add-flow", "s1", "in_port=3,actions=drop")
    assert len(hub.flows("s1")) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lab: lab["h11"], "no 'h11'"),
        (lambda lab: lab["s1"], "s1 is a switch"),
        (lambda lab: lab.fail_switch("h1"), "h1 is a host"),
        (lambda lab: lab.fail_link("h1", "h2"), "no link 'h1-h2'"),
        (lambda lab: lab.fail_link("s1", "s1"), "no link"),
        (lambda lab: lab.fail_link("s1:2", "h1"), "no link"),
        (lambda lab: lab.loss(101), "percentage"),
        (lambda lab: lab.capture("239.1"), "cannot capture"),
        (lambda lab: lab.launch(["true"], 0), "ranks"),
        (lambda lab: Lab("fattree:k=16"), "at most 512 hosts"),
        (lambda lab: Lab("fattree:k=4", target="ovz"), "did you mean 'ovs'"),
        (lambda lab: Lab("fattree:k=4", datapath="kernl"), "did you mean 'kernel'"),
        (lambda lab: Lab("fattree:k=4", target="dummy", datapath="kernel"), "only the target ovs"),
        (lambda lab: Lab("fattree:k=4", mtu=10), "MTU"),
    ],
)
def test_bad_input_is_named(lab, call, message):
    with pytest.raises(InputError, match=message):
        call(lab)


def test_loss_and_faults(hub):
    def arrivals(count):
        members = [hub[name].join("239.1.1.1", 5000) for name in ("h2", "h3")]
        with hub.capture("239.1.1.1") as seen:
            hub["h1"].send([bytes(datagram("239.1.1.1"))] * count)
            seen.wait(count, at="s1")
        return [len(list(iter(lambda m=member: waiting(m), None))) for member in members]

    def waiting(member):
        member.setblocking(False)
        try:
            return member.recv(100)
        except BlockingIOError:
            return None

    hub.loss(50, "h3")
    whole, half = arrivals(100)
    assert whole == 100 and 20 < half < 80
    hub.loss(0)
    hub.fail_link("h2", "s1")
    assert arrivals(1) == [0, 1]
    hub.restore_link("s1:2", "h2")
    hub.wait_until(lambda: arrivals(1) == [1, 1], "the link")
    hub.fail_switch("s1")
    assert "NO-CARRIER" in hub["h1"].run("ip link show h1-eth0").stdout
    hub.restore_switch("s1")
    assert hub.flows("s1") == []


def test_a_delay_is_applied_or_refused():
    fabric = "leafspine:spines=1,leaves=1,hosts=2,delay=20ms"
    if next(f for f in examine("ovs") if f.feature == "link delays").problems:
        with pytest.raises(ClosCastError, match=r"cannot apply .*netem delay 20000us"):
            Lab(fabric, daemon=False)
    else:
        with Lab(fabric, daemon=False) as lab:
            assert "delay 20ms" in lab["h1"].run("tc qdisc").stdout


def test_a_closed_lab_leaves_its_output_and_nothing_else():
    with Lab(ONE_SWITCH, daemon=False, mtu=9000) as lab:
        process = lab["h1"].start("cat /sys/class/net/h1-eth0/mtu; sleep 100")
        process.wait_for("\n")
        held = lab["h1"].socket()
    assert (process.stdout, process.poll(), held.fileno()) == ("9000\n", -signal.SIGKILL, -1)
    assert not lab.directory.exists()
    lab.close()
    with pytest.raises(ClosCastError, match="the lab is closed"):
        lab["h1"].run([sys.executable])
