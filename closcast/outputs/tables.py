"""Results as CSV. A row is a dataclass, and the names of its first fields are the file's mark."""

import csv
import io
from collections.abc import Sequence
from dataclasses import astuple, fields
from typing import Any

from closcast.outputs.files import FilePath, write_output

_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def csv_mark(row_type: Any) -> str:
    return ",".join(column.name for column in fields(row_type)[:4])


def write_csv(path: FilePath, rows: Sequence[Any]) -> None:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(column.name for column in fields(rows[0]))
    writer.writerows(map(_cell, astuple(row)) for row in rows)
    write_output(path, text.getvalue().encode(errors="replace"), csv_mark(rows[0]))


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    if isinstance(value, dict):
        value = "; ".join(f"{key}: {count}" for key, count in value.items())
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA) else value
