"""The cameras found so far, and the surface points that the patches give with them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sparsesplat.sfm.patches.calibration import Calibration
from sparsesplat.sfm.patches.optics import Stereo, error_scales
from sparsesplat.sfm.patches.patch import Patches

# The patches from one photo to another, by the photos' indices. The matcher gives each pair in both orders, but a
# filtered graph may have only one.
Graph = dict[tuple[int, int], Patches]

# With more entries than this, each camera is tied in several ways, and samples of each pair may be smaller.
LARGE_GRAPH = 100
LARGE_GRAPH_FRACTION = 0.4


@dataclass(frozen=True, eq=False)
class Model:
    poses: dict[int, np.ndarray]  # cam_from_world (4, 4) for each placed photo, by its index
    lenses: np.ndarray  # (photos, 4), for the unplaced too; see `optics`
    calibration: Calibration
    guessed: frozenset[int] = frozenset()  # the photos whose distance from the rest is not measured

    def stereo(self, first: int, second: int) -> Stereo:
        return Stereo(self.lenses[first], self.lenses[second], self.poses[second] @ np.linalg.inv(self.poses[first]))

    def with_pose(self, photo: int, cam_from_world: np.ndarray) -> Self:
        return replace(self, poses=self.poses | {photo: cam_from_world})

    def only(self, photos: set[int]) -> Self:
        return replace(self, poses={photo: pose for photo, pose in self.poses.items() if photo in photos})

    def placed_part(self, graph: Graph) -> Graph:
        return {pair: patches for pair, patches in graph.items() if self.poses.keys() >= set(pair) and len(patches)}

    def explained_part(self, graph: Graph, tolerance_px: float) -> Graph:
        """The patches that fit their two cameras, and the depth that most of their cell's patches give."""
        graph = self.placed_part(graph)
        graph = {pair: patches[self.stereo(*pair).fits(patches, tolerance_px)] for pair, patches in graph.items()}
        surfaces = {photo: self.surface(photo, graph) for photo in self.poses}
        explained = {}
        for (first, second), patches in graph.items():
            expected = self.stereo(first, second).transfer(patches.centres, surfaces[first].at(patches.cells))
            errors_px = np.linalg.norm(expected - patches.targets, axis=1)
            explained[first, second] = patches[errors_px < 2 * tolerance_px * error_scales(patches)]
        return self.placed_part(explained)

    def surface(self, photo: int, graph: Graph) -> "Surface":
        """What the graph's patches from this photo to other placed ones say of its depth."""
        outgoing = {
            second: patches for (first, second), patches in graph.items() if first == photo and second in self.poses
        }
        cells = np.unique(np.concatenate([np.empty(0, int), *(patches.cells for patches in outgoing.values())]))
        centres = np.empty((len(cells), 2))
        estimates = np.zeros(
            (len(cells), 1 + len(outgoing))
        )  # the first column, without weight, keeps it from being empty
        weights = np.zeros_like(estimates)
        for column, (second, patches) in enumerate(outgoing.items(), 1):
            rows = np.searchsorted(cells, patches.cells)
            found = self.stereo(photo, second).triangulate(patches.centres, patches.targets)
            centres[rows] = patches.centres
            estimates[rows, column] = found.inverse_depths
            weights[rows, column] = found.sensitivities
        return Surface(cells, centres, _weighted_medians(estimates, weights), weights.max(axis=1))


class Surface(NamedTuple):
    """The N cells of one photo whose depth is known."""

    cells: np.ndarray  # (N,), ascending
    centres: np.ndarray  # (N, 2)
    inverse_depths: np.ndarray  # (N,)
    sensitivities: np.ndarray  # (N,): that of the widest baseline; see `optics.Triangulated`

    def at(self, cells: np.ndarray) -> np.ndarray:
        """The inverse depths of some of its cells."""
        return self.inverse_depths[np.searchsorted(self.cells, cells)]


def patch_count(graph: Graph) -> int:
    return sum(len(patches) for patches in graph.values())


def pair_count(graph: Graph, pair: tuple[int, int]) -> int:
    """The patches between two photos, in both directions."""
    return len(graph.get(pair, ())) + len(graph.get(pair[::-1], ()))


def thinned(graph: Graph, per_pair: int) -> Graph:
    """About `per_pair` patches of each pair at most, or fewer in a large graph.

    Every pair prefers the same cells, so that tracks stay whole.
    """
    if len(graph) > LARGE_GRAPH:
        per_pair = round(LARGE_GRAPH_FRACTION * per_pair)
    golden_ratio = (1 + 5**0.5) / 2
    return {
        pair: patches[(patches.cells * golden_ratio % 1) * len(patches) < per_pair] for pair, patches in graph.items()
    }


def _weighted_medians(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(N,): the median of each row of `values` (N, K). NumPy's weighted quantile loops over the rows in Python."""
    order = np.argsort(values, axis=1)
    totals = np.cumsum(np.take_along_axis(weights, order, axis=1), axis=1)
    middles = np.argmax(totals >= totals[:, -1:] / 2, axis=1)
    rows = np.arange(len(values))
    return values[rows, order[rows, middles]]
