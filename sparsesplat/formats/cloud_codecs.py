"""Each point cloud format as named columns. What the columns mean is for `clouds` to say."""

import io
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparsesplat.formats import pcd, text_clouds
from sparsesplat.formats.columns import RGB, Columns, as_columns, check_count
from sparsesplat.formats.ply import read_ply, write_ply
from sparsesplat.progress import log
from sparsesplat.settings import MAX_POINTS

KITTI_POINT = np.dtype([(name, "<f4") for name in ("x", "y", "z", "intensity")])
LAS_MAX_INTENSITY = 65535


class Codec(NamedTuple):
    read: Callable[[Path], tuple[Columns, Any]]  # with the header, where it says something about the frame
    write: Callable[[Path, Columns, Any], None]


def _read_ply(path: Path) -> tuple[Columns, None]:
    elements = read_ply(path, MAX_POINTS)
    if "face" in elements:
        log.info("%s is a mesh: using its vertices.", path.name)
    return elements["vertex"], None


def _write_ply(path: Path, columns: Columns, _: Any) -> None:
    write_ply(path, {"vertex": columns})


def _read_las(path: Path) -> tuple[Columns, Any]:
    import laspy

    try:
        with laspy.open(path) as file:
            check_count(path, file.header.point_count, MAX_POINTS)
            # In pieces, so that a damaged count is not allocated.
            pieces = [piece.array for piece in file.chunk_iterator(1_000_000)]
    except laspy.LaspyException as error:
        raise ValueError(error) from None
    header = file.header
    stored = as_columns(np.concatenate([np.empty(0, header.point_format.dtype()), *pieces]), header.point_count)
    columns = {axis: stored[axis.upper()] * header.scales[i] + header.offsets[i] for i, axis in enumerate("xyz")}
    if stored["intensity"].any():  # the field is compulsory, and zero where nothing was measured
        columns["intensity"] = stored["intensity"]
    return columns | {name: stored[name] for name in RGB if name in stored}, header


def _write_las(path: Path, columns: Columns, header: Any) -> None:
    import laspy

    if isinstance(header, laspy.LasHeader):
        header = deepcopy(header)
    else:
        header = laspy.LasHeader(point_format=2 if "red" in columns else 0)
        extent = max(np.ptp(columns[axis]) for axis in "xyz") or 1
        header.scales = np.full(3, 10 ** np.ceil(np.log10(extent / 1e9)))  # the finest that int32 holds
        header.offsets = np.array([columns[axis].min() for axis in "xyz"], float)
    cloud = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(columns["x"]), header=header))
    cloud.x, cloud.y, cloud.z = (columns[axis].astype(float) for axis in "xyz")
    cloud.return_number[:] = cloud.number_of_returns[:] = 1
    if "intensity" in columns:
        cloud.intensity = _las_intensity(columns["intensity"])
    for name in columns.keys() & RGB:
        cloud[name] = columns[name].astype(np.uint16) * 257
    # Through memory, since the LAZ compressor loses the system's reason for a failed write.
    content = io.BytesIO()
    cloud.write(content, do_compress=path.suffix.lower() == ".laz")
    path.write_bytes(content.getbuffer())


def _las_intensity(stored: np.ndarray) -> np.ndarray:
    """In LAS's range. Fractions fill it, and so do values that lie outside it, such as the negative ones of PTS."""
    intensity = np.nan_to_num(stored.astype(float), posinf=0, neginf=0)
    low, high = intensity.min(), intensity.max()
    if low < 0 or high > LAS_MAX_INTENSITY:
        log.warning("LAS cannot hold intensities from %g to %g, so they become 0 to %d.", low, high, LAS_MAX_INTENSITY)
        intensity = np.interp(intensity, (low, high), (0, LAS_MAX_INTENSITY))
    elif stored.dtype.kind == "f" and high <= 1:
        intensity *= LAS_MAX_INTENSITY
    return intensity.round()


def _read_kitti(path: Path) -> tuple[Columns, None]:
    count, spare_bytes = divmod(path.stat().st_size, KITTI_POINT.itemsize)
    check_count(path, count, MAX_POINTS)
    if spare_bytes:
        raise ValueError("its size is not a multiple of 16 bytes, KITTI's four floats a point")
    return as_columns(np.fromfile(path, KITTI_POINT), count), None


def _write_kitti(path: Path, columns: Columns, _: Any) -> None:
    exact = np.stack([columns[axis] for axis in "xyz"], axis=1)
    if np.abs(exact - exact.astype(np.float32)).max() > 1e-6 * np.ptp(exact, axis=0).max():
        raise ValueError("its float32 coordinates are too coarse this far from the origin")
    if "red" in columns:
        log.warning("KITTI's .bin holds no colours, so they are left out.")
    intensity = columns.get("intensity", np.zeros(len(exact)))
    path.write_bytes(np.rec.fromarrays([*exact.T, intensity], KITTI_POINT).data)


CODECS = {
    ".ply": Codec(_read_ply, _write_ply),
    **dict.fromkeys(text_clouds.SUFFIXES, Codec(text_clouds.read, text_clouds.write)),
    ".pcd": Codec(pcd.read, pcd.write),
    ".las": Codec(_read_las, _write_las),
    ".laz": Codec(_read_las, _write_las),
    ".bin": Codec(_read_kitti, _write_kitti),
}
