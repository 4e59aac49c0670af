"""Switches that are someone else's: real Open vSwitch bridges, on its dummy datapath."""

import json
import re
import socket
import ssl
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from closcast.errors import RefusedError
from closcast.fabric import Fabric, fabric_document

FABRIC = "leafspine:spines=2,leaves=2,hosts=2"
HELLO = struct.pack("!BBHI", 4, 0, 8, 1)
SLOW = """
from pathlib import Path
from closcast.trees import default

def slow(*problem):
    if (hold := Path(__file__).with_name("hold")).exists():
        hold.write_text("planning")
    while hold.exists():
        pass
    return default(*problem)
"""
APP = """
from os_ken.base.app_manager import OSKenApp
from os_ken.controller import ofp_event
from os_ken.controller.handler import CONFIG_DISPATCHER, MAIN_DISPATCHER, set_ev_cls

class Mine(OSKenApp):
    @set_ev_cls(ofp_event.EventOFPSwitchFeatures, CONFIG_DISPATCHER)
    def greet(self, event):
        switch = event.msg.datapath
        parser = switch.ofproto_parser
        switch.send_msg(parser.OFPFlowMod(switch, cookie=0xABC, priority=5))

    @set_ev_cls(ofp_event.EventOFPStateChange, MAIN_DISPATCHER)
    def ask(self, event):
        event.datapath.send_msg(event.datapath.ofproto_parser.OFPDescStatsRequest(event.datapath))

    @set_ev_cls(ofp_event.EventOFPDescStatsReply, MAIN_DISPATCHER)
    def told(self, event):
        self.logger.warning("it is %s", event.msg.body.hw_desc)
"""


def dial(lab):
    connection = lab.socket(socket.AF_INET, socket.SOCK_STREAM)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", 6653))
    return connection


def wait_for_hang_up(connection):
    with suppress(ConnectionError):
        while connection.recv(4096):
            pass


@pytest.mark.fabric(FABRIC, target="dummy", encoding="exact", table_size=15)
def test_a_tables_size_is_asked_for_and_a_full_one_refuses_the_request(lab):
    assert {switch["flow_budget"] for switch in lab.client.status()["switches"]} == {15}
    lab.add_group("first", ["h3"], ["h1"])
    while len(lab.flows("leaf2")) < 15:
        lab.ofctl("add-flow", "leaf2", f"priority={len(lab.flows('leaf2'))},actions=drop")
    held = lab.flows("leaf2")
    accepted = ["first"]
    with pytest.raises(RefusedError, match="leaf2"):
        for name in "abcdef":
            lab.add_group(name, ["h4"], ["h1"])
            accepted.append(name)
    assert "TABLE_FULL" in lab.daemon.log
    assert [group["name"] for group in lab.client.groups()] == accepted
    assert not lab.client.status()["refused"]
    assert {flow for flow in held if "cookie" not in flow} <= set(lab.flows("leaf2"))
    assert lab.client.differences() == []


def test_multicast_only_keeps_to_its_tables_priorities_and_ids(start_lab):
    bounds = {"first_table": 3, "table_count": 3, "first_priority": 500, "first_group_id": 70}
    lab = start_lab(
        FABRIC, target="dummy", daemon=False, encoding="bitmap", multicast_only=True, **bounds
    )
    lab.ofctl("add-flow", "leaf1", "priority=1,actions=NORMAL")
    for number in 69, 70, 79, 80:
        lab.ofctl("add-group", "leaf1", f"group_id={number},type=select,bucket=output:1")
    lab.daemon.start("--group-id-count=10")
    lab.add_group("g", ["h2", "h3"], ["h1"])
    flows = lab.flows("leaf1")
    flows.remove("priority=1 actions=NORMAL")
    for flow in flows:
        table, priority = re.search(r"table=(\d+),.*priority=(\d+)", flow).groups()
        assert 3 <= int(table) < 6
        assert 500 <= int(priority) < 600
        assert re.search(r"nw_dst=2[23]\d\.|nw_proto=2 ", flow), flow
    kinds = dict(re.findall(r"group_id=(\d+),type=(\w+)", "\n".join(lab.group_entries("leaf1"))))
    assert kinds == {"69": "select", "70": "all", "71": "all", "80": "select"}
    assert lab.client.differences() == []


