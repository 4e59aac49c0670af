"""Beside others: a user's routing application, and another controller of the same switches."""

import re
import socket
import struct
from contextlib import closing
from pathlib import Path

from os_ken.ofproto import ofproto_v1_3 as ofp

from closcast.client import Client
from closcast.controller.openflow import wire

SMALL = "leafspine:spines=2,leaves=2,hosts=1"
ROUTER = Path(__file__).parents[2] / "examples" / "shortest_path.py"
VIEWER = """
from os_ken.base.app_manager import OSKenApp
from os_ken.controller.handler import set_ev_cls
from os_ken.topology import api, event, switches

class Viewer(OSKenApp):
    _CONTEXTS = {"switches": switches.Switches}

    @set_ev_cls([event.EventLinkAdd, event.EventLinkDelete, event.EventPortModify,
                 event.EventSwitchLeave])
    def show(self, change):
        asked = api.get_all_switch(self), api.get_all_link(self), api.get_all_host(self)
        asked += api.get_switch(self, 1), api.get_link(self, 1), api.get_host(self, 1)
        counts = [len([each.to_dict() for each in found]) for found in asked]
        self.logger.warning("%s, view %s", type(change).__name__, counts)
"""


def test_an_application_routes_by_the_topology_api_through_failures(start_lab, tmp_path, traffic):
    (viewer := tmp_path / "viewer.py").write_text(VIEWER)
    lab = start_lab(SMALL, multicast_only=True, flap_hold=0, app=[ROUTER, viewer])
    target = lab["h2"].socket()
    target.bind(("", 5001))

    def check(*counts):
        last = [str(list(counts))]
        lab.wait_until(lambda: re.findall(r"view (.*)", lab.daemon.log)[-1:] == last, last[0])
        traffic(lab).reaches("h1", lab["h2"].ip, target)

    check(4, 8, 2, 1, 2, 1)
    for spine in "spine1", "spine2":
        lab.fail_link("leaf1", spine)
        check(4, 6, 2, 1, 1, 1)
        lab.restore_link("leaf1", spine)
        check(4, 8, 2, 1, 2, 1)
    lab.run(["ovs-vsctl", "del-br", "spine1"])
    check(3, 4, 2, 1, 1, 1)
    lab.wait_until(lambda: "EventSwitchLeave" in lab.daemon.log, "the switch to leave")
    assert "EventPortModify" in lab.daemon.log
    assert "Traceback" not in lab.daemon.log


class Controller:
    """One more controller of a switch."""

    def __init__(self, lab, switch):
        listener = lab.socket(type=socket.SOCK_STREAM)
        listener.bind(("127.0.0.1", 6700))
        listener.listen()
        listener.settimeout(30)
        create = "--id=@c", "create", "Controller", 'target="tcp:127.0.0.1:6700"'
        add = "add", "Bridge", switch, "controller", "@c"
        lab.run(["ovs-vsctl", "--", *create, "inactivity_probe=0", "--", *add])
        self._socket = listener.accept()[0]
        self._socket.settimeout(30)
        self._replies = self._socket.makefile("rb")
        self._socket.sendall(wire.message(ofp.OFPT_HELLO, 0))

    def role(self, wanted=ofp.OFPCR_ROLE_NOCHANGE):
        self._socket.sendall(wire.role_request(wanted, 1, 0))
        while True:
            _, kind, length, _ = wire.HEADER.unpack(self._replies.read(8))
            body = self._replies.read(length - 8)
            assert kind != ofp.OFPT_ERROR
            if kind == ofp.OFPT_ROLE_REPLY:
                return struct.unpack_from("!I", body)[0]

    def close(self):
        self._replies.close()
        self._socket.close()


def test_another_controller_stays_master_and_a_hello_makes_an_old_daemon_stand_down(start_lab):
    lab = start_lab(SMALL, target="dummy", daemons=2, multicast_only=True)
    with closing(Controller(lab, "leaf1")) as unicast:
        # Its generation is far below any of ours, so a claim of ours would have made it stale.
        assert unicast.role(ofp.OFPCR_ROLE_MASTER) == ofp.OFPCR_ROLE_MASTER
        lab.add_group("before", ["h2"], ["h1"])
        old = lab.wait_until(lambda: lab.active, "a daemon")
        [new] = set(lab.daemons) - {old}
        old.cut_off(switches=False)
        lab.wait_until(new.term, "the takeover")
        lab.wait_until(lambda: not Client(old.api).role()["active"], "the old one to stand down")
        lab.add_group("after", ["h2"], ["h1"])
        assert lab.client.differences() == []
        assert unicast.role() == ofp.OFPCR_ROLE_MASTER
