"""The agent's own ceiling: a broadcast between two namespaces on a bare veth pair, beside Gloo.

python benchmarks/agent_ceiling.py [--size 64M] [--backend closcast,gloo]
"""

import argparse
import json
import os
import subprocess
import sys

ADDRESSES = ("10.0.0.1", "10.0.0.2")


def ip(prefix: list[str], command: str) -> None:
    subprocess.run([*prefix, "ip", *command.split()], check=True)


def measure(places: list[list[str]], mtu: int, bench: list[str]) -> list[dict]:
    """`places` are the command prefixes that enter each rank's namespace."""
    ranks = []
    for rank, place in enumerate(places):
        ip(place, f"link set veth{rank} mtu {mtu} up")
    for rank, place in enumerate(places):
        environment = {
            **{name: text for name, text in os.environ.items() if "CLOSCAST" not in name},
            "RANK": str(rank),
            "WORLD_SIZE": "2",
            "MASTER_ADDR": ADDRESSES[0],
            "MASTER_PORT": "29500",
            "CLOSCAST_GROUP": "239.1.1.1",
        }
        ranks.append(subprocess.Popen([*place, *bench], env=environment, stdout=subprocess.PIPE))
    outputs = [rank.communicate()[0] for rank in ranks]
    return json.loads(outputs[0])["rows"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", default="64M")
    parser.add_argument("--backend", default="closcast,gloo")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        isolate = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
        os.execvp("unshare", [*isolate, sys.executable, *sys.argv, "--inside"])

    holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        places = [[], ["nsenter", "--net", "--target", str(other.pid)]]
        ip([], f"link add veth0 type veth peer name veth1 netns {other.pid}")
        for rank, place in enumerate(places):
            ip(place, f"address add {ADDRESSES[rank]}/24 dev veth{rank}")
            ip(place, "link set lo up")
        bench = [sys.executable, "-m", "closcast", "bench", "broadcast", "-b", options.size]
        bench += ["-n", "10", "-w", "2", "--algorithm", "multicast,chain", "--json"]
        bench += ["--backend", options.backend]
        results = [(mtu, row) for mtu in (1500, 9000) for row in measure(places, mtu, bench)]
    for mtu, row in results:
        name = f"{row['backend']} {row['algorithm']}"
        print(f"MTU {mtu}  {name:<20}{row['algbw'] * 8 / 1e9:6.1f} Gbit/s  {row['wrong']} wrong")


if __name__ == "__main__":
    main()
