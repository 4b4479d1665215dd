"""Point cloud files: PLY, text, PCD, LAS, LAZ and KITTI's .bin, chosen by extension."""

import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import replacing
from sparsesplat.formats.cloud_codecs import CODECS
from sparsesplat.formats.columns import RGB, Columns
from sparsesplat.geometry.gaussians import SH_C0
from sparsesplat.progress import log
from sparsesplat.settings import check_suffix

_INTENSITY_NAMES = ("intensity", "scalar_intensity", "reflectance")


@dataclass(frozen=True, eq=False)
class PointFile:
    points: np.ndarray  # (N, 3) float64, in the file's own frame and units
    colours: np.ndarray | None = None  # (N, 3) uint8
    intensity: np.ndarray | None = None  # (N,) in the file's own type and range
    single: bool = False  # the file held float32 coordinates, so that more digits would say nothing
    contour: bool = False  # the file held only x and y; z is 0
    header: Any = None  # a LAS file's grid and coordinate system, a PCD file's viewpoint, or a table's column order


def check_writable(path: Path) -> None:
    check_suffix(path, tuple(CODECS))


def read_cloud(path: Path) -> PointFile:
    """The points as stored, NaN and duplicates included. A mesh gives its vertices, a splat its centres."""
    suffix = path.suffix.lower()
    if suffix not in CODECS:
        raise SparsesplatError(f"{path} is not a known kind of point cloud. Give one of {', '.join(CODECS)}.")
    try:
        columns, header = CODECS[suffix].read(path)
    except OSError as error:
        raise SparsesplatError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except (ValueError, KeyError, IndexError, TypeError, RuntimeError, OverflowError, struct.error) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise SparsesplatError(f"{path} is not a readable {suffix} file: {cause}. Export it again.") from None
    columns = {name.lower(): values for name, values in columns.items()}
    if "x" not in columns or "y" not in columns:
        raise SparsesplatError(f"{path} has no x and y fields. Export it as a plain point cloud.")
    x = columns["x"]
    if not len(x):
        raise SparsesplatError(f"{path} holds no points. Export it again.")
    with np.errstate(invalid="ignore"):  # a signalling NaN is only one more point for `cleaned`
        points = np.stack([x, columns["y"], columns.get("z", np.zeros_like(x))], axis=1, dtype=float)
        colours = _colours(columns)
    if "f_dc_0" in columns:
        log.info("%s is a splat: using the centres of its Gaussians.", path.name)
    intensity = next((columns[name] for name in _INTENSITY_NAMES if name in columns), None)
    single = x.dtype.kind == "f" and x.itemsize == 4
    return PointFile(points, colours, intensity, single, "z" not in columns, header)


def _colours(columns: Columns) -> np.ndarray | None:
    for names in (RGB, ("r", "g", "b"), [f"diffuse_{name}" for name in RGB], [f"f_dc_{i}" for i in range(3)]):
        if all(name in columns for name in names):
            stored = np.stack([columns[name] for name in names], axis=1)
            values = np.nan_to_num(stored.astype(np.float32), posinf=0, neginf=0)
            if names[0] == "f_dc_0":
                values = 255 * (0.5 + SH_C0 * values)
            elif values.max() > 255:
                values /= 257
            elif values.max() <= 1 and stored.dtype.kind == "f":
                values *= 255
            return values.clip(0, 255).round().astype(np.uint8)
    return None


def write_cloud(path: Path, cloud: PointFile) -> None:
    columns = dict(zip("xyz", cloud.points.astype(np.float32 if cloud.single else float, copy=False).T, strict=True))
    may_be_flat = path.suffix.lower() in (".xyz", ".txt", ".csv")
    if cloud.contour and may_be_flat and cloud.colours is None and cloud.intensity is None:
        del columns["z"]
    if cloud.intensity is not None:
        columns["intensity"] = cloud.intensity
    if cloud.colours is not None:
        columns |= zip(RGB, cloud.colours.T, strict=True)
    try:
        with replacing(path) as draft:
            CODECS[path.suffix.lower()].write(draft, columns, cloud.header)
    except (ValueError, OverflowError) as error:
        raise SparsesplatError(f"Cannot write {path}: {error}. Write a .ply file instead.") from None


def cleaned(cloud: PointFile) -> PointFile:
    """Without the points that are not finite or that repeat an earlier one; the order stays."""
    kept = distinct(cloud.points)
    colours, intensity = (None if values is None else values[kept] for values in (cloud.colours, cloud.intensity))
    return replace(cloud, points=cloud.points[kept], colours=colours, intensity=intensity)


def distinct(points: np.ndarray) -> np.ndarray:
    """The indices of the finite rows that repeat no earlier row. What is left out is reported."""
    finite = np.flatnonzero(np.isfinite(points).all(axis=1))
    order = finite[np.lexsort(points[finite].T)]
    first = np.ones(len(order), bool)
    first[1:] = (points[order[1:]] != points[order[:-1]]).any(axis=1)
    if len(finite) < len(points):
        log.warning("Dropped %d points with NaN or infinite coordinates.", len(points) - len(finite))
    if not first.all():
        log.warning("Dropped %d duplicate points.", np.count_nonzero(~first))
    return np.sort(order[first])
