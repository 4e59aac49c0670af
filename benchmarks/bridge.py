"""An ordinary LAN with no daemon, which benchmarks use as they do a Lab: hosts on a Linux bridge.

Only what each host sends is limited, so links can be far faster than a lab's.
"""

import os
import shlex
import subprocess
import sys
from types import SimpleNamespace

from closcast.mininet_topos.namespaces import unshare

INSIDE = "CLOSCAST_BENCHMARK_INSIDE"


def isolate() -> None:
    """Start this program again in namespaces of its own, so that nothing outlives it."""
    if not os.environ.pop(INSIDE, None):
        command = [*unshare(), "--mount-proc", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {INSIDE: "1"})


class Process(subprocess.Popen):
    def write(self, text: str) -> None:
        self.stdin.write(text)
        self.stdin.flush()


class Host(SimpleNamespace):
    def start(self, command: str | list, **env: str) -> Process:
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        enter = ["nsenter", "--net", "--uts", f"--target={self.pid}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return Process([*enter, *words], env=os.environ | env, text=True, **pipes)

    def run(self, command: str, timeout: float | None = None) -> None:
        self.start(command).communicate(timeout=timeout)


class Bridge:
    def __init__(self, hosts: int, megabits: int) -> None:
        self.hosts, self.env, self._holders = [], {"CLOSCAST_GROUP": "239.1.1.1"}, []
        _run("ip link add br0 up type bridge mcast_snooping 0")
        for number in range(1, hosts + 1):
            name, ip = f"h{number}", f"10.0.0.{number}"
            hold = ["unshare", "--net", "--uts", "sh", "-c", f"hostname {name}; echo; exec cat"]
            holder = subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            holder.stdout.readline()
            host = Host(name=name, ip=ip, interface="eth0", pid=holder.pid)
            _run(f"ip link add {name} up master br0 type veth peer name eth0 netns {holder.pid}")
            host.run(f"ip address add {ip}/24 dev eth0")
            for interface in ("lo", "eth0"):
                host.run(f"ip link set {interface} up")
            host.run("ip route add 224.0.0.0/4 dev eth0")
            host.run(f"tc qdisc add dev eth0 root tbf rate {megabits}Mbit burst 128k latency 50ms")
            self.hosts.append(host)
            self._holders.append(holder)

    def launch(self, command: list) -> list[Process]:
        job = {"WORLD_SIZE": str(len(self.hosts)), "MASTER_ADDR": "10.0.0.1", **self.env}
        return [
            host.start(command, RANK=str(rank), MASTER_PORT="29500", **job)
            for rank, host in enumerate(self.hosts)
        ]

    def run_ranks(self, command: list) -> list[str]:
        return [rank.communicate()[0] for rank in self.launch(command)]

    def __enter__(self) -> "Bridge":
        return self

    def __exit__(self, *_: object) -> None:
        for holder in self._holders:
            holder.communicate()


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)
