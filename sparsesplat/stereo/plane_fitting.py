"""The kernel that fills holes in a depth map: it chooses a plane for each superpixel by RANSAC.

A plane is scored against the trusted depths nearby and against the other views. "Nearby" is measured along paths
between superpixels that are long where they cross an edge in colour, as in the interpolation of optical flow by Hu, Li
and Song (CVPR 2017). Positions are in the depth map's cells (its pixels), and colours are RGB from 0 to 255.

The *reference* is the view being filled, and the *sources* are the others. A depth is *trusted* if a second view
confirms it. A superpixel's *anchor* is one of its trusted cells, and its *support* is the anchors nearest to it.
"""

import heapq
from typing import NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks

SUPPORT_SIZE = 48  # the number of nearest anchors that a plane is fitted to
TRIALS = 48  # planes tried for each superpixel
FRONTAL_TRIAL_PERIOD = 3  # one trial in this many starts from a single anchor, and so faces the camera
PROBES = 8  # cells of each superpixel that are checked in the other views

FALLOFF_LENGTH = 60.0  # the path length, in Lab units, over which an anchor's weight falls by a factor of e
FALLOFF_GROWTH = 0.25  # this fraction of the distance to the nearest anchor is added, so wide holes average more
DEPTH_TOLERANCE = 0.05  # inverse depths within this fraction of each other are on one surface
TRIAL_RIDGE = 1.0  # cells squared; see `_fit_plane`
REFIT_RIDGE = 3.0  # the same, for the second fit to all the anchors that agree
MIN_WEIGHT = 1e-12  # keeps a fit defined when no anchor agrees with the trial

SOURCES_WEIGHT = 1.5  # a plane's cost is its anchors' mean misfit, plus this times its probes' mean cost

# The cost of one probe in one source view.
FULL_COLOUR_DIFFERENCE = 45.0  # summed over the channels; this difference or more costs 1
UNSEEN_COST = 0.5  # out of the source's view, or hidden behind a trusted surface
SEEN_THROUGH_COST = 1.3  # in front of a trusted surface, which the source then could not have seen
BEHIND_CAMERA_COST = 2  # the plane puts the probe behind the reference camera

# Columns of an array of anchors.
X, Y, INVERSE_DEPTH, WEIGHT = range(4)
# The channel of `Sources.images` that follows red, green and blue.
TRUSTED_INVERSE_DEPTH = 3


class Graph(NamedTuple):
    """Links between adjacent superpixels, as a sparse matrix in CSR form."""

    first_link: np.ndarray  # (superpixels + 1,) int64: superpixel i has the links from first_link[i] up to the next's
    targets: np.ndarray  # (links,) int64: the superpixel that each link leads to
    lengths: np.ndarray  # (links,) float64, in Lab units


class Superpixels(NamedTuple):
    """What is known in each superpixel. An anchor is one trusted cell that stands for all its trusted cells."""

    anchors: np.ndarray  # (superpixels, 4) float64: X, Y, INVERSE_DEPTH and WEIGHT, which is 0 if there is no anchor
    has_holes: np.ndarray  # (superpixels,) bool
    probe_positions: np.ndarray  # (superpixels, PROBES, 2) float64: X and Y of cells in its holes
    probe_colours: np.ndarray  # (superpixels, PROBES, 3) float64


class Sources(NamedTuple):
    """The other views, at the size of their depth maps."""

    images: np.ndarray  # (sources, rows, columns, 4) float32, padded: colour, then inverse depth if trusted, else 0
    widths: np.ndarray  # (sources,) int64, without the padding
    heights: np.ndarray
    source_from_cell: np.ndarray  # (sources, 3, 4) float64: (x, y, 1, inverse depth) to a source's homogeneous cells


class Plane(NamedTuple):
    """Inverse depth = offset + slope_x * x + slope_y * y."""

    offset: float
    slope_x: float
    slope_y: float


