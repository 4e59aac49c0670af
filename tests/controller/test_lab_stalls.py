"""The daemon's own trouble is no evidence against the network, and hides nothing from its users."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from click.testing import CliRunner

from closcast import Client, ClosCastError
from closcast.cli.main import main

SMALL = "leafspine:spines=2,leaves=2,hosts=2"
TIMEOUT = 3


@pytest.mark.fabric(SMALL, switch_timeout=TIMEOUT, query_interval=1, leave_time=0.2)
def test_a_stall_ends_no_switch_member_or_lease(lab):
    daemon, client = lab.daemon, lab.client
    with lab["h3"].join("239.7.7.7", 5001):
        client.wait_member("239.7.7.7", "h3")
        client.add_group("leased", ["h4"], senders=["h1"], lease=TIMEOUT)
        lab.run("ovs-appctl bridge/reconnect leaf1")
        client.renew(["leased"])
        lab.wait_until(lambda: "leaf1 has disconnected" in daemon.log, "the blink")
        sent = client.status()["changes_sent"]
        client.renew(["leased"])
        daemon.send_signal(signal.SIGSTOP)
        time.sleep(TIMEOUT + 1)
        daemon.send_signal(signal.SIGCONT)

        def is_back():
            assert client.renew(["leased"]) == []
            return client.health()["ready"]

        lab.wait_until(is_back, "leaf1 to connect again")
        assert client.status()["changes_sent"] == sent
        assert "links down" not in daemon.log
        lab.wait_until(lambda: len(client.groups()) == 1, "the lease to end, unrenewed")
        assert client.group("239.7.7.7")["receivers"] == ["h3"]


SLOW = """
import pathlib, time

def slow(fabric, root, terminals, load):
    while pathlib.Path({gate!r}).exists():
        time.sleep(0.02)
    spine = fabric.names.index("spine1")
    links = dict(fabric.adjacent[spine])
    return {{spine: links[root]}} | {{t: links[t] for t in terminals if t not in (root, spine)}}
"""


def test_status_and_switches_wait_neither_for_loading_nor_for_planning(start_lab, tmp_path):
    gate, plugin, groups = tmp_path / "gate", tmp_path / "slow.py", tmp_path / "groups.yaml"
    plugin.write_text(SLOW.format(gate=str(gate)))
    groups.write_text("groups: [{name: filed, senders: [h1], receivers: [h3]}]")
    lab = start_lab(SMALL, target="dummy", daemon=False)
    client = Client(lab.daemon.api)

    def status():
        with suppress(ClosCastError):
            return client.status()

    gate.touch()
    lab.daemon.start(
        f"--algorithm={plugin}:slow", f"--groups={groups}", "--encoding=exact", wait=False
    )
    assert "is loading" in lab.wait_until(status, "an answer")["problems"][0]
    connected = "ovs-vsctl --bare --columns=is_connected list controller"
    lab.wait_until(lambda: "false" not in lab.run(connected).stdout, "the handshakes", 60)
    with ThreadPoolExecutor() as pool:
        try:
            listed = pool.submit(client.groups)
            gate.unlink()
            assert [group["name"] for group in listed.result()] == ["filed"]
            client.wait_ready()
            client.status()
            gate.touch()
            added = pool.submit(client.add_group, "asked", ["h4"], senders=["h2"])
            lab.wait_until(lambda: client.status()["age"], "the daemon to be busy")
            said = CliRunner().invoke(main, ["status", "--api", lab.daemon.api]).output
            assert "not ready: 4 of 4 switches" in said
            assert "is busy planning" in said
        finally:
            gate.unlink(missing_ok=True)
        assert added.result()["encoding"] == "exact"
    lab.wait_until(lambda: client.status()["groups"] == 2, "a fresh status")
