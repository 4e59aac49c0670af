"""How long a silent link and a lost daemon go unmended, at k=4 under 1,000 packets a second.

A silent link drops everything, or everything one way, at a random moment. A daemon is lost while a
standby waits, and the clock stops when a change has been acknowledged. Last, the switches and the
daemon are starved of CPU and frozen in turn, which must cost no link.

    python benchmarks/availability.py [--trials N]
"""

import argparse
import random
import signal
import statistics
import subprocess
import sys
import time

from lab_stream import PORT, RATE, Stream

from closcast.mininet_topos import Lab
from closcast.mininet_topos.daemon import Daemon

LOSSES = {
    "killed": (Daemon.kill, Daemon.start),
    "frozen": (lambda d: d.send_signal(signal.SIGSTOP), lambda d: d.send_signal(signal.SIGCONT)),
    "cut off": (Daemon.cut_off, Daemon.reconnect),
}


def summary(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s"


def silence(lab: Lab, address: str, one_way: bool, chance: random.Random) -> float:
    hops = lab.client.trace(address, "h1")["hops"]
    link = chance.choice([(h["switch"], to) for h in hops for to in h["to"] if to[0] != "h"])
    with lab["h16"].join(address, PORT) as member:
        with Stream(lab["h1"], address) as stream:
            time.sleep(chance.random())
            lab.silence_link(*link, one_way=one_way)
            lab.wait_until(lambda: lab.client.status()["links"], "the daemon to notice")
            lab.client.wait_ready()
        lost, _ = stream.outcome(member)
    lab.restore_link(*link)
    lab.wait_until(lambda: not lab.client.status()["links"], "the link to be used again")
    lab.client.wait_ready()
    return lost / RATE


def takeover(lab: Lab, address: str, fault: str) -> tuple[float, int]:
    old, (harm, heal) = lab.active, LOSSES[fault]
    with lab["h16"].join(address, PORT) as member:
        with Stream(lab["h1"], address) as stream:
            start = time.perf_counter()
            harm(old)
            lab.add_group(f"at {start}", ["h2"], ["h3"])
            seconds = time.perf_counter() - start
            heal(old)
            time.sleep(1)
        damage = sum(stream.outcome(member))
    time.sleep(4)  # The old daemon rests, and the switches dial it again.
    return seconds, damage


def starve(lab: Lab, chance: random.Random) -> int:
    before = sum(daemon.log.count("links down") for daemon in lab.daemons)
    switches = int((lab.directory / "ovs-vswitchd.pid").read_text())
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(16)]
    try:
        for _ in range(8):
            lab.run(
                f"kill -STOP {switches}; sleep {2 * chance.random():.2f}; kill -CONT {switches}"
            )
            lab.daemon.send_signal(signal.SIGSTOP)
            time.sleep(2 * chance.random())
            lab.daemon.send_signal(signal.SIGCONT)
            time.sleep(chance.random())
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    return sum(daemon.log.count("links down") for daemon in lab.daemons) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    trials, chance = range(parser.parse_args().trials), random.Random(0)
    with Lab("fattree:k=4", flap_hold=0) as lab:
        address = lab.add_group("stream", ["h16"], ["h1"])
        for name, one_way in ("both ways", False), ("one way", True):
            times = [silence(lab, address, one_way, chance) for _ in trials]
            print(f"a link is silent {name}: dark for {summary(times)}", flush=True)
        print(f"links taken down while starved: {starve(lab, chance)}", flush=True)
    with Lab("fattree:k=4", daemons=2) as lab:
        hosts = [host.name for host in lab.hosts]
        fives = [chance.sample(hosts, 5) for _ in range(5000)]
        lab.client.add_groups(
            {"name": f"g{n}", "senders": five[:1], "receivers": five[1:]}
            for n, five in enumerate(fives)
        )
        address = lab.add_group("stream", ["h16"], ["h1"])
        for fault in LOSSES:
            times, damage = zip(*(takeover(lab, address, fault) for _ in trials), strict=True)
            print(f"the daemon is {fault}: {summary(list(times))}; {sum(damage)} lost or doubled")


if __name__ == "__main__":
    main()
