"""Which points are near which."""

import numpy as np
from scipy.spatial import KDTree

from sparsesplat.compute import threads


def neighbours(points: np.ndarray, count: int, of: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Distances and indices (N, count) of the nearest `points` to each of `of`, or to each other."""
    ranks = range(1, count + 1) if of is not None else range(2, count + 2)
    tree = KDTree(points, balanced_tree=False)
    return tree.query(points if of is None else of, list(ranks), workers=threads.count())


def space_order(points: np.ndarray, run: int) -> np.ndarray:
    """An order in which neighbours follow each other: the leaves of a k-d tree, each of at most `run` points."""
    return KDTree(points, run, compact_nodes=False).indices
