"""The groups file: YAML, JSON, or JSON Lines with one group a line.

Version 2 adds `rate` and `apart_from`. A file without them is written as version 1.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, TextIO

from closcast.errors import InputError
from closcast.fabric.group import Group, check_group, parse_hosts
from closcast.fabric.model import Fabric
from closcast.fabric.names import suggest
from closcast.fabric.reading import parse_document, read_text
from closcast.fabric.units import format_rate, parse_rate
from closcast.fabric.value import Value, positive, text, truth

MAX_BYTES = 2 << 30
_NEWEST = 2
_MOST_COMPARED = 10_000
"""A suggestion is sought among so many names, since each takes a while."""
_SETTINGS: dict[str, Any] = {
    "address": text,
    "weight": positive,
    "private": truth,
    "source_specific": truth,
    "exact": truth,
    "job": truth,
    "source_address": text,
    "rate": parse_rate,
    "apart_from": text,
}
_KEYS = ["name", "receivers", "senders", *_SETTINGS]
_CLOSING = ("senders", "private", "job", "source_specific", "source_address")
_NEVER_EMPTY = (*_CLOSING, "rate", "apart_from")
"""Left out, these leave a group open or unprotected. Left empty, they more likely lack a value."""


def load_groups(path: str | os.PathLike[str], fabric: Fabric) -> list[Group]:
    """The groups in a file, each checked against the fabric and against the others."""
    name = os.fspath(path)
    groups: dict[str, Group] = {}
    owners: dict[tuple[str, str | None], str] = {}
    partners: list[tuple[str, Value]] = []
    for entry in _entries(parse_document(name, read_text(name, MAX_BYTES))):
        for key in _NEVER_EMPTY:
            if entry.mapping().get(key, "") is None:
                raise entry[key].error("this is empty: give it a value, or leave the key out")
        group = _read_group(entry, fabric)
        if groups.setdefault(group.name, group) is not group:
            raise entry["name"].error(f"the name {group.name!r} is used twice")
        if group.address:
            owner = owners.setdefault((group.address, group.source), group.name)
            if owner != group.name:
                cause = f"duplicate address {group.address}: group {owner!r} has it too"
                raise entry["address"].error(cause)
        if group.apart_from:
            partners.append((group.name, entry["apart_from"]))
    for own, partner in partners:
        if (wanted := partner.read(text)) not in groups:
            hint = suggest(wanted, islice(filter(own.__ne__, groups), _MOST_COMPARED))
            hint = hint or ": add that group, or leave the key out"
            raise partner.error(f"this file has no group {wanted!r}{hint}")
    return list(groups.values())


def write_groups(
    groups: Iterable[Group], file: TextIO, *, lines: bool = False, version: int | None = None
) -> None:
    """Write a groups file: JSON, which is also YAML, or else JSON Lines.

    It has the oldest version that holds the groups. Given `version`, they are written as they come.
    """
    if version is None:
        groups = list(groups)
        version = _NEWEST if any(group.rate or group.apart_from for group in groups) else 1
    file.write(f'{{"version": {version}' + ("}" if lines else ', "groups": ['))
    for number, group in enumerate(groups):
        file.write(",\n" if number and not lines else "\n")
        file.write(json.dumps(group_document(group)))
    file.write("\n" if lines else "\n]}\n")


def group_document(group: Group) -> dict[str, Any]:
    """A group as its entry in a file, without the keys that are at their defaults."""
    document = {
        "name": group.name,
        "address": group.address,
        "senders": group.senders and list(group.senders),
        "receivers": list(group.receivers),
        "weight": group.weight if group.weight != 1 else None,
        "private": group.private or None,
        "source_specific": group.source_specific or None,
        "exact": group.exact or None,
        "job": group.job or None,
        "source_address": group.source_address,
        "rate": group.rate and format_rate(group.rate),
        "apart_from": group.apart_from,
    }
    return {key: value for key, value in document.items() if value is not None}


def group_from_document(document: Mapping[str, Any], fabric: Fabric) -> Group:
    """The group in one entry of a file, checked against the fabric."""
    return _read_group(Value(document), fabric)


def _entries(document: Value) -> Iterator[Value]:
    if isinstance(document.data, list | tuple):
        for entry in document.elements():
            if entry.mapping().keys() == {"version"}:
                entry.check_version(_NEWEST)
            else:
                yield entry
    elif "receivers" in document.mapping() and "groups" not in document.mapping():
        yield document  # JSON Lines, of one line.
    elif "switches" in document.mapping():
        raise document.error("this is a fabric, where a groups file is expected")
    else:
        document.check_version(_NEWEST)
        document.check_keys(["version", "groups"])
        yield from document["groups"].elements()


def _read_group(entry: Value, fabric: Fabric) -> Group:
    entry.check_keys(_KEYS, required=["name", "receivers"])
    name, senders = entry["name"].read(text), entry["senders"]
    group = Group(
        name,
        _hosts(entry["receivers"], name, fabric),
        None if senders.data is None else _hosts(senders, name, fabric),
        **entry.given(**_SETTINGS),
    )
    if group.apart_from in ("", name):
        cause = "a group cannot be kept apart from itself" if group.apart_from else "this is empty"
        raise entry["apart_from"].error(f"{cause}: name the other group of the pair")
    try:
        check_group(fabric, group)
    except InputError as error:
        raise entry.error(error) from None
    return group


def _hosts(value: Value, group: str, fabric: Fabric) -> tuple[str, ...]:
    try:
        if type(value.data) is tuple:
            names = set(value.data)
            if len(names) == len(value.data) and names <= fabric.host_names:
                return value.data  # Nearly every list of a large file, kept without a copy.
    except TypeError:
        pass  # Not a list of names: the slow way says which is wrong.
    items = value.elements() if isinstance(value.data, list | tuple) else [value]

    def parse(data: object) -> tuple[str, ...]:
        try:
            return parse_hosts(fabric, text(data))
        except InputError as error:
            raise InputError(f"group {group!r}: {error}") from None

    named = () if value.data is None else (host for item in items for host in item.read(parse))
    if not (hosts := tuple(dict.fromkeys(named))) and value.data not in ([], ()):
        fix = "write [] for none yet" if value.path[-1] == "receivers" else "leave the key out"
        raise value.error(f"this is empty: name some hosts, or {fix}")
    return hosts
