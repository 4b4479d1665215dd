"""Slanted PatchMatch stereo: one sweep that improves the plane in every cell of a reference view.

The reference photo is divided into a grid of square cells. Each holds a plane, stored as the inverse depth at the
cell's centre and that value's slopes along x and y, per cell. (On any 3D plane, inverse depth is linear in x and y.)
A sweep visits the cells in turn. Each tries its neighbours' planes and then random ones, and keeps the cheapest.

The slanted windows, their weighting by colour, and the search by propagation and random refinement are those of
PatchMatch Stereo (Bleyer, Rhemann and Rother, BMVC 2011). A cost for disagreeing with the source views' own depth maps
comes from COLMAP (Schönberger et al., ECCV 2016), though here it is a disparity and not a reprojection error. Unlike
both, windows are compared by the contrast and structure terms of SSIM (Wang et al., IEEE TIP 2004), and there is a
smoothness cost between adjacent cells. `plane_costs` adds up the terms.

A `Lanes` value is a SIMD vector of eight floats, so eight candidate planes are scored at once, one to a lane. Image
coordinates have x to the right, y down, and the centres of pixels and cells at +0.5. Colours run from 0 to 255.
"""

from typing import NamedTuple

import numpy as np

from sparsesplat.compute.bilinear import interpolate, locate
from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import (
    LANES,
    Lanes,
    absolute,
    any_lane,
    broadcast,
    exp2,
    gather_bytes,
    lane_indices,
    load,
    maximum,
    minimum,
    store,
    sum_lanes,
    where,
)

BAND_ROWS = 16  # rows of cells in one thread's task
MAX_DEPTH_CODE = 2**24 - 1  # a packed inverse depth is an integer of three bytes

MIN_WEIGHT_LOG2 = -4  # however unlike the centre's its colour is, a window sample weighs at least 1/16
WORST_PHOTO_COST = 2  # 1 - SSIM for opposite patterns; also reported where no source has the point in view

# A plane is edge-on if, across the whole grid, its inverse depth would change by more than the sum of these.
EDGE_ON_RELATIVE_CHANGE = 16  # times its own value
EDGE_ON_DISPARITY_PX = 8  # so that very distant planes may still slant
EDGE_ON_COST = 1

# Propagation: the first lanes take the planes of the cell itself and of its four adjacent cells, at these offsets.
NEAR_OFFSETS_X = (0, 1, -1, 0, 0)
NEAR_OFFSETS_Y = (0, 0, 0, 1, -1)
NEAR_LANES = len(NEAR_OFFSETS_X)
FAR_RADIUS_CELLS = 4  # the next lane takes a random cell within this radius, which doubles with each further lane

# Refinement: `_perturbed_planes` has a table of what these give in each lane.
DEPTH_JITTER_PX = 2  # the largest change of disparity in DEPTH_JITTER_LANE; it halves from one lane to the next
DEPTH_JITTER_LANE = 5
SLOPE_JITTER_LOG2 = -7  # log2 of the largest change of slope is this, plus the lane times the next
SLOPE_JITTER_LOG2_PER_LANE = 1.4
HORIZON_JITTER = 0.2  # how far a floor's or wall's horizon may be from the grid's centre, as a fraction of its height

# Columns of `PackedViews.layout`.
START, WIDTH, HEIGHT = range(3)
# Channels of `Problem.bounds`.
FARTHEST, NEAREST = range(2)
# Columns of a 3x4 matrix that acts on (x, y, 1, inverse depth).
TIMES_X, TIMES_Y, CONSTANT, TIMES_INVERSE_DEPTH = range(4)
# A plane's channels, and the rows of `Scratch.candidates`, which adds two.
INVERSE_DEPTH, SLOPE_X, SLOPE_Y, TOTAL_COST, PHOTO_COST = range(5)
# Rows of `Scratch.neighbours`.
OFFSET_X = 0  # from the current cell to the neighbour, in cells
OFFSET_Y = 1
INVERSE_DEPTH_THERE = 2  # of the neighbour's plane, at the neighbour
INVERSE_DEPTH_HERE = 3  # of the neighbour's plane, extended to the current cell
SMOOTHNESS_WEIGHT = 4  # the cost of each pixel of disparity from the neighbour's plane


