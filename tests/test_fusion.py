"""Fusing depth maps of planes, whose true depths are known."""

import numpy as np
import posters
import pytest

from sparsesplat.geometry.cloud import FILLED
from sparsesplat.stereo.fuse import fuse
from sparsesplat.stereo.maps import DepthMap, FilledView

SMALL = posters.CAMERA.resized(64, 48)
EVERYWHERE = np.ones((48, 64), bool)


def wall(depth=2.0, trusted=EVERYWHERE):
    return DepthMap(SMALL, np.tile(np.float32([1 / depth, 0, 0]), (48, 64, 1)), trusted)


def fused(maps, budget=10**6):
    noise = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)  # so that no cells merge
    others = [[other for other in range(len(maps)) if other != number] for number in range(len(maps))]
    views = [FilledView(depth, noise, EVERYWHERE, others[number]) for number, depth in enumerate(maps)]
    return fuse(views, budget, cut_out=True)


def test_a_tight_budget_takes_copies_of_a_surface_and_leaves_it_whole():
    assert len(fused([wall()] * 5)) == 3 * EVERYWHERE.size
    points = fused([wall()] * 5, budget=EVERYWHERE.size).points
    assert len(points) == len(np.unique(points, axis=0)) == EVERYWHERE.size


def test_a_guess_gives_way_to_a_measurement():
    assert FILLED not in fused([wall(depth=2.06, trusted=~EVERYWHERE), wall()]).kinds


def test_a_slanted_cell_has_the_area_between_its_corners():
    depth = wall()
    depth.planes[..., 2] = 0.01
    depth.inverse_depth[:] = 0.3 + 0.01 * np.arange(48)[:, None]
    points = depth.points()
    spanned = np.cross(points[10, 21] - points[10, 19], points[11, 20] - points[9, 20]) / 4
    assert depth.cell_areas()[10, 20] == pytest.approx(np.linalg.norm(spanned), rel=0.01)
