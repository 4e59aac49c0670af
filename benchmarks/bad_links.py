"""What a link that stays up and goes bad costs a stream of 1,000 packets a second.

A silent link drops everything, and is found by the daemon's probes or by the switches' BFD. A lossy
link drops a share, and is found from the counters. Each fault starts at a random moment. Last, a
link that is only full, under switches and a daemon that are frozen in turn, must not be condemned.

    python benchmarks/bad_links.py [--trials N] [--poll SECONDS]
"""

import argparse
import random
import signal
import statistics
import time

from lab_stream import PORT, Stream

from closcast.mininet_topos import Lab

FABRIC = "leafspine:spines=2,leaves=2,hosts=2"
PERCENTS = 2, 10


def summary(values: list[float], unit: str) -> str:
    return f"median {statistics.median(values):,.0f} {unit}, most {max(values):,.0f}"


def trial(lab: Lab, address: str, percent: int, delay: float) -> tuple[float, int, int, float]:
    """The seconds until it is found, the packets lost and doubled, and the seconds until reuse."""
    [spine] = {
        h["switch"] for h in lab.client.trace(address, "h1")["hops"] if "spine" in h["switch"]
    }
    with lab["h3"].join(address, PORT) as member:

        def is_found() -> bool:
            stream.read(member)
            return time.monotonic() > start and bool(lab.client.status()["links"])

        with Stream(lab["h1"], address) as stream:
            start = time.monotonic() + delay
            while time.monotonic() < start:
                stream.read(member)
                time.sleep(0.02)
            if percent == 100:
                lab.silence_link("leaf1", spine)
            else:
                lab.degrade_link("leaf1", spine, percent)
            lab.wait_until(is_found, "the daemon to notice", 300)
            found = time.monotonic() - start
            lab.client.wait_ready()
        lost, doubled = stream.outcome(member)
    lab.restore_link("leaf1", spine)
    start = time.monotonic()
    lab.wait_until(lambda: not lab.client.status()["links"], "the link to be used again", 300)
    lab.client.wait_ready()
    return found, lost, doubled, time.monotonic() - start


def congest(seconds: float, chance: random.Random) -> str:
    with Lab(f"{FABRIC},rate=1Mbit", lossy_links=True, poll=0.5) as lab:
        lab.client.drain("spine2")
        address = lab.add_group("stream", ["h3"], ["h1", "h2"])
        switches = int((lab.directory / "ovs-vswitchd.pid").read_text())
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            with Stream(lab["h1"], address), Stream(lab["h2"], address):
                time.sleep(4 * chance.random())
                lab.run(
                    f"kill -STOP {switches}; sleep {chance.random():.2f}; kill -CONT {switches}"
                )
                lab.daemon.send_signal(signal.SIGSTOP)
                time.sleep(chance.random())
                lab.daemon.send_signal(signal.SIGCONT)
        queue = lab.run("tc -s qdisc show dev leaf1-eth3 root").stdout
        dropped = int(queue.partition("dropped ")[2].partition(",")[0])
        return (
            f"{dropped:,} frames dropped, {lab.daemon.log.count('of its frames')} links condemned"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--poll", type=float, default=10)
    arguments, chance = parser.parse_args(), random.Random(0)
    trials, poll = range(arguments.trials), arguments.poll
    for name, bfd in ("probes", False), ("BFD", True):
        with Lab(FABRIC, bfd=bfd, flap_hold=0) as lab:
            address = lab.add_group("stream", ["h3"], ["h1"])
            lost = [trial(lab, address, 100, chance.random())[1] for _ in trials]
        print(f"silent, found by {name}: {summary(lost, 'packets lost')}", flush=True)
    for percent in PERCENTS:
        results = []
        for _ in trials:  # A link that relapses is rested for longer, so each has a new lab.
            with Lab(FABRIC, lossy_links=True, poll=poll) as lab:
                address = lab.add_group("stream", ["h3"], ["h1"])
                results.append(trial(lab, address, percent, poll * (2 + chance.random())))
        found, lost, doubled, back = map(list, zip(*results, strict=True))
        print(
            f"{percent}% lost: found in {summary(found, 's')}; {summary(lost, 'packets lost')}; "
            f"{sum(doubled)} doubled; used again in {summary(back, 's')}",
            flush=True,
        )
    print(f"a full link for a minute: {congest(60, chance)}")


if __name__ == "__main__":
    main()
