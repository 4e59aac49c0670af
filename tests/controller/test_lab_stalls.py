"""The daemon's own trouble is no evidence against the network, and hides nothing from its users."""

import signal
import time

import pytest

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
