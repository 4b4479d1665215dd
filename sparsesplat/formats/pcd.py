"""The Point Cloud Library's PCD files (version 0.7), through pypcd4.

A text header, which ends with a DATA line, is followed by the points as text, binary or compressed binary. The
library's own point types load only float32 coordinates, intensity and packed colour, so those are what is written.
"""

from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.columns import AXES, RGB, Columns, as_columns, check_count, float32_offset, read_ascii
from sparsesplat.progress import log
from sparsesplat.settings import MAX_POINTS

MAX_VALUES_PER_POINT = 10_000  # PCL's longest descriptors have about 2,000
OFFSET_COMMENT = "# sparsesplat offset"  # then x, y and z, to be added to the points
RGB_SHIFTS = (16, 8, 0)  # bits: a colour is packed into 4 bytes as 0xRRGGBB, whatever type the header gives them


class Viewpoint(NamedTuple):
    """The sensor's pose, in the points' coordinates."""

    position: np.ndarray  # (3,)
    wxyz: tuple[float, float, float, float]  # the orientation, as a quaternion with its real part first


def read(path: Path) -> tuple[Columns, Viewpoint]:
    """The file's fields, with its colour unpacked and any offset that `write` recorded added back."""
    from pypcd4 import Encoding, MetaData, PointCloud

    with path.open("rb") as file:
        header = _read_header(file)
        metadata = MetaData.parse_header(header)
        check_count(path, metadata.points, MAX_POINTS)
        if sum(metadata.count) > MAX_VALUES_PER_POINT:  # pypcd4 would name a field for each
            raise SparsesplatError(f"{path} is damaged: its header gives each point {sum(metadata.count):,} values.")
        if metadata.data == Encoding.ASCII:  # pypcd4 takes nothing but single spaces between values
            columns = read_ascii(file, metadata.build_dtype(), metadata.points)
        else:
            columns = as_columns(PointCloud.from_path(path).pc_data, metadata.points)
    for name in columns.keys() & {"rgb", "rgba"}:
        columns |= _unpack_colours(columns.pop(name), name)
    position = np.array(metadata.viewpoint[:3])
    wxyz = metadata.viewpoint[3:]
    for line in header:
        if line.startswith(OFFSET_COMMENT):
            offset = np.array(line.removeprefix(OFFSET_COMMENT).split(), float)
            with np.errstate(invalid="ignore"):  # a signalling NaN is dropped later
                columns |= {axis: columns[axis].astype(float) + shift for axis, shift in zip(AXES, offset, strict=True)}
            position += offset
    return columns, Viewpoint(position, wxyz)


def _read_header(file: BinaryIO) -> list[str]:
    """The header's lines. The file is left at its first point."""
    lines = []
    for line in file:
        lines.append(line.decode("utf-8-sig", "replace").strip())
        if lines[-1].startswith("DATA"):
            return lines
    raise ValueError("its header is incomplete")


def _unpack_colours(field: np.ndarray, name: str) -> Columns:
    """Red, green and blue, each (N,) uint8, from the packed field of that name."""
    if field.itemsize != 4:
        raise ValueError(f"its {name} field is not 4 bytes wide")
    packed = field.view(np.uint32)
    return {channel: (packed >> shift).astype(np.uint8) for channel, shift in zip(RGB, RGB_SHIFTS, strict=True)}


def write(path: Path, columns: Columns, source_header: object) -> None:
    """Write the points, with their viewpoint if `source_header`, from the reader of their file, is a `Viewpoint`.

    Coordinates too large for float32 are written minus an offset, which is logged, and kept in a comment for `read`.
    """
    from pypcd4 import PointCloud

    points = np.column_stack([columns[axis] for axis in AXES])
    offset = float32_offset(points)
    stored = dict(zip(AXES, (points - offset).T, strict=True))
    if "intensity" in columns:
        stored["intensity"] = columns["intensity"]
    if "red" in columns:
        stored["rgb"] = PointCloud.encode_rgb([columns[name] for name in RGB])
    cloud = PointCloud.from_points(list(stored.values()), list(stored), [np.float32] * len(stored))
    if isinstance(source_header, Viewpoint):
        x, y, z = (source_header.position - offset).tolist()
        cloud.metadata.viewpoint = (x, y, z, *source_header.wxyz)
    with path.open("wb") as file:
        if offset.any():
            log.warning("The coordinates are too large for PCD. Add (%.15g, %.15g, %.15g) to those written.", *offset)
            file.write(f"{OFFSET_COMMENT} {' '.join(map(str, offset))}\n".encode())
        cloud.save(file)