class Costs(NamedTuple):
    """The weights of a plane's cost, in which a perfect match is 0 and an unrelated texture about 1.

    A colour difference is the sum of the absolute differences in red, green and blue. Disparities are in the pixels
    of the packed views.
    """

    noise_variance: float = 6.0  # grey levels squared; texture fainter than this does not count
    window_colour_scale: float = 40.0  # the colour difference from the centre that halves a window sample's weight
    centre_colour_weight: float = 0.0007  # for each level of colour difference between the two windows' centres
    consistency_weight: float = 0.1  # for each pixel of disparity between the plane and a source's own depth map
    max_source_cost: float = 0.75  # caps one source's cost, so that an occlusion cannot outvote the other sources
    prior_cost: float = 0.75  # what a textured window costs in the absence of evidence
    blank_prior_fraction: float = 0.3  # the fraction of that which a blank window costs
    prior_weight: float = 0.3  # the prior's weight in the mean over the sources, each of which weighs 1
    out_of_view_cost: float = 0.1  # added if the point is outside every source's image
    smoothness_weight: float = 0.025  # for each pixel of disparity between the plane and an adjacent cell's
    edge_colour_scale: float = 24.0  # the colour difference between adjacent cells that halves that weight
    edge_floor: float = 0.25  # the fraction of `smoothness_weight` that is added however strong the edge is
    max_disparity_px: float = 3.0  # caps the disparities in the consistency and smoothness costs


class PackedViews(NamedTuple):
    """Every view at one scale, with four bytes to a pixel so that one gather fetches all that a sample needs.

    The first three arrays are flat uint32. They hold one view after another, row by row. Bytes are listed lowest first.
    """

    grey_quads: np.ndarray  # the grey of a pixel, of the one to its right, the one below, and the one below right
    colours: np.ndarray  # red, green, blue, and an unused byte
    depths: np.ndarray  # inverse depth as a three-byte code, then 1 if it is known and 0 if not
    layout: np.ndarray  # (views, 3) int64: each view's START in those arrays, and its WIDTH and HEIGHT in pixels
    depth_units: np.ndarray  # (views,) float32: the inverse depth that a code of 1 stands for


class Problem(NamedTuple):
    """What a reference view is matched against, and how a match is scored."""

    views: PackedViews
    reference: int  # an index into `views`
    sources: np.ndarray  # (sources,) int64 indices into `views`
    source_from_cell: np.ndarray  # (sources, 3, 4) float32: (x, y, 1, inverse depth) in cells to homogeneous pixels
    disparity_scale: float  # pixels of disparity per unit of inverse depth, averaged over the sources
    bounds: np.ndarray  # (rows, columns, 2) float32: each cell's FARTHEST and NEAREST inverse depth; 0 to skip the cell
    window_x: np.ndarray  # (samples,) float32 offsets from a cell's centre, in cells; samples is a multiple of LANES
    window_y: np.ndarray
    costs: Costs


class SweepPlan(NamedTuple):
    """How one sweep searches."""

    forward: bool  # from the top left to the bottom right, or else the other way
    rounds: int  # sets of eight candidates for each cell: propagated ones, then perturbed ones, then floors and walls
    random_numbers: np.ndarray  # float32, uniform in -1..1; each round reads 3 * LANES from a random place


class Grid(NamedTuple):
    """What a sweep writes for each of the reference view's cells, as float32."""

    planes: np.ndarray  # (rows, columns, 3): INVERSE_DEPTH, SLOPE_X and SLOPE_Y
    photo_costs: np.ndarray  # (rows, columns): the chosen plane's photometric cost in the source that matches best
    variances: np.ndarray  # (rows, columns): of the grey in the cell's window, in levels squared


