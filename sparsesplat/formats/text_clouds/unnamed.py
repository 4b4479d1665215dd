"""What the columns of a text cloud hold when no header names them."""

import numpy as np

from sparsesplat.formats.columns import AXES, RGB, Columns
from sparsesplat.formats.text_clouds.cells import TableError

UNIT_LENGTH_TOLERANCE = 0.02  # normals may be written with only two decimals

# How well three columns pass for colours.
NOT_COLOURS = 0
POSSIBLE_COLOURS = 1
LIKELY_COLOURS = 2


def name_columns(table: np.ndarray, intensity_leads: bool) -> tuple[Columns, int]:
    """The fields of a table (N, C) that starts with x, y and z, and the number of columns that stay unknown.

    Normals are known by their length, and colours by their range. A lone column beside them is the intensity.
    Normals are dropped, and not counted as unknown. `intensity_leads` says that the format puts the intensity before
    the colours, as .pts does. It counts only if either order would fit.
    """
    columns = dict(zip(AXES, table.T, strict=False))
    others = _without_normals(list(table.T[len(AXES) :]))
    start = _colours_start(others, intensity_leads)
    colours = {} if start is None else dict(zip(RGB, others[start : start + 3], strict=True))
    left_over = len(others) - len(colours)
    if left_over != 1:
        return columns | colours, left_over
    # The fields keep the file's order.
    if start == 0:
        return columns | colours | {"intensity": others[-1]}, 0
    return columns | {"intensity": others[0]} | colours, 0


def _without_normals(columns: list[np.ndarray]) -> list[np.ndarray]:
    """The columns, each (N,), without the normals: three adjacent ones whose rows are unit vectors or zero."""
    last_start = len(columns) - 3
    # Try both ends first. In the middle, a colour's zero could pass for part of a normal along an axis.
    starts = [last_start, *range(last_start)] if last_start >= 0 else []
    for start in starts:
        with np.errstate(over="ignore"):
            lengths = np.linalg.norm(np.nan_to_num(columns[start : start + 3]), axis=0)
        if lengths.any() and np.allclose(lengths[lengths > 0], 1, atol=UNIT_LENGTH_TOLERANCE):
            return columns[:start] + columns[start + 3 :]
    return columns


def _colour_likeness(channels: np.ndarray) -> int:
    """How well three columns (3, N) pass for colours. The ranges 0..255 and 0..1 are likelier than others."""
    channels = np.nan_to_num(channels)
    peaks = channels.max(axis=1)
    are_whole = np.array_equal(channels, channels.round())
    if channels.min() < 0:
        return NOT_COLOURS
    if peaks.max() <= 1 or (are_whole and peaks.max() <= 255):
        return LIKELY_COLOURS
    are_16_bit = are_whole and peaks.min() > 255 and peaks.max() <= 65535
    are_averaged_bytes = not are_whole and peaks.min() > 1 and peaks.max() <= 255  # as a voxel filter leaves them
    return POSSIBLE_COLOURS if are_16_bit or are_averaged_bytes else NOT_COLOURS


def _colours_start(columns: list[np.ndarray], intensity_leads: bool) -> int | None:
    """The index of red among the columns, each (N,), or None if they hold no colours. A tie raises `TableError`."""
    likeness = [_colour_likeness(np.array(columns[start : start + 3])) for start in range(len(columns) - 2)]
    starts = [start for start, value in enumerate(likeness) if value != NOT_COLOURS and value == max(likeness)]
    if len(starts) <= 1:
        return starts[0] if starts else None
    if len(columns) == 4:  # "intensity r g b", with red at 1, or "r g b intensity", with red at 0
        if intensity_leads:
            return 1
        # One constant column beside three that vary is an alpha, or an intensity that was never measured.
        constant = [position for position, values in enumerate(columns) if (values == values[0]).all()]
        if constant == [0]:
            return 1
        if constant == [3]:
            return 0
    example = " ".join(f"{values[0]:g}" for values in columns)
    raise TableError(
        f"its first point has {example!r} after x, y and z, and the colours could start at more than one of those. "
        "Add a first line that names every column, such as 'x y z r g b intensity' or 'x y z intensity r g b'."
    )
