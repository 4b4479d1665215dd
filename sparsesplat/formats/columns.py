"""Points as named columns: what the readers of PLY, PCD, LAS and text share.

Readers report damage by a ValueError, whose text is a clause that the caller puts into its message.
"""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat.errors import SparsesplatError

Columns = dict[str, np.ndarray]  # each (N,), in its stored type
AXES = ("x", "y", "z")
RGB = ("red", "green", "blue")
BYTE_TO_16_BITS = 257  # the factor that takes a colour's 255 to 65,535

# Rounding to float32 is harmless if it stays below both of these.
HARMLESS_ROUNDING = 5e-4  # in the file's units: half a millimetre on a map
HARMLESS_ROUNDING_FRACTION = 1e-5  # of the cloud's size: the longest side of its bounding box
FAR_FROM_ORIGIN = 4  # in cloud sizes. If the centre is nearer than this, an offset would gain next to nothing


def check_count(path: Path, count: int, limit: int) -> None:
    """Refuse a file that is too large, before memory is spent on it."""
    if count > limit:
        raise SparsesplatError(
            f"{path} is too large: it has at least {count:,} points, and the limit is {limit:,}. Thin it or split it."
        )


def short_cause(error: Exception) -> str:
    """The first line of an error's text, without its full stop, to be quoted inside a sentence."""
    first_line, _, _ = str(error).partition("\n")
    return first_line.rstrip(".")


def as_columns(rows: np.ndarray, promised: int) -> Columns:
    """A structured array's fields, in native byte order. It must be as long as its file's header promised."""
    if len(rows) < promised:
        raise ValueError(f"it is cut off after {len(rows):,} of its {promised:,} points")
    if len(rows) > promised:
        raise ValueError(f"it has {len(rows):,} points, but its header says {promised:,}")
    return {name: rows[name].astype(rows.dtype[name].newbyteorder("=")) for name in rows.dtype.names or ()}


def load_rows(lines: Iterable[str] | Iterable[bytes], dtype: np.dtype, **options: Any) -> np.ndarray:
    """Lines of text as a structured array, by `np.loadtxt` with these options. No line is taken for a comment."""
    with warnings.catch_warnings(action="ignore"):  # an empty table is reported by the caller
        return np.loadtxt(lines, dtype, comments=None, ndmin=1, **options)


def read_ascii(lines: Iterable[bytes], dtype: np.dtype, promised: int, max_rows: int | None = None) -> Columns:
    """The body of an ASCII PLY or PCD file, whose header gives `dtype` and promises this many rows.

    Headers often say float32 above map coordinates that have more digits than it holds. Those are kept as float64.
    Reading stops after `max_rows`, if given, since other data may follow.
    """
    names = dtype.names or ()
    float32_axes = [name for name in names if name in AXES and dtype[name] == np.float32]
    widened = np.dtype([(name, float if name in float32_axes else dtype[name]) for name in names])
    try:
        rows = load_rows(lines, widened, max_rows=max_rows)
    except ValueError as error:
        # NumPy's row numbers count from the first point. After a semicolon comes advice for programmers.
        cause = str(error).partition(";")[0].replace("the dtype passed", "the header")
        raise ValueError(f"among its points, {cause}") from None
    columns = as_columns(rows, promised)
    if not float32_axes:
        return columns
    coordinates = np.column_stack([columns[axis] for axis in float32_axes])
    fits_float32 = not float32_offset(coordinates).any()
    if fits_float32:
        with np.errstate(over="ignore"):  # an infinite point is dropped later, and counted
            columns |= {axis: columns[axis].astype(np.float32) for axis in float32_axes}
    return columns


def float32_offset(points: np.ndarray) -> np.ndarray:
    """What to subtract from points (N, D) so that float32 holds them: a rounded centre (D,), or zeros if it does."""
    no_offset = np.zeros(points.shape[1])
    is_in_range = (np.abs(points) < np.finfo(np.float32).max).all(axis=1)  # false for NaN too
    points = points[is_in_range].astype(float, copy=False)
    if not len(points):
        return no_offset
    size = np.ptp(points, axis=0).max() or 1.0  # 1 if all the points coincide
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    rounding_error = np.abs(points - points.astype(np.float32)).max()
    is_harmless = rounding_error <= min(HARMLESS_ROUNDING, HARMLESS_ROUNDING_FRACTION * size)
    is_near_origin = np.abs(centre).max() < FAR_FROM_ORIGIN * size
    if is_harmless or is_near_origin:
        return no_offset
    decimals = -int(np.floor(np.log10(size)))  # to hundreds, for a cloud that is some hundreds wide
    return centre.round(decimals)