class Scratch(NamedTuple):
    """One thread's float32 working memory, which describes the current cell."""

    weights: np.ndarray  # (samples,) of the window's samples
    weighted_greys: np.ndarray  # (samples,) their greys in the reference, less `Window.grey_offset`, times the weights
    candidates: np.ndarray  # (5, LANES): planes and their costs, where single lanes can be written and read
    neighbours: np.ndarray  # (5, LANES): the cells that planes were propagated from


class Cell(NamedTuple):
    """A cell's place in the grid."""

    row: int
    column: int
    x: float  # of its centre, in cells
    y: float
    width_px: float  # in the pixels of the packed reference view
    height_px: float


class Colour(NamedTuple):
    red: Lanes
    green: Lanes
    blue: Lanes


class Window(NamedTuple):
    """The weighted statistics of a cell's window in the reference view."""

    centre_colour: Colour
    grey_offset: Lanes  # subtracted from the greys of every view, so that sums of squares stay precise in float32
    normaliser: float  # 1 / the sum of the weights
    mean: float  # of the greys, less `grey_offset`
    variance: float


class Planes(NamedTuple):
    """Eight candidate planes for one cell."""

    inverse_depth: Lanes
    slope_x: Lanes
    slope_y: Lanes


class Linear(NamedTuple):
    """A quantity that is linear across a window: its value at the centre, and its change per cell along x and y."""

    centre: Lanes
    per_x: Lanes
    per_y: Lanes


class Homography(NamedTuple):
    """Where eight planes carry a window in a source view: to the pixels (u / w, v / w).

    `w` is the point's depth in the source divided by its depth in the reference.
    """

    u: Linear
    v: Linear
    w: Linear


@kernel
def sweep(queue: np.ndarray, problem: Problem, plan: SweepPlan, grid: Grid, previous_planes: np.ndarray) -> None:
    """Visit every cell once, and update `grid` in place. `previous_planes` is a copy of `grid.planes`.

    Every thread runs this, and takes bands of rows from `queue`. A band has its own random sequence and sees the other
    bands as they were before the sweep, so the result does not depend on the number of threads.
    """
    rows, columns = grid.variances.shape
    samples = len(problem.window_x)
    scratch = Scratch(
        weights=np.empty(samples, np.float32),
        weighted_greys=np.empty(samples, np.float32),
        candidates=np.empty((5, LANES), np.float32),
        neighbours=np.empty((5, LANES), np.float32),
    )
    band_count = (rows + BAND_ROWS - 1) // BAND_ROWS
    for band in tasks(queue, band_count):
        first_row = band * BAND_ROWS
        cell_count = min(BAND_ROWS, rows - first_row) * columns
        random_state = np.uint64(band)
        for step in range(cell_count):
            index_in_band = step if plan.forward else cell_count - 1 - step
            row, column = divmod(first_row * columns + index_in_band, columns)
            if problem.bounds[row, column, NEAREST] == 0:
                continue
            cell = cell_at(problem, grid, row, column)
            window = read_window(problem, cell, scratch)
            random_state, planes = propagate(problem, grid, previous_planes, cell, window, scratch, random_state)
            best_cost = np.inf
            for round_number in range(plan.rounds):
                planes = _within_depth_range(problem, cell, planes)
                costs, photo_costs = plane_costs(problem, grid, cell, window, scratch, planes)
                best_cost = _keep_cheapest(grid, cell, scratch, planes, costs, photo_costs, best_cost)
                random_state, draw = _next_random(random_state)
                # The next round's candidates.
                if round_number == 0:
                    planes = _perturbed_planes(problem, plan, grid, cell, draw)
                else:
                    planes = _floors_and_walls(problem, plan, grid, cell, draw)
            grid.variances[row, column] = window.variance


@inline
def cell_at(problem: Problem, grid: Grid, row: int, column: int) -> Cell:
    rows, columns = grid.variances.shape
    width_px = problem.views.layout[problem.reference, WIDTH] / columns
    height_px = problem.views.layout[problem.reference, HEIGHT] / rows
    return Cell(row, column, column + 0.5, row + 0.5, width_px, height_px)


