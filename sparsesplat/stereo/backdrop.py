"""Guesses what lies past a photo's borders and behind its foreground, so that new views show no empty gaps there.

Colour and depth are continued by push-pull interpolation, which grows blurrier with the distance from what is known.
The work is done on the depth map's grid, padded with a margin on every side. A "cell" is one pixel of that grid.
Each has a plane: its inverse depth, and the change in that per cell along x and along y (its "slopes").
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.compute.holes import push_pull
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import BACKDROP, Cloud
from sparsesplat.stereo.ground import TOLERANCE_CELLS
from sparsesplat.stereo.maps import DepthMap
from sparsesplat.stereo.outdoors import Outdoors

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


class _Layer(NamedTuple):
    """A guessed surface on the padded grid."""

    values: np.ndarray  # (height, width, 4): COLOUR and INVERSE_DEPTH
    known: np.ndarray  # (height, width) bool: the cells that it is continued from
    wanted: np.ndarray  # (height, width) bool: the cells that may get points


# Points are sparser further out. The bands overlap, so that no gaps open between them.
BANDS = (_Band(2, 0, 7), _Band(4, 4, 14), _Band(8, 8, 28), _Band(16, 16, np.inf))


def backdrop(depth: DepthMap, colours: np.ndarray, opaque: np.ndarray) -> Cloud:
    """World points past the borders of a depth map with no holes, behind its foreground, and where it is masked.

    `colours` (height, width, 3) uint8 and `opaque` (height, width) bool are the photo and its mask at the map's size.
    """
    return _points(depth.camera, _continued(depth, colours, opaque))


def outdoor_backdrop(depth: DepthMap, colours: np.ndarray, opaque: np.ndarray, outdoors: Outdoors, view: int) -> Cloud:
    """Like `backdrop`, for view number `view`, but the sky, the ground and what stands on it are separate layers.

    A blend of them would be fog. The sky passes behind all else, and the ground goes on as a plane.
    """
    camera = depth.camera
    positions = _positions(camera)
    is_sky = outdoors.skies[view]
    sky = _surface_layer(camera, colours, is_sky, outdoors.dome.inverse_depths(camera, positions))

    planes = np.where(is_sky[..., None], push_pull(depth.planes, ~is_sky), depth.planes)
    land = _continued(replace(depth, planes=planes), colours, opaque & ~is_sky)
    shares = push_pull(_padded(np.dstack([is_sky, ~is_sky]), _margin(camera)), _padded(opaque, _margin(camera)))
    sky_share, land_share = np.moveaxis(shares, -1, 0)
    land.wanted[land_share < sky_share] = False

    layers = [land, sky]
    if outdoors.ground is not None:
        is_ground = opaque & (np.abs(outdoors.ground.heights_cells(depth)) < TOLERANCE_CELLS)
        ground = _surface_layer(camera, colours, is_ground, outdoors.ground.inverse_depths(camera, positions))
        is_buried = ground.values[INVERSE_DEPTH] > land.values[INVERSE_DEPTH]
        ground.wanted[~is_buried] = False
        land.wanted[is_buried & ground.known.any()] = False
        sky.wanted[ground.values[INVERSE_DEPTH] > 0] = False
        layers.append(ground)
    return Cloud.concatenate([_points(camera, layer) for layer in layers])


def _surface_layer(camera: Camera, colours: np.ndarray, shown: np.ndarray, inverse_depths: np.ndarray) -> _Layer:
    """A surface whose `inverse_depths` are known all over the padded grid, but whose colours only where `shown`."""
    known = _padded(shown, _margin(camera))
    values = np.dstack([push_pull(_padded(colours, _margin(camera)), known), inverse_depths])
    return _Layer(values, known, wanted=~known & known.any())


def _margin(camera: Camera) -> int:
    """The padding on each side of a map, in cells."""
    return round(MARGIN_FRACTION * max(camera.width, camera.height))


def _positions(camera: Camera) -> np.ndarray:
    """(height, width, 2): the x and y of the padded grid's cells, in the unpadded map's coordinates."""
    margin = _margin(camera)
    return camera.padded(margin, margin).pixel_grid() - margin


def _continued(depth: DepthMap, colours: np.ndarray, opaque: np.ndarray) -> _Layer:
    """The map's surfaces, continued past its borders, behind its foreground and under its mask."""
    camera = depth.camera
    margin = _margin(camera)
    positions = _positions(camera)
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
    return _Layer(guess, is_background, wanted)


def _points(camera: Camera, layer: _Layer) -> Cloud:
    """World points on the wanted cells of a layer. `camera` is the unpadded map's."""
    positions = _positions(camera)
    distances = cv2.distanceTransform((~layer.known).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)  # in cells
    parts = []
    for band in BANDS:
        first = band.spacing // 2
        subgrid = np.s_[first :: band.spacing, first :: band.spacing]
        in_band = (distances[subgrid] > band.min_distance) & (distances[subgrid] <= band.max_distance)
        chosen = layer.wanted[subgrid] & in_band
        samples = layer.values[subgrid][chosen]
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
