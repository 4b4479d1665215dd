"""Depth maps for posed views: PatchMatch from coarse to fine, then a check of each map against the others.

As in ACMM (Xu and Tao, CVPR 2019), each level of a pyramid starts from the planes of the coarser one, where a window
spans more of a blank surface, and the views' depth maps are made to agree at every level. Level 0 is the coarsest.

A *cell* is one pixel of a depth map, and holds a plane. A *sweep* tries to improve every cell of one view, by matching
it against that view's *sources*. To *publish* a view's depths is to let the others' sweeps check against them.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.compute.threads import parallel_map, run_on_threads
from sparsesplat.geometry.camera import Camera, View, are_cut_out, is_opaque
from sparsesplat.progress import report_progress
from sparsesplat.stereo.hull import search_bounds, visual_hull
from sparsesplat.stereo.maps import DepthMap, disparity_scale, source_from_reference
from sparsesplat.stereo.packing import pack_views, publish_depths
from sparsesplat.stereo.pairs import Search
from sparsesplat.stereo.patchmatch import (
    INVERSE_DEPTH,
    SLOPE_X,
    SLOPE_Y,
    Costs,
    Grid,
    PackedViews,
    Problem,
    SweepPlan,
    sweep,
)

MIN_COARSEST_CELLS = 48  # along the longer side of the coarsest grid
PIXELS_PER_CELL = 2  # along a cell's side, in the reduced photos that a level matches
COARSE_ROUNDS = 4  # sets of candidate planes for each cell in a sweep
FINEST_ROUNDS = 2  # by then, floors and walls have been found
RANDOM_TABLE_SIZE = 4099  # random numbers drawn for each sweep, which its cells share

# A view's depths enter the other views' consistency costs only once they have settled.
UNPUBLISHED_FIRST_SWEEPS = 3  # at the coarsest level, which starts from noise
PUBLISHED_LAST_SWEEPS = 2  # at the other levels

# The window is dense at its centre, where samples locate edges, and sparse further out.
# Each ring has a radius in cells, a number of samples, and a rotation as a fraction of the angle between them.
WINDOW_RINGS = ((0.35, 4, 0.5), (0.8, 4, 0), (1.3, 8, 0.5), (2.1, 8, 0))

MAX_SPECKLE_CELLS = 12  # a connected patch of depth that is no larger is probably a chance match
SPECKLE_STEPS_PER_LOG = 1000  # OpenCV's speckle filter takes integers, so log depth is counted in steps of 0.1%
SPECKLE_MAX_STEPS = 25  # adjacent cells are connected if their depths are within 2.5%


class Tuning(NamedTuple):
    """How long to search, and which of the results to trust."""

    costs: Costs = Costs()
    coarsest_sweeps: int = 8
    middle_sweeps: int = 5  # at each level between the coarsest and the finest
    finest_sweeps: int = 4
    max_photo_cost: float = 0.55  # of a trusted cell, in its best source; 0 is a perfect match and 1 unrelated
    min_variance: float = 1.0  # of a trusted cell's window, in grey levels squared
    max_disparity_cells: float = 0.75  # between two depth maps that confirm each other


# For the points that training starts from.
START_TUNING = Tuning()
# For meshing, with cells of one pixel. Noise counts for more there, and the trained splat catches the gross errors.
SURFACE_TUNING = Tuning(
    costs=Costs(window_colour_scale=20.0, smoothness_weight=0.012),
    coarsest_sweeps=6,
    middle_sweeps=4,
    finest_sweeps=3,
    max_photo_cost=0.7,
    min_variance=0.3,
    max_disparity_cells=1.5,
)


class _Level(NamedTuple):
    """One level of the pyramid."""

    cell_px: float  # a cell's side, in the pixels of the full photos
    sweeps: int
    rounds: int  # sets of candidate planes for each cell in a sweep
    first_published_sweep: int  # counted from 0
    sweep_work: int  # the time that a sweep takes, relative to the coarsest level's


def estimate_depths(
    views: list[View], searches: list[Search], cell_px: float, rng: np.random.Generator, tuning: Tuning = START_TUNING
) -> list[DepthMap]:
    """A depth map for each view, with one cell for every `cell_px` x `cell_px` pixels. `searches` has one per view.

    A cell is trusted if it is opaque and textured, matches a source well, and a source's own depth map confirms it.
    """
    levels = _pyramid(views[0].camera, cell_px, tuning)
    total_work = len(views) * sum(level.sweeps * level.sweep_work for level in levels)
    work_done = 0
    hull = visual_hull(views) if are_cut_out(views) else None
    maps: list[DepthMap] = []
    for level in levels:
        maps = _starting_maps(views, searches, level.cell_px, maps, rng)
        bounds = [
            search_bounds(hull, view, depth.camera, search.inverse_depth_range)
            for view, depth, search in zip(views, maps, searches, strict=True)
        ]
        grids = [_new_grid(depth) for depth in maps]
        for _ in _sweep_level(views, searches, maps, bounds, grids, level, tuning, rng):
            work_done += level.sweep_work
            report_progress("Matching pixels", work_done, total_work)

    matched = []
    for view, depth, grid in zip(views, maps, grids, strict=True):
        matches_well = grid.photo_costs < tuning.max_photo_cost
        textured = grid.variances > tuning.min_variance
        matched.append(replace(depth, trusted=matches_well & textured & is_opaque(depth.cell_means(view.alpha))))

    def cross_check(view: int) -> DepthMap:
        source_maps = [matched[source] for source in searches[view].sources]
        return _without_speckles(_confirmed(matched[view], source_maps, tuning.max_disparity_cells))

    return list(parallel_map(cross_check, range(len(views))))


def window_offsets() -> tuple[np.ndarray, np.ndarray]:
    """The x and y of the matching window's samples, each (24,) float32, in cells from its centre."""
    rings = []
    for radius, count, rotation in WINDOW_RINGS:
        rings.append(radius * np.exp(2j * np.pi * (np.arange(count) + rotation) / count))
    offsets = np.concatenate(rings)
    return offsets.real.astype(np.float32), offsets.imag.astype(np.float32)


