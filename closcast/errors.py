"""The errors that users are meant to read. Each message names the thing, the cause and the fix."""

_LONGEST_LINE = 600


class ClosCastError(Exception):
    """A job failed. The command line prints the message and exits with 1."""


class InputError(ClosCastError, ValueError):
    """A file, spec or argument is wrong. The command line prints the message and exits with 2."""

    def __init__(self, message: object = "") -> None:
        super().__init__("\n".join(map(shorten, str(message).split("\n"))))


class RefusedError(ClosCastError):
    """A valid request cannot be met, such as a group that fits no budget. Nothing has changed."""


def shorten(line: str) -> str:
    """A message that quotes a huge value keeps its start, the place, and its end, the cause."""
    kept = _LONGEST_LINE // 3
    return line if len(line) <= _LONGEST_LINE else f"{line[:kept]}...{line[-kept:]}"
