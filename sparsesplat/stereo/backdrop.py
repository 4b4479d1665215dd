"""Guesses what lies past a photo's borders and behind its foreground, so that new views show no empty gaps there.

Colour and depth are continued by push-pull interpolation, which grows blurrier with the distance from what is known.
The work is done on the depth map's grid, padded with a margin on every side. A "cell" is one pixel of that grid.
Each has a plane: its inverse depth, and the change in that per cell along x and along y (its "slopes").
"""

from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.compute.holes import push_pull
from sparsesplat.geometry.cloud import BACKDROP, Cloud
from sparsesplat.stereo.maps import DepthMap

MARGIN_FRACTION = 0.25  # of the map's longer side: how far the backdrop extends past each border
MAX_FOREGROUND_FRACTION = 0.5  # of the map's longer side: anything wider is not foreground
FOREGROUND_DEPTH_RATIO = 1.15  # foreground is at least this many times nearer than what is around it
MEDIAN_SIDE_CELLS = 5  # of the filter that removes stray planes before they are continued
MAX_SLOPE_CHANGE = 0.3  # past a border, a surface's slope may change its inverse depth by this fraction
SETBACK_FACTOR = 1.15  # on the backdrop's depth, so that it never hides a real surface

# Indices into an image of planes.
PLANE_INVERSE_DEPTH = np.s_[..., 0]
PLANE_SLOPES = np.s_[..., 1:]

# Indices into an image whose four channels are red, green, blue and inverse depth.
COLOUR = np.s_[..., :3]
INVERSE_DEPTH = np.s_[..., 3]


class _Band(NamedTuple):
    """How densely points are placed at a range of distances from the known background. All three are in cells."""

    spacing: int
    min_distance: float
    max_distance: float


# Points are sparser further out. The bands overlap, so that no gaps open between them.
BANDS = (_Band(2, 0, 7), _Band(4, 4, 14), _Band(8, 8, 28), _Band(16, 16, np.inf))


def backdrop(depth: DepthMap, colours: np.ndarray, opaque: np.ndarray) -> Cloud:
    """World points past the borders of a depth map with no holes, behind its foreground, and where it is masked.

    `colours` (height, width, 3) uint8 and `opaque` (height, width) bool are the photo and its mask at the map's size.
    """
    camera = depth.camera
    margin = round(MARGIN_FRACTION * max(camera.width, camera.height))
    positions = camera.padded(margin, margin).pixel_grid() - margin  # in the unpadded map's cells
    planes = cv2.medianBlur(depth.planes, MEDIAN_SIDE_CELLS)
    values = _padded(np.dstack([colours, depth.inverse_depth]), margin)
    in_photo = _padded(opaque, margin)
    is_background = _padded(opaque & ~_foreground(depth.inverse_depth, planes), margin)

    # Behind the foreground, only the background goes on. Outside the photo either might, so the two are averaged.
    background = push_pull(values, is_background)
    everything = push_pull(values, in_photo)
    guess = np.where(in_photo[..., None], background, (background + everything) / 2)

    # Slanted surfaces, such as floors, keep their slope past the border.
    slopes = push_pull(_padded(planes, margin), in_photo)[PLANE_SLOPES]
    past_border = positions - positions.clip(0, (camera.width, camera.height))  # x and y in cells; 0 inside
    max_change = MAX_SLOPE_CHANGE * guess[INVERSE_DEPTH]
    guess[INVERSE_DEPTH] += np.clip(np.sum(slopes * past_border, axis=2), -max_change, max_change)

    behind_foreground = values[INVERSE_DEPTH] > guess[INVERSE_DEPTH] * FOREGROUND_DEPTH_RATIO
    wanted = (~in_photo | behind_foreground) & (guess[INVERSE_DEPTH] > 0)
    # In cells, to the nearest known background.
    distances = cv2.distanceTransform((~is_background).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
    parts = []
    for band in BANDS:
        first = band.spacing // 2
        subgrid = np.s_[first :: band.spacing, first :: band.spacing]
        in_band = (distances[subgrid] > band.min_distance) & (distances[subgrid] <= band.max_distance)
        chosen = wanted[subgrid] & in_band
        samples = guess[subgrid][chosen]
        depths = SETBACK_FACTOR / samples[INVERSE_DEPTH]
        parts.append(
            Cloud.from_depths(camera, positions[subgrid][chosen], depths, band.spacing, samples[COLOUR], BACKDROP)
        )
    return Cloud.concatenate(parts)


def _foreground(inverse_depth: np.ndarray, smoothed_planes: np.ndarray) -> np.ndarray:
    """(height, width) bool: narrow things that stand in front of their surroundings, and a rim of one cell."""
    side = round(MAX_FOREGROUND_FRACTION * max(inverse_depth.shape))
    if side % 2 == 0:
        side += 1  # so that the window has a centre
    # A morphological opening removes near things narrower than its window, and leaves slanted planes as they are.
    smoothed_inverse_depth = smoothed_planes[PLANE_INVERSE_DEPTH]
    surroundings = cv2.morphologyEx(smoothed_inverse_depth, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
    in_front = inverse_depth > surroundings * FOREGROUND_DEPTH_RATIO
    return cv2.dilate(in_front.astype(np.uint8), None) > 0


def _padded(image: np.ndarray, margin: int) -> np.ndarray:
    """An image, with or without channels, with `margin` cells of zeros on each side."""
    widths = [(margin, margin), (margin, margin)]
    if image.ndim == 3:
        widths.append((0, 0))
    return np.pad(image, widths)
