"""Lines of text as cells, and cells as numbers, in the ways that programs and spreadsheets write them."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
DELIMITERS = (";", "\t", "|", ",", WHITESPACE)  # the likelier first, where two fit equally well

MIN_COORDINATES = 2  # a row with fewer numbers is no point, even of a flat outline

# Such as #N/A, #DIV/0! and #VALUE!, also in other languages. They start like comments, but are cells.
_SPREADSHEET_ERROR = r"#(?:N/[ABD]|NV|[A-Z][A-Z/0]+[!?])"
_NOT_FINITE = re.compile(r"(?i:[+-]?(?:nan|nan\(ind\)|inf|infinity))")
# An empty cell, or any way of saying that there is no number.
_NO_VALUE = re.compile(rf"|{_SPREADSHEET_ERROR}|(?i:n/?a|null|none)|{_NOT_FINITE.pattern}")
_COMMENT_MARK = rf"(?!{_SPREADSHEET_ERROR})(?:#|//)"
_COMMENT = re.compile(rf"\s*{_COMMENT_MARK}")
_TRAILING_COMMENT = re.compile(rf'(?<=\d) +{_COMMENT_MARK}[^"]*$')  # after a number, and not inside quotation marks
_SEVERAL_NUMBERS = re.compile(r"[-+.,\deE]+(?: +[-+.,\deE]+)+")  # in one cell, a sign of the wrong delimiter

_SIGN = "[-+\N{MINUS SIGN}]?"
# What groups thousands in either notation, as in Switzerland and France.
_GROUP_MARKS = "'\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
# 1,234 or 1.234: a little over one, or over a thousand, by the writer's country.
_EITHER_WAY = re.compile(_SIGN + r"[1-9]\d{0,2}[.,]\d{3}")


class TableError(Exception):
    """What is wrong with a table, and the remedy, as sentences that follow the file's name."""


class Row(NamedTuple):
    """A line of the file as cells. A comment's cells are those after its mark."""

    line: int  # from 1
    cells: list[str]  # stripped, and without the empty ones at the end
    width: int  # the number of cells, with those empty ones
    is_comment: bool


class Notation:
    """Numbers with one decimal mark, whose thousands may be grouped by the other mark."""

    def __init__(self, decimal_mark: str, thousands_mark: str) -> None:
        self.thousands_mark = thousands_mark
        group_marks = thousands_mark + _GROUP_MARKS
        decimal = re.escape(decimal_mark)
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group_marks}]\d{{3}})+)"  # plain digits, or groups of three
        self._pattern = re.compile(rf"{_SIGN}(?:{whole}(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][-+]?\d+)?")
        # Replaces the decimal mark and the typographic minus, and deletes the marks between groups.
        self._to_python = str.maketrans(decimal_mark + "\N{MINUS SIGN}", ".-", group_marks)

    def fits(self, cell: str) -> bool:
        """Whether the cell is a number in this notation."""
        return bool(self._pattern.fullmatch(cell))

    def value(self, cell: str) -> float:
        """The cell's number, or NaN if it does not fit."""
        return float(cell.translate(self._to_python)) if self.fits(cell) else math.nan

    def is_doubtful(self, cell: str) -> bool:
        """Whether the mark that this notation reads as thousands could be a decimal mark."""
        return self.thousands_mark in cell and bool(_EITHER_WAY.fullmatch(cell))


DECIMAL_POINT = Notation(".", ",")
DECIMAL_COMMA = Notation(",", ".")


def is_number(cell: str) -> bool:
    """Whether it is one in either notation. NaN counts, since a depth camera's cloud may start with many rows of it."""
    return DECIMAL_POINT.fits(cell) or DECIMAL_COMMA.fits(cell) or bool(_NOT_FINITE.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or says that it has no value."""
    return bool(_NO_VALUE.fullmatch(cell))


def is_text(cell: str) -> bool:
    return not (is_number(cell) or is_missing(cell))


def count_numbers(row: Row) -> int:
    return sum(map(is_number, row.cells))


def may_be_point(row: Row) -> bool:
    return not row.is_comment and count_numbers(row) >= MIN_COORDINATES


def is_count_line(row: Row) -> bool:
    """Whether the row is one whole number, by which a .pts file says how many points follow."""
    return len(row.cells) == 1 and row.cells[0].isdecimal() and not row.is_comment


def split_rows(lines: Iterable[str], delimiter: str, first_line: int = 1, strict: bool = False) -> Iterator[Row]:
    """A row for each line. A strict reading checks the quotation marks, and joins the lines that a quoted cell spans.

    `first_line` is the number of the first of `lines`. They are consumed lazily, with no reading ahead.
    """
    numbered = enumerate(lines, first_line)
    for number, line in numbered:
        comment = _COMMENT.match(line)
        line = line[comment.end() :] if comment else _TRAILING_COMMENT.sub("", line)
        line = line.replace("\t", " ").strip() if delimiter == WHITESPACE else line.rstrip(" \n")
        is_strict = strict and not comment
        # The reader takes further lines only while a quoted cell is open, and the loop then skips them.
        following = (text for _, text in numbered) if is_strict else ()
        reader = csv.reader(chain([line], following), delimiter=delimiter, skipinitialspace=True, strict=is_strict)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:
            cause = "has a quotation mark with no partner" if '"' in line else "is too long for a row of a table"
            raise TableError(f"line {number} {cause}. Correct it, or delete the line.") from None
        width = len(cells)
        while cells and not cells[-1]:
            cells.pop()
        yield Row(number, cells, width, bool(comment))


def find_delimiter(lines: list[str]) -> str:
    """The delimiter that parts the most lines into equally many cells, with at least two numbers among them."""

    def count_regular_rows(delimiter: str) -> int:
        rows = filter(may_be_point, split_rows(lines, delimiter))
        widths = Counter(len(row.cells) for row in rows if not any(map(_SEVERAL_NUMBERS.fullmatch, row.cells)))
        return max(widths.values(), default=0)

    return max(DELIMITERS, key=count_regular_rows)


def find_notation(rows: list[Row], delimiter: str) -> Notation:
    """The notation that fits more cells. Raises `TableError` if nothing decides how to read a number like 1,234."""
    cells = list(chain.from_iterable(row.cells for row in rows))
    with_point = sum(map(DECIMAL_POINT.fits, cells))
    with_comma = sum(map(DECIMAL_COMMA.fits, cells))
    if with_point != with_comma:
        return DECIMAL_POINT if with_point > with_comma else DECIMAL_COMMA
    # A tie. Spreadsheets use semicolons only in countries with a decimal comma. If every row also has coordinates
    # like 1,234, those are metres to three decimals: with thousands, some numbers would have no comma.
    doubtful_counts = [sum(map(DECIMAL_POINT.is_doubtful, row.cells)) for row in rows]
    if delimiter == ";" and min(doubtful_counts, default=0) >= MIN_COORDINATES:
        return DECIMAL_COMMA
    for row in rows:
        for cell in row.cells:
            if DECIMAL_POINT.is_doubtful(cell):
                raise doubtful_number_error(row, cell)
    return DECIMAL_POINT


def doubtful_number_error(row: Row, cell: str) -> TableError:
    return TableError(
        f"line {row.line} has {cell!r}, which could have decimals or thousands. Save the numbers with a decimal "
        "point and no thousands separator."
    )
