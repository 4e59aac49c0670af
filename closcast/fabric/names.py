"""Names as people type them, misspelt or as ranges such as `h1-h16`, and as they read them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from closcast.errors import InputError

MAX_RANGE = 1_000_000
_RANGE = re.compile(r"(.*?)([0-9]{1,9})\s*-\s*\1([0-9]{1,9})")


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint to append to an error about `word`, or nothing if no known word is near."""
    spellings = {name.casefold(): name for name in known}
    near = get_close_matches(word[:100].casefold(), spellings, n=1)
    return f" (did you mean {spellings[near[0]]!r}?)" if near else ""


def some(names: Sequence[str], shown: int = 8) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


@dataclass(frozen=True, slots=True)
class NameRange:
    """Names that can be counted before any is made."""

    stem: str
    numbers: range
    digits: int

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[str]:
        return (f"{self.stem}{number:0{self.digits}}" for number in self.numbers)


Names = NameRange | list[str]


def expand_range(text: str) -> Names:
    """The names in `h1-h3` or `gpu08-gpu10`. Any other text is one name."""
    match = _RANGE.fullmatch(text) if len(text) < 200 else None
    if not match:
        return [text]
    stem, first, last = match.groups()
    numbers = range(int(first), int(last) + 1)
    if not numbers:
        raise InputError(f"the range {text!r} runs backwards")
    if len(numbers) > MAX_RANGE:
        raise InputError(f"the range {text!r} has more than {MAX_RANGE:,} names")
    return NameRange(stem, numbers, len(first))
