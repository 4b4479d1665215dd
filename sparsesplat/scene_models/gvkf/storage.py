"""The compact form of the voxels in a model's file. `gvkf/decoder.py` describes their arrays.

The decoder's weights are stored as they are. Each voxel's own numbers are rounded to integers, and arranged so that
zip compresses them well.
"""

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.gaussians import LOGIT, fainter
from sparsesplat.scene_models.gvkf.decoder import decode

# These arrays are stored as whole multiples of these steps.
QUANTISATION_STEPS = {"codes": 2.5, "offsets": 1 / 64, "cells": 1, "levels": 1}
BYTE_SHIFTS = (0, 8, 16, 24)  # bits, to each byte of an int32


def stored_arrays(voxels: dict[str, Tensor], opacity_factors: Tensor) -> dict[str, np.ndarray]:
    """The arrays for the file.

    `opacity_factors` (K * V,) make up for dropout in training. They are stored as "shown", and multiply the decoded
    opacities. Version 0.2.0 stored one for all.
    """
    arrays = {name: values.detach().cpu().numpy() for name, values in voxels.items()}
    arrays["offsets"] = arrays["offsets"].reshape(3, -1)  # from (3, K, V) to a column for each Gaussian
    # Neighbouring voxels follow each other, so the differences between their cells are small.
    arrays["cells"] = np.diff(arrays["cells"].astype(np.int64), prepend=0)
    for name, step in QUANTISATION_STEPS.items():
        arrays[name] = _to_byte_planes(np.round(arrays[name] / step).astype("<i4"))
    return {"shown": opacity_factors.cpu().numpy().astype(np.float16)} | arrays


def stored_table(arrays: dict[str, Tensor]) -> Tensor:
    """The table of Gaussians, from what `stored_arrays` gave."""
    voxels = dict(arrays)
    for name, step in QUANTISATION_STEPS.items():
        integers = _from_byte_planes(arrays[name])
        if name == "cells":
            integers = integers.cumsum(1)  # they were stored as differences
        voxels[name] = integers.float() * step
    table = decode(voxels)
    table[LOGIT] = fainter(table[LOGIT], arrays["shown"].float())
    return table


def _to_byte_planes(integers: np.ndarray) -> np.ndarray:
    """From int32 (...) to uint8 (4, ...), lowest byte first. For small integers, the last three planes are zeros."""
    zigzag = (integers << 1) ^ (integers >> 31)  # 0, -1, 1, -2, 2 become 0, 1, 2, 3, 4
    return np.stack([zigzag >> shift for shift in BYTE_SHIFTS]).astype(np.uint8)


def _from_byte_planes(planes: Tensor) -> Tensor:
    """Undo `_to_byte_planes`, giving int64."""
    zigzag = torch.zeros_like(planes[0], dtype=torch.int64)
    for plane, shift in zip(planes, BYTE_SHIFTS, strict=True):
        zigzag += plane.long() << shift
    return (zigzag >> 1) ^ -(zigzag & 1)
