"""Fuses the views' filled depth maps into one cloud.

A cell is one pixel of a depth map. It is trusted if its depth was measured, and otherwise its depth is a guess.

A cell is dropped if other views see through it, or if enough of them have given points for its surface already. Each
block of the remaining cells that is uniform in colour and depth becomes one point. Last comes the backdrop: guessed
points past the photos' borders and behind their foreground.
"""

import cv2
import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.cloud import FILLED, MEASURED, Cloud
from sparsesplat.stereo.backdrop import backdrop, outdoor_backdrop
from sparsesplat.stereo.ground import Ground
from sparsesplat.stereo.maps import FilledView, disparity_scale
from sparsesplat.stereo.outdoors import Outdoors

# A point against another view's surface, as fractions of that surface's depth.
SAME_SURFACE_TOLERANCE = 0.02
MAX_DISPARITY_CELLS = 1.5  # views far apart measure depth well, so the tolerance is at most this disparity
SEEN_THROUGH_TOLERANCES = 2  # this far in front, the other view sees through the point
HIDDEN_MARGIN = 0.1  # this far behind, the point is hidden from the other view
MAX_VIEWS_WITH_HIDDEN_BACKDROP = 16  # more views see round the foreground, so nothing need be guessed behind it

MAX_COPIES = 3  # views that may each add their own points for one surface; their errors average out
MAX_COPY_AREA = 2.25  # another view's point is a copy only if its cell has less than this many times the area

BLOCK_SIDES = (4, 2, 1)  # in cells; larger blocks are tried first
# A block's colour is uniform if each channel's standard deviation, times the block's side, is below this.
# These are tried in turn until the cloud is within budget: the most copies, and that tolerance in 8-bit levels.
REDUCTIONS = ((3, 12), (3, 17), (2, 17), (2, 24), (1, 24), (1, 33), (1, 46), (1, 65), (1, 90))
COLOUR_LEVELS_PER_RELATIVE_DEPTH = 1200  # so a tolerance of 12 levels also lets the block's depth deviate by 1%
GUESS_TOLERANCE_FACTOR = 3  # guessed cells merge more readily, which leaves more of the budget to measured ones
WHOLE_BLOCK_FRACTION = 0.99  # all of a block's cells, allowing for rounding

NEAR_PERCENTILE = 90  # of a view's trusted inverse depths: its near depth
CLEARANCE_FRACTION = 0.5  # guessed points stay this fraction of a camera's near depth away from that camera
CLEARANCE_SPACINGS = 4  # plus this many times their own spacing, since they are drawn that wide


def fuse(views: list[FilledView], budget: int, cut_out: bool, outdoors: Outdoors | None = None) -> Cloud:
    """One cloud, in the frame of the views' cameras. Merging aims at `budget` points, but may leave more.

    `cut_out` says that transparent pixels are empty space around an object, which then gets no backdrop.
    """
    areas = [view.depth.cell_areas() for view in views]
    ranks: list[np.ndarray] = []
    for view_idx in range(len(views)):
        ranks.append(_copy_ranks(view_idx, views, areas, ranks, cut_out))
    with_backdrop = [] if cut_out else range(len(views))
    backdrops = list(parallel_map(lambda view_idx: _unseen_backdrop(view_idx, views, outdoors), with_backdrop))

    for copies, tolerance in REDUCTIONS:
        surfaces = [_merged_points(view, rank < copies, tolerance) for view, rank in zip(views, ranks, strict=True)]
        cloud = Cloud.concatenate(surfaces + backdrops)
        if len(cloud) <= budget:
            break
    return _without_guesses_near_cameras(cloud, views, outdoors.ground if outdoors else None)


def _copy_ranks(
    view_idx: int, views: list[FilledView], areas: list[np.ndarray], earlier_ranks: list[np.ndarray], cut_out: bool
) -> np.ndarray:
    """(height, width) uint8: for each cell, the lowest rank that no earlier view's copy of its surface has.

    So the cells of rank 0 cover the scene once, those of rank 1 again, and so on. The rank MAX_COPIES drops a cell, and
    is also given to one that is masked or that the view's neighbours contradict. `areas` has each view's `cell_areas`,
    and `earlier_ranks` this function's results for the views before this one.
    """
    view = views[view_idx]
    depth = view.depth
    points = depth.points()
    keep = view.opaque.copy()
    votes_against = np.zeros(keep.shape, int)
    is_taken = np.zeros((MAX_COPIES + 1, *keep.shape), bool)  # by rank; the last is always free
    for other_idx in view.neighbours:
        other = views[other_idx]
        lookup = other.depth.look_up(points)  # its `cells` are flat indices into the other view's images
        disparities = depth.inverse_depth * disparity_scale(depth.camera, other.depth.camera)
        tolerances = MAX_DISPARITY_CELLS / np.maximum(disparities, MAX_DISPARITY_CELLS / SAME_SURFACE_TOLERANCE)
        behind = lookup.behind / tolerances
        same_surface = np.abs(behind) < 1
        seen_through = behind < -SEEN_THROUGH_TOLERANCES
        trusted_there = other.depth.trusted.take(lookup.cells)
        votes_against += trusted_there & seen_through
        votes_against -= trusted_there & same_surface
        if cut_out:
            # A point must lie within the object's silhouette, widened by one cell, in each view that it falls in.
            silhouette = cv2.dilate(other.opaque.astype(np.uint8), kernel=None).astype(bool)
            out_of_view = np.isnan(lookup.behind)
            keep &= out_of_view | silhouette.take(lookup.cells)
        fine_enough = areas[other_idx].take(lookup.cells) < MAX_COPY_AREA * areas[view_idx]
        measured_there = trusted_there & fine_enough & (np.abs(behind) < SEEN_THROUGH_TOLERANCES)
        keep &= depth.trusted | ~measured_there  # a guess would only blur that surface
        if other_idx < view_idx:
            their_ranks = earlier_ranks[other_idx].take(lookup.cells)
            for rank in range(MAX_COPIES):
                is_taken[rank] |= same_surface & fine_enough & (their_ranks == rank)
    votes_against -= depth.trusted  # a measured cell also votes for itself
    return np.where(keep & (votes_against <= 0), is_taken.argmin(axis=0), MAX_COPIES).astype(np.uint8)


