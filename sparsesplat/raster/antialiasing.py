"""Drawing scenes that were trained with Mip-Splatting's screen-space filter (Yu et al. 2024, equation 10)."""

import torch
from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, WXYZS, turned
from sparsesplat.raster.layout import DILATION, NEAR


def compensated(table: Tensor, camera: Camera) -> Tensor:
    """The table with each opacity lowered by as much as the rasteriser's dilation widens its splat in this camera.

    Drawn as usual, it gives the picture of gsplat's "antialiased" mode.
    """
    cam_from_world = table.new_tensor(camera.cam_from_world)
    rotation = cam_from_world[:3, :3]
    x, y, z = rotation @ table[MEANS] + cam_from_world[:3, 3:]
    z = z.clamp(min=NEAR)
    wxyz = torch.nn.functional.normalize(table[WXYZS], dim=0)

    # The Gaussians' three axes (axis, xyz, N) in the camera's frame, and their extents (axis, N) in pixels.
    units = torch.eye(3, device=table.device)[:, :, None]
    axes = torch.stack([rotation @ turned(wxyz, unit) for unit in units]) * table[LOG_SCALES].exp()[:, None]
    across = camera.fx / z * (axes[:, 0] - x / z * axes[:, 2])
    down = camera.fy / z * (axes[:, 1] - y / z * axes[:, 2])

    determinant = torch.linalg.cross(across, down, dim=0).square().sum(0)
    trace = (across.square() + down.square()).sum(0)
    compensation = (determinant / (determinant + DILATION * (trace + DILATION))).nan_to_num(1).sqrt()
    table = table.clone()
    table[LOGIT] = torch.logit(table[LOGIT].sigmoid() * compensation, eps=1e-7)
    return table
