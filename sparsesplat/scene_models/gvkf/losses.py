"""The losses that pull Gaussians onto a surface. Both are made of ordinary renders, so both back ends serve."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from sparsesplat.compute.transfer import upload, upload_like
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, MEANS, WXYZS, turned
from sparsesplat.raster import render_values

DISTORTION, NORMAL = 100.0, 0.05
NEAR, FAR = 0.04, 20.0  # the paper's 0.2 and 100, for a scene that is 1 away where COLMAP's is about 5


def surface_losses(table: Tensor, camera: Camera, photo: Tensor) -> Tensor:
    steps = [pad(photo.diff(dim=axis).mean(0).abs(), sides) for axis, sides in ((1, (0, 0, 1, 0)), (2, (1, 0)))]
    edges = torch.stack([*steps, steps[0].roll(-1, 0), steps[1].roll(-1, 1)]).amax(0)
    return (
        DISTORTION * (distortion(table, camera) * (-edges).exp()).mean() + NORMAL * normal_error(table, camera).mean()
    )


def distortion(table: Tensor, camera: Camera) -> Tensor:
    """(height, width): the variance, along each ray, of the Gaussians' normalised depths. Their weights stay fixed."""
    forward = upload_like(camera.cam_from_world[2], table)
    depths = (forward[:3] @ table[MEANS] + forward[3]).clamp(min=NEAR)
    nearness = NEAR * (FAR - depths.clamp(max=FAR)) / ((FAR - NEAR) * depths)  # 1 minus it: small, so precise
    picture = render_values(table.detach(), camera, torch.stack([nearness, nearness**2, nearness.detach()]))
    mean, square = picture.colour[:2] / picture.alpha.detach().clamp(min=1e-3)
    return square - mean**2


def normals(table: Tensor, camera: Camera) -> Tensor:
    """(3, N): each Gaussian's normal as this camera meets it, along minus the inverse covariance times the ray."""
    wxyz, logs = normalize(table[WXYZS], dim=0), table[LOG_SCALES]
    inverse = torch.cat([-wxyz[:1], wxyz[1:]])
    rays = turned(inverse, table[MEANS] - upload_like(camera.centre, table)[:, None])
    return -normalize(turned(wxyz, rays * (2 * (logs.amin(0) - logs)).exp()), dim=0)


def normal_error(table: Tensor, camera: Camera) -> Tensor:
    """(height - 2, width - 2): 1 minus the cosine between the blended normal and that of the rendered depth."""
    picture = render_values(table, camera, (normals(table, camera) + 1) / 2, with_depth=True)
    points = _pixel_rays(camera, table.device) * picture.depth / picture.alpha.clamp(min=1e-3)
    down, right = points[:, 2:, 1:-1] - points[:, :-2, 1:-1], points[:, 1:-1, 2:] - points[:, 1:-1, :-2]
    blended, slope = (2 * picture.colour - picture.alpha)[:, 1:-1, 1:-1], torch.linalg.cross(down, right, dim=0)
    lengths = (blended.square().sum(0) * slope.square().sum(0) + 1e-24).sqrt()
    return (1 - (blended * slope).sum(0) / lengths) * picture.alpha.detach()[1:-1, 1:-1]


def _pixel_rays(camera: Camera, device: torch.device) -> Tensor:
    """(3, height, width) float32: `camera.rays` of every pixel. They are made on the device from three corners."""
    corners = np.array([[0, 0], [camera.width, 0], [0, camera.height]])
    top_left, top_right, bottom_left = upload(camera.rays(corners), device)
    x = (torch.arange(camera.width, dtype=torch.float64, device=device) + 0.5) / camera.width
    y = (torch.arange(camera.height, dtype=torch.float64, device=device) + 0.5) / camera.height
    top_row = top_left + x[:, None] * (top_right - top_left)
    rays = top_row + y[:, None, None] * (bottom_left - top_left)
    return rays.float().permute(2, 0, 1)
