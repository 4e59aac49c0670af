"""closcast's errors as torch's callers expect them: each is a `RuntimeError` too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from closcast.errors import ClosCastError, InputError


class BackendError(ClosCastError, RuntimeError):
    """A call failed."""


class BackendInputError(InputError, RuntimeError):
    """A call's arguments are wrong."""


@contextmanager
def runtime_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise BackendInputError(str(error)) from None
    except ClosCastError as error:
        raise BackendError(str(error)) from None
