"""Rates, sizes, times and percentages, as people write them and as we print them."""

import re
from decimal import Decimal

from closcast.errors import InputError

_QUANTITY = re.compile(r"\s*((?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?)\s*(\S*)\s*")
_DECIMAL = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_BINARY = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_TIMES = {"s": 1, "ms": 10**3, "us": 10**6, "μs": 10**6, "ns": 10**9}

# A rate's case matters only in its B: 100Mb/s is bits, 100MB/s is bytes.
_RATE_UNIT = re.compile(r"((?i:[kmgt]?))(?:(B)|(?i:bits?)|b)?(?:/s|ps)?")
_SIZE_UNIT = re.compile(r"([kmgt]?)((?<=.)i)?(b?)")


def parse_rate(text: str | float) -> float:
    """Bits a second, from `100Mbit`, `100Mbps`, `100 Mbit/s`, `10G` or `12GB/s`."""
    problem = InputError(f"{text!r} is not a rate: write it like 100Mbit, 25Gbps or 12GB/s")
    number, unit = _split(text, problem)
    match = _RATE_UNIT.fullmatch(unit)
    # To Mininet a bare 100 means Mbit/s, and to tc bit/s. Only a large number is beyond doubt.
    if not match or not number or (not unit and number < 10**6):
        raise problem
    return float(number * _DECIMAL[match[1].lower()] * (8 if match[2] else 1))


def parse_size(text: str | int) -> int:
    """Bytes. `2M` and `2MiB` are 2**21, as in nccl-tests; `2MB` is two million."""
    problem = InputError(f"{text!r} is not a size: write it like 512, 64K or 2MiB")
    number, unit = _split(text, problem)
    match = _SIZE_UNIT.fullmatch(unit.lower())
    if not match:
        raise problem
    prefix, binary, suffix = match.groups()
    size = number * (_DECIMAL if suffix and not binary else _BINARY)[prefix]
    if not prefix and size != int(size):
        raise problem
    return round(size)


def parse_time(text: str | float) -> float:
    """Seconds, from `2s`, `5ms`, `1.5us` or `100ns`. A bare number is seconds."""
    problem = InputError(f"{text!r} is not a time: write it like 2s, 5ms or 10us")
    number, unit = _split(text, problem)
    per_second = _TIMES.get(unit.casefold() or "s")
    if per_second is None:
        raise problem
    return float(number / per_second)


def parse_percent(text: str | float) -> float:
    """From `2.5` or `2.5%`."""
    problem = InputError(f"{text!r} is not a percentage from 0 to 100")
    number, unit = _split(text, problem)
    if unit not in ("", "%") or number > 100:
        raise problem
    return float(number)


def format_rate(bits_per_second: float) -> str:
    """Such as `20Mbit`. It is exact: `parse_rate` gives the same number back."""
    prefix = next((p for p in "tgmk" if bits_per_second >= _DECIMAL[p]), "")
    return f"{_plain(Decimal(str(bits_per_second)) / _DECIMAL[prefix])}{prefix.upper()}bit"


def format_rough_rate(bits_per_second: float) -> str:
    """Such as `1.235Gbit`, to four figures."""
    return format_rate(float(f"{bits_per_second:.4g}"))


def format_size(size: float) -> str:
    """Such as `1.5 MiB`, to four figures."""
    prefix = next((p for p in "tgmk" if size >= _BINARY[p]), "")
    return f"{size / _BINARY[prefix]:.4g} {prefix.upper()}{'iB' if prefix else 'B'}"


def format_time(seconds: float) -> str:
    """Such as `1.5ms`, to four figures."""
    unit = next((u for u in ("s", "ms", "us", "ns") if seconds * _TIMES[u] >= 1), "s")
    return f"{_plain(Decimal(f'{seconds * _TIMES[unit]:.4g}'))}{unit}"


def _split(text: str | float, problem: InputError) -> tuple[Decimal, str]:
    match = _QUANTITY.fullmatch(str(text))
    if not match:
        raise problem
    return Decimal(match[1]), match[2]


def _plain(number: Decimal) -> str:
    return f"{number.normalize():f}"
