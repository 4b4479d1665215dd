"""Decoding the voxels of GVKF (Gaussian Voxel Kernel Functions) to a table of Gaussians.

Each of V voxels holds K Gaussians, and Gaussian k of voxel v becomes column k * V + v of the table. A voxel's code
gives all of its Gaussians but their positions: table row 3 + r of Gaussian k is the decoder's output r * K + k.

The voxels are a dict of float32 tensors, under the names that the model's file uses. With C numbers in a code,
H hidden units and O outputs, these describe each voxel:

    levels       (V,)       the voxel's side is 2**level, in the local frame
    cells        (3, V)     its lowest corner, as whole multiples of its side
    offsets      (3, K, V)  its Gaussians' positions, from its centre and in units of its side
    codes        (C, V)     its latent code

and these are the decoder, which all voxels have in common:

    hidden       (H, C)     the weights of the MLPs' hidden layer
    hidden_bias  (H, 1)
    output       (O, H)     the weights of their output layer
    links        (O, H)     1 where an output and a hidden unit belong to the same MLP, and otherwise 0
    direct       (O, C)     a linear path beside the MLPs, which lets the codes start from a dense cloud
    bias         (O, 1)
    units        (O, 1)     multiplies each output, to give it the units of its row of the table
"""

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.gaussians import LOG_SCALE, LOGIT, SH

GAUSSIANS_PER_VOXEL = 4
DECODED_ROWS = slice(LOG_SCALE, None)  # of the table: all but the positions
LOG_SCALE_OUTPUTS = slice(0, 3 * GAUSSIANS_PER_VOXEL)

MLP_COUNT = 3
SHAPE_MLP, OPACITY_MLP, COLOUR_MLP = range(MLP_COUNT)
MLP_WIDTH = 12  # hidden units in each
HIDDEN_UNITS = MLP_COUNT * MLP_WIDTH
TYPICAL_CODE_MAGNITUDE = 30.0  # the MLPs see the codes divided by this


def mlp_links(table_rows: int) -> np.ndarray:
    """The mask "links" (O, H), which lets the MLPs for shape, opacity and colour run as one."""
    shape_rows = LOGIT - LOG_SCALE  # the log scales and the quaternion
    opacity_rows = 1
    colour_rows = table_rows - SH  # the harmonics
    rows_per_mlp = [shape_rows, opacity_rows, colour_rows]
    mlp_of_row = np.repeat([SHAPE_MLP, OPACITY_MLP, COLOUR_MLP], rows_per_mlp)
    mlp_of_output = mlp_of_row.repeat(GAUSSIANS_PER_VOXEL)
    mlp_of_hidden_unit = np.arange(MLP_COUNT).repeat(MLP_WIDTH)
    return (mlp_of_output[:, None] == mlp_of_hidden_unit).astype(np.float32)


def decode(voxels: dict[str, Tensor]) -> Tensor:
    """The table (rows, K * V) of the voxels' Gaussians, in the local frame. Gradients flow back through it."""
    codes = voxels["codes"]
    units = voxels["units"]
    sides = voxels["levels"].exp2()

    # outputs = units * (bias + direct @ codes + MLPs(codes)). Scaling the small matrices saves a pass over the large.
    hidden = torch.addmm(voxels["hidden_bias"], voxels["hidden"] / TYPICAL_CODE_MAGNITUDE, codes).relu_()
    outputs = torch.addmm(units * voxels["bias"], units * voxels["direct"], codes)
    outputs.addmm_(units * voxels["output"] * voxels["links"], hidden)
    outputs[LOG_SCALE_OUTPUTS] += sides.log()  # the decoder gives scales in units of the voxel's side

    centres = (voxels["cells"] + 0.5) * sides
    offsets = voxels["offsets"].view(3, GAUSSIANS_PER_VOXEL, -1)
    means = torch.addcmul(centres[:, None], offsets, sides)  # (3, K, V)
    return torch.cat([means.flatten(0, 1), outputs]).view(-1, GAUSSIANS_PER_VOXEL * len(sides))
