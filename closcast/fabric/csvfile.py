"""A table in a user's CSV file, as a spreadsheet of any country saves it."""

import csv
import io
import logging
import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from itertools import chain, islice

from closcast.errors import InputError
from closcast.fabric.names import some
from closcast.fabric.value import Origin, Value

_DELIMITERS = ",;\t|"
_DECLARED = re.compile(r'(?i)\s*"?sep=(.)')
"""Excel's first line, which names the delimiter."""
_TITLE_LINES = 30
"""The headings are sought among so many lines."""
_NUMBER = re.compile(r"([0-9.,]*)(.*)", re.DOTALL)
_SPACED = re.compile(r"(?<=[0-9])[ '\u2019\u202f](?=[0-9]{3}(?![0-9]))")
"""Thousands marks that are no decimal mark anywhere."""
_BY_DECIMAL_MARK = {
    ".": re.compile(r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]*)(?:\.[0-9]*)?"),
    ",": re.compile(r"(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})+|[0-9]*)(?:,[0-9]+)?"),
}


class CsvTable:
    """Its rows can be read several times. Each is a mapping of its cells that are not empty.

    Lines above the headings are a title. Columns that are not `known` are left out with a warning,
    unless one looks like a slip for a known column. Cells of the `numbers` columns are given with a
    decimal point and no thousands marks.
    """

    def __init__(
        self,
        name: str,
        text: str,
        known: Collection[str],
        required: Collection[str],
        numbers: Collection[str],
    ) -> None:
        self._name, self._text = name, text
        self._line = 0
        self._origin = Origin(name, lambda _: self._line)
        self._delimiter, self._heading_line, headings = self._find_headings(known)
        self._line = self._heading_line
        self._columns = self._check_headings(headings, known, required)
        self._numbers = [at for at, column in self._columns.items() if column in numbers]
        last = max(at for at, heading in enumerate(headings) if heading)
        self._headless = slice(last + 1, None)
        self._marks: set[str] | None = None

    def has_more_rows_than(self, most: int) -> bool:
        return any(islice(self._body(), most, None))

    def __iter__(self) -> Iterator[Value]:
        """A row's errors name its line only until the next row is taken."""
        if self._marks is None:
            self._marks = self._decimal_marks()
        for cells in self._body():
            row = Value({}, self._origin)
            if any(cells[self._headless]):
                raise row.error(
                    f"a cell has no column: put quotes around a value that has {self._delimiter!r}"
                )
            for at, column in self._columns.items():
                if at < len(cells) and cells[at]:
                    is_number = at in self._numbers
                    row.data[column] = self._plain(cells[at], column) if is_number else cells[at]
            yield row

    def _lines(self, delimiter: str) -> Iterator[list[str]]:
        """The cells of each line that has any, and is no comment."""
        rows = csv.reader(
            io.StringIO(self._text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for row in rows:
                if any(cells := [cell.strip() for cell in row]):
                    self._line = rows.line_num
                    if not (cells[0].startswith("#") and not any(cells[1:])):
                        yield cells
        except csv.Error as error:
            raise InputError(f"{self._name}:{rows.line_num}: not valid CSV: {error}") from None

    def _body(self) -> Iterator[list[str]]:
        return (cells for cells in self._lines(self._delimiter) if self._line > self._heading_line)

    def _find_headings(self, known: Collection[str]) -> tuple[str, int, list[str]]:
        """The delimiter and the line that give the most known columns, and that line's cells."""
        declared = _DECLARED.match(self._text)
        candidates = (
            (delimiter, self._line, [cell.lower() for cell in cells])
            for delimiter in (declared[1] if declared else _DELIMITERS)
            for cells in islice(self._lines(delimiter), _TITLE_LINES)
        )
        return max(chain(candidates, [(",", 0, [])]), key=lambda found: len({*found[2]} & {*known}))

    def _check_headings(
        self, headings: list[str], known: Collection[str], required: Collection[str]
    ) -> dict[int, str]:
        """The known columns, by their positions."""
        columns = {at: heading for at, heading in enumerate(headings) if heading in known}
        absent = [column for column in known if column not in headings]
        others = [heading for heading in headings if heading and heading not in known]
        slips = [heading for heading in others if get_close_matches(heading[:100], absent, 1, 0.8)]
        header = Value(dict.fromkeys([*columns.values(), *slips]), self._origin)
        header.check_keys(known)
        if missing := [column for column in required if column in absent]:
            found = f"; the columns are {some(list(filter(None, headings)))}" * any(headings)
            raise header.error(f"the column {missing[0]!r} is missing{found}")
        if len(header.data) < len(columns):
            raise header.error("a column is given twice")
        if others:
            logging.getLogger(__name__).warning("%s: ignoring columns %s", self._name, some(others))
        return columns

    def _decimal_marks(self) -> set[str]:
        """Those that the file shows beyond doubt, as `0,5` does and `1,500` does not."""
        marks: set[str] = set()
        for cells in self._body():
            for at in self._numbers:
                if at < len(cells) and len(readings := _readings(cells[at])) == 1:
                    marks.update(readings)
        return marks

    def _plain(self, cell: str, column: str) -> str:
        readings = _readings(cell)
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), cell)
        marks = self._marks or (set() if "," in cell else {"."})
        if len(marks) == 1:
            return readings[min(marks)]
        raise Value(cell, self._origin, (column,)).error(
            f"{cell!r} may be {readings['.']} or {readings[',']}: "
            "write it without a thousands mark, or with one more decimal"
        )


def _readings(cell: str) -> dict[str, str]:
    """For each decimal mark that the cell's number allows, the cell written plainly."""
    digits, unit = _NUMBER.findall(_SPACED.sub("", cell))[0]
    return {
        mark: digits.replace("," if mark == "." else ".", "").replace(",", ".") + unit
        for mark, form in _BY_DECIMAL_MARK.items()
        if form.fullmatch(digits)
    }
