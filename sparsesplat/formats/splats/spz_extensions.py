"""SPZ's extension records, of which one says what the file's axes are.

Axes are named by where +x, +y and +z point: right or left, up or down, forward or back. PLY's are "RDF".
"""

import struct
from pathlib import Path

import numpy as np

from sparsesplat.geometry.gaussians import MEANS, row_count, sh_degree
from sparsesplat.geometry.rotations import rotate_table
from sparsesplat.progress import log

RECORD_HEADER = struct.Struct("<II")  # the type, and the payload's length in bytes
# Types of record.
SAFE_ORBIT_CAMERA = 0xADBE0002  # only a hint to viewers
COORDINATE_SYSTEM = 0xADBE0003

# Where +x, +y and +z point, by the number in a COORDINATE_SYSTEM record.
# 0 stands for the default, RUB. For 9, 10, 15 and 16, Niantic's library stores y and z opposite to the names that it
# gives them (LFD, RFD, LBU and RBU), and this follows its files.
COORDINATE_SYSTEMS = (
    *("RUB", "LDB", "RDB", "LUB", "RUB", "LDF", "RDF", "LUF", "RUF"),
    *("LBU", "RBU", "LFU", "RFU", "LBD", "RBD", "LFD", "RFD"),
)
# Each direction as a vector in PLY's axes.
PLY_DIRECTIONS = {"R": (1, 0, 0), "L": (-1, 0, 0), "D": (0, 1, 0), "U": (0, -1, 0), "F": (0, 0, 1), "B": (0, 0, -1)}


def stated_axes(path: Path, records: bytes) -> str | None:
    """The axes that a file's extension records state, such as "RUB", or None. `path` is for messages."""
    axes = None
    start = 0
    while start < len(records):
        kind, length = RECORD_HEADER.unpack_from(records, start)
        start += RECORD_HEADER.size
        if start + length > len(records):
            raise ValueError("its extensions are cut off")
        if kind == COORDINATE_SYSTEM:
            number = int.from_bytes(records[start : start + length], "little")
            if number >= len(COORDINATE_SYSTEMS):
                raise ValueError(f"it states an unknown coordinate system, number {number}")
            axes = COORDINATE_SYSTEMS[number]
        elif kind != SAFE_ORBIT_CAMERA:
            log.warning("%s has an extension of type 0x%08X, which is left out.", path.name, kind)
        start += length
    return axes


def in_ply_axes(table: np.ndarray, axes: str) -> np.ndarray:
    """A table (a column for each Gaussian, with harmonics up to degree 3), from `axes` such as "RUB" to PLY's."""
    ply_from_file = np.array([PLY_DIRECTIONS[letter] for letter in axes], float).T
    if np.linalg.det(ply_from_file) > 0:
        return rotate_table(table, ply_from_file)
    # A reflection is a rotation and an inversion through the origin, which keeps shapes and negates odd harmonics.
    table = rotate_table(table, -ply_from_file).copy()
    table[MEANS] *= -1
    for degree in range(1, sh_degree(table) + 1, 2):
        table[row_count(degree - 1) : row_count(degree)] *= -1  # the rows of this degree's harmonics
    return table
