"""Depth maps, and what one says about points that come from another."""

from dataclasses import dataclass

import cv2
import numpy as np

from sparsesplat.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class DepthMap:
    camera: Camera  # at the map's own size
    planes: np.ndarray  # (height, width, 3) float32: inverse depth, and its slopes along x and y
    trusted: np.ndarray  # (height, width) bool

    @property
    def inverse(self) -> np.ndarray:
        return self.planes[..., 0]

    def sample(self, picture: np.ndarray) -> np.ndarray:
        """A picture from the same camera, at this map's size."""
        return cv2.resize(picture, (self.camera.width, self.camera.height), interpolation=cv2.INTER_AREA)

    def points(self) -> np.ndarray:
        return self.camera.unproject(self.camera.pixel_grid(), 1 / self.inverse)

    def look_up(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For world points (..., 3): how far each lies behind this map's surface, as a share of its depth (NaN outside
        the frame); the flat index of its cell; and its depth."""
        pixels, depths = self.camera.project(points)
        inside = self.camera.contains(pixels, depths)
        x, y = np.where(inside, pixels[..., 0], 0), np.where(inside, pixels[..., 1], 0)
        column, row = x.astype(np.intp), y.astype(np.intp)
        at = row * self.camera.width + column
        plane = self.planes.reshape(-1, 3).take(at, 0)
        inverse = plane[..., 0] + plane[..., 1] * (x - column - 0.5) + plane[..., 2] * (y - row - 0.5)
        return np.where(inside, inverse * depths - 1, np.nan), at, depths


def mapping(source: Camera, reference: Camera) -> np.ndarray:
    """(3, 4): the reference's (x, y, 1, inverse depth) to homogeneous pixels of the source."""
    relative = source.cam_from_world @ np.linalg.inv(reference.cam_from_world)
    return source.matrix @ np.c_[relative[:3, :3] @ np.linalg.inv(reference.matrix), relative[:3, 3]]


def parallax(reference: Camera, source: Camera) -> float:
    """About how many of the reference's pixels a point moves between the two, per unit of inverse depth."""
    return reference.fx * float(np.linalg.norm(reference.centre - source.centre))