@inline
def read_window(problem: Problem, cell: Cell, scratch: Scratch) -> Window:
    """Sample the cell's window in the reference view, and fill `scratch.weights` and `scratch.weighted_greys`.

    Samples that differ in colour from the centre are probably on another surface, so they weigh less (adaptive support
    weights; Yoon and Kweon, TPAMI 2006). Here the lanes hold eight samples, not eight planes.
    """
    centre_x = broadcast(cell.x * cell.width_px)
    centre_y = broadcast(cell.y * cell.height_px)
    centre_colour = _colour_at(problem.views, problem.reference, centre_x, centre_y)
    grey_offset = centre_colour.green  # any value near the window's greys will do

    weight_sum = broadcast(0)
    grey_sum = broadcast(0)
    square_sum = broadcast(0)
    for first in range(0, len(problem.window_x), LANES):
        x = (load(problem.window_x, first) + cell.x) * cell.width_px
        y = (load(problem.window_y, first) + cell.y) * cell.height_px
        difference = _colour_difference(_colour_at(problem.views, problem.reference, x, y), centre_colour)
        weight = exp2(maximum(difference * (-1 / problem.costs.window_colour_scale), MIN_WEIGHT_LOG2))
        grey = _grey_at(problem.views, problem.reference, x, y) - grey_offset
        store(scratch.weights, first, weight)
        store(scratch.weighted_greys, first, weight * grey)
        weight_sum += weight
        grey_sum += weight * grey
        square_sum += weight * grey * grey

    normaliser = 1 / sum_lanes(weight_sum)
    mean = sum_lanes(grey_sum) * normaliser
    variance = sum_lanes(square_sum) * normaliser - mean * mean
    return Window(centre_colour, grey_offset, normaliser, mean, variance)


# Candidate planes


@inline
def propagate(
    problem: Problem,
    grid: Grid,
    previous_planes: np.ndarray,
    cell: Cell,
    window: Window,
    scratch: Scratch,
    random_state: np.uint64,
) -> tuple[np.uint64, Planes]:
    """The next random state, and the planes of the cell, its four adjacent cells and three random ones further off.

    Each plane is extended to this cell's centre. Also fills `scratch.neighbours`, for the smoothness cost.
    """
    rows, columns = grid.variances.shape
    for lane in range(LANES):
        if lane < NEAR_LANES:
            dx, dy = NEAR_OFFSETS_X[lane], NEAR_OFFSETS_Y[lane]
        else:
            random_state, draw = _next_random(random_state)
            radius = FAR_RADIUS_CELLS << (lane - NEAR_LANES)
            # The draw's first and second bytes each give an offset from -radius to radius - 1.
            low_bits = 2 * radius - 1
            dx = (draw & low_bits) - radius
            dy = ((draw >> 8) & low_bits) - radius
        row = min(max(cell.row + dy, 0), rows - 1)
        column = min(max(cell.column + dx, 0), columns - 1)
        dx, dy = column - cell.column, row - cell.row

        # Another thread may be writing to another band.
        same_band = row // BAND_ROWS == cell.row // BAND_ROWS
        planes = grid.planes if same_band else previous_planes
        inverse_depth_there = planes[row, column, INVERSE_DEPTH]
        slope_x = planes[row, column, SLOPE_X]
        slope_y = planes[row, column, SLOPE_Y]
        inverse_depth_here = inverse_depth_there - (slope_x * dx + slope_y * dy)

        scratch.candidates[INVERSE_DEPTH, lane] = inverse_depth_here
        scratch.candidates[SLOPE_X, lane] = slope_x
        scratch.candidates[SLOPE_Y, lane] = slope_y
        scratch.neighbours[OFFSET_X, lane] = dx
        scratch.neighbours[OFFSET_Y, lane] = dy
        scratch.neighbours[INVERSE_DEPTH_THERE, lane] = inverse_depth_there
        scratch.neighbours[INVERSE_DEPTH_HERE, lane] = inverse_depth_here

    _weigh_neighbours(problem, cell, window, scratch)
    return random_state, Planes(
        load(scratch.candidates, (INVERSE_DEPTH, 0)),
        load(scratch.candidates, (SLOPE_X, 0)),
        load(scratch.candidates, (SLOPE_Y, 0)),
    )


