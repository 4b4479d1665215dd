"""The sky and the ground of an outdoor scene, which take the place of guesses in its depth maps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsesplat.geometry.rotations import down_direction
from sparsesplat.stereo.ground import Ground, find_ground, open_ground
from sparsesplat.stereo.maps import DepthMap
from sparsesplat.stereo.sky import Dome, dome_around, find_sky

MIN_SKY_FRACTION = 0.04  # of all the photos' area; less may well be a lamp, a window or a bright patch of wall
UP_ERROR_DEGREES = 8  # with no ground to go by, the horizon may be this much lower than the cameras suggest


class Outdoors(NamedTuple):
    """What surrounds the scene."""

    dome: Dome
    skies: list[np.ndarray]  # for each depth map, (height, width) bool: the cells that show sky
    ground: Ground | None

    def without_sky(self, view: int, depth: DepthMap) -> DepthMap:
        """The map of view number `view`, no longer trusted where the skyline's depth has spread into the sky."""
        return replace(depth, trusted=depth.trusted & ~self.skies[view])

    def completed(self, view: int, filled: DepthMap) -> DepthMap:
        """The filled map of view number `view`, with its open ground on the plane and its sky on the dome.

        The sky is trusted, so that it removes other views' guesses in front of it.
        """
        camera = filled.camera
        planes = filled.planes.copy()
        if self.ground is not None:
            is_ground = open_ground(self.ground, filled)
            planes[is_ground] = _planes(self.ground.inverse_depths(camera, camera.pixel_grid()))[is_ground]
        is_sky = self.skies[view]
        planes[is_sky] = _planes(self.dome.inverse_depths(camera, camera.pixel_grid()))[is_sky]
        return DepthMap(camera, planes, filled.trusted | is_sky)


def find_outdoors(
    maps: list[DepthMap], colours: list[np.ndarray], opaque: list[np.ndarray], seed: int
) -> Outdoors | None:
    """The surroundings of a scene whose photos show sky, or else None. Some map must have a trusted cell.

    `colours` (height, width, 3) uint8 and `opaque` (height, width) bool are the photos and masks at the maps' sizes.
    """

    def skies_above(up: np.ndarray, min_degrees: float) -> list[np.ndarray]:
        skies = []
        for depth, picture, is_opaque in zip(maps, colours, opaque, strict=True):
            rays = depth.camera.rays(depth.camera.pixel_grid())
            is_above = rays @ up > np.sin(np.radians(min_degrees)) * np.linalg.norm(rays, axis=2)
            skies.append(find_sky(depth, picture, is_opaque & is_above))
        return skies

    up = -down_direction(np.array([depth.camera.rotation for depth in maps]))
    skies = skies_above(up, -UP_ERROR_DEGREES)
    if np.mean([sky.mean() for sky in skies]) < MIN_SKY_FRACTION:
        return None
    ground = find_ground(maps, up, np.random.default_rng(seed))
    return Outdoors(dome_around(maps), skies if ground is None else skies_above(ground.up, 0), ground)


def _planes(inverse_depths: np.ndarray) -> np.ndarray:
    """(height, width, 3): the `DepthMap.planes` of a smooth surface."""
    slope_y, slope_x = np.gradient(inverse_depths)
    return np.dstack([inverse_depths, slope_x, slope_y])
