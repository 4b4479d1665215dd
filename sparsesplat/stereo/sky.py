"""Finds the sky in the photos, and puts it far away.

Stereo cannot match a blank sky, and filling would give it the depth of the skyline, where it hides the roofs from new
views. It is told from a blank wall by its colour, by lying above the horizon, and by having no measured surface in it.
A cell is one pixel of a depth map.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.compute.holes import push_pull
from sparsesplat.geometry.camera import Camera
from sparsesplat.stereo.maps import DepthMap
from sparsesplat.stereo.pairs import FARTHEST_FACTOR

MAX_DAYLIGHT_EXPOSURE = 0.2  # seconds x ISO / f-number squared; this is EV 9, and lit rooms are under EV 8

# Colours are in 8-bit levels.
MAX_CONTRAST = 14  # between the cells of a 3x3 window, in any channel
MAX_WARMTH = 10  # how far red or green may exceed blue
MIN_BLUE = 130
WHITE_SKY_BLUE = 240  # a white sky is about clipped, and a white wall seldom is
BLUE_SKY_MARGIN = 30  # of blue over red

MIN_FRACTION = 0.005  # of the picture, for one patch of sky
MAX_MEASURED_FRACTION = 0.05  # of a patch's cells, its rim aside, may be measured nearer than the next
CLOUD_DEPTH_FACTOR = 4  # times the median depth
RIM_CELLS = 3  # a matching window carries the skyline's depth this far into the sky
GAP_CELLS = 24  # a gap between chimneys or branches is looked for up to this far from the open sky
MAX_DIFFERENCE = 14  # in any channel, between the open sky and a cell in its rim or in a gap


class Dome(NamedTuple):
    """The sphere on which every view's sky lies."""

    centre: np.ndarray  # (3,) in the world
    radius: float

    def inverse_depths(self, camera: Camera, pixels: np.ndarray) -> np.ndarray:
        """(...): where the rays through pixel coordinates (..., 2) meet the sphere, from a camera inside it."""
        rays = camera.rays(pixels)
        offset = camera.centre - self.centre
        along = rays @ offset
        squared_lengths = np.sum(rays**2, axis=-1)
        return squared_lengths / (np.sqrt(along**2 + squared_lengths * (self.radius**2 - offset @ offset)) - along)


def may_be_daylight(exposures: Sequence[float | None]) -> bool:
    """False if the photos' EXIF exposures, as seconds x ISO / f-number squared, all show a dim scene."""
    return any(exposure is None or exposure < MAX_DAYLIGHT_EXPOSURE for exposure in exposures)


def dome_around(maps: list[DepthMap]) -> Dome:
    """A dome as far away as stereo searches. Some map must have a trusted cell."""
    centres = np.array([depth.camera.centre for depth in maps])
    median_depths = [1 / np.median(depth.inverse_depth[depth.trusted]) for depth in maps if depth.trusted.any()]
    spread = np.linalg.norm(np.ptp(centres, axis=0))
    return Dome(centres.mean(axis=0), float(FARTHEST_FACTOR * np.median(median_depths) + spread))


def find_sky(depth: DepthMap, colours: np.ndarray, may_be_sky: np.ndarray) -> np.ndarray:
    """(height, width) bool: the cells that show sky.

    `colours` (height, width, 3) uint8 is the photo at the map's size, and `may_be_sky` is false below the horizon.
    """
    is_open = _open_sky(depth, colours, may_be_sky)
    if not is_open.any():
        return is_open
    has_its_colour = np.abs(colours - push_pull(colours, is_open)).max(axis=2) < MAX_DIFFERENCE
    distances = cv2.distanceTransform((~is_open).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
    is_near = distances <= np.where(depth.trusted, RIM_CELLS, GAP_CELLS)
    return may_be_sky & has_its_colour & is_near


def _open_sky(depth: DepthMap, colours: np.ndarray, may_be_sky: np.ndarray) -> np.ndarray:
    """(height, width) bool: the wide, smooth patches of sky that reach the top of the picture."""
    red, green, blue = np.moveaxis(colours.astype(int), -1, 0)
    contrast = cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, _square(1)).max(axis=2)
    is_cool = (blue > MIN_BLUE) & (np.maximum(red, green) - blue < MAX_WARMTH)
    _, labels = cv2.connectedComponents((may_be_sky & is_cool & (contrast < MAX_CONTRAST)).astype(np.uint8))
    is_open = np.zeros(labels.shape, bool)
    if not depth.trusted.any():
        return is_open
    is_nearby = depth.inverse_depth > np.median(depth.inverse_depth[depth.trusted]) / CLOUD_DEPTH_FACTOR
    for label in np.setdiff1d(labels[0], [0]):
        patch = labels == label
        inside = cv2.erode(patch.astype(np.uint8), _square(RIM_CELLS)) > 0
        if inside.mean() < MIN_FRACTION:
            continue
        is_white_or_blue = (blue[inside] >= WHITE_SKY_BLUE) | (blue[inside] - red[inside] >= BLUE_SKY_MARGIN)
        is_surface = depth.trusted[inside] & is_nearby[inside]
        if is_white_or_blue.mean() > 0.5 and is_surface.mean() < MAX_MEASURED_FRACTION:
            is_open |= patch
    return is_open


def _square(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
