"""Nearest neighbours and spatial ordering, by k-d trees."""

import numpy as np
from scipy.spatial import KDTree

from sparsesplat.compute import threads


def nearest_neighbours(
    points: np.ndarray, count: int, queries: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` nearest of `points` (N, D) to each of the `queries` (Q, D), nearest first.

    Returns their distances and their indices in `points`, both (Q, count). By default the queries are the points
    themselves, and a point does not count as its own neighbour.
    """
    if queries is None:
        queries = points
        first_rank = 2  # rank 1 is the point itself
    else:
        first_rank = 1
    ranks = list(range(first_rank, first_rank + count))
    tree = KDTree(points, balanced_tree=False)  # faster to build
    return tree.query(queries, ranks, workers=threads.count())


def spatial_order(points: np.ndarray, leaf_size: int) -> np.ndarray:
    """(N,): a permutation of `points` (N, D) in which those that are close in space are mostly close in order.

    It lists the leaves of a k-d tree one after another. Each has at most `leaf_size` points, in no special order.
    """
    return KDTree(points, leaf_size, compact_nodes=False).indices
