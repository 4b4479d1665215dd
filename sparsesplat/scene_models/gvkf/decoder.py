"""From voxels to Gaussians, and the compact form in which voxels are stored.

A voxel is a cell of the grid whose pitch is 2**level. Arrays have a column for each voxel.
Gaussian k of voxel v becomes column k * V + v of the table.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.gaussians import LOGIT, SH

GROUP, HIDDEN = 4, 12  # Gaussians to a voxel, and the width of each MLP
CODES = 32, 42  # numbers in a voxel's code, without and with view-dependent colour
STEPS = {"codes": 2.5, "offsets": 1 / 64, "cells": 1, "levels": 1}  # of the stored integers
SHIFTS = 0, 8, 16, 24
CODE_SIZE = 30.0  # about how large a code's numbers are


def head_mask(rows: int) -> np.ndarray:
    """(outputs, 3 * HIDDEN): three MLPs, for shape, opacity and colour, run as one with these links."""
    head = np.repeat([0, 1, 2], [LOGIT - 3, 1, rows - SH])
    return (head.repeat(GROUP)[:, None] == np.arange(3).repeat(HIDDEN)).astype(np.float32)


def decode(voxels: dict[str, Tensor]) -> Tensor:
    """The table. A direct linear path runs beside the MLPs, so that codes can start from a dense cloud."""
    codes, units, pitch = voxels["codes"], voxels["units"], voxels["levels"].exp2()
    hidden = torch.addmm(voxels["hidden_bias"], voxels["hidden"] / CODE_SIZE, codes).relu_()
    rest = torch.addmm(units * voxels["bias"], units * voxels["direct"], codes)
    rest = rest.addmm_(units * voxels["output"] * voxels["links"], hidden)
    rest[: 3 * GROUP] += pitch.log()
    means = torch.addcmul(((voxels["cells"] + 0.5) * pitch)[:, None], voxels["offsets"].view(3, GROUP, -1), pitch)
    return torch.cat([means.flatten(0, 1), rest]).view(-1, GROUP * codes.shape[1])


def pack(voxels: dict[str, Tensor]) -> dict[str, Any]:
    arrays = {name: values.detach().cpu().numpy() for name, values in voxels.items()}
    arrays["offsets"] = arrays["offsets"].reshape(3, -1)
    arrays["cells"] = np.diff(arrays["cells"].astype(np.int64), prepend=0)  # neighbours follow each other
    for name, step in STEPS.items():
        integers = np.round(arrays[name] / step).astype("<i4")
        # Signs go to the lowest bit, and each byte to its own plane, which leaves the zip little but zeros.
        folded = (integers << 1) ^ (integers >> 31)
        arrays[name] = np.stack([folded >> shift for shift in SHIFTS]).astype(np.uint8)
    return arrays


def unpack(arrays: dict[str, Tensor]) -> Tensor:
    voxels = dict(arrays)
    for name, step in STEPS.items():
        folded = sum(plane.long() << shift for plane, shift in zip(arrays[name], SHIFTS, strict=True))
        integers = torch.as_tensor((folded >> 1) ^ -(folded & 1))
        voxels[name] = (integers.cumsum(1) if name == "cells" else integers).float() * step
    table = decode(voxels)
    table[LOGIT] = torch.logit(table[LOGIT].sigmoid() * arrays["shown"], eps=1e-6)
    return table
