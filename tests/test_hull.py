"""The visual hull of a ball, whose outlines and depths are known exactly."""

import numpy as np
import posters
import pytest

from sparsesplat.geometry.camera import View
from sparsesplat.stereo.hull import guesses_on_hull, search_bounds, visual_hull
from sparsesplat.stereo.maps import DepthMap

RADIUS = 0.8
LIMITS = (0.02, 2.0)


def ball_depths(camera):
    """The depths of the ball's front and back; NaN off it."""
    rays = camera.rays(camera.pixel_grid())
    squares = np.sum(rays**2, axis=2)
    middle = -(rays @ camera.centre) / squares
    with np.errstate(invalid="ignore"):
        half_chord = np.sqrt(middle**2 - (camera.centre @ camera.centre - RADIUS**2) / squares)
    return middle - half_chord, middle + half_chord


def cut_outs(degrees, crop=0):
    views = []
    for angle in degrees:
        camera = posters.round_the_origin(angle).resized(160, 120).padded(-crop, 0)
        alpha = np.uint8(255) * np.isfinite(ball_depths(camera)[0])
        views.append(View("", camera, np.dstack([alpha] * 4)))
    return views


@pytest.mark.parametrize("crop", [0, 60])
def test_the_bounds_enclose_the_ball_closely_even_if_a_photo_cuts_it_off(crop):
    views = cut_outs(range(0, 360, 40)) + cut_outs([100], crop)
    front, back = ball_depths(views[0].camera)
    bounds = search_bounds(visual_hull(views), views[0], views[0].camera, LIMITS)
    on_ball = np.isfinite(front)
    exits, entries = 1 / bounds[on_ball].T
    assert not bounds[~on_ball].any()
    assert (entries < front[on_ball] + 0.01).all() and (exits > back[on_ball] - 0.01).all()
    assert np.median(front[on_ball] - entries) < 0.08  # about three pixels


@pytest.mark.parametrize(("degrees", "expected"), [(range(0, 360, 40), 2.4), ((-10, 0, 10), 2.7)])
def test_a_guess_goes_to_the_front_of_the_hull_only_if_that_is_tight(degrees, expected):
    views = cut_outs(degrees)
    guess = DepthMap(views[1].camera, np.tile(np.float32([1 / 2.7, 0, 0]), (120, 160, 1)), np.zeros((120, 160), bool))
    moved = guesses_on_hull(visual_hull(views), views[1], guess, LIMITS)
    assert 1 / moved.inverse_depth[60, 80] == pytest.approx(expected, abs=0.06)
