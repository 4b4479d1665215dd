"""Point clouds as tables of text: XYZ, TXT, CSV and PTS. All four are read alike, by what they hold."""

from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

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
WRITTEN_AT_ONCE = 65536  # rows


class ColumnOrder(NamedTuple):
    """What a text cloud that is made from this one keeps of its layout."""

    intensity_is_last: bool


def read(path: Path) -> tuple[Columns, ColumnOrder]:
    """The fields among x, y, z, red, green, blue and intensity that the file has. A missing value is NaN."""
    try:
        # Only numbers and names matter, so a description in another encoding does no harm.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            sample = list(islice(file, SAMPLE_LINES))
            layout = find_layout(sample)
            table = TableReader(path, layout).read(chain(sample[layout.first_line - 1 :], file))
        if layout.fields:
            columns = dict(zip(layout.fields, table.T, strict=True))
        else:
            columns, unknown = name_columns(table, intensity_leads=path.suffix.lower() == ".pts")
            if unknown:
                log.warning("Left out %d columns of %s. A first line can name them.", unknown, path.name)
    except TableError as error:
        raise SparsesplatError(f"Cannot read {path}: {error}") from None
    for name in columns.keys() & {*RGB, "intensity"}:
        if np.isnan(columns[name]).all():
            del columns[name]
    if "intensity" in columns:
        columns["intensity"] = _whole_if_counts(columns["intensity"])
    return columns, ColumnOrder(intensity_is_last="red" in columns and list(columns)[-1] == "intensity")


def _whole_if_counts(intensity: np.ndarray) -> np.ndarray:
    """A scanner's counts become integers, so that they are still whole after blending, as PTS has them."""
    are_counts = np.array_equal(intensity, intensity.round()) and 1 < np.abs(intensity).max() < 2**31
    return intensity.astype(np.int32) if are_counts else intensity


def write(path: Path, columns: Columns, order: Any) -> None:
    """CSV gets a header and PTS a count line. The others get a comment where the columns' order needs telling."""
    suffix = path.suffix.lower()
    count = len(columns["x"])
    names = list(columns)
    has_both = "intensity" in columns and "red" in columns
    if has_both and suffix != ".pts" and isinstance(order, ColumnOrder) and order.intensity_is_last:
        names.remove("intensity")
        names.append("intensity")
    delimiter = "," if suffix == ".csv" else " "
    line = delimiter.join(_number_format(columns[name].dtype) for name in names) + "\n"
    with path.open("w", encoding="ascii") as file:
        if suffix == ".csv":
            print(*names, sep=delimiter, file=file)
        elif suffix == ".pts":
            print(count, file=file)
        elif has_both:
            print("#", *names, file=file)
        for start in range(0, count, WRITTEN_AT_ONCE):
            block = np.stack([columns[name][start : start + WRITTEN_AT_ONCE] for name in names], axis=1, dtype=float)
            file.write(line * len(block) % tuple(block.ravel().tolist()))


def _number_format(dtype: np.dtype) -> str:
    """With every digit that the type holds. A float keeps its point, so that it is not taken for a point's number."""
    if dtype.kind != "f":
        return "%d"
    return "%r" if dtype == np.float64 else "%#.9g"
