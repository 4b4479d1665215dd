"""One differentiable rasteriser with two back ends: our own kernels on the CPU, and gsplat on CUDA."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sparsesplat import gaussians
from sparsesplat.camera import Camera
from sparsesplat.raster import cpu, cuda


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


def render(
    table: Tensor,
    camera: Camera,
    *,
    background: tuple[float, float, float] = (0, 0, 0),
    cam_from_world: Tensor | None = None,
    sh_degree: int | None = None,
    keep: Tensor | None = None,
    with_depth: bool = False,
    on_screen_gradient: Callable[[Tensor], None] | None = None,
) -> Picture:
    """Draw a table of Gaussians (see `sparsesplat.gaussians`) on the device that holds it.

    `cam_from_world` (4, 4) replaces the camera's pose and receives a gradient. `sh_degree` leaves out higher bands.
    `keep` (N,) bool draws only some Gaussians. Without `with_depth`, depth is zero.
    `on_screen_gradient` is called in the backward pass with the gradient (2, N) of each centre's position in pixels.
    """
    most = gaussians.sh_degree(table)
    if table.dtype != torch.float32 or most not in range(4) or len(table) != gaussians.row_count(most):
        raise ValueError(f"not a float32 table of Gaussians: {table.dtype}, {tuple(table.shape)}")
    if keep is not None and keep.shape != table.shape[1:]:
        raise ValueError("keep must have one entry for each Gaussian")
    pose = table.new_tensor(camera.cam_from_world) if cam_from_world is None else cam_from_world.to(table)
    degree = most if sh_degree is None else min(max(sh_degree, 0), most)
    back_end = cuda.rasterise if table.is_cuda else cpu.rasterise
    return Picture(*back_end(table, pose, camera, degree, background, keep, with_depth, on_screen_gradient))