def _pyramid(camera: Camera, finest_cell_px: float, tuning: Tuning) -> list[_Level]:
    """The levels from the coarsest to the finest. Each halves the side of the cells."""
    finest_cells = max(camera.width, camera.height) / finest_cell_px
    finest_level = max(0, int(np.log2(finest_cells / MIN_COARSEST_CELLS)))
    levels = []
    for number in range(finest_level + 1):
        if number == 0:
            sweeps = tuning.coarsest_sweeps
            first_published_sweep = UNPUBLISHED_FIRST_SWEEPS
        else:
            sweeps = tuning.finest_sweeps if number == finest_level else tuning.middle_sweeps
            first_published_sweep = sweeps - PUBLISHED_LAST_SWEEPS
        cell_px = finest_cell_px * 2 ** (finest_level - number)
        rounds = FINEST_ROUNDS if number == finest_level else COARSE_ROUNDS
        levels.append(_Level(cell_px, sweeps, rounds, first_published_sweep, sweep_work=4**number))
    return levels


def _reduced(camera: Camera, factor: float) -> Camera:
    """The camera with `factor` times fewer pixels along each side, but at least two."""
    return camera.resized(max(2, round(camera.width / factor)), max(2, round(camera.height / factor)))


def _starting_maps(
    views: list[View], searches: list[Search], cell_px: float, coarser: list[DepthMap], rng: np.random.Generator
) -> list[DepthMap]:
    """The maps that a level starts from: the `coarser` level's, or noise if that is empty.

    A cell in which one of the search's sparse points falls takes that point's depth.
    """
    maps = []
    for number, (view, search) in enumerate(zip(views, searches, strict=True)):
        camera = _reduced(view.camera, cell_px)
        if coarser:
            planes = _upsampled_planes(coarser[number], camera)
        else:
            planes = np.zeros((camera.height, camera.width, 3), np.float32)
            planes[..., INVERSE_DEPTH] = rng.uniform(*search.inverse_depth_range, (camera.height, camera.width))
        pixels, depths = camera.project(search.points)
        in_view = camera.contains(pixels, depths)
        columns, rows = pixels[in_view].astype(int).T
        planes[rows, columns, INVERSE_DEPTH] = 1 / depths[in_view]
        maps.append(DepthMap(camera, planes, trusted=np.zeros((camera.height, camera.width), bool)))
    return maps


def _upsampled_planes(coarse: DepthMap, fine: Camera) -> np.ndarray:
    """(height, width, 3): for each cell of the camera `fine`, the plane of the coarse cell that contains its centre."""
    scale_x = np.float32(coarse.camera.width / fine.width)
    scale_y = np.float32(coarse.camera.height / fine.height)
    x = (np.arange(fine.width) + 0.5) * scale_x  # the fine cells' centres, in coarse cells
    y = (np.arange(fine.height) + 0.5) * scale_y
    planes = coarse.planes[y.astype(int)][:, x.astype(int)]

    dx, dy = x % 1 - 0.5, y % 1 - 0.5  # from the coarse cell's centre
    planes[..., INVERSE_DEPTH] += planes[..., SLOPE_X] * dx + planes[..., SLOPE_Y] * dy[:, None]
    planes[..., INVERSE_DEPTH] = planes[..., INVERSE_DEPTH].clip(coarse.inverse_depth.min(), coarse.inverse_depth.max())
    planes[..., SLOPE_X] *= scale_x
    planes[..., SLOPE_Y] *= scale_y
    return np.ascontiguousarray(planes)


