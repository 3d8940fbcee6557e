"""Tables of numbers, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

import numpy as np

from .arrays import FloatArray
from .files import PathLike, check_file_size

SIZE_LIMIT = 100 * 2**20
_DELIMITERS = "\t;|, "  # ties go to the first: a comma may be a decimal mark
_SNIFFED_LINES = 200
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_BARE = re.compile(r"[\d.eE+\n-]*", re.ASCII)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+", re.ASCII) for mark in ".,"}
_SPACED_GROUP = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_MISSING = re.compile(r"[+-]?(nan|inf|infinity)|n/?a|#(n/a|div/0!|value!|ref!|num!|name\?|#+)", re.IGNORECASE)
_SYMBOL = r"([kcm]?m|[kM]?Pa|bar|psi|ft|in|mH2O|s|min|h|hrs?|hh:mm(:ss)?|rad|deg|°|%|-+)(\^?\d|[²³])?"
_UNIT = re.compile(rf"\[.*\]|\(.*\)|{_SYMBOL}(/{_SYMBOL})?")
_OTHER_MARK = {".": ",", ",": "."}


def _plain(cell: str) -> str:
    return _SPACED_GROUP.sub("", cell).replace("\u2212", "-")


def is_number(cell: str) -> bool:
    """Say whether a cell is written like a number, with either decimal mark."""
    return _NUMBER.fullmatch(_plain(cell)) is not None


def is_word(cell: str) -> bool:
    """Say whether a cell is a name or a remark, rather than a number that is missing or mistyped."""
    return cell[:1].isalpha() and not _MISSING.fullmatch(cell)


def _decimal_mark(number: str) -> str | None:
    """Return the decimal mark that a number reveals: "" if it has none, and None if it is like ``1,234``."""
    last = max(number.rfind("."), number.rfind(","))
    if last < 0:
        return ""
    mark = number[last]
    if not _GROUPED[mark].fullmatch(number):
        return mark
    return _OTHER_MARK[mark] if number.count(mark) > 1 else None


@dataclass(frozen=True)
class Table:
    """Text cells under an optional header. Every row has the same length; ``lines`` holds their line numbers."""

    name: str
    header: list[str] | None
    rows: list[list[str]]
    lines: list[int]
    delimiter: str

    def numbers(self, columns: Sequence[int] | None = None) -> FloatArray:
        """Return the given columns as finite numbers, or name the first cell that is not one."""
        columns = range(len(self.rows[0])) if columns is None else columns
        cells = [row[column] for row in self.rows for column in columns]
        # Where no number settles it, only the mark that goes with the delimiter is safe to assume.
        usual = "," if self.delimiter == ";" else "."
        values = _parse_bare(cells, usual)
        if values is None:
            values = self._parse_each([_plain(cell) for cell in cells], usual, columns)
        return values.reshape(len(self.rows), len(columns))

    def _parse_each(self, cells: list[str], usual: str, columns: Sequence[int]) -> FloatArray:
        revealed = {_decimal_mark(cell) for cell in cells if _NUMBER.fullmatch(cell)} - {"", None}
        values = np.empty(len(cells))
        for index, cell in enumerate(cells):
            row, column = divmod(index, len(columns))
            mark = _decimal_mark(cell)
            if mark is None and len(revealed) == 1:
                (mark,) = revealed
            elif mark is None and not revealed and usual in cell:
                mark = usual
            elif mark is None:
                raise self._error(
                    row,
                    columns[column],
                    "may have a decimal mark or a thousands separator. "
                    "Write it without grouping, or add a trailing 0 to its decimals",
                )
            values[index] = _parse(cell, mark or ".")
            if not np.isfinite(values[index]):
                raise self._error(row, columns[column], "is not a finite number")
        return values

    def _error(self, row: int, column: int, problem: str) -> ValueError:
        label = repr(self.header[column]) if self.header and self.header[column] else column + 1
        cell = self.rows[row][column]
        cause = f"{cell!r:.40} {problem}" if cell else "the cell is empty"
        return ValueError(f"{self.name}, line {self.lines[row]}, column {label}: {cause}.")


def _parse_bare(cells: list[str], usual: str) -> FloatArray | None:
    """Read all cells at once, if they are ungrouped finite numbers with one decimal mark that is beyond doubt."""
    text = "\n".join(cells)
    marks = [mark for mark in ".," if mark in text]
    mark, text = (marks or [usual])[0], text.replace(",", ".")
    if len(marks) < 2 and _BARE.fullmatch(text) and (mark == usual or mark in map(_decimal_mark, cells)):
        with suppress(ValueError):
            values = np.array(text.split("\n"), dtype=float).reshape(len(cells))
            return values if np.isfinite(values).all() else None
    return None


def _parse(number: str, mark: str) -> float:
    whole, _, fraction = number.partition(mark)
    grouping = _OTHER_MARK[mark]
    if not _NUMBER.fullmatch(number) or (grouping in whole and not _GROUPED[grouping].fullmatch(whole)):
        return np.nan
    try:
        return float(whole.replace(grouping, "") + ("." + fraction if fraction else ""))
    except ValueError:
        return np.nan


def _split(lines: Sequence[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """Return the line number and cells of each row that is neither empty nor a comment."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, row) for line, row in rows if any(row) and not _is_comment(row, delimiter)]


