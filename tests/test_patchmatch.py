"""PatchMatch's cost against a plain reference, and its search against a plane whose depth is known exactly."""

from typing import NamedTuple

import numba
import numpy as np
import pytest
from patchmatch_reference import Image, plane_cost
from scipy.ndimage import gaussian_filter, map_coordinates

from sparsesplat.compute import threads
from sparsesplat.compute.lanes import LANES, load, store
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.stereo import patchmatch
from sparsesplat.stereo.depth import estimate_depths, matching_problem, window_offsets
from sparsesplat.stereo.packing import pack_views, publish_depths
from sparsesplat.stereo.pairs import Search
from sparsesplat.stereo.patchmatch import Costs, Grid, Planes, Scratch, SweepPlan

# The scene is the plane NORMAL . p = DISTANCE, which is slanted by 30 degrees to the first camera.
NORMAL = np.array([0.3, -0.5, 1.0])
DISTANCE = 4.0
INVERSE_DEPTH_RANGE = (0.01, 2.0)
ROWS, COLUMNS = 35, 47  # three bands, of cells that are neither square nor a whole number of pixels
# The kernel's float32 positions are good to about 1e-5 px, and the texture changes by tens of levels per pixel.
TOLERANCE = 2e-4


def true_inverse_depth(camera):
    return camera.rays(camera.pixel_grid()) @ NORMAL / (DISTANCE - NORMAL @ camera.centre)


def true_planes(camera):
    inverse_depth = true_inverse_depth(camera)
    slope_y, slope_x = np.gradient(inverse_depth)
    return np.dstack([inverse_depth, slope_x, slope_y])


def photograph(camera, blank_left=False):
    """The plane, painted with smooth coloured noise. With `blank_left`, its left part is almost blank."""
    texture = gaussian_filter(np.random.default_rng(0).normal(size=(3, 256, 256)), (0, 1.5, 1.5))
    x, y, _ = np.moveaxis(camera.unproject(camera.pixel_grid(), 1 / true_inverse_depth(camera)), 2, 0)
    noise = np.dstack([map_coordinates(channel, [30 * y, 30 * x], mode="grid-wrap") for channel in texture])
    contrast = np.where(blank_left & (x < -0.7), 12, 250)
    return View("", camera, (128 + contrast[..., None] * noise).clip(0, 255).round().astype(np.uint8))


def cameras():
    """A reference and two sources, which differ in size, focal length and direction."""
    reference = Camera(128, 96, 130, 130, 64, 48, np.eye(4))
    target = np.array([0, 0, DISTANCE])
    right = Camera(120, 100, 140, 135, 58, 52, np.eye(4)).looking_at(np.array([0.6, 0.1, 0.0]), target)
    ahead = reference.looking_at(np.array([-0.4, -0.3, 0.8]), target)
    return [reference, right, ahead]


@numba.njit
def kernel_costs(problem, grid, scratch, row, column, candidates):
    """(2, LANES): the total and photometric costs of `candidates` (3, LANES), by the steps that `sweep` takes."""
    cell = patchmatch.cell_at(problem, grid, row, column)
    window = patchmatch.read_window(problem, cell, scratch)
    patchmatch.propagate(problem, grid, grid.planes, cell, window, scratch, np.uint64(0))
    planes = Planes(load(candidates, (0, 0)), load(candidates, (1, 0)), load(candidates, (2, 0)))
    costs, photo_costs = patchmatch.plane_costs(problem, grid, cell, window, scratch, planes)
    result = np.empty((2, LANES), np.float32)
    store(result, (0, 0), costs)
    store(result, (1, 0), photo_costs)
    return result


class Scene(NamedTuple):
    """A search in progress, both as the kernel and as the reference take it."""

    problem: patchmatch.Problem
    images: list[Image]
    planes: np.ndarray  # (ROWS, COLUMNS, 3): the truth, with noise
    trials: list  # of a row, a column and (LANES, 3) candidate planes

    def grid(self):
        return Grid(self.planes.copy(), *np.zeros((2, ROWS, COLUMNS), np.float32))

    def reference_cost(self, row, column, plane, costs):
        window = np.column_stack(window_offsets()).astype(float)
        reference, *sources = self.images
        return plane_cost(
            reference, sources, self.planes.astype(float), row, column, plane.astype(float), window, costs
        )

    def kernel_and_reference(self, kernel_weights, reference_weights):
        """Two arrays (planes, 2) of total and photometric costs."""
        problem = self.problem._replace(costs=kernel_weights)
        scratch = Scratch(*np.empty((2, len(problem.window_x)), np.float32), *np.empty((2, 5, LANES), np.float32))
        found = []
        expected = []
        for row, column, candidates in self.trials:
            found.extend(kernel_costs(problem, self.grid(), scratch, row, column, candidates.T.copy()).T)
            expected.extend(self.reference_cost(row, column, plane, reference_weights)[:2] for plane in candidates)
        return np.array(found), np.array(expected)


