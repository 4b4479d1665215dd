"""Point cloud files: PLY, text, PCD, LAS, LAZ and KITTI's .bin, chosen by suffix.

Each format's codec reads and writes named columns. This module decides which are points, colours and intensity.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import replacing
from sparsesplat.formats import kitti, las, pcd, text_clouds
from sparsesplat.formats.columns import AXES, BYTE_TO_16_BITS, RGB, Columns, short_cause
from sparsesplat.formats.ply import read_ply, write_ply
from sparsesplat.geometry.gaussians import SH_C0
from sparsesplat.progress import log
from sparsesplat.settings import MAX_POINTS, check_suffix

# What files call their columns, in lower case. The first that a file has is used.
_INTENSITY_NAMES = ("intensity", "scalar_intensity", "reflectance")
_SPLAT_COLOUR_NAMES = ("f_dc_0", "f_dc_1", "f_dc_2")  # spherical harmonics of degree 0
_COLOUR_NAMES = (RGB, ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"), _SPLAT_COLOUR_NAMES)

_SUFFIXES_WITH_OPTIONAL_Z = (".xyz", ".txt", ".csv")
# What a codec, or a library below it, may raise on a damaged file.
_DAMAGE_ERRORS = (ValueError, KeyError, IndexError, TypeError, RuntimeError, OverflowError, struct.error)


@dataclass(frozen=True, eq=False)
class PointFile:
    """A file's points, with the attributes and details of format that are carried over to a file made from them."""

    points: np.ndarray  # (N, 3) float64, in the file's own axes and units
    colours: np.ndarray | None = None  # (N, 3) uint8
    intensity: np.ndarray | None = None  # (N,) in the file's own type and range
    is_float32: bool = False  # the file held float32 coordinates, so that more digits would say nothing
    is_contour: bool = False  # the file held only x and y; z is 0
    header: object = None  # a LAS file's grid and coordinate system, a PCD file's viewpoint, or a table's column order


class Codec(NamedTuple):
    """One format. `read` also gives `PointFile.header`, and `write` ignores a header that another format gave."""

    read: Callable[[Path], tuple[Columns, object]]
    write: Callable[[Path, Columns, object], None]


def _read_ply_vertices(path: Path) -> tuple[Columns, None]:
    elements = read_ply(path, MAX_POINTS)
    if "face" in elements:
        log.info("%s is a mesh: using its vertices.", path.name)
    return elements["vertex"], None


def _write_ply_vertices(path: Path, columns: Columns, _source_header: object) -> None:
    write_ply(path, {"vertex": columns})


CODECS = {
    ".ply": Codec(_read_ply_vertices, _write_ply_vertices),
    **dict.fromkeys(text_clouds.SUFFIXES, Codec(text_clouds.read, text_clouds.write)),
    ".pcd": Codec(pcd.read, pcd.write),
    ".las": Codec(las.read, las.write),
    ".laz": Codec(las.read, las.write),
    ".bin": Codec(kitti.read, kitti.write),
}


def read_cloud(path: Path) -> PointFile:
    """The points as stored, NaN and duplicates included. A mesh gives its vertices, and a splat its centres."""
    columns, header = _read_columns(path)
    if "x" not in columns or "y" not in columns:
        raise SparsesplatError(f"{path} has no x and y fields. Export it as a plain point cloud.")
    x = columns["x"]
    if not len(x):
        raise SparsesplatError(f"{path} holds no points. Export it again.")
    z = columns.get("z", np.zeros_like(x))
    with np.errstate(invalid="ignore"):  # converting a signalling NaN would warn; `clean_cloud` drops its point later
        points = np.stack([x, columns["y"], z], axis=1, dtype=float)
        colours = _colours(columns)
    if "f_dc_0" in columns:
        log.info("%s is a splat: using the centres of its Gaussians.", path.name)
    intensity = next((columns[name] for name in _INTENSITY_NAMES if name in columns), None)
    return PointFile(
        points, colours, intensity, is_float32=x.dtype == np.float32, is_contour="z" not in columns, header=header
    )


