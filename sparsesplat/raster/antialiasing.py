"""Drawing scenes that were trained with Mip-Splatting's screen-space filter (Yu et al. 2024, equation 10)."""

import torch
from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, WXYZS, rotate_vectors
from sparsesplat.raster.layout import DILATION, NEAR


def compensated(table: Tensor, camera: Camera) -> Tensor:
    """A copy of the table of Gaussians that, drawn as usual in this camera, looks as in gsplat's "antialiased" mode.

    The rasteriser adds DILATION to the diagonal of each splat's covariance, which enlarges it. Here each opacity is
    lowered by the ratio of the two areas, sqrt(determinant / dilated determinant), so that its integral stays the same.
    """
    extents_x, extents_y = _screen_extents(table, camera)
    # The covariance is the matrix of the two extents' dot products. Its determinant follows by Lagrange's identity.
    determinant = torch.linalg.cross(extents_x, extents_y, dim=0).square().sum(0)
    trace = (extents_x.square() + extents_y.square()).sum(0)
    dilated_determinant = determinant + DILATION * (trace + DILATION)  # det(C + d I) = det C + d trace C + d²
    compensation = (determinant / dilated_determinant).nan_to_num(1).sqrt()

    table = table.clone()
    table[LOGIT] = torch.logit(table[LOGIT].sigmoid() * compensation, eps=1e-7)
    return table


def _screen_extents(table: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    """How many pixels each Gaussian's three scaled axes span along x, and along y. Each result is (3, N)."""
    cam_from_world = table.new_tensor(camera.cam_from_world)
    rotation = cam_from_world[:3, :3]
    translation = cam_from_world[:3, 3:]
    x, y, z = rotation @ table[MEANS] + translation  # each (N,), in the camera's frame
    z = z.clamp(min=NEAR)

    wxyz = torch.nn.functional.normalize(table[WXYZS], dim=0)
    basis = torch.eye(3, device=table.device)[:, :, None]
    # Each Gaussian's own three axes in the camera's frame, as (axis, xyz, N).
    unit_axes = torch.stack([rotation @ rotate_vectors(wxyz, vector) for vector in basis])
    axes = unit_axes * table[LOG_SCALES].exp()[:, None]
    axes_x, axes_y, axes_z = axes.unbind(1)

    # Through the Jacobian of the perspective projection at the centre.
    extents_x = camera.fx / z * (axes_x - x / z * axes_z)
    extents_y = camera.fy / z * (axes_y - y / z * axes_z)
    return extents_x, extents_y
