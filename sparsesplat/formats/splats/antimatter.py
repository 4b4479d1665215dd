"""The .splat format: 32 bytes for each Gaussian, with no header and no view-dependent colour."""

from pathlib import Path

import numpy as np

from sparsesplat.formats.splats import packing
from sparsesplat.formats.splats.splat import Splat
from sparsesplat.geometry.gaussians import BASE_COLOURS, LOG_SCALES, MEANS, SH_C0, WXYZS, sh_degree
from sparsesplat.progress import log

RECORD = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgb", "u1", 3), ("opacity", "u1"), ("wxyz", "u1", 4)])


def read(path: Path) -> Splat:
    count, spare = divmod(path.stat().st_size, RECORD.itemsize)
    if spare:
        raise ValueError("its size is not a multiple of 32 bytes")
    rows = np.fromfile(path, RECORD, packing.checked(path, count))
    shape = rows["mean"].T, np.log(np.maximum(rows["scale"].T, 1e-30)), rows["wxyz"].T / 128 - 1
    return Splat(np.vstack([*shape, packing.logits(rows["opacity"]), (rows["rgb"].T / 255 - 0.5) / SH_C0]))


def encode(table: np.ndarray) -> bytes:
    """The most visible first, for viewers that draw while they load."""
    if sh_degree(table):
        log.warning("This format holds no view-dependent colour, so that is left out.")
    rows = np.empty(table.shape[1], RECORD)
    rows["mean"] = table[MEANS].T
    rows["scale"] = np.exp(table[LOG_SCALES].T)
    rows["opacity"] = packing.opacity_bytes(table)
    rows["rgb"] = packing.quantised(0.5 + SH_C0 * table[BASE_COLOURS].T)
    rows["wxyz"] = packing.quantised((table[WXYZS] / np.linalg.norm(table[WXYZS], axis=0) + 1).T * (128 / 255))
    return rows[np.argsort(-rows["scale"].prod(1) * rows["opacity"], kind="stable")].tobytes()


def write(path: Path, splat: Splat) -> None:
    path.write_bytes(encode(splat.table))
