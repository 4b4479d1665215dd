"""The sky and the ground round a building, of which stereo has measured only the front and a strip of lawn."""

import numpy as np
import posters
import pytest

from sparsesplat.geometry.camera import View
from sparsesplat.geometry.cloud import BACKDROP
from sparsesplat.stereo.backdrop import SETBACK_FACTOR
from sparsesplat.stereo.dense import fused_cloud
from sparsesplat.stereo.maps import DepthMap
from sparsesplat.stereo.pairs import Search
from sparsesplat.stereo.sky import may_be_daylight

GROUND_Y = 0.1  # down is +y, and the cameras are at y = 0
ROOF_Y = -0.2
FRONT_Z = 1.0
BLUE_SKY = (130, 180, 240)
LAWN = (60, 120, 40)


def photo_and_map(x, sky_colour, is_sky_measured):
    camera = posters.CAMERA.resized(96, 72).looking_at(np.array([x, 0, 0]), np.array([x, -0.1, 1]))
    rays = camera.rays(camera.pixel_grid())
    on_front = rays[..., 2] / FRONT_Z
    on_ground = rays[..., 1] / GROUND_Y
    is_lawn = on_ground > on_front
    is_sky = rays[..., 1] / on_front < ROOF_Y
    pixels = np.dstack([posters.grain(0, 96)[:72] // 2] * 3)
    pixels[is_lawn] = LAWN
    pixels[is_sky] = sky_colour
    planes = np.zeros((72, 96, 3), np.float32)
    planes[..., 0] = np.maximum(on_front, on_ground)
    trusted = (on_ground < 1.6 * on_front) & (~is_sky | is_sky_measured)
    return View("", camera, pixels), DepthMap(camera, planes, trusted)


def cloud_of(sky_colour, is_sky_measured=False, may_show_sky=True):
    views, maps = zip(*(photo_and_map(x, sky_colour, is_sky_measured) for x in (-0.1, 0.1)), strict=True)
    searches = [Search(np.empty((0, 3)), (0.02, 10.0), [other], [other]) for other in (1, 0)]
    return fused_cloud(list(views), list(maps), searches, 10**6, np.random.default_rng(0), may_show_sky)


def points_of(cloud, colour):
    return cloud[np.abs(cloud.colours - np.array(colour)).max(axis=1) < 5]


@pytest.mark.parametrize("colour", [BLUE_SKY, (255, 255, 255)])
def test_the_sky_is_far_away_even_past_the_borders(colour):
    sky = points_of(cloud_of(colour), colour)
    assert BACKDROP in sky.kinds
    assert np.linalg.norm(sky.points, axis=1).min() > 20 * FRONT_Z


@pytest.mark.parametrize(
    ("colour", "choices"),
    [
        ((205, 205, 210), {}),
        ((255, 245, 215), {}),
        (BLUE_SKY, {"is_sky_measured": True}),
        (BLUE_SKY, {"may_show_sky": may_be_daylight([1 / 60 * 400 / 2**2] * 2)}),
    ],
)
def test_a_wall_stays_near_if_it_is_grey_warm_measured_or_dimly_lit(colour, choices):
    assert np.linalg.norm(points_of(cloud_of(colour, **choices), colour).points, axis=1).max() < 3 * FRONT_Z


def test_the_lawn_goes_on_as_a_plane_towards_the_cameras():
    lawn = points_of(cloud_of(BLUE_SKY), LAWN)
    in_photos = lawn[lawn.kinds != BACKDROP]
    assert in_photos.points[:, 1] == pytest.approx(GROUND_Y, abs=0.015)  # about one cell at the building
    assert in_photos.points[:, 2].min() < 0.35
    _, y, z = lawn.points.T
    assert np.median(y[z < 0.29]) == pytest.approx(SETBACK_FACTOR * GROUND_Y, abs=0.015)  # past the lower borders
