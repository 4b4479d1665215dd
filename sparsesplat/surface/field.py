"""The continuous opacity field of GVKF (Song, Cheng and Wang, NeurIPS 2024), and the median depth that follows from it.

Along a ray, a 3D Gaussian is a 1D Gaussian with some peak position and peak alpha. GVKF holds that curve at its peak
once the ray has passed it. The opacity at a point, which is the chance that the ray has stopped by then, is

    1 - product over the Gaussians of (1 - alpha at that point),

and the product is the transmittance. It does not depend on the Gaussians' order.

The maths is done in each Gaussian's whitened coordinates, in which it is round and has a standard deviation of 1.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import (
    LANES,
    Lanes,
    any_lane,
    broadcast,
    exp2,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    vectors_of,
    where,
)
from sparsesplat.compute.threads import run_on_threads
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, WXYZS
from sparsesplat.raster.cpu import screen_boxes
from sparsesplat.raster.layout import DILATION, MIN_ALPHA, NEAR, RIGHT
from sparsesplat.raster.tiles import sort_into_tiles

MAX_ALPHA = 0.99  # as in the authors' code
ZERO_LEVEL_SHIFT = 0.15  # as in the authors' code: it puts the surface at an opacity of 0.463, and not 0.5
OPACITY_MARGIN = 1e-4  # from 0 and 1, which keeps the signed distance finite
EXTENT_SIGMAS = 3.5  # beyond this, even an opaque Gaussian's alpha is below MIN_ALPHA
MEDIAN_TRANSMITTANCE = 0.5
BISECTIONS = 16  # of the log of the depth: a range of a factor of 10 narrows to 0.004%
OPAQUE_TRANSMITTANCE = 1e-4  # below this, a ray need not be followed further
MIN_TRANSMITTANCE = 1e-9  # keeps products away from denormal numbers, which are slow
MIN_EXPONENT = -30  # keeps the argument of exp2 in its range
HALF_LOG2_E = 0.5 * math.log2(math.e)  # exp(-x / 2) = exp2(-x * this)
FAR = 1e30  # beyond everything

TILE = 8  # pixels along a side
# Depth is found for two rows of a tile in one SIMD vector. That is faster even where it takes two registers.
ROWS_PER_VECTOR = 2
RAY_LANES = ROWS_PER_VECTOR * TILE
# `broadcast`, `lane_indices` and `load`, for vectors with a lane for each of those rays.
for_all_rays, ray_numbers, load_rays = vectors_of(RAY_LANES)

# The columns of `_Tiles.gaussians`.
WHITEN_U = 0  # the three rows of the matrix S^-1 R^T, from camera coordinates (x, y, z) to whitened ones (u, v, w)
WHITEN_V = 3
WHITEN_W = 6
MEAN_X, MEAN_Y, MEAN_Z = 9, 10, 11  # in camera coordinates
OPACITY = 12
FRONT = 13  # the least depth at which the Gaussian has any effect

FX, FY, CX, CY = range(4)  # the entries of `intrinsics`
X, Y, Z = range(3)  # the rows of points in camera coordinates


class _Tiles(NamedTuple):
    """The Gaussians that touch each tile of the picture. Tiles are numbered row by row."""

    gaussians: np.ndarray  # (N, 14) float32, in order of FRONT
    starts: np.ndarray  # (tiles + 1,): where each tile's run starts in `members`
    members: np.ndarray  # rows of `gaussians`, in order within each run


class OpacityField:
    """The opacity field of a table of Gaussians, along the rays of one camera. Both must be in the same frame."""

    def __init__(self, table: np.ndarray, camera: Camera) -> None:
        boxes = screen_boxes(table, camera)
        drawn = np.flatnonzero(boxes[RIGHT] > 0)  # a box that touches no pixel has its right edge at 0
        gaussians = _in_camera(table.take(drawn, 1), camera)
        front_to_back = np.argsort(gaussians[:, FRONT])
        pairs = sort_into_tiles(boxes.take(drawn[front_to_back], 1), camera.width, camera.height, TILE)
        self._tiles = _Tiles(gaussians.take(front_to_back, 0), pairs.tile_starts, pairs.pair_splats)
        self._tile_rows = math.ceil(camera.height / TILE)
        self._tile_columns = math.ceil(camera.width / TILE)
        self._camera = camera

    def opacity(self, points: np.ndarray) -> np.ndarray:
        """(N,) float32 in 0..1: the opacity between the camera and each point (N, 3); NaN if it is out of view."""
        camera = self._camera
        pixels, depths = camera.project(points)
        inside = np.flatnonzero(camera.contains(pixels, depths - NEAR))  # in the picture, and beyond the near plane
        tile_column, tile_row = (pixels[inside] // TILE).astype(np.int64).T
        tile_of_point = tile_row * self._tile_columns + tile_column
        by_tile = np.argsort(tile_of_point)
        point_starts = np.searchsorted(tile_of_point[by_tile], np.arange(len(self._tiles.starts)))  # (tiles + 1,)
        queried = inside[by_tile]

        in_camera = np.zeros((3, len(queried) + LANES), np.float32)  # padded, since whole vectors are loaded
        in_camera[:, : len(queried)] = camera.rotation @ (points[queried] - camera.centre).T
        queried_opacities = np.empty(len(queried), np.float32)
        run_on_threads(_opacities, *self._tiles, point_starts, in_camera, queried_opacities)

        opacities = np.full(len(points), np.nan, np.float32)
        opacities[queried] = queried_opacities
        return opacities

    def median_depth(self) -> np.ndarray:
        """(height, width) float32: the depth of the peak at which a ray's opacity passes a half; NaN if it never does.

        Unlike a blended depth, this never floats between a foreground and a background.
        """
        camera = self._camera
        intrinsics = np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32)
        tiled = np.empty((self._tile_rows, self._tile_columns, TILE, TILE), np.float32)
        run_on_threads(_median_depths, *self._tiles, intrinsics, tiled)
        depth = tiled.swapaxes(1, 2).reshape(self._tile_rows * TILE, self._tile_columns * TILE)
        return depth[: camera.height, : camera.width].copy()


def signed_distance(opacity: np.ndarray) -> np.ndarray:
    """GVKF's signed distance, which is positive outside. It inverts a logistic curve, so it has no unit of length."""
    clipped = opacity.clip(OPACITY_MARGIN, 1 - OPACITY_MARGIN)
    return np.log(1 / clipped - 1) - ZERO_LEVEL_SHIFT


