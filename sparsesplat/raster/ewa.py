"""The geometry of EWA splatting (Zwicker et al. 2001), as 3D Gaussian splatting uses it (Kerbl et al. 2023, section 4).

The perspective projection is replaced by its linear approximation at a Gaussian's centre, so that the Gaussian stays a
Gaussian on the screen. With that Jacobian J, the camera's rotation W, and the Gaussian's rotation R and scales S, the
covariance on the screen is (J W R S)(J W R S)ᵀ.

The forward and backward passes both take these steps. Each step works on WIDE Gaussians at once, one in each lane of a
SIMD vector (`Lanes`): those from `column` on in `gaussians`, a table as in `geometry/gaussians.py`. `camera` is packed
as in `raster/layout.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import WIDE, Lanes, exp2, maximum, minimum, vectors_of
from sparsesplat.geometry.gaussians import LOG_SCALE, MEAN, WXYZ
from sparsesplat.raster.algebra import Mat3, Vec3, broadcast3, cross, dot, load3, multiply, transform, weighted_sum
from sparsesplat.raster.layout import CX, CY, DILATION, FX, FY, HEIGHT, NEAR, ROTATION, TRANSLATION, WIDTH

load = vectors_of(WIDE).load

LOG2_E = math.log2(math.e)
MAX_EXPONENT = 60  # `exp` stays within 2 to the power of plus or minus this, so that its square fits a float32
SCREEN_MARGIN = 0.15  # gsplat's: the Jacobian stops changing this fraction of the picture's size outside it


class Projection(NamedTuple):
    """Where Gaussians' centres land, and the linear approximation of the projection there."""

    camera_rotation: Mat3  # W; its rows are the camera's right, down and forward axes in the world
    mean: Vec3  # the centre, in the world
    x: Lanes  # normalised image coordinates: the camera's x and y over the depth
    y: Lanes
    depth: Lanes  # along the optical axis
    inverse_depth: Lanes  # 1 / max(depth, NEAR)
    clamped_x: Lanes  # x and y, held within SCREEN_MARGIN of the picture
    clamped_y: Lanes
    jacobian_x: Vec3  # the rows of J W: pixels moved on the screen for each unit moved along the world's axes
    jacobian_y: Vec3


class Ellipsoid(NamedTuple):
    """Gaussians' shapes in the world."""

    axes: Mat3  # unit vectors as rows, which makes it the transpose of R
    scales: Vec3  # the standard deviation along each axis
    # The quaternion divided by its squared length, which the backward pass needs.
    scaled_w: Lanes
    scaled_xyz: Vec3


class Footprint(NamedTuple):
    """Gaussians' shapes on the screen."""

    extents_x: Vec3  # the rows of J W R S: how many pixels each of the three scaled axes spans along x, and along y
    extents_y: Vec3
    xx: Lanes  # the covariance in px², with DILATION added to its diagonal as a low-pass filter
    xy: Lanes
    yy: Lanes
    inverse_determinant: Lanes  # of that dilated covariance


@inline
def exp(x: Lanes) -> Lanes:
    """e**x, clamped so that it is never zero or infinite."""
    return exp2(minimum(maximum(x * LOG2_E, -MAX_EXPONENT), MAX_EXPONENT))


@inline
def project_centres(gaussians: np.ndarray, column: int, camera: np.ndarray) -> Projection:
    """Project the centres through the pinhole camera, and linearise the projection around them."""
    # The rows of the world-to-camera rotation, the same in every lane.
    right = broadcast3(camera, ROTATION)
    down = broadcast3(camera, ROTATION + 3)
    forward = broadcast3(camera, ROTATION + 6)
    mean = load3(gaussians, MEAN, column)
    depth = dot(forward, mean) + camera[TRANSLATION + 2]
    inverse_depth = 1 / maximum(depth, NEAR)
    x = (dot(right, mean) + camera[TRANSLATION]) * inverse_depth
    y = (dot(down, mean) + camera[TRANSLATION + 1]) * inverse_depth

    fx, fy = camera[FX], camera[FY]
    cx, cy = camera[CX], camera[CY]
    width, height = camera[WIDTH], camera[HEIGHT]
    # Far off the screen the linear approximation blows up, so the Jacobian is taken at the margin instead.
    clamped_x = minimum(maximum(x, (-SCREEN_MARGIN * width - cx) / fx), ((1 + SCREEN_MARGIN) * width - cx) / fx)
    clamped_y = minimum(maximum(y, (-SCREEN_MARGIN * height - cy) / fy), ((1 + SCREEN_MARGIN) * height - cy) / fy)
    jacobian_x = weighted_sum(fx * inverse_depth, right, -(fx * inverse_depth * clamped_x), forward)
    jacobian_y = weighted_sum(fy * inverse_depth, down, -(fy * inverse_depth * clamped_y), forward)
    rotation = (right, down, forward)
    return Projection(rotation, mean, x, y, depth, inverse_depth, clamped_x, clamped_y, jacobian_x, jacobian_y)


@inline
def load_ellipsoids(gaussians: np.ndarray, column: int) -> Ellipsoid:
    """Turn the stored quaternions, of any length, and log scales into axes and standard deviations."""
    w = load(gaussians, (WXYZ, column))
    x, y, z = load3(gaussians, WXYZ + 1, column)
    inverse_squared_length = 1 / (w * w + x * x + y * y + z * z)
    k = 2 * inverse_squared_length  # the usual formula's factor of 2, which also normalises the quaternion
    axes = (
        (1 - k * (y * y + z * z), k * (x * y + w * z), k * (x * z - w * y)),
        (k * (x * y - w * z), 1 - k * (x * x + z * z), k * (y * z + w * x)),
        (k * (x * z + w * y), k * (y * z - w * x), 1 - k * (x * x + y * y)),
    )
    log_scales = load3(gaussians, LOG_SCALE, column)
    scales = (exp(log_scales[0]), exp(log_scales[1]), exp(log_scales[2]))
    scaled_w = w * inverse_squared_length
    scaled_xyz = (x * inverse_squared_length, y * inverse_squared_length, z * inverse_squared_length)
    return Ellipsoid(axes, scales, scaled_w, scaled_xyz)


@inline
def project_ellipsoids(ellipsoid: Ellipsoid, projection: Projection) -> Footprint:
    """The covariance on the screen."""
    extents_x = multiply(transform(ellipsoid.axes, projection.jacobian_x), ellipsoid.scales)
    extents_y = multiply(transform(ellipsoid.axes, projection.jacobian_y), ellipsoid.scales)
    xx = dot(extents_x, extents_x)
    xy = dot(extents_x, extents_y)
    yy = dot(extents_y, extents_y)
    # By Lagrange's identity, xx yy - xy² is this vector's squared length. The difference itself would cancel to noise
    # for long, thin splats.
    area = cross(extents_x, extents_y)
    dilated_determinant = dot(area, area) + DILATION * (xx + yy + DILATION)
    return Footprint(extents_x, extents_y, xx + DILATION, xy, yy + DILATION, 1 / dilated_determinant)
