"""What one camera sees of the surface: its depth, its slope, and how far other points lie from it."""

from functools import cached_property

import numpy as np

from sparsesplat.compute.jit import kernel, tasks
from sparsesplat.compute.threads import share
from sparsesplat.geometry.camera import Camera

JUMP = 0.03  # of depth: neighbours further apart than this are on different surfaces
SPAN = 4096  # points to a task


class Sight:
    def __init__(self, camera: Camera, depth: np.ndarray) -> None:
        """`depth` (height, width) is float32, and NaN where there is no surface."""
        self.camera, self.depth = camera, depth

    def normals(self, step: int = 2) -> np.ndarray:
        """(height, width, 3) in the camera's axes, facing it. Each slope is taken on the side with no jump."""
        at_origin = self.camera.placed(np.eye(3), np.zeros(3))
        points = at_origin.unproject(at_origin.pixel_grid(), self.depth).astype(np.float32)
        tangents = []
        for axis in (0, 1):
            around = np.pad(points, [(step * (axis == n),) * 2 for n in range(3)], constant_values=np.nan)
            count = points.shape[axis]
            behind = points - around.take(range(count), axis)
            ahead = around.take(range(2 * step, 2 * step + count), axis) - points
            back, front = (np.nan_to_num(np.abs(side[..., 2:]), nan=np.inf) for side in (behind, ahead))
            even = np.maximum(back, front) < JUMP * points[..., 2:]
            tangents.append(np.where(even, behind + ahead, np.where(back < front, behind, ahead)))
        normals = np.cross(tangents[0], tangents[1])
        return normals / np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-30)

    @cached_property
    def _facing(self) -> np.ndarray:
        """How far along the normal a step of 1 in depth goes."""
        rays = self.camera.rays(self.camera.pixel_grid()) @ self.camera.rotation.T
        return np.nan_to_num(np.abs(np.sum(self.normals() * rays, 2)), nan=1).clip(0.15).astype(np.float32)

    def gaps(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For points (N, 3): how far each lies in front of the surface, and how squarely the camera faces it there.

        The gap is NaN outside the frame, and infinite where the camera sees nothing.
        """
        found = np.empty((2, len(points)), np.float32)
        projection = self.camera.matrix @ self.camera.cam_from_world[:3]
        share(_gaps, np.ascontiguousarray(points, np.float32), projection, self.depth, self._facing, found)
        return found[0], found[1]


@kernel
def _gaps(
    queue: np.ndarray, points: np.ndarray, m: np.ndarray, depth: np.ndarray, facing: np.ndarray, found: np.ndarray
) -> None:
    height, width = depth.shape
    for task in tasks(queue, -(-len(points) // SPAN)):
        for i in range(task * SPAN, min((task + 1) * SPAN, len(points))):
            a, b, c = points[i, 0], points[i, 1], points[i, 2]
            z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3]
            x = (m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3]) / z
            y = (m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3]) / z
            if not (z > 0 and 0 <= x < width and 0 <= y < height):
                found[0, i], found[1, i] = np.nan, 0
                continue
            own = depth[int(y), int(x)]
            left = min(max(int(x - 0.5), 0), width - 2)
            top = min(max(int(y - 0.5), 0), height - 2)
            right, down = x - 0.5 - left, y - 0.5 - top
            p, q, r, s = depth[top, left], depth[top, left + 1], depth[top + 1, left], depth[top + 1, left + 1]
            if abs(p - s) + abs(q - r) < 2 * JUMP * own:
                own = (p + (q - p) * right) * (1 - down) + (r + (s - r) * right) * down
            found[1, i] = facing[int(y), int(x)]
            found[0, i] = np.inf if np.isnan(own) else (own - z) * found[1, i]
