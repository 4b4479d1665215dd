"""How the default deforming model, the stored kind "curves", gives its Gaussians at a time.

The tissue is a lattice of nodes (see `lattice`). It carries a finer grid of N Gaussians, in row-major order, which
follow the nodes around them by bilinear interpolation. Nodes and colours are B-splines in time. The arrays are:

    nodes        (coefficients, 4, rows, columns)  each node's x / z, y / z, log z, and the log of its Gaussians' size
    tints        (coefficients, 3, N) int16        what is added to each Gaussian's base colour, in `TINT_STEP`s
    nodes_knots, tints_knots                       the times of those splines' knots
    table        (14, N)                           a table of Gaussians, whose three position rows are added to the
                                                   nodes' first three channels, and whose log scales to the fourth
"""

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor
from torch.nn.functional import interpolate

from sparsesplat.compute.transfer import upload_like
from sparsesplat.geometry.gaussians import SH, WXYZ

TINT_STEP = 0.008  # in the units of the base colour, an SH coefficient of degree 0: about half an 8-bit level

# The channels of a node.
SLOPES = slice(0, 2)  # x / z and y / z
LOG_DEPTH = 2
LOG_SIZE = slice(3, 4)


def curves_at(arrays: dict[str, Tensor], time: float) -> Tensor:
    """The table of Gaussians at a time, in the local frame, from the stored arrays."""
    nodes = spline_at(arrays["nodes_knots"].cpu().numpy(), arrays["nodes"], time)
    tints = spline_at(arrays["tints_knots"].cpu().numpy(), arrays["tints"], time)
    return table_on_lattice(arrays["table"], nodes, tints * TINT_STEP)


def spline_at(knots: np.ndarray, coefficients: Tensor, time: float) -> Tensor:
    """The float32 value (...) of a B-spline with `coefficients` (count, ...). Past its ends it stays constant."""
    active, weights = spline_basis(knots, len(coefficients), time)
    terms = coefficients[active].float()
    return torch.tensordot(upload_like(weights, terms), terms, dims=1)


def spline_basis(knots: np.ndarray, count: int, time: float) -> tuple[slice, list[float]]:
    """Which few of a B-spline's `count` coefficients matter at this time, and their weights."""
    degree = len(knots) - count - 1
    sparse_row = BSpline.design_matrix(np.clip([time], knots[0], knots[-1]), knots, degree)
    return slice(sparse_row.indices[0], sparse_row.indices[-1] + 1), sparse_row.data.tolist()


def table_on_lattice(offsets_table: Tensor, nodes: Tensor, tints: Tensor) -> Tensor:
    """An ordinary table of Gaussians, from the array "table" and one time's nodes (4, rows, columns) and tints (3, N).

    The tints are in the units of the base colour.
    """
    _, rows, columns = nodes.shape
    subdivisions = round((offsets_table.shape[1] / (rows * columns)) ** 0.5)  # Gaussians per node, along a side
    interpolated = interpolate(nodes[None], scale_factor=subdivisions, mode="bilinear")[0].flatten(1)  # (4, N)
    # Splitting has a cheaper backward pass than slicing.
    positions, log_sizes = interpolated.split([3, 1])
    offsets, log_scales, rotations_and_opacities, colours = offsets_table.split([3, 3, SH - WXYZ, 3])
    slopes, log_depths = (positions + offsets).split([2, 1])
    depths = log_depths.exp()
    return torch.cat([slopes * depths, depths, log_scales + log_sizes, rotations_and_opacities, colours + tints])