def _read_columns(path: Path) -> tuple[Columns, object]:
    """What the file's codec gives, with the columns' names in lower case and any failure worded for the user."""
    suffix = path.suffix.lower()
    if suffix not in CODECS:
        raise SparsesplatError(f"{path} is not a known kind of point cloud. Give one of {', '.join(CODECS)}.")
    try:
        columns, header = CODECS[suffix].read(path)
    except OSError as error:
        raise SparsesplatError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except _DAMAGE_ERRORS as error:
        cause = short_cause(error)
        raise SparsesplatError(f"{path} is not a readable {suffix} file: {cause}. Export it again.") from None
    return {name.lower(): values for name, values in columns.items()}, header


def _colours(columns: Columns) -> np.ndarray | None:
    """(N, 3) uint8, if there are colours. The largest value tells whether they are of 16 bits, 8 bits or in 0..1."""
    names = next((names for names in _COLOUR_NAMES if columns.keys() >= set(names)), None)
    if names is None:
        return None
    stored = np.stack([columns[name] for name in names], axis=1)
    values = np.nan_to_num(stored.astype(np.float32), posinf=0, neginf=0)
    if names == _SPLAT_COLOUR_NAMES:
        values = 255 * (0.5 + SH_C0 * values)
    elif values.max() > 255:
        values /= BYTE_TO_16_BITS
    elif values.max() <= 1 and stored.dtype.kind == "f":
        values *= 255
    return values.clip(0, 255).round().astype(np.uint8)


def check_writable(path: Path) -> None:
    """Raise an error unless the path's suffix names a format that can be written."""
    check_suffix(path, tuple(CODECS))


def write_cloud(path: Path, cloud: PointFile) -> None:
    """Write as much of the cloud as the format holds. A failure leaves no file."""
    suffix = path.suffix.lower()
    points = cloud.points.astype(np.float32 if cloud.is_float32 else float, copy=False)
    columns = dict(zip(AXES, points.T, strict=True))
    # Without z, any further column would be read back as z.
    has_only_points = cloud.colours is None and cloud.intensity is None
    if cloud.is_contour and has_only_points and suffix in _SUFFIXES_WITH_OPTIONAL_Z:
        del columns["z"]
    if cloud.intensity is not None:
        columns["intensity"] = cloud.intensity
    if cloud.colours is not None:
        columns |= zip(RGB, cloud.colours.T, strict=True)
    try:
        with replacing(path) as draft:
            CODECS[suffix].write(draft, columns, cloud.header)
    except (ValueError, OverflowError) as error:
        raise SparsesplatError(f"Cannot write {path}: {error}. Write a .ply file instead.") from None


def clean_cloud(cloud: PointFile) -> PointFile:
    """The cloud without the points that are not finite or that repeat an earlier one. The order stays."""
    kept = distinct_indices(cloud.points)
    colours = None if cloud.colours is None else cloud.colours[kept]
    intensity = None if cloud.intensity is None else cloud.intensity[kept]
    return replace(cloud, points=cloud.points[kept], colours=colours, intensity=intensity)


def distinct_indices(points: np.ndarray) -> np.ndarray:
    """The rising indices of the finite points (N, D) that repeat no earlier one. What is left out is reported."""
    finite_idx = np.flatnonzero(np.isfinite(points).all(axis=1))
    # Sorting puts equal points next to each other, and being stable, the earliest first.
    order = finite_idx[np.lexsort(points[finite_idx].T)]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (points[order[1:]] != points[order[:-1]]).any(axis=1)
    if len(finite_idx) < len(points):
        log.warning("Dropped %d points with NaN or infinite coordinates.", len(points) - len(finite_idx))
    if not is_first.all():
        log.warning("Dropped %d duplicate points.", np.count_nonzero(~is_first))
    return np.sort(order[is_first])
