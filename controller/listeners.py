"""Opens the daemon's listening sockets and TLS, with errors that say what to do."""

from __future__ import annotations

import ipaddress
import os
import socket
import ssl
from pathlib import Path

from closcast.api import parse_address
from closcast.errors import ClosCastError, InputError


def listen(address: str) -> socket.socket:
    """`HOST:PORT`, the path of a Unix socket, or `fd:N` for a socket that we inherited."""
    try:
        if is_inherited(address):
            return socket.socket(fileno=int(address[3:]))
        target = parse_address(address)
        if isinstance(target, str):
            return _listen_at_path(Path(target))
        family = socket.AF_INET6 if ":" in target[0] else socket.AF_INET
        bound = socket.create_server(target, family=family, backlog=socket.SOMAXCONN)
        # asyncio turns Nagle's algorithm off only for sockets that name their protocol.
        return socket.socket(fileno=bound.detach())
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise ClosCastError(f"cannot listen on {address}: {cause}") from None


def is_inherited(address: str) -> bool:
    return address.startswith("fd:") and address[3:].isdecimal()


def describe(listener: socket.socket) -> str:
    if listener.family == socket.AF_UNIX:
        return f"unix:{listener.getsockname()}"
    host, port, *_ = listener.getsockname()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_local(listener: socket.socket) -> bool:
    """Whether only this machine can connect."""
    if listener.family == socket.AF_UNIX:
        return True
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def switch_tls(key: Path | None, cert: Path | None, ca: Path | None) -> ssl.SSLContext | None:
    """TLS in which every switch must show a certificate that `ca` has signed."""
    if not (key or cert or ca):
        return None
    if not (key and cert and ca):
        raise InputError("TLS needs all three of --tls-key, --tls-cert and --tls-ca")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_cert_chain(cert, key)
        context.load_verify_locations(ca)
    except OSError as error:
        raise InputError(f"cannot load {key}, {cert} and {ca} as PEM files: {error}") from None
    return context


def _listen_at_path(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                raise ClosCastError(f"cannot listen on {path}: another daemon is listening there")
        path.unlink()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    # Whoever can connect can change groups. Nobody can connect before `listen`.
    path.chmod(0o660)
    listener.listen(socket.SOMAXCONN)
    return listener
