"""An ordinary multicast application, which knows nothing of closcast. test_ticker.py tests it.

`ticker.py send COUNT` sends numbered datagrams, and `ticker.py listen` prints each that arrives.
"""

import socket
import sys
import time

GROUP, PORT = "239.1.2.3", 5000

with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
    if sys.argv[1] == "send":
        for number in range(1, int(sys.argv[2]) + 1):
            udp.sendto(f"tick {number}".encode(), (GROUP, PORT))
            time.sleep(0.002)
    else:
        udp.bind((GROUP, PORT))
        membership = socket.inet_aton(GROUP) + socket.inet_aton("0.0.0.0")
        udp.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        while True:
            print(udp.recv(100).decode(), flush=True)
