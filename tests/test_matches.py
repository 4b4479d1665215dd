"""Mapping and triangulation take the matches of any matcher. Here they are projected points, and no photo exists."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import degrees_between
from scipy.spatial import KDTree

from sparsesplat import synthetic
from sparsesplat.colmap import Colmap
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.matches import Matches
from sparsesplat.geometry.shots import Lens, Shot
from sparsesplat.sfm.incremental import place_shots
from sparsesplat.sfm.matching import verified
from sparsesplat.sfm.triangulate import triangulate_matches

WIDTH = 320
HEIGHT = 240
POINT_COUNT = 300
WRONG_MATCHES = 60  # in each pair, if the matcher does not verify them
NOISE_PX = 0.1
CAMERAS = synthetic.orbit(4, WIDTH, HEIGHT)


@pytest.fixture(scope="module")
def colmap():
    with Colmap() as running:
        yield running


@pytest.fixture(scope="module")
def points():
    """Points at depths from 2 to 4 that every camera sees."""
    rng = np.random.default_rng(0)
    candidates = CAMERAS[1].unproject(rng.uniform(0, (WIDTH, HEIGHT), (3000, 2)), rng.uniform(2, 4, 3000))
    is_seen = np.all([camera.contains(*camera.project(candidates)) for camera in CAMERAS], axis=0)
    return candidates[is_seen][:POINT_COUNT]


@pytest.fixture(scope="module")
def shots():
    """They have one file name between them, and a focal length that is 15% off."""
    lens = Lens("SIMPLE_RADIAL", WIDTH, HEIGHT, (0.85 * CAMERAS[0].fx, WIDTH / 2, HEIGHT / 2, 0), focal_known=False)
    return [Shot(name, Path(name) / "no such photo.jpg", lens) for name in "abcd"]


def projected_matches(points, is_verified):
    """Each photo lists its keypoints in another order. Unverified matches include wrong ones."""
    rng = np.random.default_rng(1)
    keypoints = []
    keypoint_of_point = []
    for camera in CAMERAS:
        order = rng.permutation(len(points))
        pixels, _ = camera.project(points[order])
        keypoints.append(pixels + rng.normal(0, NOISE_PX, pixels.shape))
        keypoint_of_point.append(np.argsort(order))
    pairs = {}
    for first, second in itertools.combinations(range(len(CAMERAS)), 2):
        keypoint_idx = np.stack([keypoint_of_point[first], keypoint_of_point[second]], axis=1)
        if not is_verified:
            wrong = rng.choice(len(points), WRONG_MATCHES, replace=False)
            keypoint_idx[wrong, 1] = np.roll(keypoint_idx[wrong, 1], 1)
        pairs[first, second] = keypoint_idx
    return Matches(keypoints, pairs, is_verified)


@pytest.mark.parametrize("is_verified", [True, False])
def test_cameras_from_projected_points(colmap, shots, points, is_verified):
    placed, tracks = place_shots(colmap, shots, projected_matches(points, is_verified), seed=0)
    assert [shot.path for shot in placed] == [shot.path for shot in shots]
    assert len(tracks.points) > 0.9 * POINT_COUNT
    first_rotation = placed[0].cam_from_world[:3, :3]
    for shot, camera in zip(placed, CAMERAS, strict=True):
        relative_rotation = shot.cam_from_world[:3, :3] @ first_rotation.T
        assert degrees_between(relative_rotation, camera.rotation @ CAMERAS[0].rotation.T) < 0.3
        assert shot.lens.params[0] == pytest.approx(camera.fx, rel=0.02)


@pytest.mark.parametrize("is_verified", [True, False])
def test_points_from_projected_points(colmap, points, is_verified):
    blank = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    views = [View(name, camera, blank) for name, camera in zip("abcd", CAMERAS, strict=True)]
    matches = projected_matches(points, is_verified)
    for tracks in triangulate_matches(colmap, views, matches, seed=0, with_coarse=True):
        distances, _ = KDTree(points).query(tracks.points)
        assert len(tracks.points) > 0.9 * POINT_COUNT
        assert np.percentile(distances, 95) < 0.01  # a pixel spans about this much at the points' depth


def test_verification_drops_wrong_matches_and_unrelated_pairs(colmap, shots, points):
    matches = projected_matches(points, is_verified=False)
    unrelated = np.tile(np.arange(40)[:, None], 2)  # each photo has its own order, so these are random
    matches = replace(matches, pairs=matches.pairs | {(0, 3): unrelated})
    inliers = verified(colmap, shots, matches, seed=0)
    assert inliers.verified
    assert set(matches.pairs) - set(inliers.pairs) == {(0, 3)}
    for keypoint_idx in inliers.pairs.values():
        # A few wrong matches lie on their epipolar lines by chance.
        assert len(keypoint_idx) == pytest.approx(POINT_COUNT - WRONG_MATCHES, abs=8)
