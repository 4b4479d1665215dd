"""Point clouds as tables of text: XYZ, TXT, CSV and PTS. All four are read alike, by what they hold.

None has a specification. `layout` judges the table's form from its first lines, with the help of `cells`. `table` then
reads the numbers, and `unnamed` works out what the columns are if no header says. What stays in doubt is an error.
"""

from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.columns import RGB, Columns
from sparsesplat.formats.text_clouds.cells import TableError
from sparsesplat.formats.text_clouds.layout import find_layout
from sparsesplat.formats.text_clouds.table import TableReader
from sparsesplat.formats.text_clouds.unnamed import name_columns
from sparsesplat.progress import log

SUFFIXES = (".xyz", ".txt", ".csv", ".pts")
SAMPLE_LINES = 500  # the layout is judged from this many
ROWS_PER_WRITE = 65536
INT32_LIMIT = 2**31


class ColumnOrder(NamedTuple):
    """The order of a file's columns: `read` returns it, so that `write` can keep it."""

    intensity_is_last: bool  # whether the file has colours, and its intensity comes after them


def read(path: Path) -> tuple[Columns, ColumnOrder]:
    """The file's fields (N,) among x, y, z, red, green, blue and intensity, and their order. NaN means missing."""
    try:
        # Only numbers and names matter, so a description in another encoding does no harm.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            sample = list(islice(file, SAMPLE_LINES))
            layout = find_layout(sample)
            lines_from_first_point = chain(sample[layout.first_line - 1 :], file)  # lines count from 1
            table = TableReader(path, layout).read(lines_from_first_point)
        if layout.fields:
            columns = dict(zip(layout.fields, table.T, strict=True))
        else:
            columns, unknown_count = name_columns(table, intensity_leads=path.suffix.lower() == ".pts")
            if unknown_count:
                log.warning("Left out %d columns of %s. A first line can name them.", unknown_count, path.name)
    except TableError as error:
        raise SparsesplatError(f"Cannot read {path}: {error}") from None
    for name in columns.keys() & {*RGB, "intensity"}:
        if np.isnan(columns[name]).all():
            del columns[name]
    if "intensity" in columns:
        columns["intensity"] = _whole_if_counts(columns["intensity"])
    last_name = list(columns)[-1]
    return columns, ColumnOrder(intensity_is_last="red" in columns and last_name == "intensity")


def _whole_if_counts(intensity: np.ndarray) -> np.ndarray:
    """Intensities (N,) as int32 if they are a scanner's whole counts, so that interpolated ones stay whole for PTS."""
    are_whole = np.array_equal(intensity, intensity.round())
    # Values that are all 0 or 1 are taken for fractions in 0..1.
    are_counts = are_whole and 1 < np.abs(intensity).max() < INT32_LIMIT
    return intensity.astype(np.int32) if are_counts else intensity


def write(path: Path, columns: Columns, source_header: object) -> None:
    """Write a line for each point, in the format of the path's suffix.

    CSV gets a header and PTS a count line. The others get a comment that names the columns, if they have both colour
    and intensity. `source_header` is what the input's reader returned; only a `ColumnOrder` has any effect.
    """
    suffix = path.suffix.lower()
    count = len(columns["x"])
    names = list(columns)
    has_both = "intensity" in columns and "red" in columns
    intensity_was_last = isinstance(source_header, ColumnOrder) and source_header.intensity_is_last
    if has_both and suffix != ".pts" and intensity_was_last:  # PTS fixes the order
        names.remove("intensity")
        names.append("intensity")
    delimiter = "," if suffix == ".csv" else " "
    line_format = delimiter.join(_number_format(columns[name].dtype) for name in names) + "\n"
    with path.open("w", encoding="ascii") as file:
        if suffix == ".csv":
            print(*names, sep=delimiter, file=file)
        elif suffix == ".pts":
            print(count, file=file)
        elif has_both:
            print("#", *names, file=file)
        for start in range(0, count, ROWS_PER_WRITE):
            block = np.stack([columns[name][start : start + ROWS_PER_WRITE] for name in names], axis=1, dtype=float)
            block_format = line_format * len(block)  # one % for many rows is much faster than one for each
            file.write(block_format % tuple(block.ravel().tolist()))


def _number_format(dtype: np.dtype) -> str:
    """A % format with every digit that the type holds. A float keeps its decimal point, lest it pass for an id."""
    if dtype.kind != "f":
        return "%d"
    return "%r" if dtype == np.float64 else "%#.9g"  # 9 digits hold any float32, and # keeps the point
