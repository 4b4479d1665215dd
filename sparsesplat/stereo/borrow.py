"""Fills a depth map's holes with surfaces that other views have measured.

A view is matched against a few sources only, and much that none of them shows is known from elsewhere: the ground
behind a table, say, from the far side. A cell is one pixel of a depth map.
"""

import cv2
import numpy as np

from sparsesplat.stereo.depth import without_speckles
from sparsesplat.stereo.maps import DepthMap

BLUR_SIDE_CELLS = 3  # colours are compared as means over this window, since the two grids do not line up
MAX_COLOUR_DIFFERENCE = 40  # in 8-bit levels, summed over the channels


def measured_points(depth: DepthMap, colours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The world points (N, 3) of a map's trusted cells, and their colours (N, 3), as `with_borrowed` takes them."""
    return depth.points()[depth.trusted].astype(np.float32), _blurred(colours)[depth.trusted]


def with_borrowed(depth: DepthMap, colours: np.ndarray, others: list[tuple[np.ndarray, np.ndarray]]) -> DepthMap:
    """The map, trusted also in each hole where the nearest of the `others`' points has the photo's colour.

    `colours` is the photo at the map's size, (height, width, 3) uint8. `others` are from `measured_points`.
    """
    camera = depth.camera
    is_hole = ~depth.trusted.ravel()
    nearest = np.zeros(len(is_hole), np.float32)  # inverse depths
    nearest_colours = np.zeros((len(is_hole), 3), np.uint8)
    for points, point_colours in others:
        pixels, depths = camera.project(points)
        in_view = np.flatnonzero(camera.contains(pixels, depths))
        columns, rows = pixels[in_view].astype(int).T
        cells = rows * camera.width + columns
        in_hole = in_view[is_hole[cells]]
        cells = cells[is_hole[cells]]
        inverse_depths = np.float32(1 / depths[in_hole])
        np.maximum.at(nearest, cells, inverse_depths)
        is_nearest = inverse_depths == nearest[cells]
        nearest_colours[cells[is_nearest]] = point_colours[in_hole[is_nearest]]

    differences = cv2.absdiff(nearest_colours.reshape(colours.shape), _blurred(colours)).sum(axis=2)
    nearest = nearest.reshape(differences.shape)
    is_borrowed = (nearest > 0) & (differences < MAX_COLOUR_DIFFERENCE)
    planes = depth.planes.copy()
    planes[is_borrowed] = nearest[is_borrowed, None] * [1, 0, 0]  # facing the camera
    return without_speckles(DepthMap(camera, planes, depth.trusted | is_borrowed))


def _blurred(colours: np.ndarray) -> np.ndarray:
    return cv2.blur(colours, (BLUR_SIDE_CELLS, BLUR_SIDE_CELLS))
