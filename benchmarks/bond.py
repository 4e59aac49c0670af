"""How long a bonded host hears nothing when its bond changes link, by unicast and in a group.

    python benchmarks/bond.py

The bond is real where the module `bonding` is loaded. A failed link between switches is the peer.
"""

import select
import time

from closcast.fabric import Fabric, Link, load_fabric
from closcast.mininet_topos import Lab

PLAIN = load_fabric("leafspine:spines=2,leaves=3,hosts=1")
FABRIC = Fabric(PLAIN.switches, PLAIN.hosts, [*PLAIN.links, Link("h1", 1, "leaf2", 9)])
SECONDS, PAUSE = 2, 0.005


def longest_silences(sender, sockets, change):
    """`sockets` gives where h1 listens for each destination."""
    heard = {handle: [time.monotonic()] for handle in sockets.values()}
    change()
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        for destination in sockets:
            sender.sendto(b"", destination)
        time.sleep(PAUSE)
        while ready := select.select(list(heard), [], [], 0)[0]:
            for handle in ready:
                handle.recv(1)
                heard[handle].append(time.monotonic())
    return [
        max(b - a for a, b in zip(times, [*times[1:], end], strict=True))
        for times in heard.values()
    ]


def main():
    with Lab(FABRIC) as lab:
        address, host = lab.add_group("g", ["h1"], ["h3"]), lab["h1"]
        sockets = {(host.ip, 5001): host.socket(), (address, 5002): host.join(address, 5002)}
        sockets[host.ip, 5001].bind(("", 5001))
        lab["h3"].run("ping -c 1 h1")
        [spine] = {h["switch"] for h in lab.client.trace("g", "h3")["hops"] if "sp" in h["switch"]}
        changes = {
            "its link fails": lambda: lab.fail_link("h1", "leaf1"),
            "that link returns": lambda: lab.restore_link("h1", "leaf1"),
            "moved to its first link": lambda: lab.use_link("h1", "leaf1"),
            "moved to its second link": lambda: lab.use_link("h1", "leaf2"),
            "a link between switches fails": lambda: lab.fail_link("leaf3", spine),
        }
        print(f"{'real' if lab.wiring.real_bonds else 'imitated'} bond, {lab.datapath} datapath")
        print("| longest silence, ms | unicast | group |\n|---|---|---|")
        for name, change in changes.items():
            unicast, group = longest_silences(lab["h3"].socket(), sockets, change)
            print(f"| {name} | {unicast * 1000:.0f} | {group * 1000:.0f} |", flush=True)


if __name__ == "__main__":
    main()
