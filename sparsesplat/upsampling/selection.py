"""From a network's many candidates to the wanted number of evenly spread points, in the cloud's coordinates.

Each of the N input points has a *patch* of its nearest neighbours, whose *scale* is their mean distance from it. The
network proposes R *candidates* for new points in each patch.
"""

import numpy as np

from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.upsampling.candidates import Candidates
from sparsesplat.upsampling.patches import Patches, constant_axes
from sparsesplat.upsampling.thinning import farthest_points

# A candidate's uncertainty is the distance from the surface that the network expects it to have.
_UNCERTAINTY_PENALTY = 10.0  # a unit of excess uncertainty counts like being this much nearer to a chosen point
_TOLERATED_TIMES_USUAL = 2.0  # uncertainty is tolerated up to this many times the mean nearby
_TOLERATED_PATCH_SCALES = 0.05  # and always up to this fraction of the patch scale

_SPACING_SMOOTHING_ROUNDS = 3  # of averaging over each patch
_IGNORED_LOG_SPACING = 0.35  # log spacings this near the median count as even: chance or thin parts explain them
_TINY_WEIGHT = 1e-30  # avoids 0 / 0 for a point that no candidate is nearest to


def select_evenly(candidates: Candidates, patches: Patches, count: int) -> np.ndarray:
    """Return (count, 3) of the candidates of `patches`, by farthest-point sampling that avoids uncertain ones."""
    points = candidates.points.reshape(-1, 3)
    per_patch = candidates.points.shape[1]
    spacings = _relative_spacings(patches).repeat(per_patch)
    penalties = _uncertainty_penalties(candidates, patches).ravel()
    selected = points[np.sort(farthest_points(points, count, spacings, penalties))]
    # A 2-D cloud, such as a contour with z = 0, keeps its constant coordinate exactly.
    return np.where(constant_axes(patches.points), patches.points[0], selected)


def move_to_centroids(selected: np.ndarray, candidates: Candidates, patches: Patches) -> np.ndarray:
    """Move each of the (M, 3) `selected` points to the weighted mean of the candidates that are nearest to it.

    This is one step of Lloyd's algorithm. It evens out the gaps, and averages the candidates' errors.
    A coordinate that is constant in the input cloud does not move.
    """
    points = candidates.points.reshape(-1, 3)
    uncertainties = candidates.uncertainties.ravel()
    _, neighbours = nearest_neighbours(selected, 1, queries=points)
    nearest = neighbours[:, 0]  # for each candidate, the index of the nearest selected point
    median = np.median(uncertainties)
    weights = median / (uncertainties + median)  # 1 for a certain candidate, and 1/2 for a typical one
    total_weights = np.bincount(nearest, weights, len(selected)) + _TINY_WEIGHT

    moved = selected.copy()
    for axis in np.flatnonzero(~constant_axes(patches.points)):
        weighted_offsets = weights * (points[:, axis] - selected[nearest, axis])
        moved[:, axis] += np.bincount(nearest, weighted_offsets, len(selected)) / total_weights
    return moved


def _uncertainty_penalties(candidates: Candidates, patches: Patches) -> np.ndarray:
    """Return (N, R) lengths that count against each of the R candidates of the N patches.

    Only uncertainty beyond what is usual nearby counts, or else difficult regions would get too few points.
    """
    patch_means = candidates.uncertainties.mean(axis=1)
    usual = patch_means[patches.members].mean(axis=1)  # (N,): the mean over each point's neighbours
    tolerated = np.maximum(_TOLERATED_TIMES_USUAL * usual, _TOLERATED_PATCH_SCALES * patches.scales)
    return _UNCERTAINTY_PENALTY * np.maximum(candidates.uncertainties - tolerated[:, None], 0)


def _relative_spacings(patches: Patches) -> np.ndarray:
    """Return (N,): the spacing that the output should have round each point, relative to the usual one.

    It is 1 where the input's density is near its median, so that small variations are evened out. Larger ones, as
    between the near and far parts of a LiDAR scan, are followed.
    """
    log_spacings = np.log(patches.spacings)
    for _ in range(_SPACING_SMOOTHING_ROUNDS):
        log_spacings = log_spacings[patches.members].mean(axis=1)
    log_spacings -= np.median(log_spacings)
    ignored = log_spacings.clip(-_IGNORED_LOG_SPACING, _IGNORED_LOG_SPACING)
    return np.exp(log_spacings - ignored)
