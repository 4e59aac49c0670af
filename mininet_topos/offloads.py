"""Switching off an interface's offloads, as `ethtool -K` does, without needing that program."""

import fcntl
import socket
import struct
from ctypes import addressof, create_string_buffer

_SIOCETHTOOL = 0x8946
TX_CHECKSUM, TSO, GSO, GRO = 0x17, 0x1F, 0x24, 0x2C
"""The ethtool command that sets each."""


def switch_off(handle: socket.socket, interface: str, *offloads: int) -> None:
    """`handle` is any socket in the interface's network namespace."""
    for offload in offloads:
        value = create_string_buffer(struct.pack("II", offload, 0))
        request = struct.pack("16sP16x", interface.encode(), addressof(value))
        fcntl.ioctl(handle, _SIOCETHTOOL, request)
