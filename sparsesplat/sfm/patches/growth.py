"""Dense matches between two photos, grown outwards from seeds (after Kannala and Brandt, CVPR 2007).

A right patch predicts where its neighbours lie, and so grows to cover its surface. A chance one soon stops, though
it may leave a small region, which no camera will explain.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sparsesplat.sfm.patches.patch import Patches, Seeds, best_of_each, shifted
from sparsesplat.sfm.patches.photo import Photo
from sparsesplat.sfm.patches.planes import continued_planes
from sparsesplat.sfm.patches.windows import align

WINDOW_LEVELS = 0, 2  # of the pyramid, tried in turn. Blurred or noisy surfaces match only in the larger window
MIN_SEED_SCORE = 7.0  # in standard deviations; see `windows.align`
MIN_GROWN_SCORE = 5.0
MIN_IMPROVEMENT = 1.05  # the factor by which a patch must outscore another to take its cell
SAME_SURFACE_PX = 1.5  # two patches lie on one surface if each predicts the other this well
MIN_REGION_CELLS = 14  # chance patches reach a few cells, since their windows overlap
MAX_ROUND_TRIP_PX = 3.0
SETTLED_SCORE = 10.0  # a cell that has reached it takes no more seeds
SIDEWAYS_STEPS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])  # in rows and columns: half of a cell's neighbours

# A few patches of each region are aligned again from beside their targets, in search of a rival.
PROBES = 6
PROBE_SHIFTS_PX = np.array([(4, 0), (-2, 3.5), (-2, -3.5), (0, 7), (6, -3.5), (-6, -3.5), (9, 6), (-10, 5), (1, -11)])
MAX_RIVALRY = 0.75  # the mean of the best rival's score over the patch's own


def grow_both_ways(first: Photo, second: Photo, seeds: Seeds, persist: bool = True) -> tuple[Patches, Patches]:
    """The patches from `first` to `second`, and those back. Where the two disagree, both are dropped.

    With `persist`, the planes are continued in the second photo too, which pays where seeds are scarce.
    """
    forward = grow(first, second, seeds, MIN_SEED_SCORE)
    forward = grow(first, second, continued_planes(first, forward), known=forward)
    backward = grow(second, first, forward.reversed())
    if persist:
        backward = grow(second, first, continued_planes(second, backward), known=backward)
        forward = grow(first, second, backward.reversed(), known=forward)
    return forward[_comes_back(forward, second, backward)], backward[_comes_back(backward, first, forward)]


def grow(
    first: Photo, second: Photo, seeds: Seeds, min_seed_score: float = MIN_GROWN_SCORE, known: Patches | None = None
) -> Patches:
    """The patches that `seeds` lead to, with those `known` already. Each cell keeps the best that reaches it.

    Regions that are small, or that lie on a repeated pattern, are left out.
    """
    centres = first.cell_centres
    neighbours = _neighbours(first)
    warps = np.full((len(centres), 2, 3), np.nan)
    scores = np.zeros(len(centres))
    if known:
        warps[known.cells] = known.warps
        scores[known.cells] = known.scores

    def try_cells(cells: np.ndarray, guesses: np.ndarray, min_score: float) -> np.ndarray:
        """Align each guess, and keep what improves on its cell. Returns the cells that changed."""
        found, found_scores = align_at_any_level(first, second, centres[cells], guesses, min_score)
        is_better = found_scores > np.maximum(min_score, MIN_IMPROVEMENT * scores[cells])
        is_better &= second.cells_at(found[:, :, 2]) >= 0
        winners = np.flatnonzero(is_better)[best_of_each(cells[is_better], found_scores[is_better])]
        warps[cells[winners]] = found[winners]
        scores[cells[winners]] = found_scores[winners]
        return cells[winners]

    seed_cells = first.cells_at(seeds.centres)
    is_open = (seed_cells >= 0) & (scores[seed_cells] < SETTLED_SCORE)
    seeds, seed_cells = seeds[is_open], seed_cells[is_open]
    front = try_cells(seed_cells, seeds.moved_to(centres[seed_cells]).warps, min_seed_score)
    while len(front):
        parents = np.repeat(front, neighbours.shape[1])
        cells = neighbours[front].ravel()
        guesses = shifted(warps[parents], centres[cells] - centres[parents])
        is_known = np.linalg.norm(guesses[:, :, 2] - warps[cells, :, 2], axis=1) < SAME_SURFACE_PX
        worth_trying = np.flatnonzero((cells >= 0) & ~is_known & (scores[cells] < scores[parents]))
        chosen = worth_trying[best_of_each(cells[worth_trying], scores[parents[worth_trying]])]
        front = try_cells(cells[chosen], guesses[chosen], MIN_GROWN_SCORE)

    regions = _regions(centres, warps, neighbours)
    cells = np.flatnonzero(np.bincount(regions)[regions] >= MIN_REGION_CELLS)
    patches = Patches(centres[cells], warps[cells], cells, scores[cells], regions[cells])
    return patches[~_is_ambiguous(first, second, patches)]


def _is_ambiguous(first: Photo, second: Photo, patches: Patches) -> np.ndarray:
    """(N,): whether each patch's region aligns about as well a few pixels away, as a weave or a stripe does."""
    if not len(patches):
        return np.zeros(0, bool)
    _, region_idx, sizes = np.unique(patches.regions, return_inverse=True, return_counts=True)
    by_region = np.argsort(region_idx, kind="stable")
    places = (np.cumsum(sizes) - sizes)[:, None] + sizes[:, None] * (np.arange(PROBES) + 0.5) / PROBES
    probes = patches[np.repeat(by_region[places.astype(int)].ravel(), len(PROBE_SHIFTS_PX))]
    guesses = probes.warps.copy()
    guesses[:, :, 2] += np.tile(PROBE_SHIFTS_PX, (len(sizes) * PROBES, 1))
    warps, scores = align(first.pyramid, second.pyramid, probes.centres, guesses, level=0)
    is_elsewhere = np.linalg.norm(warps[:, :, 2] - probes.targets, axis=1) > MAX_ROUND_TRIP_PX
    rivalries = (scores * is_elsewhere / probes.scores).reshape(len(sizes), PROBES, -1).max(axis=2)
    return (rivalries.mean(axis=1) > MAX_RIVALRY)[region_idx]


