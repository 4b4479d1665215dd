"""Finds the ground as one plane, so that it can be continued where stereo measures nothing.

Ground at a grazing angle looks very different from one photo to the next, and often only a strip of it is matched.
A cell is one pixel of a depth map.
"""

from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.geometry.camera import Camera
from sparsesplat.stereo.maps import DepthMap

SAMPLES = 12_000  # of the trusted cells, to fit the plane to
LOWEST_CELLS = 3  # RANSAC draws from this many of the lowest trusted cells in each column
TRIALS = 300  # in each of two rounds; the second draws from the points on the first's plane
MAX_TILT_DEGREES = 20  # of the plane from the level that the cameras suggest
# Heights are in widths of a point's cell. A wall then supports every plane that cuts it alike.
TOLERANCE_CELLS = 1.5  # a point this near the ground is on it
CLEAR_CELLS = 3  # and one this far is clearly above it, or buried
BURIED_COST = 1  # against 1 for a point on the ground
MIN_SUPPORT = 0.002  # the points on the ground less that cost, as a fraction of all
MAX_DEPTH_FACTOR = 2  # times a view's median depth; beyond, a hole is more likely to be trees than ground
STANDING_RADIUS_CELLS = 4  # a hole this near something that stands on the ground may be part of it


class Ground(NamedTuple):
    """The plane of the world points p with `up` . p = `level`."""

    up: np.ndarray  # (3,) a unit vector
    level: float

    def heights(self, points: np.ndarray) -> np.ndarray:
        """(...): how far world points (..., 3) are above the plane."""
        return points @ self.up - self.level

    def heights_cells(self, depth: DepthMap) -> np.ndarray:
        """(height, width): how far each cell of a map is above the plane, in its own widths."""
        return self.heights(depth.points()) * depth.inverse_depth * depth.camera.fx

    def inverse_depths(self, camera: Camera, pixels: np.ndarray) -> np.ndarray:
        """(...): where the rays through pixel coordinates (..., 2) meet the plane; negative above the horizon."""
        return -camera.rays(pixels) @ self.up / self.heights(camera.centre)


def find_ground(maps: list[DepthMap], up: np.ndarray, rng: np.random.Generator) -> Ground | None:
    """The plane under all the cameras that has many trusted cells on it and few beneath, by RANSAC, if there is one."""
    points, cell_widths, is_lowest = _samples(maps, rng)
    if is_lowest.sum() < 3:
        return None
    centres = np.array([depth.camera.centre for depth in maps])
    best = None
    best_support = MIN_SUPPORT
    pool = points[is_lowest]
    for _ in range(2):
        for corners in rng.choice(pool, (TRIALS, 3)):
            ground = _plane_through(corners, up)
            is_level = ground.up @ up > np.cos(np.radians(MAX_TILT_DEGREES))
            if not is_level or ground.heights(centres).min() <= 0:
                continue
            support = _support(ground.heights(points) / cell_widths)
            if support > best_support:
                best = ground
                best_support = support
        if best is None:
            return None
        pool = points[np.abs(best.heights(points)) < CLEAR_CELLS * cell_widths]
    return best


def _support(heights_cells: np.ndarray) -> float:
    """How well points at these heights (N,) above a plane agree that it is the ground. It is at most 1."""
    closeness = np.maximum(1 - np.abs(heights_cells) / TOLERANCE_CELLS, 0)
    return float(np.mean(closeness - BURIED_COST * (heights_cells < -CLEAR_CELLS)))


def _samples(maps: list[DepthMap], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """About SAMPLES trusted points (N, 3), their cells' widths (N,), and which are the lowest in their columns (N,)."""
    points, cell_widths, is_lowest = [], [], []
    for depth in maps:
        cells = rng.permutation(np.flatnonzero(depth.trusted))[: SAMPLES // len(maps)]
        trusted_below = np.cumsum(depth.trusted[::-1], axis=0)[::-1]
        points.append(depth.points().reshape(-1, 3)[cells])
        cell_widths.append(1 / (depth.inverse_depth.take(cells) * depth.camera.fx))
        is_lowest.append(trusted_below.take(cells) <= LOWEST_CELLS)
    return np.concatenate(points), np.concatenate(cell_widths), np.concatenate(is_lowest)


def _plane_through(points: np.ndarray, up: np.ndarray) -> Ground:
    """The least-squares plane through points (N, 3), with its normal on the side of `up`."""
    mean = points.mean(axis=0)
    _, _, (_, _, normal) = np.linalg.svd(points - mean, full_matrices=False)
    normal = normal * np.copysign(1, normal @ up)
    return Ground(normal, float(normal @ mean))


def open_ground(ground: Ground, filled: DepthMap) -> np.ndarray:
    """(height, width) bool: the guessed cells that are beneath the ground, or over it and far from all that stands."""
    camera = filled.camera
    on_ground = ground.inverse_depths(camera, camera.pixel_grid())
    heights_cells = ground.heights_cells(filled)
    is_standing = filled.trusted & (heights_cells > CLEAR_CELLS)
    distances = cv2.distanceTransform((~is_standing).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
    is_near = on_ground > np.median(filled.inverse_depth) / MAX_DEPTH_FACTOR
    return ~filled.trusted & ((heights_cells < 0) | (is_near & (distances > STANDING_RADIUS_CELLS)))
