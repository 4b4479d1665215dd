"""The two ways in which a stored model moves: time curves, and the paper's MLP."""

from itertools import pairwise

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor
from torch.nn.functional import interpolate, linear, normalize

from sparsesplat.compute.transfer import upload_like
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, SH, WXYZS

TINT_STEP = 0.008  # of a stored tint, in the units of the base colour: about half a level of 255
OCTAVES, TIME_OCTAVES, WIDTH, LAYERS, SKIP = 10, 4, 256, 8, 5
_INPUTS = 3 * (2 * OCTAVES + 1) + 2 * TIME_OCTAVES + 1
LAYER_SHAPES = [(b, a + _INPUTS * (n == SKIP)) for n, (a, b) in enumerate(pairwise([_INPUTS, *[WIDTH] * LAYERS, 10]))]


def basis(knots: np.ndarray, count: int, time: float) -> tuple[slice, list[float]]:
    """Which of a B-spline's `count` coefficients matter at this time, and their weights."""
    row = BSpline.design_matrix(np.clip([time], knots[0], knots[-1]), knots, len(knots) - count - 1)
    return slice(row.indices[0], row.indices[-1] + 1), row.data.tolist()


def curve_at(knots: np.ndarray, coefficients: Tensor, time: float) -> Tensor:
    active, weights = basis(knots, len(coefficients), time)
    terms = coefficients[active].float()
    return torch.tensordot(upload_like(weights, terms), terms, 1)


def on_sheet(table: Tensor, nodes: Tensor, tints: Tensor) -> Tensor:
    """`nodes` (4, rows, columns) are x / z, y / z, log z and a log size; `table` holds each Gaussian's offsets."""
    factor = round((table.shape[1] / nodes[0].numel()) ** 0.5)
    places, size = interpolate(nodes[None], scale_factor=factor, mode="bilinear")[0].flatten(1).split([3, 1])
    offsets, log_scales, shape, colours = table.split([3, 3, SH - 6, 3])
    slopes, log_depths = (places + offsets).split([2, 1])
    depths = log_depths.exp()
    return torch.cat([slopes * depths, depths, log_scales + size, shape, colours + tints])


def curves_at(arrays: dict[str, Tensor], time: float) -> Tensor:
    nodes, tints = (curve_at(arrays[f"{name}_knots"].cpu().numpy(), arrays[name], time) for name in ("nodes", "tints"))
    return on_sheet(arrays["table"], nodes, tints * TINT_STEP)


def _encoded(values: Tensor, octaves: int) -> Tensor:
    angles = (values[..., None] * 2.0 ** torch.arange(octaves, device=values.device)).flatten(1)
    return torch.cat([values, angles.sin(), angles.cos()], 1)


def network_at(arrays: dict[str, Tensor], time: float) -> Tensor:
    table = arrays["table"]
    moment = _encoded(table.new_full((1, 1), time), TIME_OCTAVES).expand(table.shape[1], -1)
    x = inputs = torch.cat([_encoded(table[MEANS].detach().T, OCTAVES), moment], 1)
    for n in range(LAYERS + 1):
        x = linear(torch.cat([x, inputs], 1) if n == SKIP else x, arrays[f"weight{n}"], arrays[f"bias{n}"][0])
        x = x.relu_() if n < LAYERS else x
    shift, growth, (turn_w, *turn) = x.T.split([3, 3, 4])
    (w, *xyz), axis = normalize(table[WXYZS], dim=0), torch.stack(turn)
    vector = torch.stack(xyz)
    product = [
        ((1 + turn_w) * w - (axis * vector).sum(0))[None],
        (1 + turn_w) * vector + w * axis + torch.linalg.cross(axis, vector, dim=0),
    ]
    return torch.cat([table[MEANS] + shift, table[LOG_SCALES] + growth, *product, table[LOGIT:]])
