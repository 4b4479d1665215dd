"""The parts that find cameras from patches, each against a known answer."""

import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
from conftest import degrees_between
from posters import grain
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from sparsesplat import synthetic
from sparsesplat.geometry.shots import Lens
from sparsesplat.sfm.patches import optics, windows
from sparsesplat.sfm.patches.bundle import adjust
from sparsesplat.sfm.patches.calibration import Calibration
from sparsesplat.sfm.patches.conflicts import conflicting_pairs
from sparsesplat.sfm.patches.growth import grow_both_ways
from sparsesplat.sfm.patches.model import Model
from sparsesplat.sfm.patches.patch import Patches, Seeds
from sparsesplat.sfm.patches.photo import prepare
from sparsesplat.sfm.patches.planes import seeds_on_plane

SIDE = 480
HOMOGRAPHY = np.array([[0.75, 0.25, 20], [-0.2, 1.1, 40], [2e-4, -1e-4, 1]])
TO_OPENCV = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
CENTRES = np.random.default_rng(0).uniform(120, 340, (40, 2))


def as_photo(grey):
    return prepare(cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB))


def slanted(grey):
    """The picture under `HOMOGRAPHY`, and darker."""
    homography = TO_OPENCV @ HOMOGRAPHY @ np.linalg.inv(TO_OPENCV)
    return cv2.convertScaleAbs(cv2.warpPerspective(grey, homography, (SIDE, SIDE), flags=cv2.INTER_CUBIC), alpha=0.5)


@pytest.fixture(scope="module")
def pair():
    return as_photo(grain(1, SIDE)), as_photo(slanted(grain(1, SIDE)))


def plain_window(photo, centre, shape):
    """The samples of the pyramid's first level, by SciPy."""
    _, width, height = photo.pyramid.layout[0]
    level = (photo.pyramid.quads[: width * height] & 255).reshape(height, width).astype(float)
    steps = windows.SPACING_PX * (np.arange(windows.SIDE) - (windows.SIDE - 1) / 2)
    x, y = (centre + np.array(list(itertools.product(steps, steps))) @ shape.T - 0.5).T
    return map_coordinates(level, [y, x], order=1)


@pytest.mark.parametrize("level", [0, 2])
def test_windows_find_a_known_warp(pair, level):
    true = seeds_on_plane(HOMOGRAPHY, CENTRES)
    guesses = true.warps + np.random.default_rng(1).uniform(-1, 1, true.warps.shape) * (0.06, 0.06, 1)
    warps, scores = windows.align(pair[0].pyramid, pair[1].pyramid, CENTRES, guesses, level)
    assert scores.min() > 10
    assert np.median(np.linalg.norm(warps[:, :, 2] - true.targets, axis=1)) < 0.1
    assert np.median(np.abs(warps - true.warps)[:, :, :2]) < 0.015


def test_scores_are_those_of_a_plain_correlation(pair):
    first, second = pair
    noise = np.random.default_rng(2).normal(0, 12, second.grey.shape)
    second = as_photo(np.clip(second.grey + noise, 0, 255).astype(np.uint8))
    warps, scores = windows.align(first.pyramid, second.pyramid, CENTRES, seeds_on_plane(HOMOGRAPHY, CENTRES).warps, 0)
    correlations = [
        np.corrcoef(plain_window(first, centre, np.eye(2)), plain_window(second, warp[:, 2], warp[:, :2]))[0, 1]
        for centre, warp in zip(CENTRES, warps, strict=True)
    ]
    samples = windows.SAMPLES_PER_FREQUENCY * first.pyramid.variety_at(np.zeros(len(CENTRES), int), CENTRES)
    assert np.median(np.abs(np.tanh(scores / np.sqrt(samples)) - correlations)) < 0.005


def test_wild_guesses_fail_quietly(pair):
    guesses = np.tile(np.eye(2, 3), (5, 1, 1))
    guesses[:, :, 2] = (np.nan, 1), (1e12, 1), (-50, 200), (2, 2), (200, 200)
    guesses[4, 0, 0] = -1
    _, scores = windows.align(pair[0].pyramid, pair[1].pyramid, CENTRES[:5], guesses, 0)
    assert not scores.any()


def test_one_seed_grows_over_its_whole_plane(pair):
    forward, backward = grow_both_ways(*pair, seeds_on_plane(HOMOGRAPHY, CENTRES[:1]))
    for patches, homography in ((forward, HOMOGRAPHY), (backward, np.linalg.inv(HOMOGRAPHY))):
        errors = np.linalg.norm(patches.targets - seeds_on_plane(homography, patches.centres).targets, axis=1)
        assert len(patches) > 0.5 * len(pair[0].cell_centres)
        assert np.percentile(errors, 95) < 0.3


