"""The .splat format of antimatter15's WebGL viewer: 32 bytes a Gaussian, no header and no view-dependent colour."""

from pathlib import Path

import numpy as np

from sparsesplat.formats.splats import packing
from sparsesplat.formats.splats.splat import (
    SMALLEST_SCALE,
    Splat,
    base_harmonics,
    base_rgb,
    check_gaussian_count,
    stack_table,
)
from sparsesplat.geometry.gaussians import LOG_SCALES, MEANS, WXYZS, sh_degree
from sparsesplat.progress import log

RECORD = np.dtype(
    [
        ("mean", "<f4", 3),
        ("scale", "<f4", 3),  # standard deviations, and not their logarithms
        ("rgb", "u1", 3),  # 255 for white
        ("opacity", "u1"),  # 255 for opaque
        ("wxyz", "u1", 4),  # (q + 1) * QUATERNION_STEPS, for each component q of a unit quaternion
    ]
)
QUATERNION_STEPS = 128  # byte values for a change of 1 in a component


def read(path: Path) -> Splat:
    """The file's Gaussians, with harmonics of degree 0."""
    count, spare_bytes = divmod(path.stat().st_size, RECORD.itemsize)
    if spare_bytes:
        raise ValueError("its size is not a multiple of 32 bytes")
    check_gaussian_count(path, count)
    records = np.fromfile(path, RECORD, count)
    table = stack_table(
        means=records["mean"].T,
        log_scales=np.log(np.maximum(records["scale"].T, SMALLEST_SCALE)),
        wxyz=records["wxyz"].T / QUATERNION_STEPS - 1,
        logits=packing.logits_from_bytes(records["opacity"]),
        harmonics=[base_harmonics(records["rgb"].T / 255)],
    )
    return Splat(table)


def encode(table: np.ndarray) -> bytes:
    """A file's content, from a table (rows, N) of Gaussians.

    Those with the most volume times opacity come first, since viewers draw while they load.
    """
    if sh_degree(table):
        log.warning("This format holds no view-dependent colour, so that is left out.")
    unit_wxyz = table[WXYZS] / np.linalg.norm(table[WXYZS], axis=0)
    records = np.empty(table.shape[1], RECORD)
    records["mean"] = table[MEANS].T
    records["scale"] = np.exp(table[LOG_SCALES].T)
    records["rgb"] = packing.quantise(base_rgb(table).T)
    records["opacity"] = packing.opacity_bytes(table)
    records["wxyz"] = packing.quantise((unit_wxyz.T + 1) * (QUATERNION_STEPS / 255))
    visibility = records["scale"].prod(axis=1) * records["opacity"]
    return records[np.argsort(-visibility, kind="stable")].tobytes()


def write(path: Path, splat: Splat) -> None:
    path.write_bytes(encode(splat.table))
