"""The numbers of a text cloud. NumPy reads blocks of plain rows; any other block is read cell by cell."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from sparsesplat.formats.columns import check_count, load_rows
from sparsesplat.formats.text_clouds.cells import (
    DECIMAL_COMMA,
    WHITESPACE,
    Row,
    TableError,
    count_numbers,
    doubtful_number,
    is_count_line,
    is_missing,
    is_number,
    split_rows,
)
from sparsesplat.formats.text_clouds.layout import Layout
from sparsesplat.progress import log
from sparsesplat.settings import MAX_POINTS

BLOCK_LINES = 4096
_SWAP_MARKS = str.maketrans(",.", ".,")


class TableReader:
    """Reads one file's rows once, and accounts for every line that gives no point."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._path = path
        self._layout = layout
        self._next_line = layout.first_line
        self._count = 0
        self._count_line = layout.count_line  # a PTS file has one above each of its scans
        self._count_before_scan = 0
        self._lines_with_gaps: list[int] = []
        self._lines_commented_out: list[int] = []

    def read(self, lines: Iterator[str]) -> np.ndarray:
        """The layout's columns (N, C) as float64, from the lines that start at its first point. Gaps are NaN."""
        blocks = []
        while block := list(islice(lines, BLOCK_LINES)):
            values = self._read_plain(block)
            blocks.append(self._read_by_cell(block, lines) if values is None else values)
            check_count(self._path, self._count, MAX_POINTS)
        self._check_scan_is_whole()
        self._report(self._lines_with_gaps, "with a missing value")
        self._report(self._lines_commented_out, "left out as a comment, though it looks like a point")
        return np.concatenate(blocks)

    def _read_plain(self, block: list[str]) -> np.ndarray | None:
        """None unless every line is a whole row, with ordinary numbers in the columns to read."""
        layout = self._layout
        text = "".join(block)
        if "#" in text or "//" in text or block[-1].count('"') % 2:
            return None
        delimiter = layout.delimiter
        if layout.notation is DECIMAL_COMMA:
            text = text.translate(_SWAP_MARKS)
            delimiter = delimiter.translate(_SWAP_MARKS)
        lines = text.replace(f"{delimiter}\n", "\n").split("\n")
        dtype = np.dtype([(str(n), float if n in layout.positions else "U1") for n in range(layout.width)])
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
        """A quoted cell with line breaks may run past the block's end, and takes its rest from `following`."""
        layout = self._layout
        block_end = self._next_line + len(block)

        def counted_lines() -> Iterator[str]:
            for line in chain(block, following):
                self._next_line += 1
                yield line

        points = []
        for row in split_rows(counted_lines(), layout.delimiter, self._next_line, strict=True):
            if row.is_comment:
                if count_numbers(row) >= max(len(layout.positions) - 1, 2):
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
            # A spreadsheet with decimal points writes "1,234" between commas; anywhere else, the styles are mixed.
            if layout.notation.is_doubtful(cell) and (layout.delimiter != "," or layout.notation is DECIMAL_COMMA):
                raise doubtful_number(row, cell)
            values.append(value)
        if any(map(math.isnan, values)):
            self._lines_with_gaps.append(row.line)
        return values

    def _check_width(self, row: Row) -> None:
        """A cell too few or too many would move the rest to other columns. Only a description may be longer."""
        layout = self._layout
        is_short = row.width < layout.least_width
        ends_in_text = layout.width > layout.least_width
        is_long = len(row.cells) > layout.width and (not ends_in_text or is_number(row.cells[layout.least_width]))
        if is_short or is_long:
            raise TableError(
                f"line {row.line} has {' | '.join(row.cells)[:80]!r}, which does not fit the table's {layout.width} "
                "columns. Correct it, or delete the line."
            )

    def _check_scan_is_whole(self) -> None:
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
        if lines:
            others = f", and {len(lines) - 1:,} more like it" if len(lines) > 1 else ""
            log.warning("%s has line %d %s%s.", self._path.name, lines[0], what, others)
