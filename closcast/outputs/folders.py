"""A folder of outputs that belong together, such as the rules of every switch.

A hidden list holds the digest of each file that was written. A later run replaces or removes only
those that still match it, so it leaves nothing stale, and spares what a user has put or edited.
"""

import json
from collections.abc import Collection, Mapping
from hashlib import file_digest, sha256
from pathlib import Path

from closcast.errors import InputError
from closcast.outputs.files import FilePath, replace

LIST = ".closcast-export.json"
_VERSION = 1


def check_folder(
    path: FilePath, names: Collection[str], suffixes: tuple[str, ...]
) -> dict[str, str]:
    """The earlier outputs, with their digests. Another file of these names or kinds is an error."""
    folder, found = Path(path), {}
    try:
        listed = _read_list(folder / LIST)
        for file in sorted(folder.iterdir()) if folder.exists() else ():
            if file.name in names or file.name.endswith(suffixes):
                found[file.name] = file.is_file() and _digest_of_file(file)
                if found[file.name] not in listed.get(file.name, ()):
                    raise InputError(
                        f"{file} is not as an export left it, so it is neither replaced nor left "
                        "beside new rules: export elsewhere, or remove it"
                    )
    except OSError as error:
        raise InputError(f"cannot export to {error.filename or path}: {error.strerror}") from None
    return {name: digest for name, digest in found.items() if digest}


def write_folder(path: FilePath, files: Mapping[str, bytes], suffixes: tuple[str, ...]) -> None:
    folder, old = Path(path), check_folder(path, files, suffixes)
    new = {name: _digest(content) for name, content in files.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _write_list(folder / LIST, old, new)  # If this is cut short, both kinds are ours.
        for name in old.keys() - new.keys():
            (folder / name).unlink()
    except OSError as error:
        raise InputError(f"cannot export to {error.filename or path}: {error.strerror}") from None
    for name, content in files.items():
        replace(folder / name, content)
    _write_list(folder / LIST, new)


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()


def _digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, sha256).hexdigest()


def _read_list(path: Path) -> dict[str, list[str]]:
    if not path.exists():
        return {}
    try:
        document = json.loads(path.read_bytes())
        if document["version"] == _VERSION:
            return {name: list(digests) for name, digests in document["files"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InputError(f"{path} is damaged, or from a later closcast: export elsewhere")


def _write_list(path: Path, *states: Mapping[str, str]) -> None:
    names = sorted({name for state in states for name in state})
    files = {name: [state[name] for state in states if name in state] for name in names}
    replace(path, json.dumps({"version": _VERSION, "files": files}).encode())
