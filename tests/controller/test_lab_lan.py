"""The fabric as an ordinary LAN, for stock programs with their defaults."""

import os
import socket
from collections import Counter

import pytest
from simulated_switches import with_routers

from closcast.fabric import fabric_from_document

SPEC = "leafspine:spines=2,leaves=3,hosts=2"
PORT = 5001
in_lab = pytest.mark.fabric(SPEC)
with_ipv6 = pytest.mark.fabric(SPEC + ",ipv6=true", target="ovs", leave_time=0.5)


def ping(host, address, seconds=20):
    return host.run(["ping", "-c1", "-i0.2", f"-w{seconds}", address], check=False).returncode == 0


def keepalived(host, folder, priority, address, extra=""):
    base = folder / host.name
    base.with_suffix(".conf").write_text(
        f"global_defs {{\nvrrp_version 3\n}}\nvrrp_instance a {{\ninterface {host.interface}\n"
        f"{extra}\nvirtual_router_id 7\npriority {priority}\nadvert_int 0.3\n"
        f"virtual_ipaddress {{\n{address}/8\n}}\n}}\n"
    )
    return host.start(f"exec keepalived -nlP -f {base}.conf -p {base}.pid -r {base}.vrrp")


def holders(lab, address):
    return [each["host"] for each in lab.client.status()["learned"] if each["ip"] == address]


@pytest.mark.parametrize("extra", ["", "use_vmac"])
def test_two_routers_share_a_default_gateway_by_vrrp(start_lab, tmp_path, extra):
    lab, gateway, outside = start_lab(with_routers(SPEC, "h1", "h3")), "10.0.9.9", "198.51.100.1"
    for name, priority in ("h1", 150), ("h3", 100):
        lab[name].run(f"ip address add {outside}/32 dev lo")
        keepalived(lab[name], tmp_path, priority, gateway, extra)
    lab["h5"].run(f"ip route add default via {gateway}")
    lab.wait_until(lambda: holders(lab, gateway) == ["h1"], "h1 to be master")
    assert ping(lab["h5"], outside)
    lab.fail_link("h1", "leaf1")
    assert ping(lab["h5"], outside)
    assert holders(lab, gateway) == ["h3"]


@in_lab
def test_dnsmasq_gives_a_lease_that_works(lab, tmp_path):
    server, client = lab["h1"], lab["h5"]
    server.start(
        f"exec dnsmasq -d -C /dev/null -p 0 --no-ping -l {tmp_path}/leases -F 10.0.7.7,10.0.7.7"
    ).wait_for("IP range")
    client.run(f"ip address flush dev {client.interface}")
    done = client.run(f"busybox udhcpc -fqn -t 10 -T 1 -s /bin/true -i {client.interface}")
    assert "lease of 10.0.7.7 obtained" in done.stderr
    client.run(f"ip address add 10.0.7.7/8 dev {client.interface}")
    assert ping(lab["h3"], "10.0.7.7")


@in_lab
def test_udpcast_meets_by_broadcast_and_sends_by_multicast(lab, tmp_path):
    (tmp_path / "image").write_bytes(data := os.urandom(100_000))
    receivers = [lab[n].start(f"udp-receiver --nokbd --file {tmp_path}/{n}") for n in ("h2", "h5")]
    for receiver in receivers:
        receiver.wait_for("UDP receiver for")
    lab["h1"].run(f"udp-sender --nokbd --min-receivers 2 --max-bitrate 2m --file {tmp_path}/image")
    assert [receiver.wait() for receiver in receivers] == [0, 0]
    assert {(tmp_path / name).read_bytes() for name in ("h2", "h5")} == {data}


@in_lab
def test_a_broadcast_reaches_every_host_once_as_links_fail_and_return(lab):
    handle = lab["h1"].socket()
    handle.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    for change, spine in (
        (lab.fail_link, "spine1"),
        (lab.restore_link, "spine1"),
        (lab.fail_link, "spine2"),
    ):
        change("leaf2", spine)
        wanted = int(change == lab.fail_link)
        lab.wait_until(
            lambda n=wanted: len(lab.client.status()["links"]) == n, "the daemon to notice"
        )
        lab.client.wait_ready()
        with lab.capture("10.255.255.255") as capture:
            handle.sendto(b"all", ("10.255.255.255", PORT))
            capture.wait(1, at="h6")
        assert set(Counter(frame.target for frame in capture.frames).values()) == {1}
        assert {frame.target for frame in capture.frames} >= {"h2", "h3", "h4", "h5", "h6"}