def _unseen_backdrop(view_idx: int, views: list[FilledView], outdoors: Outdoors | None) -> Cloud:
    """The part of a view's backdrop that each of its neighbours has either out of view or hidden behind a surface."""
    view = views[view_idx]
    if outdoors is None:
        cloud = backdrop(view.depth, view.colours, view.opaque)
    else:
        cloud = outdoor_backdrop(view.depth, view.colours, view.opaque, outdoors, view_idx)
    hidden_margin = HIDDEN_MARGIN if len(views) <= MAX_VIEWS_WITH_HIDDEN_BACKDROP else np.inf
    for other_idx in view.neighbours:
        visible = views[other_idx].depth.look_up(cloud.points).behind < hidden_margin  # false for NaN, out of view
        cloud = cloud[~visible]
    return cloud


def _merged_points(view: FilledView, kept: np.ndarray, tolerance: float) -> Cloud:
    """A point for each `kept` cell, or one for a whole block of them where colour and depth are uniform.

    `kept` is (height, width) bool. `tolerance` is in 8-bit levels, as in REDUCTIONS.
    """
    values = np.dstack([view.colours, view.depth.inverse_depth]).astype(np.float32)
    colour, inverse_depth = np.s_[..., :3], np.s_[..., 3]  # the channels of `values`
    remaining = kept.copy()
    parts = []
    for side in BLOCK_SIDES:
        means = _block_means(values, side)
        chosen = _block_means(remaining, side) > WHOLE_BLOCK_FRACTION
        mostly_trusted = _block_means(view.depth.trusted, side) > 0.5
        if side > 1:
            tolerances = np.where(mostly_trusted, tolerance, GUESS_TOLERANCE_FACTOR * tolerance)
            deviations = np.sqrt(np.maximum(_block_means(values**2, side) - means**2, 0))
            chosen &= deviations[colour].max(axis=2) < tolerances / side
            relative_depth_tolerances = tolerances / COLOUR_LEVELS_PER_RELATIVE_DEPTH
            chosen &= deviations[inverse_depth] < relative_depth_tolerances * means[inverse_depth]

        covered = chosen.repeat(side, axis=0).repeat(side, axis=1)
        height, width = covered.shape
        remaining[:height, :width] &= ~covered

        rows, columns = np.nonzero(chosen)
        centres = (np.column_stack([columns, rows]) + 0.5) * side  # (N, 2) x and y, in cells
        blocks = means[chosen]
        kinds = np.where(mostly_trusted[chosen], MEASURED, FILLED)
        parts.append(
            Cloud.from_depths(view.depth.camera, centres, 1 / blocks[inverse_depth], side, blocks[colour], kinds)
        )
    return Cloud.concatenate(parts)


def _block_means(image: np.ndarray, side: int) -> np.ndarray:
    """The float32 mean of each whole `side` x `side` block of an image. Leftover rows and columns are ignored."""
    rows, columns = image.shape[0] // side, image.shape[1] // side
    whole_blocks = image[: rows * side, : columns * side].astype(np.float32)
    return cv2.resize(whole_blocks, (columns, rows), interpolation=cv2.INTER_AREA)


def _without_guesses_near_cameras(cloud: Cloud, views: list[FilledView], ground: Ground | None) -> Cloud:
    """Drop the points that were not measured and lie close to a camera, where they would veil the views around it.

    Those on the ground may come as close as their size allows.
    """
    keep = cloud.kinds == MEASURED
    guesses = cloud[~keep]
    is_aloft = True if ground is None else ground.heights(guesses.points) > guesses.spacings
    clear = np.ones(len(guesses), bool)
    for view in views:
        depth = view.depth
        if depth.trusted.any():
            near_inverse_depth = np.percentile(depth.inverse_depth[depth.trusted], NEAR_PERCENTILE)
            clearance = CLEARANCE_FRACTION / near_inverse_depth
            distances = np.linalg.norm(guesses.points - depth.camera.centre, axis=1)
            clear &= distances > is_aloft * clearance + CLEARANCE_SPACINGS * guesses.spacings
    keep[~keep] = clear
    return cloud[keep]