def test_a_weave_grows_nothing():
    weave = np.tile(np.random.default_rng(3).integers(0, 256, (8, 8), np.uint8), (SIDE // 8, SIDE // 8))
    unmoved = seeds_on_plane(np.eye(3), CENTRES)
    assert not any(map(len, grow_both_ways(as_photo(weave), as_photo(weave), unmoved)))


def test_seeds_reverse():
    there = seeds_on_plane(HOMOGRAPHY, CENTRES)
    back = seeds_on_plane(np.linalg.inv(HOMOGRAPHY), there.targets)
    assert there.reversed().warps == pytest.approx(back.warps, abs=1e-6)
    assert len(Seeds.none() + there) == len(CENTRES)


@pytest.mark.parametrize("distortion", [-0.15, 0, 0.1])
def test_the_lens_is_opencv_s(distortion):
    lens = np.array([400, 250, 170, distortion])
    rays = np.c_[np.random.default_rng(0).uniform(-0.5, 0.5, (50, 2)), np.ones(50)]
    matrix = np.array([[400.0, 0, 250], [0, 400, 170], [0, 0, 1]])
    expected, _ = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), matrix, np.array([distortion, 0, 0, 0.0]))
    assert optics.project(lens, 3 * rays) == pytest.approx(expected[:, 0])
    assert optics.rays(lens, expected[:, 0]) == pytest.approx(rays, abs=1e-6)


def true_model(distortion=0.0):
    """Four cameras, with a calibration that guesses their focal length."""
    poses = {index: camera.cam_from_world for index, camera in enumerate(synthetic.orbit(4, SIDE, SIDE, degrees=60))}
    guess = Lens("SIMPLE_RADIAL", SIDE, SIDE, (420, 240, 240, 0), focal_known=False)
    return Model(poses, np.tile([500, 240, 240, distortion], (4, 1)), Calibration.of([guess] * 4, [1] * 4))


def projected_patches(model, centres, noise_px, seed=0):
    """Patches between all the photos, from `centres` (N, 2) at random depths."""
    rng = np.random.default_rng(seed)
    inverse_depths = 1 / np.random.default_rng(0).uniform(2.5, 4, len(centres))
    graph = {}
    for pair in itertools.permutations(model.poses, 2):
        targets = model.stereo(*pair).transfer(centres, inverse_depths) + rng.normal(0, noise_px, centres.shape)
        warps = np.dstack([np.tile(np.eye(2), (len(centres), 1, 1)), targets])
        graph[pair] = Patches(
            centres, warps, np.arange(len(centres)), np.ones(len(centres)), np.zeros(len(centres), int)
        )
    return graph


def turn(model, first=0, second=3):
    return model.stereo(first, second).second_from_first[:3, :3]


def test_adjustment_recovers_poses_and_lenses_despite_outliers():
    true = true_model(distortion=-0.1)
    rng = np.random.default_rng(1)
    graph = projected_patches(true, rng.uniform(60, 420, (300, 2)), noise_px=0.02)
    graph[0, 1].warps[:30, 1, 2] += 25
    nudge = np.eye(4)
    nudge[:3, :3] = Rotation.from_euler("xy", [1, -2], degrees=True).as_matrix()
    start = Model(true.poses | {3: nudge @ true.poses[3]}, true.calibration.expected, true.calibration.distorted())
    found = adjust(start, graph, loss_scale_px=1).model
    assert degrees_between(turn(found), turn(true)) < 0.03
    assert found.lenses == pytest.approx(true.lenses, rel=0.02)

    alone = adjust(replace(true, poses=start.poses), graph, loss_scale_px=1, only=3).model
    assert degrees_between(turn(alone), turn(true)) < 0.03
    assert np.array_equal(alone.poses[1], true.poses[1]) and np.array_equal(alone.lenses, true.lenses)


def test_the_spread_is_that_of_repeated_trials():
    true = true_model().only({0, 1, 3})
    trials = [adjust(true, projected_patches(true, CENTRES, 1, seed), loss_scale_px=100) for seed in range(40)]
    errors = [degrees_between(turn(trial.model), turn(true)) for trial in trials]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(trials[0].rotation_spread_degrees(0, 3), rel=0.3)


@pytest.mark.parametrize(("inverse_depth", "is_conflict"), [(1 / 3, False), (1 / 6, True)])
def test_seeing_through_another_photo_s_surface_is_a_conflict(inverse_depth, is_conflict):
    model = true_model().only({0, 1})
    blank = as_photo(np.zeros((SIDE, SIDE), np.uint8))
    cells = np.arange(len(blank.cell_centres))

    def wall(first, second, inverse_depth):
        targets = model.stereo(first, second).transfer(blank.cell_centres, np.full(len(cells), inverse_depth))
        homography, _ = cv2.findHomography(blank.cell_centres, targets)
        seeds = seeds_on_plane(homography, blank.cell_centres)
        return Patches(seeds.centres, seeds.warps, cells, np.ones(len(cells)), np.zeros_like(cells))

    model = replace(model, poses={0: np.eye(4), 1: np.eye(4) + np.eye(4, k=3) * 0.5})  # a step to the left
    graph = {(0, 1): wall(0, 1, 1 / 3), (1, 0): wall(1, 0, inverse_depth)}
    assert conflicting_pairs(model, graph, [blank, blank]) == ({(0, 1)} if is_conflict else set())