def align_at_any_level(
    first: Photo, second: Photo, centres: np.ndarray, guesses: np.ndarray, min_score: float
) -> tuple[np.ndarray, np.ndarray]:
    """As `windows.align`, with the smallest window that reaches `min_score`."""
    warps = np.empty_like(guesses)
    scores = np.zeros(len(guesses))
    for level in WINDOW_LEVELS:
        failed = scores < min_score
        warps[failed], scores[failed] = align(first.pyramid, second.pyramid, centres[failed], guesses[failed], level)
    return warps, scores


def _neighbours(photo: Photo) -> np.ndarray:
    """(cells, 8): the cells round each, starting with those at `SIDEWAYS_STEPS`, or -1 where there is no usable one."""
    rows, columns = photo.grid_shape
    padded = np.pad(photo.cells_at(photo.cell_centres).reshape(rows, columns), 1, constant_values=-1)
    steps = 1 + np.concatenate([SIDEWAYS_STEPS, -SIDEWAYS_STEPS])
    return np.stack([padded[down : down + rows, right : right + columns].ravel() for down, right in steps], axis=1)


def _regions(centres: np.ndarray, warps: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """(cells,): a label for each connected surface. A cell whose warp is NaN is a region by itself."""
    cells, steps = np.nonzero((neighbours[:, : len(SIDEWAYS_STEPS)] >= 0) & np.isfinite(warps[:, :1, 2]))
    others = neighbours[cells, steps]
    half_way = (centres[others] - centres[cells]) / 2
    gaps = shifted(warps[cells], half_way)[:, :, 2] - shifted(warps[others], -half_way)[:, :, 2]
    are_joined = np.linalg.norm(gaps, axis=1) < SAME_SURFACE_PX
    links = coo_array((np.ones(are_joined.sum()), (cells[are_joined], others[are_joined])), shape=(len(centres),) * 2)
    _, labels = connected_components(links, directed=False)
    return labels


def _comes_back(patches: Patches, second: Photo, backward: Patches) -> np.ndarray:
    """(N,): whether the `backward` patch at each target, in the photo `second`, leads back to the patch's centre."""
    cells = second.cells_at(patches.targets)
    is_returned = np.isin(cells, backward.cells)
    there = patches[is_returned]
    back = backward[np.searchsorted(backward.cells, cells[is_returned])].moved_to(there.targets)
    is_returned[is_returned] = np.linalg.norm(back.targets - there.centres, axis=1) < MAX_ROUND_TRIP_PX
    return is_returned
