"""The errors that users are meant to read. Each message names the thing, the cause and the fix."""


class ClosCastError(Exception):
    """A job failed. The command line prints the message and exits with 1."""


class InputError(ClosCastError, ValueError):
    """A file, spec or argument is wrong. The command line prints the message and exits with 2."""


class RefusedError(ClosCastError):
    """A valid request cannot be met, such as a group that fits no budget. Nothing has changed."""
