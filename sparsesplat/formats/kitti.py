"""The .bin files of KITTI's lidar scans (Geiger et al. 2012): four float32 values a point, and no header."""

from pathlib import Path

import numpy as np

from sparsesplat.formats.columns import AXES, Columns, as_columns, check_count
from sparsesplat.progress import log
from sparsesplat.settings import MAX_POINTS

POINT = np.dtype([(name, "<f4") for name in (*AXES, "intensity")])
MAX_ROUNDING_FRACTION = 1e-6  # of the cloud's size, by which float32 may move a written point


def read(path: Path) -> tuple[Columns, None]:
    """x, y, z and intensity."""
    count, spare_bytes = divmod(path.stat().st_size, POINT.itemsize)
    check_count(path, count, MAX_POINTS)
    if spare_bytes:
        raise ValueError("its size is not a multiple of 16 bytes, KITTI's four floats a point")
    return as_columns(np.fromfile(path, POINT), count), None


def write(path: Path, columns: Columns, _source_header: object) -> None:
    """Write the points, with an intensity of 0 if they have none. There is nowhere to record an offset."""
    points = np.column_stack([columns[axis] for axis in AXES])
    rounding = np.abs(points - points.astype(np.float32)).max()
    if rounding > MAX_ROUNDING_FRACTION * np.ptp(points, axis=0).max():
        raise ValueError("its float32 coordinates are too coarse this far from the origin")
    if "red" in columns:
        log.warning("KITTI's .bin holds no colours, so they are left out.")
    intensity = columns.get("intensity", np.zeros(len(points)))
    path.write_bytes(np.rec.fromarrays([*points.T, intensity], POINT).data)