def candidates_around(plane, disparity_scale, rng):
    """Planes from the true one to ones that no source sees, that lie behind a source, or that are edge-on."""
    candidates = np.tile(plane, (LANES, 1))
    candidates[1:5, 0] += rng.normal(size=4) * [0.3, 1, 2, 4] / disparity_scale
    candidates[1:5, 1:] *= rng.uniform(0, 2, (4, 2))
    candidates[5, 0] = rng.uniform(0.5, 2)
    edge_on_slope = (16 * plane[0] + 8 / disparity_scale) / COLUMNS
    candidates[6, 1:] = np.array([0.5, -0.499]) * edge_on_slope
    candidates[7, 1:] = np.array([-0.5, 0.501]) * edge_on_slope
    return candidates.astype(np.float32)


@pytest.fixture(scope="module")
def scene():
    rng = np.random.default_rng(1)
    # The nearest candidates lie behind this extra source, yet project into its image.
    close_up = cameras()[0].with_pose(np.eye(3), np.array([0.03, 0.02, 2.2]))
    all_cameras = [*cameras(), close_up]
    views = [photograph(camera, blank_left=True) for camera in all_cameras]
    packed = pack_views(views, all_cameras, [max(INVERSE_DEPTH_RANGE)] * len(views))
    images = []
    for number, view in enumerate(views):
        truth = true_inverse_depth(view.camera)
        inverse_depth = (truth * rng.normal(1, 0.05, truth.shape)).astype(np.float32)
        known = rng.random(truth.shape) < 0.7
        publish_depths(packed, number, inverse_depth, known)
        images.append(Image.of(view, np.where(known, inverse_depth, np.nan)))

    grid_camera = views[0].camera.resized(COLUMNS, ROWS)
    search = Search(np.empty((0, 3)), INVERSE_DEPTH_RANGE, [1, 2, 3], [])
    bounds = np.tile(np.float32(INVERSE_DEPTH_RANGE), (ROWS, COLUMNS, 1))
    problem = matching_problem(packed, all_cameras, 0, grid_camera, search, bounds, Costs())
    truth = true_planes(grid_camera)
    noisy = truth * rng.normal(1, [0.1, 0.5, 0.5], truth.shape)
    corners = [(0, 0), (0, COLUMNS - 1), (ROWS - 1, 0), (ROWS - 1, COLUMNS - 1)]
    trials = []
    for row, column in [*corners, *rng.integers((ROWS, COLUMNS), size=(30, 2))]:
        trials.append((row, column, candidates_around(truth[row, column], problem.disparity_scale, rng)))
    return Scene(problem, images, noisy.astype(np.float32), trials)


def test_the_cost_matches_the_reference(scene):
    found, expected = scene.kernel_and_reference(Costs(), Costs())
    np.testing.assert_allclose(found, expected, atol=TOLERANCE)


@pytest.mark.parametrize("name", Costs._fields)
def test_every_term_of_the_cost_is_checked(scene, name):
    """The kernel follows a change in any one weight, and the comparison would notice if it did not."""
    changed = Costs()._replace(**{name: 1.2 * getattr(Costs(), name)})
    found, expected = scene.kernel_and_reference(changed, changed)
    np.testing.assert_allclose(found, expected, atol=TOLERANCE)
    unchanged, _ = scene.kernel_and_reference(Costs(), Costs())
    assert np.abs(unchanged - expected).max() > 10 * TOLERANCE


def test_a_sweep_reports_the_photometric_cost_of_the_plane_that_it_chose(scene):
    grid = scene.grid()
    random_numbers = np.random.default_rng(2).uniform(-1, 1, 999).astype(np.float32)
    threads.run_on_threads(patchmatch.sweep, scene.problem, SweepPlan(True, 4, random_numbers), grid, scene.planes)
    assert np.mean(grid.planes != scene.planes) > 0.5
    for row, column, _ in scene.trials:
        _, photo_cost, variance = scene.reference_cost(row, column, grid.planes[row, column], Costs())
        assert grid.photo_costs[row, column] == pytest.approx(photo_cost, abs=TOLERANCE)
        assert grid.variances[row, column] == pytest.approx(variance, rel=1e-3)


def depth_maps(thread_count):
    """The slanted plane's depth maps, searched from noise over two levels with no sparse points to help."""
    views = [photograph(camera) for camera in cameras()]
    searches = [Search(np.empty((0, 3)), INVERSE_DEPTH_RANGE, sources, []) for sources in ([1, 2], [0, 2], [0, 1])]
    with threads.limit(thread_count):
        return estimate_depths(views, searches, 1.25, np.random.default_rng(0))


def test_a_slanted_plane_is_recovered():
    for depth in depth_maps(thread_count=2):
        truth = true_planes(depth.camera)[depth.trusted]
        found = depth.planes[depth.trusted]
        errors = np.abs(found[:, 0] / truth[:, 0] - 1)
        assert depth.trusted.mean() > 0.8  # the rest is at the borders, which no other view sees
        # Disparities are about 20 px, so these are a tenth and a half of a pixel.
        assert np.median(errors) < 0.005
        assert np.percentile(errors, 99) < 0.025
        # Slopes start at zero and are only weakly fixed by so small a window, so they fall somewhat short.
        np.testing.assert_allclose(np.median(found[:, 1:], axis=0), truth[0, 1:], rtol=0.3)


def test_the_result_does_not_depend_on_the_number_of_threads():
    for alone, together in zip(depth_maps(thread_count=1), depth_maps(thread_count=3), strict=True):
        np.testing.assert_array_equal(alone.planes, together.planes)
        np.testing.assert_array_equal(alone.trusted, together.trusted)
