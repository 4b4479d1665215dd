"""Choosing evenly spread points from many candidates."""

import numpy as np

from sparsesplat.compute.jit import kernel
from sparsesplat.geometry.nearby import space_order

_LEAF = 32


def farthest_points(points: np.ndarray, count: int, spacings: np.ndarray, doubts: np.ndarray) -> np.ndarray:
    """Indices of `count` of the points, each the one with most (distance to the earlier ones - doubt) / spacing."""
    order = space_order(points, _LEAF)  # neighbours in space become neighbours in memory
    leaves = 1 << ((len(points) - 1) // _LEAF).bit_length()
    boxes, gaps, chosen = np.empty((2 * leaves, 2, 3)), np.full(len(points), np.inf), np.empty(count, np.int64)
    starts = np.arange(leaves + 1) * len(points) // leaves
    points = points[order]
    boxes[leaves:, 0], boxes[leaves:, 1] = (bound.reduceat(points, starts[:-1]) for bound in (np.minimum, np.maximum))
    for first in (leaves >> np.arange(1, leaves.bit_length())).tolist():
        children = boxes[2 * first : 4 * first]
        boxes[first : 2 * first, 0] = np.minimum(children[::2, 0], children[1::2, 0])
        boxes[first : 2 * first, 1] = np.maximum(children[::2, 1], children[1::2, 1])
    _choose(points, 1 / spacings[order].astype(float), doubts[order].astype(float), starts, boxes, gaps, chosen)
    return order[chosen]


@kernel
def _choose(
    points: np.ndarray,
    weights: np.ndarray,
    doubts: np.ndarray,
    starts: np.ndarray,
    boxes: np.ndarray,
    gaps: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Node n of the tree has children 2n and 2n + 1. Each knows its widest gap, and its best point and score."""
    leaves = len(starts) - 1
    widest, scores, best = np.full(2 * leaves, np.inf), np.zeros(2 * leaves), np.zeros(2 * leaves, np.int64)
    visits = np.empty(2 * leaves, np.int64)
    best[1] = np.argmin(doubts * weights)
    for turn in range(len(chosen)):
        new = chosen[turn] = best[1]
        x, y, z = points[new, 0], points[new, 1], points[new, 2]
        doubts[new] = np.inf  # never again, even if all that remain coincide with it
        visits[0], visited, queued = 1, 0, 1
        while visited < queued:
            node = visits[visited]
            visited += 1
            if node < leaves:
                for child in range(2 * node, 2 * node + 2):
                    dx = max(boxes[child, 0, 0] - x, x - boxes[child, 1, 0], 0.0)
                    dy = max(boxes[child, 0, 1] - y, y - boxes[child, 1, 1], 0.0)
                    dz = max(boxes[child, 0, 2] - z, z - boxes[child, 1, 2], 0.0)
                    if dx * dx + dy * dy + dz * dz <= widest[child]:
                        visits[queued] = child
                        queued += 1
        for visit in range(queued - 1, -1, -1):
            node = visits[visit]
            if node < leaves:
                winner = 2 * node + (scores[2 * node + 1] > scores[2 * node])
                widest[node] = max(widest[2 * node], widest[2 * node + 1])
                scores[node], best[node] = scores[winner], best[winner]
                continue
            wide, top, winner = 0.0, -np.inf, 0
            for i in range(starts[node - leaves], starts[node - leaves + 1]):
                gap = min(gaps[i], (points[i, 0] - x) ** 2 + (points[i, 1] - y) ** 2 + (points[i, 2] - z) ** 2)
                score = (np.sqrt(gap) - doubts[i]) * weights[i]
                gaps[i], wide = gap, max(wide, gap)
                if score > top:
                    top, winner = score, i
            widest[node], scores[node], best[node] = wide, top, winner