@kernel
def choose_planes(
    queue: np.ndarray,
    graph: Graph,
    superpixels: Superpixels,
    sources: Sources,
    random_numbers: np.ndarray,
    planes: np.ndarray,
) -> None:
    """Write the best `Plane` for each superpixel with holes to its row of `planes` (superpixels, 3).

    Rows stay as they are where no anchor can be reached. `random_numbers` (any length, TRIALS, 3) is uniform in 0..1,
    and the superpixels cycle through it. Every thread runs this, and takes superpixels from `queue`.
    """
    superpixel_count = len(superpixels.anchors)
    visited_from = np.full(superpixel_count, -1)
    support = np.empty((SUPPORT_SIZE, 4))
    weights = np.empty(SUPPORT_SIZE)
    for superpixel in tasks(queue, superpixel_count):
        if not superpixels.has_holes[superpixel]:
            continue
        count = _find_support(superpixel, graph, superpixels.anchors, visited_from, support)
        if count == 0:
            continue
        best_cost = np.inf
        for trial in range(TRIALS):
            # Fit a plane to one anchor or three. The square favours the nearest, which come first.
            picks = 1 if trial % FRONTAL_TRIAL_PERIOD == 0 else 3
            weights.fill(0)
            for pick in range(picks):
                uniform = random_numbers[superpixel % len(random_numbers), trial, pick]
                weights[int(uniform**2 * count)] = 1
            plane = _fit_plane(support, weights, count, TRIAL_RIDGE)

            # Fit it again to all the anchors that agree with it.
            for anchor in range(count):
                weights[anchor] = support[anchor, WEIGHT] * (1 - _misfit(plane, support, anchor)) + MIN_WEIGHT
            plane = _fit_plane(support, weights, count, REFIT_RIDGE)

            cost = SOURCES_WEIGHT * _mean_probe_cost(plane, superpixels, superpixel, sources)
            for anchor in range(count):
                cost += support[anchor, WEIGHT] * _misfit(plane, support, anchor)
            if cost < best_cost:
                best_cost = cost
                for term in range(3):
                    planes[superpixel, term] = plane[term]


@kernel
def _find_support(start: int, graph: Graph, anchors: np.ndarray, visited_from: np.ndarray, support: np.ndarray) -> int:
    """Copy the anchors nearest to the superpixel `start` into `support`, by Dijkstra's search. Returns their number.

    They come nearest first, with weights that fall with distance and sum to 1. `visited_from` (superpixels,) holds the
    start of the last search that reached each superpixel, so it needs no clearing between searches.
    """
    first_link, targets, lengths = graph
    heap = [(0.0, start)]
    count = 0
    nearest_distance = 0.0
    weight_sum = 0.0
    while len(heap) > 0 and count < SUPPORT_SIZE:
        distance, superpixel = heapq.heappop(heap)
        if visited_from[superpixel] == start:
            continue
        visited_from[superpixel] = start
        if anchors[superpixel, WEIGHT] > 0:
            if count == 0:
                nearest_distance = distance
            falloff_length = FALLOFF_LENGTH + FALLOFF_GROWTH * nearest_distance
            falloff = np.exp((nearest_distance - distance) / falloff_length)
            support[count, X] = anchors[superpixel, X]
            support[count, Y] = anchors[superpixel, Y]
            support[count, INVERSE_DEPTH] = anchors[superpixel, INVERSE_DEPTH]
            support[count, WEIGHT] = anchors[superpixel, WEIGHT] * falloff
            weight_sum += support[count, WEIGHT]
            count += 1
        for link in range(first_link[superpixel], first_link[superpixel + 1]):
            if visited_from[targets[link]] != start:
                heapq.heappush(heap, (distance + lengths[link], targets[link]))
    for anchor in range(count):
        support[anchor, WEIGHT] /= weight_sum
    return count