def _is_comment(row: list[str], delimiter: str) -> bool:
    """A lone ``#`` heads a column of row numbers, and ``#N/A`` is a spreadsheet's missing value."""
    return row[0].startswith("#") and (row[0] != "#" or delimiter == " ") and not _MISSING.fullmatch(row[0])


def _is_data(row: list[str]) -> bool:
    return any(map(is_number, row)) or all(_MISSING.fullmatch(cell) for cell in row if cell)


def _is_units(row: list[str]) -> bool:
    return all(_UNIT.fullmatch(cell) for cell in row if cell)


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _delimiter_score(lines: Sequence[str], delimiter: str) -> float:
    """Return the share of cells that the delimiter turns into numbers, or 0 if it splits nothing."""
    rows = [row for _, row in _split(lines, delimiter)]
    cells = [cell for row in rows if any(map(is_number, row)) for cell in row if cell]
    split = sum(len(row) > 1 and any(map(is_number, row)) for row in rows)
    whole = sum(len(row) == 1 and is_number(row[0]) for row in rows)
    return split * sum(map(is_number, cells)) / len(cells) if split > whole else 0.0


def read_table(path: PathLike, *, has_header: bool = False) -> Table:
    """Read delimited text. Titles, a row of units, comments, and empty rows and columns are passed over.

    A row of text above the numbers is the header. With ``has_header``, the header may also be
    numbers, such as node ids.
    """
    name = Path(path).name
    check_file_size(path, SIZE_LIMIT, "a table")
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{name} is not UTF-8 text. Save it as CSV (UTF-8).")
    lines = text.rstrip("\x1a").split("\n")
    try:
        delimiter = max(_DELIMITERS, key=lambda each: _delimiter_score(lines[:_SNIFFED_LINES], each))
        rows = _split(lines, delimiter)
    except csv.Error as error:
        raise ValueError(f"{name} is not a table: {error}.") from None
    start = next((index for index, (_, row) in enumerate(rows) if _is_data(row)), None)
    if start is None:
        raise ValueError(f"{name} holds no rows of numbers.")
    width = Counter(_filled(row) for _, row in reversed(rows[start:])).most_common(1)[0][0]
    titles, body = [row for _, row in rows[:start]], rows[start:]
    wide = (row for row in reversed(titles) if _filled(row) >= max(width - 1, min(width, 2)))
    header = min(wide, key=_is_units, default=None)
    if header is None and has_header:
        header, body = body[0][1], list(dropwhile(lambda entry: _is_units(entry[1]), body[1:]))
    if header is not None and (len(header) > 1 or not is_number(header[0])):
        body = [(line, row) for line, row in body if row != header]  # files joined end to end repeat it
    if not body:
        raise ValueError(f"{name} has a header but no rows below it.")
    return _rectangular(name, header, body, delimiter)


def _rectangular(
    name: str, header: list[str] | None, body: list[tuple[int, list[str]]], delimiter: str
) -> Table:
    def extent(row: list[str]) -> int:
        return max(index + 1 for index, cell in enumerate(row) if cell)

    width = extent(header) if header else Counter(extent(row) for _, row in body).most_common(1)[0][0]
    for line, row in body:
        if extent(row) > width:
            raise ValueError(
                f"{name}, line {line}: {extent(row)} values, where the table has {width} columns."
            )
    rows = [(row + [""] * width)[:width] for _, row in body]
    used = [
        column for column in range(width) if (header and header[column]) or any(row[column] for row in rows)
    ]
    header = [header[column] for column in used] if header else None
    return Table(
        name,
        header,
        [[row[column] for column in used] for row in rows],
        [line for line, _ in body],
        delimiter,
    )