@inline
def _weigh_neighbours(problem: Problem, cell: Cell, window: Window, scratch: Scratch) -> None:
    """Set each neighbour's SMOOTHNESS_WEIGHT. It is lower across an edge in colour, where depth may well jump."""
    costs = problem.costs
    x = (load(scratch.neighbours, (OFFSET_X, 0)) + cell.x) * cell.width_px
    y = (load(scratch.neighbours, (OFFSET_Y, 0)) + cell.y) * cell.height_px
    difference = _colour_difference(_colour_at(problem.views, problem.reference, x, y), window.centre_colour)
    similarity = exp2(difference * (-1 / costs.edge_colour_scale))
    store(scratch.neighbours, (SMOOTHNESS_WEIGHT, 0), (similarity + costs.edge_floor) * costs.smoothness_weight)


@inline
def _perturbed_planes(problem: Problem, plan: SweepPlan, grid: Grid, cell: Cell, draw: int) -> Planes:
    """Random variations of the cell's best plane so far. `draw` is a random integer.

    The table gives the largest changes. Those of a slope are in units of the inverse depth per length of the grid.

        lane              0       1       2     3      4     5     6     7
        disparity (px)    random  random  16    8      4     2     1     0.5
        slopes            zero    kept    kept  zero   0.38  1     2.6   7

    "random" is a fresh depth, and "zero" a plane that faces the camera.
    """
    rows, columns = grid.variances.shape
    lane = lane_indices()
    best_inverse_depth = grid.planes[cell.row, cell.column, INVERSE_DEPTH]
    best_slope_y = grid.planes[cell.row, cell.column, SLOPE_Y]
    depth_noise, slope_x_noise, slope_y_noise = _random_vectors(plan, draw)
    best_slope_x = grid.planes[cell.row, cell.column, SLOPE_X]

    depth_jitter = depth_noise * exp2(DEPTH_JITTER_LANE - lane) * (DEPTH_JITTER_PX / problem.disparity_scale)
    random_inverse_depth = _random_inverse_depth(problem, cell, depth_noise)
    inverse_depth = where(lane < 2, random_inverse_depth, best_inverse_depth + depth_jitter)

    slope_unit = best_inverse_depth / max(rows, columns)
    slope_jitter = where(lane > 3, exp2(SLOPE_JITTER_LOG2_PER_LANE * lane + SLOPE_JITTER_LOG2), 0) * slope_unit
    is_lane_3 = (lane > 2) & (lane < 4)
    slope_kept = where(lane < 1, 0, where(is_lane_3, 0, 1))  # a factor: 0 in lanes 0 and 3, and 1 in the others
    slope_x = slope_kept * best_slope_x + slope_jitter * slope_x_noise
    slope_y = slope_kept * best_slope_y + slope_jitter * slope_y_noise
    return Planes(inverse_depth, slope_x, slope_y)


@inline
def _floors_and_walls(problem: Problem, plan: SweepPlan, grid: Grid, cell: Cell, draw: int) -> Planes:
    """Random floors or ceilings in lanes 0 to 4, and side walls in the rest. `draw` is a random integer.

    Such planes are too steep to be found by perturbation. Their inverse depth falls to zero at a horizon, which is a
    random row or column near the grid's centre. Lanes 4 and 5 keep the cell's best depth, and the others draw one.
    """
    rows, columns = grid.variances.shape
    lane = lane_indices()
    depth_noise, horizon_noise, _ = _random_vectors(plan, draw)
    best_inverse_depth = grid.planes[cell.row, cell.column, INVERSE_DEPTH]
    keeps_depth = (lane > 3) & (lane < 6)
    inverse_depth = where(keeps_depth, best_inverse_depth, _random_inverse_depth(problem, cell, depth_noise))

    horizon_shift = horizon_noise * (HORIZON_JITTER * rows)
    slope_x = where(lane > 4, inverse_depth / (cell.x - columns / 2 + horizon_shift), 0)
    slope_y = where(lane < 5, inverse_depth / (cell.y - rows / 2 + horizon_shift), 0)
    return Planes(inverse_depth, slope_x, slope_y)


