"""The surface as one camera sees it: a depth map, its normals, and the signed distances of other points from it."""

from functools import cached_property

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.threads import run_on_threads
from sparsesplat.geometry.camera import Camera

DEPTH_JUMP = 0.03  # as a fraction of depth: neighbours further apart than this are on different surfaces
NORMAL_STEP_PIXELS = 2  # to the neighbours that give a normal
MIN_FACING = 0.15  # about the cosine between a ray and the normal, which at grazing angles is too noisy to believe
TINY_LENGTH = 1e-30  # avoids dividing by zero
POINTS_PER_TASK = 4096


class SurfaceDepth:
    """A camera and its depth map: (height, width) float32 along the optical axis, and NaN where there is no surface."""

    def __init__(self, camera: Camera, depth: np.ndarray) -> None:
        self.camera = camera
        self.depth = depth

    def points(self) -> np.ndarray:
        """(height, width, 3): the point that each pixel shows, in the frame that the camera is in; NaN if none."""
        return self.camera.unproject(self.camera.pixel_grid(), self.depth)

    def normals(self) -> np.ndarray:
        """(height, width, 3): unit normals in the camera's axes, pointing towards it; NaN where there is no surface."""
        at_origin = self.camera.with_pose(np.eye(3), np.zeros(3))
        points = at_origin.unproject(at_origin.pixel_grid(), self.depth).astype(np.float32)
        downwards = _tangents(points)
        rightwards = _tangents(points.swapaxes(0, 1)).swapaxes(0, 1)
        normals = np.cross(downwards, rightwards)
        return normals / np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), TINY_LENGTH)

    @cached_property
    def _facing(self) -> np.ndarray:
        """(height, width) float32: how far along the normal a pixel's ray moves for each unit of depth."""
        rays_in_camera = self.camera.rays(self.camera.pixel_grid()) @ self.camera.rotation.T
        facing = np.abs(np.sum(self.normals() * rays_in_camera, 2))
        return np.nan_to_num(facing, nan=1).clip(min=MIN_FACING).astype(np.float32)

    def signed_distances(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The signed distances of points (N, 3) from the surface, and the surface's facing there. Both are (N,).

        A distance is measured to the tangent plane at the pixel that the point projects to. It is positive in front
        of the surface, infinite where that pixel shows no surface, and NaN outside the picture.

        The facing is about the cosine between that pixel's ray and its normal, and 0 outside the picture.
        """
        points = np.ascontiguousarray(points, np.float32)
        distances = np.empty(len(points), np.float32)
        facings = np.empty(len(points), np.float32)
        run_on_threads(_signed_distances, points, self.camera.projection, self.depth, self._facing, distances, facings)
        return distances, facings


def _tangents(points: np.ndarray) -> np.ndarray:
    """Tangents, of any length, along the first axis of a map of points (rows, columns, 3) in camera coordinates.

    They are central differences, except beside a jump in depth, where only the side with the smaller step counts.
    """
    step = NORMAL_STEP_PIXELS
    differences = points[step:] - points[:-step]
    backward = np.full_like(points, np.nan)
    backward[step:] = differences
    forward = np.full_like(points, np.nan)
    forward[:-step] = differences
    # A jump is the size of the step in depth, (rows, columns, 1).
    backward_jump = np.fmin(np.abs(backward[..., 2:]), np.inf)  # NaN becomes infinite
    forward_jump = np.fmin(np.abs(forward[..., 2:]), np.inf)
    is_smooth = np.maximum(backward_jump, forward_jump) < DEPTH_JUMP * points[..., 2:]
    one_sided = np.where(backward_jump < forward_jump, backward, forward)
    return np.where(is_smooth, backward + forward, one_sided)


@inline
def _row_times_point(matrix: np.ndarray, row: int, x: float, y: float, z: float) -> float:
    """One row of a (3, 4) matrix times (x, y, z, 1)."""
    return matrix[row, 0] * x + matrix[row, 1] * y + matrix[row, 2] * z + matrix[row, 3]


@inline
def _depth_at(depth: np.ndarray, x: float, y: float) -> float:
    """The depth at pixel coordinates inside the map: bilinear on a smooth surface, and else the nearest pixel's."""
    height, width = depth.shape
    nearest = depth[int(y), int(x)]
    left = min(max(int(x - 0.5), 0), width - 2)
    top = min(max(int(y - 0.5), 0), height - 2)
    top_left, top_right = depth[top, left], depth[top, left + 1]
    bottom_left, bottom_right = depth[top + 1, left], depth[top + 1, left + 1]
    diagonal_steps = abs(top_left - bottom_right) + abs(top_right - bottom_left)
    if diagonal_steps < 2 * DEPTH_JUMP * nearest:  # false if any of the depths is NaN
        right_weight = x - 0.5 - left
        bottom_weight = y - 0.5 - top
        upper = top_left + (top_right - top_left) * right_weight
        lower = bottom_left + (bottom_right - bottom_left) * right_weight
        return upper * (1 - bottom_weight) + lower * bottom_weight
    return nearest


@kernel
def _signed_distances(
    queue: np.ndarray,
    points: np.ndarray,
    projection: np.ndarray,
    depth_map: np.ndarray,
    facing_map: np.ndarray,
    distances: np.ndarray,
    facings: np.ndarray,
) -> None:
    """Fill `distances` and `facings` (N,) for `points` (N, 3). `projection` (3, 4) is that of the maps' camera."""
    height, width = depth_map.shape
    task_count = (len(points) + POINTS_PER_TASK - 1) // POINTS_PER_TASK
    for task in tasks(queue, task_count):
        for i in range(task * POINTS_PER_TASK, min((task + 1) * POINTS_PER_TASK, len(points))):
            point = points[i, 0], points[i, 1], points[i, 2]
            depth = _row_times_point(projection, 2, *point)
            x = _row_times_point(projection, 0, *point) / depth
            y = _row_times_point(projection, 1, *point) / depth
            if depth > 0 and 0 <= x < width and 0 <= y < height:
                surface_depth = _depth_at(depth_map, x, y)
                facings[i] = facing_map[int(y), int(x)]
                distances[i] = np.inf if np.isnan(surface_depth) else (surface_depth - depth) * facings[i]
            else:
                facings[i] = 0
                distances[i] = np.nan
