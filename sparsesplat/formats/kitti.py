"""The .bin files of KITTI's lidar scans (Geiger et al. 2012): four float32 values a point, and no header.

nuScenes' scans have the same suffix but five values a point. Only their content tells them apart, and they are refused.
"""

from pathlib import Path

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.columns import AXES, Columns, as_columns, check_count
from sparsesplat.progress import log
from sparsesplat.settings import MAX_POINTS

POINT = np.dtype([(name, "<f4") for name in (*AXES, "intensity")])
MAX_ROUNDING_FRACTION = 1e-6  # of the cloud's size, by which float32 may move a written point

# For telling five values a point from four. Laid out in columns, the variance of the columns' means is "explained".
COMMON_PERIOD = 20  # values: a whole number of points either way
SAMPLE_VALUES = 1000 * COMMON_PERIOD
MIN_SAMPLE_VALUES = 20 * COMMON_PERIOD  # fewer could show a pattern by chance
MIN_EXPLAINED_FRACTION = 0.1  # of the variance, by five columns. Chance explains about 4 / (number of values)
MIN_EXPLAINED_RATIO = 10  # of what five columns explain to what four do


def read(path: Path) -> tuple[Columns, None]:
    """The columns x, y, z and intensity, each (N,), and None for the header."""
    count, spare_bytes = divmod(path.stat().st_size, POINT.itemsize)
    check_count(path, count, MAX_POINTS)
    if _has_five_values_a_point(path):
        raise SparsesplatError(
            f"{path} has five floats a point, as nuScenes' scans do, and not KITTI's four. "
            "Save it without the fifth, or as a .pcd or .ply file."
        )
    if spare_bytes:
        raise ValueError("its size is not a multiple of 16 bytes, KITTI's four floats a point")
    return as_columns(np.fromfile(path, POINT), count), None


def _has_five_values_a_point(path: Path) -> bool:
    """Whether the magnitudes of the file's first values repeat in fives, and not in fours.

    A scan's fields differ in magnitude: heights are smaller than ranges, for one. Laid out at the true width, each
    column is one field, so the columns differ too. At the other width, every column is an even mix of all the fields.
    """
    values = np.fromfile(path, "<f4", SAMPLE_VALUES)
    values = values[: len(values) - len(values) % COMMON_PERIOD]
    if len(values) < MIN_SAMPLE_VALUES:
        return False
    finite_values = np.where(np.isfinite(values), values, 0).astype(float)
    magnitudes = np.log1p(np.abs(finite_values))  # logarithms, so that a few far points do not decide
    explained_by_five = magnitudes.reshape(-1, 5).mean(axis=0).var()
    explained_by_four = magnitudes.reshape(-1, 4).mean(axis=0).var()
    threshold = max(MIN_EXPLAINED_FRACTION * magnitudes.var(), MIN_EXPLAINED_RATIO * explained_by_four)
    return bool(explained_by_five > threshold)


def write(path: Path, columns: Columns, _source_header: object) -> None:
    """Write the points, with an intensity of 0 if they have none.

    The format has no origin to subtract, so points too far out for float32 raise a ValueError.
    """
    points = np.column_stack([columns[axis] for axis in AXES])
    rounding = np.abs(points - points.astype(np.float32)).max()
    if rounding > MAX_ROUNDING_FRACTION * np.ptp(points, axis=0).max():
        raise ValueError("its float32 coordinates are too coarse this far from the origin")
    if "red" in columns:
        log.warning("KITTI's .bin holds no colours, so they are left out.")
    intensity = columns.get("intensity", np.zeros(len(points)))
    path.write_bytes(np.rec.fromarrays([*points.T, intensity], POINT).data)