@inline
def _random_inverse_depth(problem: Problem, cell: Cell, noise: Lanes) -> Lanes:
    """Map noise in -1..1 to the cell's bounds. The square favours far depths, since the nearest are unlikely."""
    farthest = problem.bounds[cell.row, cell.column, FARTHEST]
    nearest = problem.bounds[cell.row, cell.column, NEAREST]
    return (0.25 * (noise + 1) * (noise + 1)) * (nearest - farthest) + farthest


@inline
def _random_vectors(plan: SweepPlan, draw: int) -> tuple[Lanes, Lanes, Lanes]:
    """Three vectors of numbers in -1..1, from the place in the table that the random integer `draw` picks."""
    table = plan.random_numbers
    start = draw % (len(table) - 3 * LANES)
    return load(table, start), load(table, start + LANES), load(table, start + 2 * LANES)


@inline
def _next_random(state: np.uint64) -> tuple[np.uint64, np.int64]:
    """The next state of Knuth's MMIX linear congruential generator, and its top 24 bits, which are the most random."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.int64(state >> np.uint64(40))


@inline
def _within_depth_range(problem: Problem, cell: Cell, planes: Planes) -> Planes:
    farthest = problem.bounds[cell.row, cell.column, FARTHEST]
    nearest = problem.bounds[cell.row, cell.column, NEAREST]
    inverse_depth = minimum(maximum(planes.inverse_depth, farthest), nearest)
    return Planes(inverse_depth, planes.slope_x, planes.slope_y)


@inline
def _keep_cheapest(
    grid: Grid, cell: Cell, scratch: Scratch, planes: Planes, costs: Lanes, photo_costs: Lanes, best_cost: float
) -> float:
    """Write the cheapest of `planes` to the cell if it costs less than `best_cost`. Returns the new best cost."""
    candidates = scratch.candidates
    store(candidates, (INVERSE_DEPTH, 0), planes.inverse_depth)
    store(candidates, (SLOPE_X, 0), planes.slope_x)
    store(candidates, (SLOPE_Y, 0), planes.slope_y)
    store(candidates, (TOTAL_COST, 0), costs)
    store(candidates, (PHOTO_COST, 0), photo_costs)
    for lane in range(LANES):
        if candidates[TOTAL_COST, lane] < best_cost:
            best_cost = candidates[TOTAL_COST, lane]
            grid.photo_costs[cell.row, cell.column] = candidates[PHOTO_COST, lane]
            for channel in range(3):  # INVERSE_DEPTH, SLOPE_X and SLOPE_Y
                grid.planes[cell.row, cell.column, channel] = candidates[channel, lane]
    return best_cost


# A plane's cost


@inline
def plane_costs(
    problem: Problem, grid: Grid, cell: Cell, window: Window, scratch: Scratch, planes: Planes
) -> tuple[Lanes, Lanes]:
    """Each plane's total cost, and its photometric cost in the source that matches it best.

    A source that has the cell's centre in view gives a photometric cost plus a consistency cost, with a cap. The total
    is the weighted mean of those and of a prior, plus the costs for being unlike the adjacent cells or edge-on.
    """
    costs = problem.costs
    # Blank windows match cheaply anywhere, so their prior is lower too, or planes in view would always win.
    blank_variance = costs.blank_prior_fraction * costs.noise_variance
    prior = costs.prior_cost * (window.variance + blank_variance) / (window.variance + costs.noise_variance)

    cost_sum = broadcast(costs.prior_weight * prior)
    weight_sum = broadcast(costs.prior_weight)
    best_photo_cost = broadcast(WORST_PHOTO_COST)
    for number in range(len(problem.sources)):
        source = problem.sources[number]
        homography = Homography(
            u=_homogeneous_coordinate(problem, number, 0, cell, planes),
            v=_homogeneous_coordinate(problem, number, 1, cell, planes),
            w=_homogeneous_coordinate(problem, number, 2, cell, planes),
        )
        depth_ratio = homography.w.centre
        x = homography.u.centre / depth_ratio
        y = homography.v.centre / depth_ratio
        width, height = problem.views.layout[source, WIDTH], problem.views.layout[source, HEIGHT]
        in_view = (depth_ratio > 0) & (x > 0) & (y > 0) & (x < width) & (y < height)
        if not any_lane(in_view):
            continue

        photo_cost = _texture_cost(problem, source, homography, window, scratch)
        colour_difference = _colour_difference(_colour_at(problem.views, source, x, y), window.centre_colour)
        photo_cost += colour_difference * costs.centre_colour_weight
        best_photo_cost = where(in_view, minimum(photo_cost, best_photo_cost), best_photo_cost)

        consistency_cost = _consistency_cost(problem, source, x, y, depth_ratio, planes)
        weight = where(in_view, 1, 0)
        cost_sum += weight * minimum(photo_cost + consistency_cost, costs.max_source_cost)
        weight_sum += weight

    in_any_view = weight_sum > costs.prior_weight
    cost = where(in_any_view, cost_sum / weight_sum, prior + costs.out_of_view_cost)
    for adjacent in range(1, NEAR_LANES):  # column 0 of `scratch.neighbours` is the cell itself
        cost += _smoothness_cost(problem, scratch, adjacent, planes)
    return _with_edge_on_cost(problem, grid, planes, cost), best_photo_cost


@inline
def _homogeneous_coordinate(problem: Problem, number: int, axis: int, cell: Cell, planes: Planes) -> Linear:
    """One of u, v and w (`axis` 0, 1 and 2) across the cell's window, in the view `problem.sources[number]`."""
    times_x = problem.source_from_cell[number, axis, TIMES_X]
    times_y = problem.source_from_cell[number, axis, TIMES_Y]
    constant = problem.source_from_cell[number, axis, CONSTANT]
    times_inverse_depth = problem.source_from_cell[number, axis, TIMES_INVERSE_DEPTH]
    at_infinity = times_x * cell.x + times_y * cell.y + constant
    return Linear(
        centre=planes.inverse_depth * times_inverse_depth + at_infinity,
        per_x=planes.slope_x * times_inverse_depth + times_x,
        per_y=planes.slope_y * times_inverse_depth + times_y,
    )


