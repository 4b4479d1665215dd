"""The depth map that stereo makes, and the geometry that relates two views' maps."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.geometry.camera import Camera


class Lookup(NamedTuple):
    """Where some world points fall in a depth map. Each array has one value for each point."""

    behind: np.ndarray  # point's depth / surface's depth - 1: negative in front of the surface, NaN out of view
    cells: np.ndarray  # the flat index of the cell that the point falls in; 0 out of view
    depths: np.ndarray  # the point's depth along the map's optical axis


@dataclass(frozen=True, eq=False)
class DepthMap:
    """A small plane for each cell of a photo. A cell is one pixel of this map, and usually several of the photo."""

    camera: Camera  # the photo's camera, resized so that its pixels are the cells
    planes: np.ndarray  # (height, width, 3) float32: inverse depth at the centre, and its change per cell along x and y
    trusted: np.ndarray  # (height, width) bool: true where the depth was measured, false where it is a guess

    @property
    def inverse_depth(self) -> np.ndarray:
        """(height, width): 1 / depth along the optical axis. Writing to it changes `planes`."""
        return self.planes[..., 0]

    def cell_means(self, picture: np.ndarray) -> np.ndarray:
        """An image from the same camera, averaged over each cell."""
        return cv2.resize(picture, (self.camera.width, self.camera.height), interpolation=cv2.INTER_AREA)

    def points(self) -> np.ndarray:
        """(height, width, 3): the world point at each cell's centre."""
        return self.camera.unproject(self.camera.pixel_grid(), 1 / self.inverse_depth)

    def cell_areas(self) -> np.ndarray:
        """(height, width): the area of surface under each cell, in world units. It is larger on a slanted plane."""
        camera = self.camera
        x, y = np.moveaxis(camera.pixel_grid() - (camera.cx, camera.cy), -1, 0)
        inverse_depth, slope_x, slope_y = np.moveaxis(self.planes, -1, 0)
        # In camera coordinates, the plane's normal over its distance from the camera.
        normals = np.dstack([slope_x * camera.fx, slope_y * camera.fy, inverse_depth - slope_x * x - slope_y * y])
        return np.linalg.norm(normals, axis=2) / (inverse_depth**3 * camera.fx * camera.fy)

    def look_up(self, points: np.ndarray) -> Lookup:
        """Project world points (..., 3) into this map, and compare each with the plane of the cell that it falls in."""
        pixels, depths = self.camera.project(points)
        in_view = self.camera.contains(pixels, depths)
        x = np.where(in_view, pixels[..., 0], 0)
        y = np.where(in_view, pixels[..., 1], 0)
        column, row = x.astype(np.intp), y.astype(np.intp)
        cells = row * self.camera.width + column
        cell_planes = self.planes.reshape(-1, 3).take(cells, axis=0)  # (..., 3)
        at_centre, slope_x, slope_y = np.moveaxis(cell_planes, -1, 0)
        surface_inverse_depth = at_centre + slope_x * (x - column - 0.5) + slope_y * (y - row - 0.5)
        behind = np.where(in_view, surface_inverse_depth * depths - 1, np.nan)
        return Lookup(behind, cells, depths)


class FilledView(NamedTuple):
    """A view whose depth map has had its holes filled. The images are at the map's size."""

    depth: DepthMap
    colours: np.ndarray  # (height, width, 3) uint8
    opaque: np.ndarray  # (height, width) bool: false where the photo is transparent or masked
    neighbours: list[int]  # the indices of the views that overlap it most


def source_from_reference(source: Camera, reference: Camera) -> np.ndarray:
    """The (3, 4) matrix that takes (x, y, 1, inverse depth) in the reference's pixels to (u, v, w) in the source.

    The source's pixel is (u / w, v / w), and w is the point's depth in the source divided by that in the reference.
    """
    relative_pose = source.cam_from_world @ np.linalg.inv(reference.cam_from_world)
    rotation, translation = relative_pose[:3, :3], relative_pose[:3, 3]
    ray_from_pixel = rotation @ np.linalg.inv(reference.intrinsic_matrix)  # the ray is in the source's axes
    return source.intrinsic_matrix @ np.column_stack([ray_from_pixel, translation])


def disparity_scale(reference: Camera, source: Camera) -> float:
    """Focal length times baseline: the disparity, in the reference's pixels, per unit of inverse depth.

    This is exact for cameras side by side, and an estimate for others.
    """
    return reference.fx * float(np.linalg.norm(reference.centre - source.centre))
