"""How long unicast to an address is lost when the address, or its whole host, moves. At k=4.

One host sends 1,000 packets a second. A virtual address moves as keepalived moves it: its old
holder drops it, and the new one adds and announces it. A virtual machine announces only its MAC,
by RARP. A host moves without a word, by its cable being taken to another leaf. The clock runs from
the last step of the move to the first packet.

    python benchmarks/address_move.py [--groups N] [--trials N]
"""

import argparse
import random
import socket
import statistics
import time

from lab_stream import PORT, Stream
from scapy.layers.l2 import ARP, Ether

from closcast.mininet_topos import Host, Lab

VIRTUAL = "10.9.9.9"
MACHINE, MACHINE_MAC, EVERYONE = "10.9.9.8", "52:54:00:00:00:01", "ff:ff:ff:ff:ff:ff"


def listener(host: Host) -> socket.socket:
    handle = host.socket()
    handle.settimeout(30)
    handle.bind(("", PORT))
    return handle


def move_address(old: Host, new: Host) -> float:
    old.run(f"ip address del {VIRTUAL}/32 dev {old.interface}", check=False)
    new.run(f"ip address add {VIRTUAL}/32 dev {new.interface}")
    news = ARP(hwsrc=new.mac, psrc=VIRTUAL, pdst=VIRTUAL)
    frame = bytes(Ether(src=new.mac, dst=EVERYONE) / news)
    with listener(new) as handle, new.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        start = time.perf_counter()
        raw.sendto(frame, (new.interface, 0))
        handle.recv(200)
        return time.perf_counter() - start


def move_machine(new: Host) -> float:
    rarp = ARP(op=3, hwsrc=MACHINE_MAC, hwdst=MACHINE_MAC, psrc="0.0.0.0", pdst="0.0.0.0")
    frame = bytes(Ether(src=MACHINE_MAC, dst=EVERYONE, type=0x8035) / rarp)
    with new.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(0x0800)) as raw:
        raw.settimeout(30)
        start = time.perf_counter()
        raw.sendto(frame, (new.interface, 0))
        while raw.recv(200)[:6].hex(":") != MACHINE_MAC:
            pass
        return time.perf_counter() - start


def move_host(lab: Lab, leaf: str, port: int) -> float:
    lab.run("ovs-vsctl del-port leaf1-eth1")
    with listener(lab["h1"]) as handle:
        start = time.perf_counter()
        numbered = f"set interface leaf1-eth1 ofport_request={port}"
        lab.run(f"ovs-vsctl add-port {leaf} leaf1-eth1 -- {numbered}")
        handle.recv(200)
        return time.perf_counter() - start


def report(what: str, seconds: list[float]) -> None:
    least, median, most = (1000 * f(seconds) for f in (min, statistics.median, max))
    print(f"{what}: median {median:.0f} ms ({least:.0f} to {most:.0f}) in {len(seconds)} moves")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=5000)
    parser.add_argument("--trials", type=int, default=21)
    arguments = parser.parse_args()
    chance, trials = random.Random(0), range(arguments.trials)
    with Lab("fattree:k=4") as lab:
        hosts = [host.name for host in lab.hosts]
        fives = (chance.sample(hosts, 5) for _ in range(arguments.groups))
        lab.client.add_groups(
            {"name": f"g{n}", "senders": five[:1], "receivers": five[1:]}
            for n, five in enumerate(fives)
        )
        holders = [lab.hosts[2 * n % 15] for n in range(arguments.trials + 2)]
        with Stream(lab["h16"], VIRTUAL):
            moves = [move_address(*holders[n : n + 2]) for n in range(arguments.trials + 1)]
        report("an address", moves[1:])
        news = ARP(hwsrc=MACHINE_MAC, psrc=MACHINE, pdst=MACHINE)
        holders[0].send(Ether(src=MACHINE_MAC, dst=EVERYONE) / news)
        lab["h16"].run(f"ip neigh add {MACHINE} lladdr {MACHINE_MAC} dev {lab['h16'].interface}")
        moves = []
        with Stream(lab["h16"], MACHINE):
            for holder in holders[1:-1]:
                lab.client.wait_ready()
                moves.append(move_machine(holder))
        report("a machine", moves)
        moves = []
        with Stream(lab["h16"], lab["h1"].ip):
            for n in trials:
                lab.client.wait_ready()
                moves.append(move_host(lab, f"leaf{2 + n % 6}", 10 + n))
        report("a host", moves)


if __name__ == "__main__":
    main()
