"""Reading the numbers of a point cloud in text: by NumPy for blocks of plain rows, and otherwise cell by cell."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from sparsesplat.formats.columns import check_count, load_rows
from sparsesplat.formats.text_clouds.cells import (
    DECIMAL_COMMA,
    MIN_COORDINATES,
    WHITESPACE,
    Row,
    TableError,
    count_numbers,
    doubtful_number_error,
    is_count_line,
    is_missing,
    is_number,
    split_rows,
)
from sparsesplat.formats.text_clouds.layout import Layout
from sparsesplat.progress import log
from sparsesplat.settings import MAX_POINTS

BLOCK_LINES = 4096  # read at once. One odd line makes its whole block slow
QUOTED_CHARACTERS = 80  # of a faulty line, in a message
_SWAP_MARKS = str.maketrans(",.", ".,")  # turns decimal commas into the points that NumPy reads


class TableReader:
    """Reads one file's rows once, and accounts for every line that gives no point."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._path = path
        self._layout = layout
        self._next_line = layout.first_line  # its number in the file, from 1
        self._count = 0  # of the points so far
        self._count_line = layout.count_line  # states how many points follow; a PTS file has one for each scan
        self._count_before_scan = 0  # of the points above that line
        self._lines_with_gaps: list[int] = []
        self._lines_commented_out: list[int] = []

    def read(self, lines: Iterator[str]) -> np.ndarray:
        """(N, C) float64: the C columns at `layout.positions`, with NaN for gaps. `lines` starts at the first point."""
        blocks = []
        while True:
            block = list(islice(lines, BLOCK_LINES))
            if not block:
                break
            values = self._read_plain(block)
            blocks.append(self._read_by_cell(block, lines) if values is None else values)
            check_count(self._path, self._count, MAX_POINTS)
        self._check_scan_is_whole()
        self._report(self._lines_with_gaps, "with a missing value")
        self._report(self._lines_commented_out, "left out as a comment, though it looks like a point")
        return np.concatenate(blocks)

    def _read_plain(self, block: list[str]) -> np.ndarray | None:
        """The block's values, by NumPy. None unless every line is a whole row, with ordinary numbers to read."""
        layout = self._layout
        text = "".join(block)
        may_have_comments = "#" in text or "//" in text
        ends_inside_quotes = block[-1].count('"') % 2 == 1
        if may_have_comments or ends_inside_quotes:
            return None
        delimiter = layout.delimiter
        if layout.notation is DECIMAL_COMMA:
            text = text.translate(_SWAP_MARKS)
            delimiter = delimiter.translate(_SWAP_MARKS)
        lines = text.replace(f"{delimiter}\n", "\n").split("\n")  # without a delimiter at a row's end
        # The other columns are read as one character each, so that NumPy still checks every row's width.
        dtype = np.dtype(
            [(str(column), float if column in layout.positions else "U1") for column in range(layout.width)]
        )
        try:
            rows = load_rows(lines, dtype, delimiter=None if delimiter == WHITESPACE else delimiter, quotechar='"')
        except ValueError:
            return None
        if len(rows) != len(block):
            return None
        self._next_line += len(block)
        self._count += len(rows)
        return np.column_stack([rows[str(position)] for position in layout.positions])

    def _read_by_cell(self, block: list[str], following: Iterator[str]) -> np.ndarray:
        """The block's values, whatever its lines hold.

        A quoted cell with line breaks may run past the block's end, and takes its rest from `following`.
        """
        layout = self._layout
        block_end = self._next_line + len(block)

        def counted_lines() -> Iterator[str]:
            for line in chain(block, following):
                self._next_line += 1
                yield line

        points = []
        # With `strict`, a quote that is never closed is an error, and does not swallow the rows after it.
        for row in split_rows(counted_lines(), layout.delimiter, self._next_line, strict=True):
            if row.is_comment:
                # A spreadsheet shows ##### for a number too wide for its column. That makes a point look like a
                # comment, with one number too few.
                if count_numbers(row) >= max(len(layout.positions) - 1, MIN_COORDINATES):
                    self._lines_commented_out.append(row.line)
            elif self._count_line and is_count_line(row):
                self._check_scan_is_whole()
                self._count_line = row
                self._count_before_scan = self._count
            elif row.cells:
                points.append(self._values(row))
                self._count += 1
            if self._next_line >= block_end:
                break
        return np.array(points, float).reshape(-1, len(layout.positions))

    def _values(self, row: Row) -> list[float]:
        """The row's numbers in the layout's columns, with NaN for a missing one."""
        layout = self._layout
        self._check_width(row)
        values = []
        for position in layout.positions:
            cell = row.cells[position] if position < len(row.cells) else ""
            value = layout.notation.value(cell)
            if math.isnan(value) and not is_missing(cell):
                raise TableError(
                    f"line {row.line} has {cell!r} in column {position + 1}, which is not a number written as the "
                    "others are. Correct it, or delete the line."
                )
            # A doubtful cell, such as "1,234", has a mark that could stand for thousands or for decimals. It is taken
            # as thousands only in a comma-separated table with decimal points, where spreadsheets write it so.
            expects_thousands_marks = layout.delimiter == "," and layout.notation is not DECIMAL_COMMA
            if layout.notation.is_doubtful(cell) and not expects_thousands_marks:
                raise doubtful_number_error(row, cell)
            values.append(value)
        if any(map(math.isnan, values)):
            self._lines_with_gaps.append(row.line)
        return values

    def _check_width(self, row: Row) -> None:
        """Stop if the row has too few or too many cells, which would move the rest to other columns.

        Extra cells are allowed only in free text at the end of a row, which may contain the delimiter.
        """
        layout = self._layout
        is_short = row.width < layout.min_width  # `row.width` counts empty cells at the end; `row.cells` omits them
        ends_in_text = layout.width > layout.min_width  # `min_width` ends at the last numeric column
        is_long = len(row.cells) > layout.width and (not ends_in_text or is_number(row.cells[layout.min_width]))
        if is_short or is_long:
            quoted = " | ".join(row.cells)[:QUOTED_CHARACTERS]
            raise TableError(
                f"line {row.line} has {quoted!r}, which does not fit the table's {layout.width} columns. "
                "Correct it, or delete the line."
            )

    def _check_scan_is_whole(self) -> None:
        """Stop unless the latest count line, if there is one, is followed by as many points as it says."""
        if not self._count_line:
            return
        promised = int(self._count_line.cells[0])
        found = self._count - self._count_before_scan
        if found != promised:
            raise TableError(
                f"line {self._count_line.line} promises {promised:,} points, but {found:,} follow. Export it again "
                "if it is cut off, or else correct that line."
            )

    def _report(self, lines: list[int], what: str) -> None:
        """Warn of the first of these lines, and count the others."""
        if lines:
            others = f", and {len(lines) - 1:,} more like it" if len(lines) > 1 else ""
            log.warning("%s has line %d %s%s.", self._path.name, lines[0], what, others)
