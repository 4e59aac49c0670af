"""A lab changes nothing outside itself, needs no root, and dies with its owner."""

import os
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import closcast
from closcast.mininet_topos import topos
from closcast.mininet_topos.namespaces import privileged
from closcast.mininet_topos.waiting import wait_until

TINY = "leafspine:spines=1,leaves=1,hosts=2,rate=10Mbit"
RUN = [sys.executable, "-m", "closcast", "run", "--no-daemon", "--lab", TINY, "--"]


def machine():
    files = ["/etc/hosts", "/proc/self/mounts", "/proc/sys/net/core/rmem_max"]
    texts, namespaces = (
        [Path(file).read_text() for file in files],
        list(Path("/run").glob("netns/*")),
    )
    return texts, namespaces, socket.if_nameindex(), socket.gethostname()


def members(namespace):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "ns/pid") == namespace:
                found.append(process.name)
    return found


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_after_a_signal_to_the_whole_job(number):
    before = machine()
    script = (
        "ip netns add box && ip netns exec box true || exit; "
        "setsid sleep 1000 >&- & echo $(readlink /proc/self/ns/pid) $OVS_RUNDIR; exec sleep 999"
    )
    with subprocess.Popen(
        [*RUN, "sh", "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        try:
            namespace, folder = job.stdout.readline().split()
            assert job.stdout.readline().split() == [namespace, folder]  # Each host has its box.
            assert len(members(namespace)) > 6
            assert machine() == before
        finally:
            os.killpg(job.pid, number)
        assert "Traceback" not in job.communicate(timeout=60)[1]
    wait_until(lambda: not Path(folder).exists(), "the folder to go")
    assert not members(namespace)


ROOTLESS = f"""
from closcast.mininet_topos import Lab
print(open("/proc/self/status").read().split("CapEff:")[1].split()[0])
with Lab("{TINY}", daemon=False) as lab, lab.capture("10.0.0.2") as capture:
    lab.ofctl("add-flow", "leaf1", "actions=flood")
    lab.loss(0.0001)
    print(lab["h1"].run("ping -c 1 h2 >&2 && ip netns add box && on h2 hostname").stdout, end="")
print(len(capture.packets("h2")))
"""


def cover(folder, *more):
    """Shell lines that hide a folder, in their own mounts, but for Python and this checkout."""
    needed = [sys.base_prefix, sys.prefix, Path(closcast.__file__).parents[1], *more]
    kept = [shlex.quote(str(path)) for path in needed if Path(path).is_relative_to(folder)]
    lines = [f"exec {fd}< {path}" for fd, path in enumerate(kept, 3)]
    lines.append(f"mount -t tmpfs none {folder}")
    for fd, path in enumerate(kept, 3):
        lines.append(f"mkdir -p {path}; mount --no-canonicalize --rbind /proc/self/fd/{fd} {path}")
    return "\n".join(lines)


def test_a_lab_needs_no_root():
    command = [sys.executable, "-c", ROOTLESS]
    if privileged():
        # Become an ordinary user on an ordinary machine, in mounts that only this command sees.
        script = f"""
            mount -t tmpfs none /dev/net; mknod -m 666 /dev/net/tun c 10 200
            {cover("/tmp")}
            {cover("/root")}
            exec setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
        """
        command = ["unshare", "--mount", "sh", "-ec", script, "sh", *command]
    env = {**os.environ, "TMPDIR": "/tmp", "HOME": "/"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=env, cwd="/")
    assert done.stdout.split() == ["0000000000000000", "h2", "1"], done.stderr


@pytest.mark.fabric("mesh:rows=1,cols=2", daemon=False, target="dummy")
def test_the_topologies_work_with_mn_custom(lab):
    # mn rewrites sysctls, and cleans up by name, in /tmp too: it gets neither of the real ones.
    script = f"""
        mount --bind -o ro /proc/sys /proc/sys
        {cover("/tmp", lab.directory)}
        mn --custom {topos.__file__} --topo leafspine,1,2,hosts=1 --controller none \\
            --switch ovsbr,datapath=user --test pingall
    """
    done = lab.run(["unshare", "--mount", "sh", "-ec", script], env={"HOME": "/tmp"})
    assert "0% dropped (2/2 received)" in done.stderr
