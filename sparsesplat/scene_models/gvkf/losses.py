"""The surface losses of Gaussian voxel kernel functions (GVKF): depth distortion and normal consistency.

Both come from 2D Gaussian splatting (Huang et al., SIGGRAPH 2024). Here they are made of ordinary renders, so they run
on either back end of the rasteriser. A table has a column for each of N Gaussians. Tables and cameras are in the local
frame, where the scene lies about 1 from the cameras.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from sparsesplat.compute.transfer import upload, upload_like
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, MEANS, WXYZS, rotate_vectors
from sparsesplat.raster import render_values

DISTORTION_WEIGHT = 100.0
NORMAL_WEIGHT = 0.05
# The depths that are normalised to 0 and 1. The paper's are 0.2 and 100, for scenes about 5 away; ours are 1 away.
NEAR = 0.04
FAR = 20.0
MIN_ALPHA = 1e-3  # a pixel's alpha is raised to this before dividing by it
LENGTH_EPSILON = 1e-24  # under a square root, whose gradient at 0 is infinite


def surface_losses(table: Tensor, camera: Camera, photo: Tensor) -> Tensor:
    """The weighted sum of both losses. Distortion counts for less at the edges in `photo` (3, height, width)."""
    edge_weights = (-_edge_strengths(photo)).exp()
    distortion_loss = DISTORTION_WEIGHT * (distortion(table, camera) * edge_weights).mean()
    normal_loss = NORMAL_WEIGHT * normal_error(table, camera).mean()
    return distortion_loss + normal_loss


def _edge_strengths(photo: Tensor) -> Tensor:
    """(height, width): each pixel's largest difference in brightness from its four neighbours, in a photo in 0..1."""
    to_above = pad(photo.diff(dim=1).mean(0).abs(), (0, 0, 1, 0))  # with a first row of zeros
    to_left = pad(photo.diff(dim=2).mean(0).abs(), (1, 0))  # with a first column of zeros
    to_below = to_above.roll(-1, 0)
    to_right = to_left.roll(-1, 1)
    return torch.stack([to_above, to_left, to_below, to_right]).amax(0)


def distortion(table: Tensor, camera: Camera) -> Tensor:
    """(height, width): the variance of the Gaussians' normalised depths along each ray, under the blending weights.

    Gradients reach the depths only, and not the weights.
    """
    depth_row = upload_like(camera.cam_from_world[2], table)
    forward, depth_of_origin = depth_row[:3], depth_row[3]
    depths = (forward @ table[MEANS] + depth_of_origin).clamp(min=NEAR)
    # This is 1 minus the normalised depth. It has the same variance, and being small it loses less to rounding.
    nearness = NEAR * (FAR - depths.clamp(max=FAR)) / ((FAR - NEAR) * depths)
    channels = torch.stack([nearness, nearness**2, nearness.detach()])  # a render needs three; the last is unused
    picture = render_values(table.detach(), camera, channels)
    mean, mean_square = picture.colour[:2] / picture.alpha.detach().clamp(min=MIN_ALPHA)
    return mean_square - mean**2


def normals(table: Tensor, camera: Camera) -> Tensor:
    """Unit normals (3, N), along the world's axes: minus each Gaussian's inverse covariance times its viewing ray."""
    wxyz = normalize(table[WXYZS], dim=0)
    log_scales = table[LOG_SCALES]
    inverse_wxyz = torch.cat([-wxyz[:1], wxyz[1:]])  # minus the conjugate, which rotates as the conjugate does
    rays = table[MEANS] - upload_like(camera.centre, table)[:, None]
    rays_along_axes = rotate_vectors(inverse_wxyz, rays)
    inverse_variances = (2 * (log_scales.amin(0) - log_scales)).exp()  # over the largest, so that none overflows
    return -normalize(rotate_vectors(wxyz, rays_along_axes * inverse_variances), dim=0)


def normal_error(table: Tensor, camera: Camera) -> Tensor:
    """1 minus the cosine between the blended normal and the normal of the rendered depth map, times alpha.

    The result is (height - 2, width - 2), since central differences leave out the outermost pixels.
    """
    normals_as_colours = (normals(table, camera) + 1) / 2  # in 0..1, since rendered values may not be negative
    picture = render_values(table, camera, normals_as_colours, with_depth=True)
    # (3, height, width): each pixel's surface point, from the camera's centre along the world's axes.
    points = _pixel_rays(camera, table.device) * picture.depth / picture.alpha.clamp(min=MIN_ALPHA)
    down = points[:, 2:, 1:-1] - points[:, :-2, 1:-1]
    right = points[:, 1:-1, 2:] - points[:, 1:-1, :-2]
    blended_normals = (2 * picture.colour - picture.alpha)[:, 1:-1, 1:-1]  # undoes (n + 1) / 2; weights sum to alpha
    depth_normals = torch.linalg.cross(down, right, dim=0)
    lengths = (blended_normals.square().sum(0) * depth_normals.square().sum(0) + LENGTH_EPSILON).sqrt()
    cosines = (blended_normals * depth_normals).sum(0) / lengths
    return (1 - cosines) * picture.alpha.detach()[1:-1, 1:-1]


def _pixel_rays(camera: Camera, device: torch.device) -> Tensor:
    """(3, height, width) float32: `camera.rays` of every pixel. They are made on the device from three corners."""
    corners = np.array([[0, 0], [camera.width, 0], [0, camera.height]])
    top_left, top_right, bottom_left = upload(camera.rays(corners), device)
    x = (torch.arange(camera.width, dtype=torch.float64, device=device) + 0.5) / camera.width
    y = (torch.arange(camera.height, dtype=torch.float64, device=device) + 0.5) / camera.height
    top_row = top_left + x[:, None] * (top_right - top_left)
    rays = top_row + y[:, None, None] * (bottom_left - top_left)
    return rays.float().permute(2, 0, 1)
