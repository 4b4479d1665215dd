"""Wider patches for points on the rings of a LiDAR scan. A patch is a point, its *centre*, with its neighbours.

A spinning scanner samples far more densely along a ring than across the rings. A point's nearest neighbours then lie on
a line and show no surface, so upsampling from them would thicken the rings and leave the gaps. Here such a point gets
neighbours from the next rings too. All lengths are in the cloud's units.
"""

from typing import NamedTuple

import numpy as np

from sparsesplat.compute import threads
from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.geometry.neighbours import nearest_neighbours

_SEARCHED_NEIGHBOURS = 128  # among which the next ring is looked for
_CHUNK_POINTS = 131_072  # worked on at once, to bound memory

# What counts as another ring.
_MIN_DISTANCE = 0.5  # as a fraction of the original patch's radius; nearer points may be the ring's own noise
_MAX_COSINE = 0.7  # of the angle from the ring's direction, which must be more than about 45 degrees
_MIN_OFF_RING_POINTS = 3  # fewer such points may be outliers

_RADIUS_OVER_RING_GAP = 1.7  # a widened patch extends this many times as far as the next ring


class WidenedPatches(NamedTuple):
    """The n patches that found another ring beside their own."""

    centres: np.ndarray  # (n,) indices into the cloud
    members: np.ndarray  # (n, size) indices into the cloud, the centre's first
    spacings: np.ndarray  # (n,) the side of the square of surface that each centre stands for


def patches_across_rings(
    points: np.ndarray, centres: np.ndarray, directions: np.ndarray, radii: np.ndarray, size: int
) -> WidenedPatches:
    """Choose `size` members that span several rings, for those of the `centres` that have another ring beside them.

    `centres` (M,) indexes the (N, 3) `points` whose nearest neighbours form a line. `directions` (M, 3) holds unit
    vectors along those lines, and `radii` (M,) the distances to the farthest of those neighbours.
    """
    members = np.empty((len(centres), size), np.int64)
    spacings = np.zeros(len(centres))  # stays 0 where no other ring is found
    searched = min(_SEARCHED_NEIGHBOURS, len(points))
    for start in range(0, len(centres), _CHUNK_POINTS):
        rows = slice(start, start + _CHUNK_POINTS)
        distances, nearby = nearest_neighbours(points, searched, queries=points[centres[rows]])
        threads.run_on_threads(
            _widen, points, nearby, distances, directions[rows], radii[rows], members[rows], spacings[rows]
        )
    found = spacings > 0
    return WidenedPatches(centres[found], members[found], spacings[found])


@kernel
def _widen(
    queue: np.ndarray,
    points: np.ndarray,
    nearby: np.ndarray,
    distances: np.ndarray,
    directions: np.ndarray,
    radii: np.ndarray,
    members: np.ndarray,
    spacings: np.ndarray,
) -> None:
    """Fill the rows of `members` and `spacings` whose centres have another ring beside them, and leave the others.

    `nearby` and `distances` (M, searched) list each centre's neighbours, nearest first, starting with itself.
    """
    scratch = np.empty(nearby.shape[1])
    for row in tasks(queue, len(nearby)):
        count = _count_within_next_ring(points, nearby[row], distances[row], directions[row], radii[row])
        if count > 0:
            # The `count` points share a disc out to the farthest, so spacing² = pi radius² / count.
            spacings[row] = distances[row, count - 1] * np.sqrt(np.pi / count)
            _sample_farthest(points, nearby[row, :count], scratch, members[row])


@inline
def _count_within_next_ring(
    points: np.ndarray, nearby: np.ndarray, distances: np.ndarray, direction: np.ndarray, radius: float
) -> int:
    """How many of one centre's `nearby` points lie in a ball that takes in the next ring, or 0 if there is no ring.

    The arguments are one row of those of `_widen`. The gap to that ring is the distance at which
    _MIN_OFF_RING_POINTS points off the centre's own ring have been met.
    """
    centre = nearby[0]
    off_ring_points = 0
    widened_radius = np.inf
    count = 0
    while count < len(nearby) and distances[count] <= widened_radius:
        distance = distances[count]
        along_ring = 0.0
        for axis in range(3):
            along_ring += (points[nearby[count], axis] - points[centre, axis]) * direction[axis]
        if distance > _MIN_DISTANCE * radius and abs(along_ring) < _MAX_COSINE * distance:
            off_ring_points += 1
            if off_ring_points == _MIN_OFF_RING_POINTS:
                widened_radius = max(_RADIUS_OVER_RING_GAP * distance, radius)
        count += 1
    return count if off_ring_points >= _MIN_OFF_RING_POINTS else 0


@inline
def _sample_farthest(points: np.ndarray, pool: np.ndarray, squared_gaps: np.ndarray, chosen: np.ndarray) -> None:
    """Fill `chosen` with indices from `pool` by farthest-point sampling, starting with the first.

    `squared_gaps` is scratch space for each pool point's squared distance to the nearest chosen one.
    """
    for other in range(len(pool)):
        squared_gaps[other] = np.inf
    farthest = 0
    for slot in range(len(chosen)):
        newest = pool[farthest]
        chosen[slot] = newest
        farthest = 0
        for other in range(len(pool)):
            squared_distance = 0.0
            for axis in range(3):
                squared_distance += (points[pool[other], axis] - points[newest, axis]) ** 2
            squared_gaps[other] = min(squared_gaps[other], squared_distance)
            if squared_gaps[other] > squared_gaps[farthest]:
                farthest = other
