"""Filters for `tc` that pick frames at random.

They are classic BPF, which needs no compiler and no root, and which more kernels have than have
netem, tc's `gact` or nftables for devices.
"""

from closcast.errors import InputError

_LOAD_WORD, _LOAD_HALF, _LOAD_BYTE, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 32, 40, 48, 21, 53, 6
_RANDOM = 0xFFFF_F038
"""Where a program finds 32 random bits."""
_NO_MATCH, _MATCH = 0, 0xFFFF_FFFF
_DROP, _GO_ON = 2, 0xFFFF_FFFF
_IPV4, _IGMP = 0x800, 2


def match_all_but(percent: float) -> str:
    """The filter's action must follow."""
    return _filter("bpf", *_draw(percent, _NO_MATCH, _MATCH))


def drop_ipv4(percent: float) -> str:
    """IGMP is spared."""
    return _filter(
        "bpf direct-action",
        (_LOAD_HALF, 0, 0, 12),
        (_IF_EQUAL, 0, 5, _IPV4),
        (_LOAD_BYTE, 0, 0, 23),
        (_IF_EQUAL, 3, 0, _IGMP),
        *_draw(percent, _DROP, _GO_ON),
    )


def _draw(percent: float, picked: int, otherwise: int) -> list[tuple[int, int, int, int]]:
    if not 0 <= percent <= 100:
        raise InputError(f"loss is a percentage from 0 to 100, not {percent}")
    return [
        (_LOAD_WORD, 0, 0, _RANDOM),
        (_IF_AT_LEAST, 1, 0, round(percent / 100 * 0xFFFF_FFFF)),
        (_RETURN, 0, 0, picked),
        (_RETURN, 0, 0, otherwise),
    ]


def _filter(kind: str, *program: tuple[int, int, int, int]) -> str:
    """An instruction is its code, how many to skip if true and if false, and its operand."""
    bytecode = ",".join(" ".join(map(str, instruction)) for instruction in program)
    return f"prio 1 handle 1 {kind} bytecode '{len(program)},{bytecode}'"