@inline
def _texture_cost(problem: Problem, source: int, homography: Homography, window: Window, scratch: Scratch) -> Lanes:
    """How unlike the reference's window its warped copy in the view `source` is, from 0 to 2.

    This is 1 - (2 covariance + noise) / (sum of variances + noise), as in SSIM. Like normalised cross-correlation it
    ignores a difference in brightness, but it also lets a blank window match a blank one.
    """
    u, v, w = homography
    grey_sum = broadcast(0)
    square_sum = broadcast(0)
    product_sum = broadcast(0)
    for sample in range(len(problem.window_x)):
        dx, dy = problem.window_x[sample], problem.window_y[sample]
        inverse_w = 1 / (w.centre + w.per_x * dx + w.per_y * dy)
        x = (u.centre + u.per_x * dx + u.per_y * dy) * inverse_w
        y = (v.centre + v.per_x * dx + v.per_y * dy) * inverse_w
        grey = _grey_at(problem.views, source, x, y) - window.grey_offset
        weighted_grey = grey * scratch.weights[sample]
        grey_sum += weighted_grey
        square_sum += weighted_grey * grey
        product_sum += grey * scratch.weighted_greys[sample]

    mean = grey_sum * window.normaliser
    covariance = product_sum * window.normaliser - mean * window.mean
    variance = square_sum * window.normaliser - mean * mean
    noise = problem.costs.noise_variance
    return 1 - (2 * covariance + noise) / (variance + window.variance + noise)