def _in_camera(table: np.ndarray, camera: Camera) -> np.ndarray:
    """(N, 14) float32: a row for each Gaussian of a table, with the columns WHITEN_U to FRONT."""
    if not table.shape[1]:
        return np.empty((0, FRONT + 1), np.float32)
    means = table[MEANS].T @ camera.rotation.T + camera.translation
    depths = means[:, Z]
    # The rasteriser blurs every Gaussian a little, and training matched the photos with that blur.
    pixel_sizes = depths[:, None] / camera.fx  # a pixel's side at each depth; DILATION is a variance in pixels²
    scales = np.sqrt(np.exp(2 * table[LOG_SCALES].T) + DILATION * pixel_sizes**2)
    cam_from_gaussian = camera.rotation @ Rotation.from_quat(table[WXYZS].T, scalar_first=True).as_matrix()
    whitening = cam_from_gaussian.mT / scales[..., None]
    fronts = depths - EXTENT_SIGMAS * scales.max(1)
    return np.c_[whitening.reshape(-1, 9), means, expit(table[LOGIT]), fronts].astype(np.float32)


@inline
def _whitened(gaussians: np.ndarray, i: int, x: Lanes, y: Lanes, z: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Vectors in the camera's axes, taken to the whitened axes of Gaussian `i`."""
    row = gaussians[i]
    u = row[WHITEN_U + X] * x + row[WHITEN_U + Y] * y + row[WHITEN_U + Z] * z
    v = row[WHITEN_V + X] * x + row[WHITEN_V + Y] * y + row[WHITEN_V + Z] * z
    w = row[WHITEN_W + X] * x + row[WHITEN_W + Y] * y + row[WHITEN_W + Z] * z
    return u, v, w


@inline
def _peak(gaussians: np.ndarray, i: int, x: Lanes, y: Lanes, z: Lanes, max_t: float) -> tuple[Lanes, Lanes]:
    """Where Gaussian `i` is densest on the ray (1 + t) * (x, y, z), among all t up to `max_t`: that t, and the alpha.

    The points (x, y, z) are in camera coordinates. Measuring t from them, and not from the camera, keeps float32
    precise for small Gaussians.
    """
    ray_u, ray_v, ray_w = _whitened(gaussians, i, x, y, z)
    u, v, w = _whitened(gaussians, i, x - gaussians[i, MEAN_X], y - gaussians[i, MEAN_Y], z - gaussians[i, MEAN_Z])
    closest_t = 0 - (u * ray_u + v * ray_v + w * ray_w) / (ray_u * ray_u + ray_v * ray_v + ray_w * ray_w)
    t = minimum(closest_t, max_t)
    u, v, w = u + t * ray_u, v + t * ray_v, w + t * ray_w
    squared_sigmas = u * u + v * v + w * w
    alpha = exp2(maximum(squared_sigmas * -HALF_LOG2_E, MIN_EXPONENT)) * gaussians[i, OPACITY]
    return t, where(alpha > MIN_ALPHA, minimum(alpha, MAX_ALPHA), 0)


@inline
def _transmittance(gaussians: np.ndarray, members: np.ndarray, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """From the camera to points in camera coordinates, through the `members` of their tile."""
    transmittance = broadcast(1)
    for i in members:
        if not any_lane((z > gaussians[i, FRONT]) & (transmittance > OPAQUE_TRANSMITTANCE)):
            break
        _, alpha = _peak(gaussians, i, x, y, z, 0.0)  # a peak beyond the point has not been reached yet
        transmittance = maximum(transmittance * (1 - alpha), MIN_TRANSMITTANCE)
    return transmittance


@kernel
def _opacities(
    queue: np.ndarray,
    gaussians: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    point_starts: np.ndarray,
    points: np.ndarray,
    opacities: np.ndarray,
) -> None:
    """Fill `opacities` (N,) at `points` (3, N + LANES), which are in camera coordinates and sorted by tile.

    `point_starts` (tiles + 1,) says where each tile's points start. The arrays before it are those of `_Tiles`.
    """
    buffer = np.empty(LANES, np.float32)
    for tile in tasks(queue, len(starts) - 1):
        tile_members = members[starts[tile] : starts[tile + 1]]
        end = point_starts[tile + 1]
        for first in range(point_starts[tile], end, LANES):
            x, y, z = load(points, (X, first)), load(points, (Y, first)), load(points, (Z, first))
            store(buffer, 0, 1 - _transmittance(gaussians, tile_members, x, y, z))
            for lane in range(min(LANES, end - first)):  # the other lanes hold points of the next tile
                opacities[first + lane] = buffer[lane]


@inline
def _pixel_rays(intrinsics: np.ndarray, left: int, top: int) -> tuple[Lanes, Lanes]:
    """The x and y, at depth 1, of the rays through two rows of TILE pixels from the pixel (left, top)."""
    in_first_row = ray_numbers() < TILE
    columns = where(in_first_row, ray_numbers(), ray_numbers() - TILE)
    x = (columns + (left + 0.5) - intrinsics[CX]) / intrinsics[FX]
    first_y = (top + 0.5 - intrinsics[CY]) / intrinsics[FY]
    second_y = (top + 1.5 - intrinsics[CY]) / intrinsics[FY]
    return x, where(in_first_row, first_y, second_y)


@inline
def _median_depth(
    gaussians: np.ndarray,
    members: np.ndarray,
    x: Lanes,
    y: Lanes,
    peak_depths: np.ndarray,
    peak_transmittances: np.ndarray,
) -> Lanes:
    """The median depth of the rays (x, y, 1), through the `members` of their tile.

    Each ray meets the peaks in its own order. To avoid sorting, they are collected as they come, and the depth is
    then found by bisection. The scratch arrays (members, RAY_LANES) take each peak's depth and its 1 - alpha.
    """
    count = 0
    transmittance = for_all_rays(1)
    near = for_all_rays(FAR)  # the median lies between these two
    far = for_all_rays(0)
    for i in members:
        is_clear = transmittance > MEDIAN_TRANSMITTANCE  # the peaks so far do not make the ray half opaque
        if not any_lane(where(is_clear, FAR, far) > gaussians[i, FRONT]):
            break  # every median is in front of all the remaining Gaussians
        z = for_all_rays(gaussians[i, MEAN_Z])
        t, alpha = _peak(gaussians, i, x * z, y * z, z, FAR)
        is_hit = alpha > 0
        if any_lane(is_hit):
            peak_depth = maximum(z + t * z, NEAR)
            store(peak_depths, (count, 0), peak_depth)
            store(peak_transmittances, (count, 0), 1 - alpha)
            count += 1
            near = where(is_hit, minimum(peak_depth, near), near)
            # Once a ray is half opaque, further peaks can only bring its median nearer.
            far = where(is_hit & is_clear, maximum(peak_depth, far), far)
            transmittance = maximum(transmittance * (1 - alpha), MIN_TRANSMITTANCE)
    return where(
        transmittance > MEDIAN_TRANSMITTANCE, np.nan, _bisect(peak_depths, peak_transmittances, count, near, far)
    )


@inline
def _bisect(peak_depths: np.ndarray, peak_transmittances: np.ndarray, count: int, near: Lanes, far: Lanes) -> Lanes:
    """The depth, between `near` and `far`, at which the first `count` peaks bring the transmittance to a half."""
    for _ in range(BISECTIONS):
        middle = sqrt(near * far)
        transmittance = for_all_rays(1)
        for n in range(count):
            factor = where(load_rays(peak_depths, (n, 0)) > middle, 1, load_rays(peak_transmittances, (n, 0)))
            transmittance = maximum(transmittance * factor, MIN_TRANSMITTANCE)
        is_clear = transmittance > MEDIAN_TRANSMITTANCE
        near = where(is_clear, middle, near)
        far = where(is_clear, far, middle)
    return far


@kernel
def _median_depths(
    queue: np.ndarray,
    gaussians: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    intrinsics: np.ndarray,
    depths: np.ndarray,
) -> None:
    """Fill `depths` (tile rows, tile columns, TILE, TILE). The three arrays after `queue` are those of `_Tiles`."""
    most_members = np.diff(starts).max()
    peak_depths = np.empty((most_members, RAY_LANES), np.float32)
    peak_transmittances = np.empty((most_members, RAY_LANES), np.float32)
    for tile in tasks(queue, len(starts) - 1):
        tile_row, tile_column = divmod(tile, depths.shape[1])
        tile_members = members[starts[tile] : starts[tile + 1]]
        for row in range(0, TILE, ROWS_PER_VECTOR):
            x, y = _pixel_rays(intrinsics, tile_column * TILE, tile_row * TILE + row)
            depth = _median_depth(gaussians, tile_members, x, y, peak_depths, peak_transmittances)
            store(depths, (tile_row, tile_column, row, 0), depth)
