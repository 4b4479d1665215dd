"""The Gaussians that training starts from: one for each point of the cloud."""

import numpy as np

from sparsesplat.geometry.cloud import BACKDROP, FILLED, Cloud
from sparsesplat.geometry.gaussians import make_table

# A spacing is the side of the patch of surface that a point of the cloud stands for.
# The backdrop continues the scene past the photos' borders. A filled point's depth is from the surfaces around it.
OPACITY = 0.45
SCALE_IN_SPACINGS = 0.55
BACKDROP_OPACITY = 0.8
BACKDROP_SCALE_IN_SPACINGS = 0.7
FILLED_DEPTH_UNCERTAINTY = 0.03  # a filled point's extra scale along its ray, over its distance from the camera

MORTON_BITS = 10  # for each axis


def morton_order(points: np.ndarray) -> np.ndarray:
    """Indices that put `points` (N, 3) along a Z-order curve, so that a camera sees long runs of them or none.

    The curve goes through the coordinates' ranks, so that a far background does not crowd the rest into a few cells.
    """
    ranks = points.argsort(axis=0).argsort(axis=0)
    cells = (ranks << MORTON_BITS) // len(points)
    codes = np.zeros(len(points), np.int64)
    for bit in range(MORTON_BITS):
        for axis in range(3):
            codes |= (cells[:, axis] >> bit & 1) << (3 * bit + axis)
    return codes.argsort(kind="stable")


def first_table(cloud: Cloud, sh_degree: int) -> np.ndarray:
    """A table with a Gaussian for each point. They are round, but those of filled points are longer along the ray."""
    is_backdrop = cloud.kinds == BACKDROP
    distances = np.linalg.norm(cloud.rays, axis=1)
    widths = cloud.spacings * np.where(is_backdrop, BACKDROP_SCALE_IN_SPACINGS, SCALE_IN_SPACINGS)
    depth_uncertainties = np.where(cloud.kinds == FILLED, FILLED_DEPTH_UNCERTAINTY * distances, 0)
    scales = widths[:, None].repeat(3, 1)
    scales[:, 2] = np.hypot(widths, depth_uncertainties)
    opacities = np.where(is_backdrop, BACKDROP_OPACITY, OPACITY)
    wxyz = _rotations_from_z(cloud.rays, distances)
    return make_table(cloud.points, scales, wxyz, opacities, cloud.colours / 255, sh_degree)


def _rotations_from_z(rays: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Unit quaternions (N, 4) that lay the z axis along `rays` (N, 3), one way or the other.

    `lengths` (N,) are those of the rays. A zero ray gives the identity.
    """
    signs = np.where(rays[:, 2:] < 0, -1, 1)  # the formula below fails for a ray along -z
    x, y, z = (rays * signs).T
    # The shortest rotation from a unit vector u, here +z, to v is the quaternion (|v| + u . v, u x v), normalised.
    w = np.where(lengths > 0, lengths + z, 1)
    wxyz = np.column_stack([w, -y, x, np.zeros_like(x)])
    return wxyz / np.linalg.norm(wxyz, axis=1, keepdims=True)
