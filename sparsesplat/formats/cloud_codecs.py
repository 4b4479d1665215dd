"""Each point cloud format as named columns. What the columns mean is for `clouds` to say."""

import re
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparsesplat.formats.ply import Columns, as_columns, read_ply, read_table, write_ply
from sparsesplat.progress import log
from sparsesplat.settings import MAX_POINTS

RGB = ("red", "green", "blue")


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


_NAMED = {"x", "y", "z", "r", "g", "b", *RGB, "intensity", "reflectance"}


def _spaced(line: str) -> str:
    """A comma beside another separator would be a decimal comma, which is left to fail."""
    is_csv = ";" not in line and len(line.replace(", ", ",").split()) == 1
    return line.replace("," if is_csv else ";", " ").replace('"', " ")


def _read_xyz(path: Path) -> tuple[Columns, None]:
    """By the names in the first line, if it has them; else x, y, z, and what the values look like."""
    with path.open(encoding="utf-8-sig") as file:
        names = re.split(r'[\s,;"]+', file.readline().lower().strip('/#,;" \t\n'))
        wanted = [n for n, name in enumerate(names) if name in _NAMED] if {"x", "y"} <= set(names) else None
        if not wanted:
            file.seek(0)
        table = read_table(map(_spaced, file), comments=("#", "//"), ndmin=2, usecols=wanted)
    if not len(table):
        raise ValueError("it holds no points")
    if wanted:
        return {names[n]: values for n, values in zip(wanted, table.T, strict=True)}, None
    columns, rest = dict(zip("xyz", table.T, strict=False)), list(table.T[3:])
    if len(rest) % 3 == 1:
        columns["intensity"] = rest.pop(0)
    for start in range(0, len(rest) - 2, 3):
        triple = np.nan_to_num(rest[start : start + 3])
        is_normal = triple.min() < 0 or np.allclose(np.linalg.norm(triple, axis=0), 1, atol=0.01)
        if not is_normal:
            return columns | dict(zip(RGB, triple, strict=True)), None
    return columns, None


def _write_xyz(path: Path, columns: Columns, _: Any) -> None:
    line = " ".join("%r" if values.dtype == float else "%.9g" for values in columns.values()) + "\n"
    with path.open("w") as file:
        for start in range(0, len(columns["x"]), 65536):
            block = np.stack([values[start : start + 65536] for values in columns.values()], axis=1, dtype=float)
            file.write(line * len(block) % tuple(block.ravel().tolist()))


def _read_pcd(path: Path) -> tuple[Columns, Any]:
    from pypcd4 import PointCloud

    cloud = PointCloud.from_path(path)
    columns = as_columns(np.atleast_1d(cloud.pc_data), cloud.metadata.points)
    for name in columns.keys() & {"rgb", "rgba"}:
        packed = columns.pop(name).view(np.uint32)
        columns |= {channel: (packed >> shift).astype(np.uint8) for channel, shift in zip(RGB, (16, 8, 0), strict=True)}
    return columns, cloud.metadata.viewpoint


def _write_pcd(path: Path, columns: Columns, viewpoint: Any) -> None:
    from pypcd4 import PointCloud

    stored = {name: values for name, values in columns.items() if name not in RGB}
    if "red" in columns:
        stored["rgb"] = PointCloud.encode_rgb([columns[name] for name in RGB])
    cloud = PointCloud.from_points(list(stored.values()), list(stored), [values.dtype for values in stored.values()])
    if isinstance(viewpoint, tuple):
        cloud.metadata.viewpoint = viewpoint
    cloud.save(path)


def _read_las(path: Path) -> tuple[Columns, Any]:
    import laspy

    try:
        with laspy.open(path) as file:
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
        intensity = np.nan_to_num(columns["intensity"].astype(float))
        is_fraction = columns["intensity"].dtype.kind == "f" and intensity.max() <= 1
        cloud.intensity = (intensity * (65535 if is_fraction else 1)).round().clip(0, 65535)
    for name in columns.keys() & RGB:
        cloud[name] = columns[name].astype(np.uint16) * 257
    cloud.write(path)


def _read_kitti(path: Path) -> tuple[Columns, None]:
    if path.stat().st_size % 16:
        raise ValueError("its size is not a multiple of 16 bytes, KITTI's four floats a point")
    return dict(zip(("x", "y", "z", "intensity"), np.fromfile(path, "<f4").reshape(-1, 4).T, strict=True)), None


def _write_kitti(path: Path, columns: Columns, _: Any) -> None:
    exact = np.stack([columns[axis] for axis in "xyz"], axis=1)
    if np.abs(exact - exact.astype(np.float32)).max() > 1e-6 * np.ptp(exact, axis=0).max():
        raise ValueError("its float32 coordinates are too coarse this far from the origin")
    if "red" in columns:
        log.warning("KITTI's .bin holds no colours, so they are left out.")
    np.column_stack([exact, columns.get("intensity", np.zeros(len(exact)))]).astype("<f4").tofile(path)


CODECS = {
    ".ply": Codec(_read_ply, _write_ply),
    ".xyz": Codec(_read_xyz, _write_xyz),
    ".pcd": Codec(_read_pcd, _write_pcd),
    ".las": Codec(_read_las, _write_las),
    ".laz": Codec(_read_las, _write_las),
    ".bin": Codec(_read_kitti, _write_kitti),
}
