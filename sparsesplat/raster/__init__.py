"""A differentiable rasteriser for 3D Gaussians, with two back ends: our own kernels on the CPU, and gsplat on CUDA.

To read the CPU's, start with `cpu.py`, which calls the stages in order, and `layout.py`, which describes their arrays.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry import gaussians
from sparsesplat.geometry.camera import Camera
from sparsesplat.raster import cpu, cuda
from sparsesplat.raster.descent import COLUMN_MULTIPLE
from sparsesplat.raster.harmonics import COLOUR_OFFSET, MAX_DEGREE
from sparsesplat.raster.options import Options


@dataclass(frozen=True)
class Picture:
    """What `render` draws: float32 tensors on the Gaussians' device, which carry gradients."""

    colour: Tensor  # (3, height, width) RGB over the background, from 0 to 1, though it may exceed 1
    depth_and_alpha: Tensor  # (2, height, width): depth and alpha

    @property
    def depth(self) -> Tensor:
        """(height, width): depths along the optical axis, blended like colours. Divide by alpha for the mean depth."""
        return self.depth_and_alpha[0]

    @property
    def alpha(self) -> Tensor:
        """(height, width): the accumulated opacity, from 0 where only the background shows to 1."""
        return self.depth_and_alpha[1]

    def pixels(self) -> np.ndarray:
        """The colour as an array (height, width, 3) uint8."""
        levels = (self.colour.detach().clamp(0, 1) * 255).round().byte()
        return levels.permute(1, 2, 0).contiguous().cpu().numpy()


def render(table: Tensor, camera: Camera, *, cam_from_world: Tensor | None = None, **choices: Any) -> Picture:
    """Draw a table of Gaussians (rows, N), laid out as in `sparsesplat.geometry.gaussians`, on its own device.

    The camera must be in the same coordinate frame as the table.
    `cam_from_world` (4, 4) replaces the camera's pose and receives a gradient. `choices` are the fields of `Options`.
    """
    options = Options(**choices)
    table_degree = gaussians.sh_degree(table)
    has_valid_rows = 0 <= table_degree <= MAX_DEGREE and len(table) == gaussians.row_count(table_degree)
    if table.dtype != torch.float32 or not has_valid_rows:
        raise ValueError(f"not a float32 table of Gaussians: {table.dtype}, {tuple(table.shape)}")
    if options.keep is not None and options.keep.shape != table.shape[1:]:
        raise ValueError("keep must have one entry for each Gaussian")
    if options.descent and (table.shape[1] % COLUMN_MULTIPLE or not table.is_contiguous()):
        raise ValueError(f"a table that is updated in place must be contiguous, in multiples of {COLUMN_MULTIPLE}")

    options = options._replace(sh_degree=min(max(options.sh_degree, 0), table_degree))
    if cam_from_world is not None:
        cam_from_world = cam_from_world.to(table)
    rasterise = cuda.rasterise if table.is_cuda else cpu.rasterise
    colour, depth_and_alpha = rasterise(table, cam_from_world, camera, options)
    return Picture(colour, depth_and_alpha)


def render_values(table: Tensor, camera: Camera, values: Tensor, **choices: Any) -> Picture:
    """Like `render`, but blend any `values` (3, N) in place of the Gaussians' colours. All must be at least 0."""
    geometry = table[: gaussians.SH]  # the rows before the colour: means, scales, rotations and opacities
    coefficients = (values - COLOUR_OFFSET) / gaussians.SH_C0  # the harmonics of degree 0 that give these values
    return render(torch.cat([geometry, coefficients]), camera, **choices)


def visible_areas(table: Tensor, camera: Camera, **choices: Any) -> Tensor:
    """(N,), in pixels: each Gaussian's blending weights, summed over the picture.

    A pixel is the sum of weight times colour, so that is the gradient of a channel's total to the Gaussian's colour.
    """
    colours = table.new_ones((3, table.shape[1])).requires_grad_()
    one_channel, *_ = render_values(table.detach(), camera, colours, **choices).colour
    (gradient,) = torch.autograd.grad(one_channel.sum(), colours)
    return gradient[0]
