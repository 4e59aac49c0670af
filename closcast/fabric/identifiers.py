"""Names, dpids and addresses, in the spellings that people and their tools use."""

import re
from ipaddress import IPv4Address, IPv4Interface
from socket import inet_aton, inet_ntoa

from closcast.errors import InputError
from closcast.fabric.value import text

MAX_NAME = 200
RESERVED = re.compile(r"[,:/\\]")
"""Commas part names in lists, a colon comes before a port, and a switch's name names files."""


def check_name(name: str) -> str:
    """Any printable text, in any script."""
    # The two joiners are part of ordinary spelling in Persian and in Indic scripts.
    printable = name.replace("\u200c", "").replace("\u200d", "").isprintable()
    if not (name.strip() and printable and len(name) <= MAX_NAME):
        raise InputError(f"a name is 1 to {MAX_NAME} printable characters, not {name[:60]!r}")
    return name


def parse_node_name(data: object) -> str:
    name = check_name(text(data))
    if reserved := RESERVED.search(name):
        raise InputError(f"the name {name!r} may not contain {reserved[0]!r}")
    return name


def parse_dpid(data: object) -> int:
    """Decimal; or hexadecimal with 0x, with colons, or padded to 16 digits as switches print it."""
    word = text(data).lower().removesuffix(".0")
    if re.fullmatch(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5,7}", word):
        dpid = int(re.sub("[:-]", "", word), 16)
    elif not re.fullmatch(r"(0x)?[0-9a-f]{1,20}", word):
        raise InputError(f"{data!r} is not a dpid: write it like 26, 0x1a or 000000000000001a")
    elif not word.isdigit() or (len(word) == 16 and word[0] == "0"):
        dpid = int(word, 16)
    elif isinstance(data, str) and (word[0] == "0" or len(word) == 16) and int(word) > 9:
        raise InputError(
            f"the dpid {word} could be decimal or hexadecimal: "
            f"write {int(word):#x} for decimal {int(word)}, or else 0x{word}"
        )
    else:
        dpid = int(word)
    if dpid >= 2**64:
        raise InputError(f"the dpid {word} has more than 64 bits")
    return dpid


def parse_ip(data: object) -> str:
    """A host's address. A prefix length is dropped, since all hosts share one subnet."""
    word = text(data)
    try:
        address = IPv4Interface(word).ip if "/" in word else IPv4Address(word)
    except ValueError:
        raise InputError(f"{data!r} is not an IPv4 address, such as 10.0.0.1") from None
    if address.packed[0] in (0, 127) or address.packed[0] >= 224:
        raise InputError(f"{address} cannot be a host's address: it is not ordinary unicast")
    return str(address)


def number(address: str) -> int:
    """An IPv4 address that is known to be valid, as rules hold it."""
    return int.from_bytes(inet_aton(address))


def dotted(address: int) -> str:
    return inet_ntoa(address.to_bytes(4))


def parse_mac(data: object) -> str:
    """As 02:00:00:00:00:0a, from that, 2:0:0:0:0:A, 02-00-00-00-00-0A or 0200.0000.000a."""
    word = text(data).lower()
    if re.fullmatch(r"[0-9a-f]{1,2}([:-][0-9a-f]{1,2}){5}", word):
        octets = bytes(int(part, 16) for part in re.split("[:-]", word))
    elif re.fullmatch(r"[0-9a-f]{4}(\.?[0-9a-f]{4}){2}", word):
        octets = bytes.fromhex(word.replace(".", ""))
    else:
        raise InputError(f"{data!r} is not a MAC address, such as 02:00:00:00:00:01")
    if octets[0] & 1 or not any(octets):
        raise InputError(f"{octets.hex(':')} cannot be a host's address: it is multicast or zero")
    return octets.hex(":")