@inline
def _consistency_cost(problem: Problem, source: int, x: Lanes, y: Lanes, depth_ratio: Lanes, planes: Planes) -> Lanes:
    """The cost of disagreeing with the depth map of the view `source` at its pixels (x, y); 0 where that is unknown.

    `depth_ratio` is the point's depth in the source divided by its depth in the reference.
    """
    views = problem.views
    low, middle, high, known = _bytes_at(views, views.depths, source, x, y)
    source_inverse_depth = (low + 256 * middle + 65536 * high) * views.depth_units[source]
    disparity = (source_inverse_depth * depth_ratio - planes.inverse_depth) * problem.disparity_scale * known
    return minimum(absolute(disparity), problem.costs.max_disparity_px) * problem.costs.consistency_weight


@inline
def _smoothness_cost(problem: Problem, scratch: Scratch, adjacent: int, planes: Planes) -> Lanes:
    """The cost of differing from the plane in column `adjacent` of `scratch.neighbours`.

    The gap between the two planes is averaged over both cells' centres, so any one slanted surface costs nothing.
    """
    neighbours = scratch.neighbours
    dx, dy = neighbours[OFFSET_X, adjacent], neighbours[OFFSET_Y, adjacent]
    inverse_depth_there = planes.inverse_depth + planes.slope_x * dx + planes.slope_y * dy
    gap_there = absolute(inverse_depth_there - neighbours[INVERSE_DEPTH_THERE, adjacent])
    gap_here = absolute(planes.inverse_depth - neighbours[INVERSE_DEPTH_HERE, adjacent])
    disparity = (gap_there + gap_here) * (problem.disparity_scale / 2)
    return minimum(disparity, problem.costs.max_disparity_px) * neighbours[SMOOTHNESS_WEIGHT, adjacent]


@inline
def _with_edge_on_cost(problem: Problem, grid: Grid, planes: Planes, cost: Lanes) -> Lanes:
    """`cost`, raised for planes that are seen almost edge-on, since they can squeeze any window into a match."""
    rows, columns = grid.variances.shape
    change = (absolute(planes.slope_x) + absolute(planes.slope_y)) * max(rows, columns)
    max_change = planes.inverse_depth * EDGE_ON_RELATIVE_CHANGE + EDGE_ON_DISPARITY_PX / problem.disparity_scale
    return where(change > max_change, cost + EDGE_ON_COST, cost)


# Sampling the packed views. Positions are in pixels, and those outside a view read its border.


@inline
def _grey_at(views: PackedViews, view: int, x: Lanes, y: Lanes) -> Lanes:
    """The grey at (x, y), interpolated bilinearly."""
    width, height = views.layout[view, WIDTH], views.layout[view, HEIGHT]
    return interpolate(views.grey_quads, views.layout[view, START], width, height, x, y)


@inline
def _bytes_at(views: PackedViews, words: np.ndarray, view: int, x: Lanes, y: Lanes) -> tuple[Lanes, ...]:
    """The four bytes of the pixel that contains (x, y). `words` is `views.colours` or `views.depths`."""
    width, height = views.layout[view, WIDTH], views.layout[view, HEIGHT]
    index, _, _ = locate(width, height, x + 0.5, y + 0.5)  # the shift makes it the nearest centre
    return gather_bytes(words, views.layout[view, START], index)


@inline
def _colour_at(views: PackedViews, view: int, x: Lanes, y: Lanes) -> Colour:
    red, green, blue, _ = _bytes_at(views, views.colours, view, x, y)
    return Colour(red, green, blue)


@inline
def _colour_difference(a: Colour, b: Colour) -> Lanes:
    return absolute(a.red - b.red) + absolute(a.green - b.green) + absolute(a.blue - b.blue)