def test_strangers_miswiring_and_rubbish_are_reported_beside_a_users_app(start_lab, tmp_path):
    (app := tmp_path / "mine.py").write_text(APP)
    lab = start_lab("leafspine:spines=3,leaves=2,hosts=2", target="dummy", daemon=False)
    swap = {1: 2, 2: 1}
    links = [
        replace(link, b_port=swap[link.b_port]) if link.b == "spine1" else link
        for link in lab.fabric.links
        if link.b != "spine3"
    ]
    told = Fabric(lab.fabric.switches[:-1], lab.fabric.hosts, links)
    lab.daemon.fabric_file.write_text(json.dumps(fabric_document(told)))
    lab.daemon.start("--app", str(app))
    for text in "dpid 5 (0x5) was refused", "leaf1:3 is cabled to spine1:1":
        lab.wait_until(lambda t=text: t in " ".join(lab.client.status()["problems"]), text)
    lab.wait_until(lambda: "it is b'Open vSwitch'" in lab.daemon.log, "the application's reply")
    assert any("cookie=0xabc" in flow for flow in lab.flows("leaf1"))
    assert lab.flows("spine3") == []

    rubbish = [
        b"GET / HTTP/1.1\r\n\r\n",
        struct.pack("!BBHI", 4, 0, 0, 1),
        struct.pack("!BBHIHH", 4, 0, 12, 1, 9, 0),
        struct.pack("!BBHI", 1, 0, 8, 1),
        HELLO + struct.pack("!BBHI", 4, 6, 8, 1),
        HELLO + struct.pack("!BBHI", 4, 10, 9, 1) + b"x",
    ]
    for data in rubbish:
        connection = dial(lab)
        connection.sendall(data)
        wait_for_hang_up(connection)
    lab.add_group("g", ["h3"], ["h1"])
    assert "has disconnected" not in lab.daemon.log
    assert "Traceback" not in lab.daemon.log


def test_switches_are_answered_while_a_long_plan_is_made(start_lab, tmp_path):
    (algorithm := tmp_path / "slow.py").write_text(SLOW)
    lab = start_lab(FABRIC, target="dummy", encoding="exact", algorithm=f"{algorithm}:slow")
    (hold := tmp_path / "hold").touch()
    with ThreadPoolExecutor() as pool:
        try:
            request = pool.submit(lab.add_group, "g", ["h3"], ["h1"])
            lab.wait_until(hold.read_text, "the plan to start")
            connection = dial(lab)
            connection.sendall(HELLO + struct.pack("!BBHI", 4, 2, 8, 77))
            with connection.makefile("rb") as replies:
                assert struct.pack("!BBHI", 4, 3, 8, 77) in replies.read(3 * 8)
        finally:
            hold.unlink()
    assert request.result()


def certify(folder, name, authority=None):
    key, cert = folder / f"{name}.key", folder / f"{name}.pem"
    signer = ["-CA", authority[1], "-CAkey", authority[0]] if authority else []
    new = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", f"/CN={name}"]
    command = ["openssl", "req", "-x509", *new, "-keyout", key, "-out", cert, *signer]
    subprocess.run(command, check=True, capture_output=True)
    return key, cert


def test_under_tls_only_switches_with_a_signed_certificate_get_in(start_lab, tmp_path):
    authority = certify(tmp_path, "authority")
    (key, cert), switch = (certify(tmp_path, name, authority) for name in ("daemon", "switch"))
    lab = start_lab(FABRIC, target="dummy", daemon=False)
    lab.daemon.start(
        f"--tls-key={key}", f"--tls-cert={cert}", f"--tls-ca={authority[1]}", wait=False
    )
    lab.daemon.wait_listening()
    for identity in None, certify(tmp_path, "stranger"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_verify_locations(authority[1])
        if identity:
            context.load_cert_chain(*reversed(identity))
        with context.wrap_socket(dial(lab)) as tls, suppress(ssl.SSLError, ConnectionError):
            assert tls.recv(8) == b""
    assert lab.client.health()["connected"] == 0
    lab.run(["ovs-vsctl", "set-ssl", *switch, authority[1]])
    for one in lab.fabric.switches:
        lab.run(["ovs-vsctl", "set-controller", one.name, "ssl:127.0.0.1:6653"])
    lab.daemon.wait_ready()
    lab.add_group("g", ["h3"], ["h1"])
    assert lab.client.differences() == []
