"""Farthest-point sampling: choosing points one at a time, each as far as possible from those already chosen.

A point's gap is its distance to the nearest chosen point. A new choice shrinks only the gaps near it, so the points are
kept in a binary tree of bounding boxes, and only the boxes that may hold such a gap are updated. The root is node 1,
and node n has the children 2n and 2n + 1. With L leaves, nodes L to 2L - 1 are the leaves.
"""

from typing import NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline, kernel
from sparsesplat.geometry.neighbours import spatial_order

_LEAF_POINTS = 32  # at most
_ROOT = 1
_LOW = 0  # a box's corner with the least coordinates
_HIGH = 1  # and the opposite one


class _Points(NamedTuple):
    """The N points to choose from, in the order of the tree's leaves."""

    positions: np.ndarray  # (N, 3)
    inverse_spacings: np.ndarray  # (N,)
    penalties: np.ndarray  # (N,) infinite once a point is chosen
    squared_gaps: np.ndarray  # (N,)


class _Tree(NamedTuple):
    """The boxes, and what each node knows of the points under it."""

    leaf_starts: np.ndarray  # (L + 1,) the index of each leaf's first point, and then N
    boxes: np.ndarray  # (2L, 2, 3) the low and high corners
    max_squared_gaps: np.ndarray  # (2L,)
    best_points: np.ndarray  # (2L,) the index of the point with the highest score
    best_scores: np.ndarray  # (2L,)


def even_subset(points: np.ndarray, count: int) -> np.ndarray:
    """Return (count, 3) of the (N, 3) points, by plain farthest-point sampling."""
    return points[farthest_points(points, count, spacings=np.ones(len(points)), penalties=np.zeros(len(points)))]


def farthest_points(points: np.ndarray, count: int, spacings: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return the indices of `count` of the (N, 3) points, in the order in which they were chosen.

    Each choice is the point with the highest score, (gap - penalty) / spacing. So the result is sparser where
    `spacings` (N,) is large, and avoids points with large `penalties` (N,), which are lengths.
    """
    order = spatial_order(points, _LEAF_POINTS)  # neighbours in space become neighbours in memory
    ordered = _Points(
        positions=points[order],
        inverse_spacings=1 / spacings[order].astype(float),
        penalties=penalties[order].astype(float),
        squared_gaps=np.full(len(points), np.inf),
    )
    chosen = np.empty(count, np.int64)
    _choose(ordered, _build_tree(ordered.positions), chosen)
    return order[chosen]


def _build_tree(positions: np.ndarray) -> _Tree:
    """Divide (N, 3) spatially ordered positions equally among a power of two of leaves, and find every node's box."""
    depth = ((len(positions) - 1) // _LEAF_POINTS).bit_length()
    leaf_count = 2**depth
    node_count = 2 * leaf_count
    leaf_starts = np.arange(leaf_count + 1) * len(positions) // leaf_count

    boxes = np.empty((node_count, 2, 3))
    boxes[leaf_count:, _LOW] = np.minimum.reduceat(positions, leaf_starts[:-1])
    boxes[leaf_count:, _HIGH] = np.maximum.reduceat(positions, leaf_starts[:-1])
    for level in reversed(range(depth)):
        first = 2**level  # this level's first node, and its number of nodes
        parents = boxes[first : 2 * first]
        left_children = boxes[2 * first : 4 * first : 2]
        right_children = boxes[2 * first + 1 : 4 * first : 2]
        parents[:, _LOW] = np.minimum(left_children[:, _LOW], right_children[:, _LOW])
        parents[:, _HIGH] = np.maximum(left_children[:, _HIGH], right_children[:, _HIGH])

    return _Tree(
        leaf_starts=leaf_starts,
        boxes=boxes,
        max_squared_gaps=np.full(node_count, np.inf),
        best_points=np.zeros(node_count, np.int64),
        best_scores=np.zeros(node_count),
    )


@kernel
def _choose(points: _Points, tree: _Tree, chosen: np.ndarray) -> None:
    """Fill `chosen` with indices into `points`, updating the gaps and the tree after each choice."""
    leaf_count = len(tree.leaf_starts) - 1
    affected = np.empty(2 * leaf_count, np.int64)
    tree.best_points[_ROOT] = np.argmin(points.penalties * points.inverse_spacings)  # all gaps start infinite
    for slot in range(len(chosen)):
        newest = tree.best_points[_ROOT]
        chosen[slot] = newest
        points.penalties[newest] = np.inf  # never chosen again, even if all that remain coincide with it
        x, y, z = points.positions[newest, 0], points.positions[newest, 1], points.positions[newest, 2]

        affected_count = _list_affected_nodes(tree, leaf_count, x, y, z, affected)
        for index in range(affected_count - 1, -1, -1):  # children before their parents
            node = affected[index]
            if node < leaf_count:
                _update_parent(tree, node)
            else:
                _update_leaf(points, tree, node, node - leaf_count, x, y, z)


@inline
def _list_affected_nodes(tree: _Tree, leaf_count: int, x: float, y: float, z: float, affected: np.ndarray) -> int:
    """List in `affected`, breadth first, the nodes whose gaps a new point at x, y, z may shrink. Returns how many."""
    boxes = tree.boxes
    affected[0] = _ROOT
    count = 1
    visited = 0
    while visited < count:
        node = affected[visited]
        visited += 1
        if node < leaf_count:
            for child in range(2 * node, 2 * node + 2):
                dx = max(boxes[child, _LOW, 0] - x, x - boxes[child, _HIGH, 0], 0.0)
                dy = max(boxes[child, _LOW, 1] - y, y - boxes[child, _HIGH, 1], 0.0)
                dz = max(boxes[child, _LOW, 2] - z, z - boxes[child, _HIGH, 2], 0.0)
                if dx * dx + dy * dy + dz * dz <= tree.max_squared_gaps[child]:
                    affected[count] = child
                    count += 1
    return count


@inline
def _update_leaf(points: _Points, tree: _Tree, node: int, leaf: int, x: float, y: float, z: float) -> None:
    """Shrink a leaf's gaps for a new point at x, y, z, and record its largest gap and best point.

    `node` is the leaf's number in the tree, and `leaf` its number among the leaves, from 0.
    """
    positions = points.positions
    max_squared_gap = 0.0
    best_score = -np.inf
    best_point = 0
    for point in range(tree.leaf_starts[leaf], tree.leaf_starts[leaf + 1]):
        dx, dy, dz = positions[point, 0] - x, positions[point, 1] - y, positions[point, 2] - z
        squared_gap = min(points.squared_gaps[point], dx**2 + dy**2 + dz**2)
        score = (np.sqrt(squared_gap) - points.penalties[point]) * points.inverse_spacings[point]
        points.squared_gaps[point] = squared_gap
        max_squared_gap = max(max_squared_gap, squared_gap)
        if score > best_score:
            best_score = score
            best_point = point
    tree.max_squared_gaps[node] = max_squared_gap
    tree.best_scores[node] = best_score
    tree.best_points[node] = best_point


@inline
def _update_parent(tree: _Tree, node: int) -> None:
    """Take a node's largest gap and best point from its two children."""
    left = 2 * node
    right = left + 1
    better = right if tree.best_scores[right] > tree.best_scores[left] else left
    tree.max_squared_gaps[node] = max(tree.max_squared_gaps[left], tree.max_squared_gaps[right])
    tree.best_scores[node] = tree.best_scores[better]
    tree.best_points[node] = tree.best_points[better]
