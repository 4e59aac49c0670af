"""SimGrid's side of `sim_against_simgrid.py`: reads a case as JSON, and prints the jobs' times.

It runs under the system's Python, which has Debian's `python3-simgrid` but not closcast.
"""

import json
import sys
import time

import simgrid

SETTINGS = [
    "network/model:CM02",
    "network/crosstraffic:0",
    "network/TCP-gamma:0",
    "surf/precision:1e-13",
]


def build(case: dict) -> dict[int, simgrid.Host]:
    zone = simgrid.NetZone.create_full_zone("fabric")
    hosts = {number: zone.create_host(f"h{number}", 1e9).seal() for number in case["hosts"]}
    links = {
        name: simgrid.LinkInRoute(zone.create_link(name, float(rate)).set_latency(delay).seal())
        for name, (rate, delay) in case["links"].items()
    }
    for src, dst, path in case["routes"]:
        route = [links[name] for name in path]
        zone.add_route(hosts[src].netpoint, hosts[dst].netpoint, None, None, route, False)
    zone.seal()
    return hosts


def main() -> None:
    case = json.load(sys.stdin)
    engine = simgrid.Engine(["peer", "--log=root.thres:error", *(f"--cfg={s}" for s in SETTINGS)])
    hosts, seconds = build(case), {}

    def job(number: int) -> None:
        for step in case["jobs"][number]:
            sends = [simgrid.Comm.sendto_async(hosts[a], hosts[b], size) for a, b, size in step]
            simgrid.Comm.wait_all(sends)
        seconds[number] = simgrid.Engine.clock

    for number in range(len(case["jobs"])):
        simgrid.Actor.create(f"job{number}", hosts[case["hosts"][0]], job, number)
    began = time.perf_counter()
    engine.run()
    took = time.perf_counter() - began
    print(json.dumps({"seconds": [seconds[number] for number in sorted(seconds)], "took": took}))


if __name__ == "__main__":
    main()
