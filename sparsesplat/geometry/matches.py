"""Feature matches between photos, as plain arrays that any matcher can make."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

DISTINCTIVE_RATIO = 0.6  # Lowe's ratio test, on squared distances

Pair = tuple[int, int]  # two photos' indices in a list of photos, the smaller first


@dataclass(frozen=True, eq=False)
class Matches:
    """Each photo's keypoints, and which keypoints of two photos show the same point.

    A keypoint that is matched in several pairs joins them into one track, so a matcher should reuse its index.
    """

    keypoints: list[np.ndarray]  # for each photo: (K, 2) x and y in its pixels, with pixel centres at +0.5
    # For each pair that has any matches: (M, 2) indices into the first photo's keypoints and into the second's.
    pairs: dict[Pair, np.ndarray]
    # Whether each pair's matches are known to fit one two-view geometry. If not, RANSAC drops the outliers before use.
    verified: bool = False

    def pixels(self, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        """The pair's matched pixels in its first photo and in its second, each (M, 2) float64. M may be 0."""
        first, second = pair
        first_idx, second_idx = self.pairs.get(pair, np.empty((0, 2), int)).T
        return self.keypoints[first][first_idx].astype(float), self.keypoints[second][second_idx].astype(float)

    def matched_photos(self) -> set[int]:
        """The indices of the photos that are in at least one pair."""
        return set().union(*self.pairs)


def linked_groups(photos: Iterable[int], links: Iterable[tuple[int, int]]) -> list[set[int]]:
    """The groups of photos that chains of links join, the largest first."""
    groups = DisjointSet(photos)
    for link in links:
        groups.merge(*link)
    return sorted(groups.subsets(), key=len, reverse=True)


def count_distinctive_matches(queries: np.ndarray, candidates: np.ndarray) -> int:
    """How many `queries` (N, 128) pass the ratio test against `candidates` (M, 128). All are of unit length."""
    if min(len(queries), len(candidates)) < 2:
        return 0
    cosines = queries @ candidates.T
    nearest = np.arange(len(queries)), cosines.argmax(axis=1)
    # For unit vectors, 1 - cosine is half the squared distance.
    nearest_distances = 1 - cosines[nearest]
    cosines[nearest] = -1
    second_distances = 1 - cosines.max(axis=1)
    return int(np.sum(nearest_distances < DISTINCTIVE_RATIO * second_distances))
