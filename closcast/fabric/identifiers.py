"""Names, dpids and addresses, in the spellings that people and their tools use.

Rules hold an IP address as a number, whose size tells its family: IPv6 has none in use below 2**32.
"""

import re
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface, ip_address
from socket import AF_INET6, inet_aton, inet_ntoa, inet_pton

from closcast.errors import InputError
from closcast.fabric.value import text

MAX_NAME = 200
BROADCAST_MAC = (1 << 48) - 1
DAEMON_MAC = 0x02_63_6C_6F_73_00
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
    return _of_a_host(address)


def parse_ipv6(data: object) -> str:
    """A host's IPv6 address, without any prefix length."""
    word = text(data)
    try:
        address = IPv6Address(IPv6Interface(word).ip.packed)
    except ValueError:
        raise InputError(f"{data!r} is not an IPv6 address, such as fd00::1") from None
    return _of_a_host(address)


def _of_a_host(address: IPv4Address | IPv6Address) -> str:
    if (address.version == 6) != is_ipv6(int(address)) or not is_unicast(int(address)):
        raise InputError(f"{address} cannot be a host's address: it is not ordinary unicast")
    return str(address)


def parse_address(word: str) -> str:
    """Any IP address, in its one standard spelling."""
    try:
        address = ip_address(word)
    except ValueError:
        raise InputError(f"{word!r} is not an IP address, such as 239.1.0.1 or ff15::1") from None
    if isinstance(address, IPv6Address) and (address.scope_id or not is_ipv6(int(address))):
        raise InputError(f"{word!r} is not an address that a fabric carries")
    return str(address)


def number(address: str) -> int:
    """An IP address that is known to be valid, as rules hold it."""
    return int.from_bytes(inet_pton(AF_INET6, address) if ":" in address else inet_aton(address))


def ip_text(address: int) -> str:
    return str(IPv6Address(address)) if address >> 32 else inet_ntoa(address.to_bytes(4))


def is_ipv6(address: int) -> bool:
    return address >> 32 != 0


def is_unicast(address: int) -> bool:
    """Whether a host could have it."""
    if is_ipv6(address):
        return 0 < address >> 120 < 0xFF
    return 0 < address >> 24 < 224 and address >> 24 != 127


def is_multicast(address: int) -> bool:
    return address >> 28 == 0xE or address >> 120 == 0xFF


def is_flooded(address: int) -> bool:
    """224.0.0.0/24 and ff02::/16, which reach every host and are no group's."""
    return address >> 8 == 0xE00000 or address >> 112 == 0xFF02


def scope(group: int) -> int:
    """How far an IPv6 group may reach: 1 is an interface, 2 a link, and 14 everywhere."""
    return group >> 112 & 0xF


def multicast_mac(address: int) -> int:
    """RFC 1112, 6.4, and RFC 2464, 7."""
    if is_ipv6(address):
        return 0x3333 << 32 | address & 0xFFFFFFFF
    return 0x01005E << 24 | address & 0x7FFFFF


def link_local_address(mac: int) -> int:
    """The IPv6 address that a host makes from its MAC (RFC 4291, appendix A)."""
    return 0xFE80 << 112 | (mac >> 24 ^ 2 << 16) << 40 | 0xFFFE << 24 | mac & 0xFFFFFF


def mac_number(mac: str) -> int:
    return int(mac.replace(":", ""), 16)


def mac_text(mac: int) -> str:
    return mac.to_bytes(6).hex(":")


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
