"""An ordinary LAN: hosts n1, n2, ... on a Linux bridge, each with a real sshd.

It all lives in namespaces of its own. Commands run on `head`, which has the bridge's own address.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from closcast.mininet_topos.namespaces import privileged, search_path, unshare

SETUP = """
set -e
mount -t tmpfs tmpfs /run
mkdir /run/netns /run/sshd
for file in hosts passwd; do mount --bind $file /etc/$file; done
hostname head
sshd=$(command -v sshd)
ip link set lo up
ip link add br0 type bridge mcast_snooping 0
ip address add 10.77.0.100/24 dev br0
ip link set br0 up
for i in $(seq $1); do
  ip netns add n$i
  ip link add p$i type veth peer name eth0 netns n$i
  ip link set p$i master br0 up
  ip -n n$i address add 10.77.0.$i/24 dev eth0
  ip -n n$i link set eth0 up
  ip -n n$i link set lo up
  # sshd's own separation of privileges needs users that a user namespace lacks.
  ip netns exec n$i unshare --uts sh -c "hostname n$i; exec $2 $sshd -f $PWD/sshd_config"
done
for i in $(seq $1); do
  until ip netns exec n$i ss -Hltn | grep -q :2222; do sleep 0.02; done
done
echo ready
read _
"""
SSHD = """
Port 2222
AddressFamily inet
HostKey {0}/key
AuthorizedKeysFile {0}/key.pub
PidFile none
StrictModes no
PasswordAuthentication no
SetEnv PATH=/usr/bin:/bin
"""
SSH = """
Host alias
  HostName n1
Host *
  Port 2222
  User {1}
  IdentityFile {0}/key
  IdentitiesOnly yes
  IdentityAgent none
  KexAlgorithms curve25519-sha256
  HostKeyAlias lan
  UserKnownHostsFile {0}/known_hosts
  BatchMode yes
"""


class Lan:
    def __init__(self, folder, hosts):
        self.folder = folder
        keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"]
        subprocess.run(keygen, check=True)
        names = "".join(f"10.77.0.{i} n{i}\n" for i in range(1, hosts + 1))
        users = [("root", 0), ("user", 1000), ("sshd", 999)]
        files = {
            "hosts": f"127.0.0.1 localhost\n10.77.0.100 head\n{names}",
            "passwd": "".join(f"{name}:*:{n}:{n}::{folder}:/bin/sh\n" for name, n in users),
            "known_hosts": f"lan {(folder / 'key.pub').read_text()}",
            "sshd_config": SSHD.format(folder),
            "ssh_config": SSH.format(folder, "root" if privileged() else "user"),
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        ssh = shlex.join(["ssh", "-F", str(folder / "ssh_config")])
        path = f"{Path(sys.executable).parent}:{search_path()}"
        self.env = {**os.environ, "PATH": path, "CLOSCAST_SSH": ssh, "OMP_NUM_THREADS": "1"}
        demote = "" if privileged() else "unshare --map-user=1000 --map-group=1000"
        self._holder = subprocess.Popen(
            [*unshare(), "--uts", "--mount-proc", "sh", "-c", SETUP, "sh", str(hosts), demote],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
            env=self.env,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        children = ["ps", "-o", "pid=", "--ppid", str(self._holder.pid)]
        self._init = int(subprocess.check_output(children))

    def start(self, *command, **env):
        user = [] if privileged() else ["--user", "--preserve-credentials"]
        enter = ["nsenter", f"--target={self._init}", *user, "--net", "--mount", "--pid", "--uts"]
        return subprocess.Popen(
            [*enter, "env", "-C", self.folder, "--default-signal=INT", *command],
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *command, **env):
        process = self.start(*command, **env)
        output = process.communicate(timeout=240)
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def processes(self):
        """The command line of each, by its id inside."""
        lines = self.run("ps", "-eww", "-o", "pid=,stat=,args=").stdout.splitlines()
        rows = [line.split(None, 2) for line in lines]
        return {pid: args for pid, state, args in rows if state[0] != "Z" and args[:3] != "ps "}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()
