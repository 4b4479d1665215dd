"""One differentiable rasteriser with two back ends: our own kernels on the CPU, and gsplat on CUDA."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry import gaussians
from sparsesplat.geometry.camera import Camera
from sparsesplat.raster import cpu, cuda
from sparsesplat.raster.options import Options


@dataclass(frozen=True)
class Picture:
    colour: Tensor  # (3, height, width), over the background; may exceed 1
    extras: Tensor  # (2, height, width)

    @property
    def depth(self) -> Tensor:
        """Depths along the optical axis, blended like colours: divide by alpha for the expected depth."""
        return self.extras[0]

    @property
    def alpha(self) -> Tensor:
        return self.extras[1]

    def pixels(self) -> np.ndarray:
        """(height, width, 3) uint8."""
        return (self.colour.detach().clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()


def render(table: Tensor, camera: Camera, *, cam_from_world: Tensor | None = None, **choices: Any) -> Picture:
    """Draw a table of Gaussians (see `sparsesplat.geometry.gaussians`) on the device that holds it.

    `cam_from_world` (4, 4) replaces the camera's pose and receives a gradient. `choices` are those of `Options`.
    """
    most, options = gaussians.sh_degree(table), Options(**choices)
    if table.dtype != torch.float32 or most not in range(4) or len(table) != gaussians.row_count(most):
        raise ValueError(f"not a float32 table of Gaussians: {table.dtype}, {tuple(table.shape)}")
    if options.keep is not None and options.keep.shape != table.shape[1:]:
        raise ValueError("keep must have one entry for each Gaussian")
    pose = None if cam_from_world is None else cam_from_world.to(table)
    back_end = cuda.rasterise if table.is_cuda else cpu.rasterise
    return Picture(*back_end(table, pose, camera, options._replace(sh_degree=min(max(options.sh_degree, 0), most))))


def render_values(table: Tensor, camera: Camera, values: Tensor, **choices: Any) -> Picture:
    """Blend `values` (3, N), none negative, in place of the colours."""
    return render(torch.cat([table[: gaussians.SH], (values - 0.5) / gaussians.SH_C0]), camera, **choices)
