"""Folders for the tests of push: making them, changing them at random, and comparing them."""

import os
import random
import shutil
from pathlib import Path

from closcast.copying import names
from closcast.copying.batch import BLOCK


def write(path, size, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(random.Random(ascii((path, seed))).randbytes(size))


def change(path, offset, size=8):
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    os.pwrite(file, random.Random(f"{path} {offset}").randbytes(size), offset)
    os.close(file)


def snapshot(top, *, hidden=True):
    """All but the record of what was pushed, and without `hidden`, all else of a push's."""

    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        status = path.stat()
        if path.is_dir() and not hidden:
            return "folder"
        return status.st_mode, status.st_mtime_ns, path.is_file() and path.read_bytes()

    found = (path for path in Path(top).rglob("*") if path.name != names.RECORD)
    found = (path for path in found if hidden or not names.is_hidden(path.name))
    return {str(path.relative_to(top)): describe(path) for path in found}


def files(top):
    return sorted(path for path in Path(top).rglob("*") if path.is_file() and not path.is_symlink())


def twins(top):
    """The names of each file that has several."""
    by_inode = {}
    for path in files(top):
        by_inode.setdefault(path.stat().st_ino, []).append(path.relative_to(top))
    return sorted(group for group in by_inode.values() if len(group) > 1)


def evolve(top, chance):
    """A few names, so that files, links and folders often take each other's place."""
    for _ in range(10):
        path = Path(top, *chance.choices("abc", k=chance.randint(1, 3)))
        for above in reversed(path.parents):
            if above.is_symlink() or above.is_file():
                above.unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        act, others = chance.randrange(7), files(top)
        if act == 0:
            path.symlink_to(chance.choice(["a", "nowhere"]) + "-")
        elif act == 1 and others:
            os.link(chance.choice(others), path)
        elif act == 2 and others:
            change(chance.choice(others), chance.randrange(20 * BLOCK))
        elif act == 3:
            for _ in range(3):
                change(path, chance.randrange(40 * BLOCK), chance.randrange(2 * BLOCK))
        elif act > 4:
            write(path, chance.choice([0, 5, 3 * BLOCK, 20 * BLOCK + 1]), chance.random())


def spoil(path, chance):
    if path.is_symlink() or not path.is_file():
        return
    status, act = path.stat(), chance.randrange(8)
    if act == 0:
        path.unlink()
    elif act == 1:
        os.truncate(path, chance.randrange(50 * BLOCK))
    elif act in (2, 3):
        change(path, chance.randrange(max(1, status.st_size - 8)))
        if act == 3:
            os.utime(path, ns=(0, status.st_mtime_ns))
