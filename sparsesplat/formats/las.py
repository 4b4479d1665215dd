"""Point clouds in the LAS format of the ASPRS, and in LAZ, its compressed form, through laspy.

LAS stores each coordinate as an int32 on a grid, whose spacing ("scale") and origin ("offset") are in the header.
Colours and intensity have 16 bits.
"""

import io
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sparsesplat.formats.columns import AXES, BYTE_TO_16_BITS, RGB, Columns, as_columns, check_count
from sparsesplat.progress import log
from sparsesplat.settings import MAX_POINTS

if TYPE_CHECKING:
    from laspy import LasHeader

MAX_INTENSITY = 65535
POINTS_PER_READ = 1_000_000  # read in pieces, so that a damaged count is not allocated
MAX_GRID_STEPS = 1e9  # along the cloud's longest side; few enough for int32
PLAIN_POINT_FORMAT = 0  # the specification's numbers for its record layouts
COLOURED_POINT_FORMAT = 2


def read(path: Path) -> tuple[Columns, "LasHeader"]:
    """The points in the file's own units, with any colours and intensity, and the header."""
    import laspy

    try:
        with laspy.open(path) as file:
            check_count(path, file.header.point_count, MAX_POINTS)
            pieces = [piece.array for piece in file.chunk_iterator(POINTS_PER_READ)]
    except laspy.LaspyException as error:
        raise ValueError(error) from None
    header = file.header
    no_points = np.empty(0, header.point_format.dtype())  # an empty file has no pieces to join
    stored = as_columns(np.concatenate([no_points, *pieces]), header.point_count)
    columns = {}
    for axis, scale, offset in zip(AXES, header.scales, header.offsets, strict=True):
        columns[axis] = stored[axis.upper()] * scale + offset  # laspy calls the raw integers X, Y and Z
    if stored["intensity"].any():  # the field is compulsory, and zero where nothing was measured
        columns["intensity"] = stored["intensity"]
    columns |= {name: stored[name] for name in RGB if name in stored}
    return columns, header


def write(path: Path, columns: Columns, source_header: object) -> None:
    """Write LAS, or LAZ if the suffix says so. Points that came from LAS keep their grid and coordinate system.

    Colours are from 0 to 255. `source_header` is the header that `read` gave; anything else is ignored.
    """
    import laspy

    header = deepcopy(source_header) if isinstance(source_header, laspy.LasHeader) else _new_header(columns)
    records = laspy.ScaleAwarePointRecord.zeros(len(columns["x"]), header=header)
    cloud = laspy.LasData(header, records)
    cloud.x, cloud.y, cloud.z = (columns[axis].astype(float) for axis in AXES)
    cloud.return_number[:] = 1  # each point is the only echo of its pulse
    cloud.number_of_returns[:] = 1
    if "intensity" in columns:
        cloud.intensity = _stored_intensity(columns["intensity"])
    for name in columns.keys() & RGB:
        cloud[name] = columns[name].astype(np.uint16) * BYTE_TO_16_BITS
    # Through memory, since the LAZ compressor loses the system's reason for a failed write.
    content = io.BytesIO()
    cloud.write(content, do_compress=path.suffix.lower() == ".laz")
    path.write_bytes(content.getbuffer())


def _new_header(columns: Columns) -> "LasHeader":
    """A header whose grid starts at the cloud's corner, spaced by the finest power of ten that spans the cloud."""
    import laspy

    header = laspy.LasHeader(point_format=COLOURED_POINT_FORMAT if "red" in columns else PLAIN_POINT_FORMAT)
    extent = max(np.ptp(columns[axis]) for axis in AXES) or 1
    spacing = 10 ** np.ceil(np.log10(extent / MAX_GRID_STEPS))
    header.scales = np.full(3, spacing)
    header.offsets = np.array([columns[axis].min() for axis in AXES], float)
    return header


def _stored_intensity(given: np.ndarray) -> np.ndarray:
    """Whole numbers in LAS's range. Floats in 0..1 are stretched to fill it, as are values that do not fit in it."""
    intensity = np.nan_to_num(given.astype(float), posinf=0, neginf=0)
    low, high = intensity.min(), intensity.max()
    if low < 0 or high > MAX_INTENSITY:  # Leica's PTS format has negative intensities
        log.warning("LAS cannot hold intensities from %g to %g, so they become 0 to %d.", low, high, MAX_INTENSITY)
        intensity = np.interp(intensity, (low, high), (0, MAX_INTENSITY))
    elif given.dtype.kind == "f" and high <= 1:
        intensity *= MAX_INTENSITY
    return intensity.round()
