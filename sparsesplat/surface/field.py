"""GVKF's continuous opacity field. Along a ray, a Gaussian is a 1-D kernel that holds its peak once it is passed.

The chance that a ray has stopped by depth t is 1 - prod(1 - alpha K(t - peak)), which needs no sorting.
"""

import math
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import LANES, exp2, greater, lesser, load, ramp, some, spread, sqrt, store, where
from sparsesplat.compute.threads import share
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, WXYZS
from sparsesplat.raster.cpu import screen_boxes
from sparsesplat.raster.layout import DILATION, MIN_ALPHA, NEAR, RIGHT
from sparsesplat.raster.tiles import pair_up

TILE = LANES  # pixels along a side
MAX_ALPHA, OFFSET = 0.99, 0.15  # the authors' cap, and their shift of the zero level
HALF_LOG2_E = 0.5 * math.log2(math.e)
# A kernel's row: 9 numbers that whiten camera coordinates, the centre, the opacity, and the least depth it reaches.
CENTRE, OPACITY, FRONT = 9, 12, 13


class Field:
    """A splat as one camera sees it."""

    def __init__(self, table: np.ndarray, camera: Camera) -> None:
        boxes = screen_boxes(table, camera)
        drawn, self._camera = np.flatnonzero(boxes[RIGHT] > 0), camera
        table = table.take(drawn, 1)
        centres = table[MEANS].T @ camera.rotation.T + camera.cam_from_world[:3, 3]
        # The renderer's blur is part of what the photos were matched with.
        scales = np.sqrt(np.exp(2 * table[LOG_SCALES].T) + DILATION * (centres[:, 2:] / camera.fx) ** 2)
        turns = (
            Rotation.from_quat(table[WXYZS].T, scalar_first=True).as_matrix() if len(centres) else np.empty((0, 3, 3))
        )
        whiten = ((camera.rotation @ turns).mT / scales[..., None]).reshape(-1, 9)
        kernels = np.c_[whiten, centres, expit(table[LOGIT]), centres[:, 2] - 3.5 * scales.max(1)].astype(np.float32)
        order = np.argsort(kernels[:, FRONT])
        self._columns = -(-camera.width // TILE)
        pairs = pair_up(boxes.take(drawn[order], 1), camera.width, camera.height, TILE)
        self._lists = kernels.take(order, 0), pairs.tiles, pairs.owners

    def opacity(self, points: np.ndarray) -> np.ndarray:
        """(N,) along the ray from the camera to each of the points; NaN outside the frame."""
        camera, found = self._camera, np.full(len(points), np.nan, np.float32)
        pixels, depths = camera.project(points)
        inside = np.flatnonzero(camera.contains(pixels, depths - NEAR))
        tiles = (pixels[inside] // TILE).astype(np.int64) @ [1, self._columns]
        order = np.argsort(tiles)
        seen = np.zeros((4, len(inside) + LANES), np.float32)
        seen[:3, : len(inside)] = camera.rotation @ (points[inside[order]] - camera.centre).T
        share(_opacity, *self._lists, np.searchsorted(tiles[order], np.arange(len(self._lists[1]))), seen)
        found[inside[order]] = seen[3, : len(inside)]
        return found

    def median_depth(self) -> np.ndarray:
        """(height, width): the peak of the kernel at which the opacity passes a half; NaN where it never does."""
        camera = self._camera
        depth = np.empty((-(-camera.height // TILE) * TILE, self._columns * TILE), np.float32)
        share(_median, *self._lists, np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32), depth)
        return depth[: camera.height, : camera.width].copy()


def signed_distance(opacity: np.ndarray) -> np.ndarray:
    """Positive outside. It inverts a logistic curve, so it has no unit."""
    held = opacity.clip(1e-4, 1 - 1e-4)
    return np.log(1 / held - 1) - OFFSET


@inline
def _whitened(kernels: np.ndarray, i: int, x: Any, y: Any, z: Any) -> Any:
    k = kernels[i]
    return k[0] * x + k[1] * y + k[2] * z, k[3] * x + k[4] * y + k[5] * z, k[6] * x + k[7] * y + k[8] * z


@inline
def _meet(kernels: np.ndarray, i: int, x: Any, y: Any, z: Any, most: float) -> Any:
    """On the ray through (x, y, z): the kernel's peak, as a share of the way past that point but at most `most`, and
    the alpha there."""
    u, v, w = _whitened(kernels, i, x, y, z)
    a, b, c = _whitened(kernels, i, x - kernels[i, CENTRE], y - kernels[i, CENTRE + 1], z - kernels[i, CENTRE + 2])
    past = lesser(0 - (a * u + b * v + c * w) / (u * u + v * v + w * w), most)
    a, b, c = a + past * u, b + past * v, c + past * w
    alpha = exp2(greater((a * a + b * b + c * c) * -HALF_LOG2_E, -30)) * kernels[i, OPACITY]
    return past, where(alpha > MIN_ALPHA, lesser(alpha, MAX_ALPHA), 0)


@kernel
def _opacity(
    queue: np.ndarray,
    kernels: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    firsts: np.ndarray,
    seen: np.ndarray,
) -> None:
    """Fill row 3 of `seen`, whose other rows are points in the camera's axes, sorted by tile."""
    spare = np.empty(LANES, np.float32)
    for tile in tasks(queue, len(starts) - 1):
        for at in range(firsts[tile], firsts[tile + 1], LANES):
            x, y, z, light = load(seen, (0, at)), load(seen, (1, at)), load(seen, (2, at)), spread(1)
            for n in range(starts[tile], starts[tile + 1]):
                if not some((z > kernels[members[n], FRONT]) & (light > 1e-4)):
                    break
                light = greater(light * (1 - _meet(kernels, members[n], x, y, z, 0.0)[1]), 1e-9)
            store(spare, 0, 1 - light)
            for lane in range(min(LANES, firsts[tile + 1] - at)):
                seen[3, at + lane] = spare[lane]


@kernel
def _median(
    queue: np.ndarray, kernels: np.ndarray, starts: np.ndarray, members: np.ndarray, lens: np.ndarray, depth: np.ndarray
) -> None:
    met = np.empty((np.diff(starts).max(), 2, LANES), np.float32)
    for tile in tasks(queue, len(starts) - 1):
        row, column = divmod(tile, depth.shape[1] // TILE)
        for top in range(row * TILE, (row + 1) * TILE):
            x, y = (ramp() + (column * TILE + 0.5) - lens[2]) / lens[0], spread((top + 0.5 - lens[3]) / lens[1])
            count, light, low, high = 0, spread(1), spread(1e30), spread(0)
            for n in range(starts[tile], starts[tile + 1]):
                if not some(where(light > 0.5, 1e30, high) > kernels[members[n], FRONT]):
                    break
                z = spread(kernels[members[n], CENTRE + 2])
                past, alpha = _meet(kernels, members[n], x * z, y * z, z, 1e30)
                if some(alpha > 0):
                    peak = greater(z + past * z, NEAR)
                    store(met, (count, 0, 0), peak)
                    store(met, (count, 1, 0), 1 - alpha)
                    low = where(alpha > 0, lesser(peak, low), low)
                    high = where((alpha > 0) & (light > 0.5), greater(peak, high), high)
                    light, count = greater(light * (1 - alpha), 1e-9), count + 1
            for _ in range(16):
                middle, before = sqrt(low * high), spread(1)
                for n in range(count):
                    before = greater(before * where(load(met, (n, 0, 0)) > middle, 1, load(met, (n, 1, 0))), 1e-9)
                low, high = where(before > 0.5, middle, low), where(before > 0.5, high, middle)
            store(depth, (top, column * TILE), where(light > 0.5, np.nan, high))
