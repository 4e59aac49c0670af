"""What a lab needs of this machine: for each thing that it lacks, the cause and the fix."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from .namespaces import privileged, search_path, unshare
from .target import find_target

_PROGRAMS = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2", "bash": "bash"}
_FOR_HOSTS = {"mnexec": "mininet", "ifconfig": "net-tools"}
_FIX_NAMESPACES = (
    "run as root; or allow them (Ubuntu 24.04: "
    "sysctl kernel.apparmor_restrict_unprivileged_userns=0); in Docker, add --privileged"
)
_LINK = "ip link add name one type veth peer name two"
_KERNEL_FEATURES = {
    "link rates": (
        "tc qdisc add dev one root tbf rate 1mbit burst 4000 limit 4000; "
        "ip link add ifb0 type ifb; tc qdisc add dev one clsact; "
        "tc filter add dev one egress u32 match u32 0 0 action mirred egress redirect dev ifb0",
        "modprobe -a sch_tbf ifb sch_ingress cls_u32 act_mirred",
    ),
    "link delays": ("tc qdisc add dev one root netem delay 1ms", "modprobe sch_netem"),
    "packet loss": (
        "nft 'table netdev t { chain c { type filter hook ingress device one priority 0; "
        "numgen random mod 2 0 drop; }; }'",
        "apt install nftables; modprobe -a nf_tables nft_numgen",
    ),
    "lossy links": (
        "nft 'table netdev t { chain c { type filter hook ingress device one priority 0; "
        "numgen random mod 2 0 fwd to two; }; }'",
        "apt install nftables; modprobe -a nf_tables nft_numgen nft_fwd_netdev",
    ),
    "hosts with several links": ("ip link add name three type bridge", "modprobe bridge"),
}


class Finding(NamedTuple):
    feature: str
    required: bool
    problems: list[str]


def examine(target: str) -> list[Finding]:
    """Each feature is tried for real, in namespaces that vanish afterwards."""
    findings = [Finding(f"a lab of {target} switches", True, obstacles(target))]
    if not _namespace_obstacles():
        for feature, (script, fix) in _KERNEL_FEATURES.items():
            refusal = _try_in_namespaces(f"{_LINK}; {script}")
            findings.append(Finding(feature, False, [f"{refusal} Fix: {fix}"] if refusal else []))
    if target != "bmv2" and sys.platform == "linux":
        lacks = find_target("bmv2").missing()
        findings.append(Finding("P4 switches (--target bmv2)", False, lacks))
    return findings


def obstacles(target: str) -> list[str]:
    """Why no lab of this target can start. Empty if one can."""
    if sys.platform != "linux":
        return _namespace_obstacles()
    kind = find_target(target)
    mininet = missing_programs(_FOR_HOSTS) if kind.has_hosts else []
    return _namespace_obstacles() + mininet + kind.missing()


def missing_programs(packages: Mapping[str, str]) -> list[str]:
    """`packages` gives each program's Debian package."""
    return [
        f"{program} is not installed: apt install {package}"
        for program, package in packages.items()
        if not shutil.which(program, path=search_path())
    ]


def _namespace_obstacles() -> list[str]:
    if sys.platform != "linux":
        return ["a lab needs Linux: use a virtual machine or a container"]
    if lacks := missing_programs(_PROGRAMS):
        return lacks
    if refusal := _try_in_namespaces("mount -t proc proc /proc"):
        who = "root" if privileged() else "this user"
        return [f"{who} cannot make namespaces ({refusal}): {_FIX_NAMESPACES}"]
    return []


@cache
def _try_in_namespaces(script: str) -> str:
    """The script's complaint, or nothing if it worked."""
    done = subprocess.run(
        [*unshare(), "sh", "-ec", script],
        capture_output=True,
        text=True,
        env={**os.environ, "PATH": search_path()},
    )
    return (done.stderr.strip() or "it failed").splitlines()[0] if done.returncode else ""
