"""The hidden names that a push uses in and beside DEST."""

import os
import re
import socket
from hashlib import sha256

RECORD = ".closcast-push.json"
FOLDER_LOCK = ".closcast-push.lock"
_HIDDEN = re.compile(r"\.closcast-(.*\.(part|lock|swap)|push\.json)", re.DOTALL)


def is_hidden(name: str) -> bool:
    """Such names in a source are left out, so that a copy can be pushed on."""
    return bool(_HIDDEN.fullmatch(name))


def hidden(name: str, suffix: str) -> str:
    return f".closcast-{_digest(name)}.{suffix}"


def partial(path: str, depth: int) -> str:
    """For a path under DEST, in a folder so deep in it. The depth keeps nested DESTs apart."""
    return f".closcast-{depth}-{_digest(path)}.part"


def former_partial(name: str) -> str:
    """What closcast 0.1 left of an interrupted file. It is resumed all the same."""
    return hidden(f"{socket.gethostname()}/{name}", "part")


def is_partial(name: str, depth: int) -> bool:
    return bool(re.fullmatch(rf"\.closcast-{depth}-[0-9a-f]{{16}}\.part", name))


def _digest(name: str) -> str:
    return sha256(os.fsencode(name)).hexdigest()[:16]