@inline
def _fit_plane(support: np.ndarray, weights: np.ndarray, count: int, ridge: float) -> Plane:
    """The weighted least-squares plane through the first `count` anchors of `support`. Here z is inverse depth.

    `ridge` is added to the variances of x and y, which keeps the plane's slope near 0 along any direction that the
    anchors do not span.
    """
    weight_sum = 0.0
    sum_x = sum_y = sum_z = 0.0
    sum_xx = sum_xy = sum_yy = sum_xz = sum_yz = 0.0
    for anchor in range(count):
        x, y, z = support[anchor, X], support[anchor, Y], support[anchor, INVERSE_DEPTH]
        weight = weights[anchor]
        weight_sum += weight
        sum_x += weight * x
        sum_y += weight * y
        sum_z += weight * z
        sum_xx += weight * x * x
        sum_xy += weight * x * y
        sum_yy += weight * y * y
        sum_xz += weight * x * z
        sum_yz += weight * y * z

    mean_x, mean_y, mean_z = sum_x / weight_sum, sum_y / weight_sum, sum_z / weight_sum
    cov_xx = sum_xx / weight_sum - mean_x * mean_x + ridge
    cov_xy = sum_xy / weight_sum - mean_x * mean_y
    cov_yy = sum_yy / weight_sum - mean_y * mean_y + ridge
    cov_xz = sum_xz / weight_sum - mean_x * mean_z
    cov_yz = sum_yz / weight_sum - mean_y * mean_z

    determinant = cov_xx * cov_yy - cov_xy * cov_xy
    slope_x = (cov_yy * cov_xz - cov_xy * cov_yz) / determinant
    slope_y = (cov_xx * cov_yz - cov_xy * cov_xz) / determinant
    return Plane(mean_z - slope_x * mean_x - slope_y * mean_y, slope_x, slope_y)


@inline
def _inverse_depth_at(plane: Plane, x: float, y: float) -> float:
    return plane.offset + plane.slope_x * x + plane.slope_y * y


@inline
def _misfit(plane: Plane, support: np.ndarray, anchor: int) -> float:
    """How far an anchor is from the plane: from 0 on it, to 1 at DEPTH_TOLERANCE and beyond."""
    predicted = _inverse_depth_at(plane, support[anchor, X], support[anchor, Y])
    relative_error = abs(predicted / support[anchor, INVERSE_DEPTH] - 1)
    return min(relative_error / DEPTH_TOLERANCE, 1.0)


@inline
def _mean_probe_cost(plane: Plane, superpixels: Superpixels, superpixel: int, sources: Sources) -> float:
    """How much the sources contradict the plane, as the mean cost over the superpixel's probes and the sources."""
    source_count = len(sources.images)
    cost = 0.0
    for probe in range(PROBES):
        x = superpixels.probe_positions[superpixel, probe, X]
        y = superpixels.probe_positions[superpixel, probe, Y]
        colour = superpixels.probe_colours[superpixel, probe]
        inverse_depth = _inverse_depth_at(plane, x, y)
        for source in range(source_count):
            cost += _probe_cost(sources, source, x, y, inverse_depth, colour)
    return cost / (PROBES * max(source_count, 1))


@inline
def _probe_cost(sources: Sources, source: int, x: float, y: float, inverse_depth: float, colour: np.ndarray) -> float:
    """How much one source contradicts a point of this `colour` (3,), at (x, y) and `inverse_depth` in the reference."""
    if inverse_depth <= 0:
        return BEHIND_CAMERA_COST
    matrix = sources.source_from_cell[source]
    depth_ratio = _row_times_point(matrix, 2, x, y, inverse_depth)  # depth in the source / depth in the reference
    source_x = _row_times_point(matrix, 0, x, y, inverse_depth) / depth_ratio
    source_y = _row_times_point(matrix, 1, x, y, inverse_depth) / depth_ratio
    if not (depth_ratio > 0 and 0 <= source_x < sources.widths[source] and 0 <= source_y < sources.heights[source]):
        return UNSEEN_COST

    row, column = int(source_y), int(source_x)
    # In the source: the point's depth over that of the trusted surface there, or 0 if there is none.
    depth_over_surface = sources.images[source, row, column, TRUSTED_INVERSE_DEPTH] * depth_ratio / inverse_depth
    if depth_over_surface > 1 + DEPTH_TOLERANCE:
        return UNSEEN_COST
    if 0 < depth_over_surface < 1 - DEPTH_TOLERANCE:
        return SEEN_THROUGH_COST
    difference = 0.0
    for channel in range(3):
        difference += abs(sources.images[source, row, column, channel] - colour[channel])
    return min(difference / FULL_COLOUR_DIFFERENCE, 1.0)


@inline
def _row_times_point(matrix: np.ndarray, row: int, x: float, y: float, inverse_depth: float) -> float:
    """One row of the product of a (3, 4) matrix and (x, y, 1, inverse depth)."""
    return matrix[row, 0] * x + matrix[row, 1] * y + matrix[row, 2] + matrix[row, 3] * inverse_depth