@with_ipv6
def test_hosts_find_each_other_without_the_daemon_and_not_an_unplugged_one(lab):
    lab.fail_link("h6", "leaf3")
    assert not ping(lab["h1"], lab["h6"].ip, seconds=1)
    assert "lladdr" not in lab["h1"].run(["ip", "neigh", "show", lab["h6"].ip]).stdout
    lab.daemon.kill()
    for host in lab.hosts:
        host.run("ip neigh flush all")
    assert ping(lab["h1"], lab["h4"].ip)
    assert ping(lab["h5"], lab["h2"].ipv6)


@with_ipv6
def test_a_container_is_reached_in_both_families_and_cannot_take_a_declared_address(lab):
    inside = lab["h1"].start("exec unshare --net sh -c 'echo $$ ready; exec sleep 600'")
    inside.wait_for("ready")
    pid = inside.stdout.split()[0]
    lab["h1"].run(f"ip link add c0 link h1-eth0 address 06:00:00:00:00:01 netns {pid} type macvlan")

    def container(command):
        return lab["h1"].run(f"nsenter -t {pid} -n {command}", check=False)

    for line in "link set c0 up", "address add 10.0.7.7/8 dev c0", "address add fd00::77/64 dev c0":
        container(f"ip {line}")
    assert ping(lab["h5"], "10.0.7.7")
    assert ping(lab["h5"], "fd00::77")
    container(f"ip address add {lab['h3'].ip}/32 dev c0")
    container(f"ping -c1 -w1 -I {lab['h3'].ip} {lab['h6'].ip}")
    assert lab.client.status()["problems"] == [f"h1 claimed {lab['h3'].ip}, which is h3's"]
    assert ping(lab["h6"], lab["h3"].ip)


@pytest.mark.fabric(SPEC, target="ovs")
def test_a_silent_host_that_changes_port_is_followed(lab, traffic):
    member = lab["h1"].join("239.5.0.1", PORT)
    traffic(lab).reaches("h3", "239.5.0.1", member)
    lab.run("ovs-vsctl del-port leaf1-eth1")
    lab.run("ovs-vsctl add-port leaf3 leaf1-eth1 -- set interface leaf1-eth1 ofport_request=9")
    traffic(lab).reaches("h3", "239.5.0.1", member)
    assert ping(lab["h4"], lab["h1"].ip)
    assert "h1 has moved to leaf3:9" in lab.client.status()["problems"][0]


@with_ipv6
@pytest.mark.parametrize("version", [1, 2])
def test_a_kernel_joins_and_leaves_by_mld_and_only_its_group_costs_entries(lab, version):
    lab["h3"].run(f"echo {version} > /proc/sys/net/ipv6/conf/all/force_mld_version")
    member = lab["h3"].join("ff15::9", PORT)
    lab.wait_member("ff15::9", "h3")
    lab["h1"].socket(socket.AF_INET6).sendto(b"six", ("ff15::9", PORT))
    assert member.recv(9) == b"six"
    assert [group["address"] for group in lab.client.groups()] == ["ff15::9"]
    member.close()
    lab.wait_member("ff15::9", "h3", present=False)


def test_a_snooping_bridge_behind_a_router_port_is_told_what_to_let_through(start_lab):
    lab = start_lab(with_routers(SPEC, "h1"), leave_time=0.5)
    snooping = "mcast_querier 1 mcast_query_use_ifaddr 1 mcast_last_member_interval 20"
    lab["h1"].run(
        f"ip link add br0 type bridge {snooping} && ip link set h1-eth0 master br0 && "
        "ip address flush dev h1-eth0 && ip address add 10.0.0.1/8 dev br0 && ip link set br0 up"
    )

    def is_pulled():
        return "port h1-eth0 grp 239.5.0.2" in lab["h1"].run("bridge mdb show").stdout

    with lab["h4"].join("239.5.0.2", PORT):
        lab.wait_until(is_pulled, "the join to reach the bridge")
    lab.wait_until(lambda: not is_pulled(), "the leave to reach the bridge")


def test_hosts_in_unrelated_subnets_reach_each_other(start_lab):
    hosts = {
        "h1": {"ip": "10.0.1.1", "ipv6": "fd01::1"},
        "h2": {"ip": "192.168.2.2", "ipv6": "2001:db8::2"},
    }
    links = [["h1", "s1"], ["h2", "s2"], ["s1", "s2"]]
    document = {"version": 1, "switches": ["s1", "s2"], "hosts": hosts, "links": links}
    lab = start_lab(fabric_from_document(document), target="ovs")
    assert ping(lab["h1"], lab["h2"].ip)
    assert ping(lab["h1"], lab["h2"].ipv6)
