"""How a broadcast and one TCP flow share a link.

    python benchmarks/tcp_share.py [cubic] [bbr]

The TCP flow starts first. It shares either a receiver's link, whose queue is in the switch, or the
root's, whose queue is in the host. Shares are of the link's rate, while the broadcast lasts.
"""

import socket
import sys
import threading
import time
from contextlib import suppress

from closcast.mininet_topos import Lab

FABRIC = "leafspine:spines=4,leaves=4,hosts=4,rate=20Mbit"
RATE, SIZE = 20e6, 4 << 20
RANKS = [f"h{number}" for number in range(1, 17) if number not in (2, 6)]
FLOWS = {"a receiver's link": ("h6", "h5"), "the root's link": ("h1", "h2")}
PROGRAM = f"""
import closcast
comm, data = closcast.init(), bytearray({SIZE})
for turn in range({len(FLOWS)}):
    if comm.rank == 0:
        print("ready", turn, flush=True)
        input()
    comm.broadcast(data)
    if comm.rank == 0:
        print("done", turn, flush=True)
"""


class Flow:
    """A TCP connection that sends as fast as it can."""

    def __init__(self, lab: Lab, source: str, sink: str, congestion: str) -> None:
        self.received = 0
        with lab[sink].socket(socket.AF_INET, socket.SOCK_STREAM) as listener:
            listener.bind((lab[sink].ip, 0))
            listener.listen()
            self._out = lab[source].socket(socket.AF_INET, socket.SOCK_STREAM)
            self._out.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion.encode())
            self._out.connect(listener.getsockname())
            self._in = listener.accept()[0]
        for work in (self._send, self._receive):
            threading.Thread(target=work, daemon=True).start()

    def stop(self) -> None:
        for end in (self._out, self._in):
            end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _send(self) -> None:
        with suppress(OSError):
            while True:
                self._out.sendall(bytes(1 << 16))

    def _receive(self) -> None:
        with suppress(OSError):
            while data := self._in.recv(1 << 16):
                self.received += len(data)


def measure(lab: Lab, congestion: str) -> None:
    root, *others = lab.launch([sys.executable, "-c", PROGRAM], hosts=RANKS)
    for turn, (link, ends) in enumerate(FLOWS.items()):
        root.wait_for(f"ready {turn}")
        flow = Flow(lab, *ends, congestion)
        time.sleep(2)
        started, before = time.monotonic(), flow.received
        root.write("\n")
        root.wait_for(f"done {turn}")
        room, tcp = (time.monotonic() - started) * RATE / 8, flow.received - before
        flow.stop()
        print(f"{congestion:<6} on {link:<18} closcast {SIZE / room:4.0%}   TCP {tcp / room:4.0%}")
    for rank in (root, *others):
        rank.wait()


if __name__ == "__main__":
    with Lab(FABRIC) as running:
        for name in sys.argv[1:] or ("cubic", "bbr"):
            measure(running, name)