def _new_grid(depth: DepthMap) -> Grid:
    """The arrays that sweeps write to, with the map's own planes. Until it is swept, no cell counts as matched."""
    return Grid(
        planes=depth.planes,
        photo_costs=np.ones(depth.trusted.shape, np.float32),
        variances=np.ones(depth.trusted.shape, np.float32),
    )


def _sweep_level(
    views: list[View],
    searches: list[Search],
    maps: list[DepthMap],
    bounds: list[np.ndarray],
    grids: list[Grid],
    level: _Level,
    tuning: Tuning,
    rng: np.random.Generator,
) -> Iterator[None]:
    """Run a level's sweeps, which update `grids` and so the planes of `maps`. Yields after each view of each sweep.

    The views take turns, so that each is checked against the others' latest depths.
    """
    reduction = max(level.cell_px / PIXELS_PER_CELL, 1)
    cameras = [_reduced(view.camera, reduction) for view in views]
    max_inverse_depths = [max(search.inverse_depth_range) for search in searches]
    packed = pack_views(views, cameras, max_inverse_depths)
    problems = {
        view: matching_problem(packed, cameras, view, maps[view].camera, search, bounds[view], tuning.costs)
        for view, search in enumerate(searches)
        if search.sources
    }
    for sweep_number in range(level.sweeps):
        for view, grid in enumerate(grids):
            if view in problems:
                random_numbers = rng.uniform(-1, 1, RANDOM_TABLE_SIZE).astype(np.float32)
                plan = SweepPlan(forward=sweep_number % 2 == 0, rounds=level.rounds, random_numbers=random_numbers)
                run_on_threads(sweep, problems[view], plan, grid, grid.planes.copy())
                if sweep_number >= level.first_published_sweep:
                    matches_well = grid.photo_costs < tuning.max_photo_cost
                    publish_depths(packed, view, maps[view].inverse_depth, known=matches_well)
            yield


def matching_problem(
    packed: PackedViews,
    cameras: list[Camera],
    view: int,
    grid_camera: Camera,
    search: Search,
    bounds: np.ndarray,
    costs: Costs,
) -> Problem:
    """The kernel's description of one view's search, which must have a source.

    `cameras` are at the size of the packed views. `grid_camera` is that of `view`, with one pixel for each cell.
    `bounds` are from `search_bounds`.
    """
    source_cameras = [cameras[source] for source in search.sources]
    source_from_cell = [source_from_reference(camera, grid_camera) for camera in source_cameras]
    disparity_scales = [disparity_scale(cameras[view], camera) for camera in source_cameras]
    window_x, window_y = window_offsets()
    return Problem(
        views=packed,
        reference=view,
        sources=np.array(search.sources),
        source_from_cell=np.array(source_from_cell, np.float32),
        disparity_scale=min(float(np.mean(disparity_scales)), cameras[view].fx * search.max_baseline),
        bounds=bounds,
        window_x=window_x,
        window_y=window_y,
        costs=costs,
    )


def _confirmed(depth: DepthMap, others: list[DepthMap], max_disparity_cells: float) -> DepthMap:
    """The map, trusted only where a trusted cell of one of the `others` has the same surface."""
    points = depth.points()
    confirmed = np.zeros_like(depth.trusted)
    for other in others:
        lookup = other.look_up(points)
        # `behind` is a relative difference in depth, so times inverse depth it is about the difference in that.
        disparity_cells = np.abs(lookup.behind) * depth.inverse_depth * disparity_scale(depth.camera, other.camera)
        confirmed |= other.trusted.take(lookup.cells) & (disparity_cells < max_disparity_cells)
    return replace(depth, trusted=depth.trusted & confirmed)


def _without_speckles(depth: DepthMap) -> DepthMap:
    """The map, no longer trusted in small isolated patches."""
    untrusted = -1
    steps = SPECKLE_STEPS_PER_LOG * np.log(depth.inverse_depth / depth.inverse_depth.min())
    steps = np.where(depth.trusted, steps, untrusted).astype(np.int16)
    filtered, _ = cv2.filterSpeckles(steps, untrusted, MAX_SPECKLE_CELLS, SPECKLE_MAX_STEPS)
    return replace(depth, trusted=filtered >= 0)
