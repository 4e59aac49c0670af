"""Runs a command in Debian's user-mode-linux: a real kernel that is an ordinary process.

    ./run uml pytest tests/mininet_topos/test_lab.py

It has the modules that many test machines lack: Open vSwitch, bonding and netem. It sees this
machine's files but cannot change them, has no network device, and has one slow processor. So it
shows what is right, and never how fast.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from closcast.mininet_topos.namespaces import search_path, unshare

ROOT = Path(__file__).parents[2]
MODULES = ("openvswitch", "bonding")

# The kernel loads other modules when they are needed, as on any machine.
INIT = """#!/bin/sh
export PATH={path}
mount -t proc proc /proc; mount -t sysfs sysfs /sys
mkdir /dev/pts /dev/shm /dev/own; mount -t devpts devpts /dev/pts; ln -s /proc/self/fd /dev/fd
mount -t hostfs none /dev/own -o {folder}
for folder in /run /tmp /dev/shm; do mount -t tmpfs none $folder; done
for folder in {kept}; do
  [ -d "$folder" ] || {{ mkdir -p "$folder"; mount -t hostfs none "$folder" -o ro,"$folder"; }}
done
mkdir /run/lib; ln -s /usr/lib/uml/modules /run/lib/modules
echo /dev/own/modprobe >/proc/sys/kernel/modprobe
/dev/own/modprobe -a ipv6 tun {modules}
chmod 666 /dev/net/tun; ip link set lo up; hostname localhost
cd {here}
env {environment} {command} </dev/null 2>&1 | cat >/dev/own/output
echo o >/proc/sysrq-trigger; sleep 60
"""
MODPROBE = '#!/bin/sh\nexec /sbin/modprobe -d /run "$@"\n'


class Guest:
    """Boots at once. What the command writes to /dev/own is in `folder`."""

    def __init__(self, command, folder, modules=MODULES):
        self.folder = folder
        linux = shutil.which("linux.uml")
        if not linux:
            raise SystemExit("linux.uml is not installed: apt install user-mode-linux kmod")
        environment = {**os.environ, "PATH": search_path(), "HOME": "/tmp", "TMPDIR": "/tmp"}
        own = {k: v for k, v in environment.items() if not k.startswith(("PYTEST_", "XDG_"))}
        noting = ["sh", "-c", '"$@"; echo $? >/dev/own/status', "sh", *map(str, command)]
        script = INIT.format(
            path=shlex.quote(search_path()),
            folder=shlex.quote(str(folder)),
            kept=shlex.join([str(ROOT), sys.prefix, sys.base_prefix, os.getcwd()]),
            modules=" ".join(modules),
            here=shlex.quote(os.getcwd()),
            environment=shlex.join(f"{key}={value}" for key, value in own.items()),
            command=shlex.join(noting),
        )
        # It may hold secrets from the environment, so only its owner reads it.
        for name, text, mode in ("init", script, 0o700), ("modprobe", MODPROBE, 0o755):
            (folder / name).touch(mode)
            (folder / name).write_text(text)
        (folder / "output").touch()
        boot = "mem=2G root=/dev/root rootfstype=hostfs rootflags=/ ro con=null con0=null,fd:1"
        with (folder / "console").open("wb") as console:
            # The kernel ignores SIGTERM when it hangs, and has many processes. In a process
            # namespace they all end with the first, and that ends with us.
            self._process = subprocess.Popen(
                [
                    *("setpriv", "--pdeathsig", "KILL", *unshare(), "--mount-proc"),
                    *("sh", "-c", 'mount -t tmpfs -o size=3G none /dev/shm && "$@"; exit', "sh"),
                    *(linux, *boot.split(), f"init={folder}/init", f"uml_dir={folder}"),
                ],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                env={"PATH": search_path(), "HOME": str(folder), "TMPDIR": "/dev/shm"},
                start_new_session=True,
            )

    def wait(self, timeout):
        """Whether it has ended."""
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        return True

    def kill(self):
        self._process.kill()
        self._process.wait()

    def read(self, name):
        file = self.folder / name
        return file.read_text(errors="replace") if file.exists() else ""

    def log(self):
        console = "\n".join(self.read("console").splitlines()[-40:])
        return f"{self.read('output')}\nThe kernel's last words:\n{console}"


def main(command):
    if not command:
        raise SystemExit("usage: ./run uml COMMAND...")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="closcast-uml-") as folder:
        guest = Guest(command, Path(folder))
        try:
            with (guest.folder / "output").open(errors="replace") as output:
                ended = False
                while not ended:
                    ended = guest.wait(0.2)
                    print(output.read(), end="", flush=True)
        except KeyboardInterrupt:
            return 130
        finally:
            guest.kill()
        return int(guest.read("status")) if guest.read("status") else guest.log()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
