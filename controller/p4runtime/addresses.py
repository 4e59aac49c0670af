"""The file that says how to reach each switch. `docs/p4.md` describes it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from finsy import GRPCCredentialsTLS

from closcast.errors import InputError
from closcast.fabric import Fabric
from closcast.fabric.reading import parse_document, read_text
from closcast.fabric.value import Value, text, whole
from closcast.p4program import BMV2_JSON, CPU_PORT

_MAX_FILE_BYTES = 16 << 20
_TARGET = re.compile(r"unix:.+|(\[[0-9a-fA-F:.]+\]|[\w.-]+):(?P<port>[0-9]{1,5})")
_INTERFACE = re.compile(r"[!-.0-9;-~]{1,15}")
_TLS_KEYS = ("ca", "cert", "key")


@dataclass(frozen=True, slots=True)
class Address:
    target: str
    """In gRPC's terms."""
    device_id: int = 1
    pipeline: Path = BMV2_JSON
    interfaces: Mapping[int, str] = field(default_factory=dict)
    """For each port, its interface on the daemon's machine."""
    credentials: GRPCCredentialsTLS | None = None


def load_addresses(path: Path, fabric: Fabric) -> dict[str, Address]:
    """An address for each switch of the fabric. The file may name more, ahead of their use."""
    document = parse_document(str(path), read_text(str(path), _MAX_FILE_BYTES))
    document.check_keys(("version", "tls", "switches"), required=("switches",))
    document.check_version()
    credentials = _credentials(document["tls"], path.parent)
    addresses: dict[str, Address] = {}
    devices: dict[tuple[str, int], str] = {}
    for name, entry in document["switches"].items():
        address = addresses[name] = _address(entry, path.parent, credentials)
        other = devices.setdefault((address.target, address.device_id), name)
        if other != name:
            raise entry.error(f"{other} has the same address and device_id")
    for switch in fabric.switches:
        if switch.name not in addresses:
            raise document["switches"].error(f"the fabric's switch {switch.name!r} is missing")
    return addresses


def _address(entry: Value, folder: Path, credentials: GRPCCredentialsTLS | None) -> Address:
    entry.check_keys(("address", "device_id", "pipeline", "interfaces"), required=("address",))
    interfaces = {
        Value(port, name.origin, name.path).read(whole(1, CPU_PORT - 1)): name.read(_interface)
        for port, name in entry["interfaces"].items()
    }
    return Address(
        entry["address"].read(_target),
        interfaces=interfaces,
        credentials=credentials,
        **entry.given(device_id=whole(0, 2**64 - 1), pipeline=partial(_file, folder)),
    )


def _credentials(tls: Value, folder: Path) -> GRPCCredentialsTLS | None:
    if tls.data is None:
        return None
    tls.check_keys(_TLS_KEYS, required=("ca",))
    files = tls.given(**dict.fromkeys(_TLS_KEYS, partial(_file, folder)))
    if ("cert" in files) != ("key" in files):
        raise tls.error("give both cert and key, or neither")
    return GRPCCredentialsTLS(
        cacert=files.get("ca"), cert=files.get("cert"), private_key=files.get("key")
    )


def _target(data: object) -> str:
    match = _TARGET.fullmatch(text(data))
    if not match or not 0 < int(match["port"] or 1) < 1 << 16:
        raise InputError(f"expected HOST:PORT or unix:PATH, such as 127.0.0.1:9559, not {data!r}")
    return match[0]


def _interface(data: object) -> str:
    if not _INTERFACE.fullmatch(text(data)):
        raise InputError(f"expected the name of an interface, such as leaf1-eth1, not {data!r}")
    return text(data)


def _file(folder: Path, data: object) -> Path:
    path = folder / text(data)
    try:
        path.open("rb").close()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    return path
