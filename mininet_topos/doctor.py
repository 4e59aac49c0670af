"""What a lab needs of this machine: for each thing that it lacks, the cause and the fix."""

import shutil
import sys
from collections.abc import Mapping
from typing import NamedTuple

from .datapath import is_loaded, kernel_obstacles
from .namespaces import privileged, search_path, try_in_namespaces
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
        "tc qdisc add dev one clsact; tc filter add dev one ingress bpf da bytecode '1,6 0 0 0'",
        "modprobe -a sch_ingress cls_bpf",
    ),
    "lossy links": (
        "tc qdisc add dev one clsact; tc filter add dev one ingress bpf bytecode '1,6 0 0 0' "
        "action mirred egress redirect dev two",
        "modprobe -a sch_ingress cls_bpf act_mirred",
    ),
}
_BONDS = "hosts with several links"


class Finding(NamedTuple):
    feature: str
    required: bool
    problems: list[str]


def examine(target: str) -> list[Finding]:
    """Each feature is tried for real, in namespaces that vanish afterwards."""
    lacks, datapath = obstacles(target), default_datapath(target)
    where = f", on the {datapath} datapath" if datapath else ""
    findings = [Finding(f"a lab of {target} switches{where}", True, lacks)]
    if not _namespace_obstacles():
        if datapath:
            findings.append(Finding("the kernel datapath", False, kernel_obstacles()))
        findings += (_try(feature, *trial) for feature, trial in _KERNEL_FEATURES.items())
        findings += _bonds()
    if target != "bmv2" and sys.platform == "linux":
        lacks = find_target("bmv2").missing()
        findings.append(Finding("P4 switches (--target bmv2)", False, lacks))
    return findings


def default_datapath(target: str) -> str | None:
    return find_target(target).choose("auto") if sys.platform == "linux" else None


def obstacles(target: str, datapath: str = "auto") -> list[str]:
    """Why no lab of this target can start. Empty if one can."""
    if sys.platform != "linux":
        return _namespace_obstacles()
    kind = find_target(target)
    mininet = missing_programs(_FOR_HOSTS) if kind.has_hosts else []
    return _namespace_obstacles() + mininet + kind.missing() + kind.lacks_for(datapath)


def missing_programs(packages: Mapping[str, str]) -> list[str]:
    """`packages` gives each program's Debian package."""
    return [
        f"{program} is not installed: apt install {package}"
        for program, package in packages.items()
        if not shutil.which(program, path=search_path())
    ]


def _try(feature: str, script: str, fix: str) -> Finding:
    refusal = try_in_namespaces(f"{_LINK}; {script}")
    return Finding(feature, False, [f"{refusal} Fix: {fix}"] if refusal else [])


def _bonds() -> list[Finding]:
    if is_loaded("bonding"):
        return [_try(f"{_BONDS}, as real bonds", "ip link add name three type bond", "run as root")]
    return [
        _try(f"{_BONDS}, imitated", "ip link add name three type bridge", "modprobe bridge"),
        Finding("real bonds", False, ["their module is not loaded: modprobe bonding max_bonds=0"]),
    ]


def _namespace_obstacles() -> list[str]:
    if sys.platform != "linux":
        return ["a lab needs Linux: use a virtual machine or a container"]
    if lacks := missing_programs(_PROGRAMS):
        return lacks
    if refusal := try_in_namespaces("mount -t proc proc /proc"):
        who = "root" if privileged() else "this user"
        return [f"{who} cannot make namespaces ({refusal}): {_FIX_NAMESPACES}"]
    return []
