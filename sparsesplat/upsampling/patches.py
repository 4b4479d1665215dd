"""Patches: each point with its nearest neighbours, and the axes and scale that make it independent of pose and units.

A patch's points are its members, and the point that it belongs to is its centre. An edge is the vector from the centre
to a member. The patch scale is the edges' mean length. Shapes use N for the patches and K for the members of each.

Patches are the input of the upsampling networks. A point's cell is the part of its tangent plane in which the points
that upsampling adds for it start.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.upsampling.rings import patches_across_rings

NORMAL_ROW = 2  # of `patch_from_world`, after the two tangents

_CHUNK_POINTS = 8192  # worked on at once, to bound memory
_LINE_ASPECT = 0.2  # a patch is a line if its second standard deviation is below this fraction of its first

# The largest radii of cells, in patch scales.
_TRAINING_CELL_RADIUS = 1.1  # while the networks are trained
_RANDOM_CELL_RADIUS = 0.75  # for a cloud sampled at random, which has holes to fill
_EVEN_CELL_RADIUS = 0.42  # for an evenly sampled cloud

# Evenness is the distance to the nearest other point, in patch scales.
_RANDOM_EVENNESS = 0.28  # up to this, a cloud counts as sampled at random
_EVEN_EVENNESS = 0.41  # from this on, it counts as evenly sampled

# A patch's longest edge divided by its median one is 2 on a curve, and 1.4 on a surface.
_CURVE_LENGTH_RATIO = 1.7  # above this, it counts as a curve
_CURVE_CELL_FRACTION = 0.7  # on a curve, a cell's radius over the distance to the second nearest point


@dataclass(frozen=True, eq=False)
class Patches:
    """One patch for each point of a cloud. Lengths are in the cloud's units unless said otherwise."""

    points: np.ndarray  # (N, 3) float64, the centres
    members: np.ndarray  # (N, K) indices into `points`; column 0 is the centre itself
    edges: np.ndarray  # (N, 3, K) float32, along the world's axes, in patch scales
    scales: np.ndarray  # (N,)
    patch_from_world: np.ndarray  # (N, 3, 3) float32, orthonormal; the rows are two tangents and the normal
    deviations: np.ndarray  # (N, 3) float32, the members' standard deviations along those rows, in patch scales
    spacings: np.ndarray  # (N,) the side of the square of surface, or the length of line, that the point stands for
    nearest_distances: np.ndarray  # (N,) to the nearest other point
    max_cell_radii: np.ndarray  # (N,) float32, how far from the centre new points may start, in patch scales

    def __len__(self) -> int:
        return len(self.points)

    def subset(self, indices: np.ndarray) -> "Patches":
        """Only the patches of these points, renumbered in this order.

        A member outside the subset keeps its edge, but takes the centre's index. A network then reads the centre's
        features in place of that member's.
        """
        new_indices = np.full(len(self), -1)
        new_indices[indices] = np.arange(len(indices))
        fields = {name: values[indices] for name, values in vars(self).items()}
        members = new_indices[fields["members"]]
        centres = members[:, :1]
        fields["members"] = np.where(members < 0, centres, members)
        return Patches(**fields)

    @staticmethod
    def concatenate(parts: list["Patches"]) -> "Patches":
        """The patches of several clouds as one batch, in new arrays."""
        fields = {}
        for name in vars(parts[0]):
            fields[name] = np.concatenate([getattr(part, name) for part in parts])
        sizes = [len(part) for part in parts]
        first_indices = np.cumsum(sizes) - sizes
        fields["members"] += np.repeat(first_indices, sizes)[:, None]
        return Patches(**fields)

    def with_tight_cells(self) -> "Patches":
        """The same patches with the smaller `max_cell_radii` that are used outside training.

        An evenly sampled surface has no holes. An empty side of a point is then the surface's border, which new points
        should not cross. So the more even the cloud is nearby, the smaller the radius.
        """
        evenness = self.nearest_distances / self.scales
        evenness = self._mean_over_members(self._mean_over_members(evenness))
        radii = np.interp(evenness, (_RANDOM_EVENNESS, _EVEN_EVENNESS), (_RANDOM_CELL_RADIUS, _EVEN_CELL_RADIUS))

        if constant_axes(self.points).any():  # a 2-D cloud may hold contours as well as filled areas
            lengths = np.sort(np.linalg.norm(self.edges, axis=1))  # (N, K); column 0 is the centre's own edge, 0
            longest = lengths[:, -1]
            median = lengths[:, lengths.shape[1] // 2]
            second_nearest = lengths[:, 2]
            on_curve = self._mean_over_members(longest / median) > _CURVE_LENGTH_RATIO
            radii[on_curve] = _CURVE_CELL_FRACTION * second_nearest[on_curve]
        return replace(self, max_cell_radii=radii.astype(np.float32))

    def _mean_over_members(self, values: np.ndarray) -> np.ndarray:
        """Smooth (N,) values, one for each point, by averaging them over each patch."""
        return values[self.members].mean(1)


class _Geometry(NamedTuple):
    """The fields of `Patches` that follow from the members' positions."""

    edges: np.ndarray
    scales: np.ndarray
    patch_from_world: np.ndarray
    deviations: np.ndarray


def constant_axes(points: np.ndarray) -> np.ndarray:
    """Return (3,) booleans: whether all (N, 3) points have the same x, y or z. A 2-D cloud has one such axis."""
    return np.ptp(points, axis=0) == 0


def find_patches(points: np.ndarray, size: int) -> Patches:
    """Give each of (N, 3) distinct points a patch of `size` members, which are normally its nearest points.

    In a LiDAR scan, those often all lie on one scan ring. Such a patch is widened to take in the next rings too.
    A ring is the curve that one laser traces as the scanner turns.
    """
    distances, members = nearest_neighbours(points, size, queries=points)
    radii = distances[:, -1]
    spacings = radii * np.sqrt(np.pi / size)  # the members divide a disc among them
    geometry = _measure(points, members)

    largest_deviations, second_deviations, _ = geometry.deviations.T
    lines = np.flatnonzero(second_deviations < _LINE_ASPECT * largest_deviations)
    spacings[lines] = 2 * radii[lines] / size  # here they divide its diameter
    # In a 2-D cloud a line is a contour, and the space beside it is meant to stay empty.
    if len(lines) and not constant_axes(points).any():
        directions = geometry.patch_from_world[lines, 0]  # the first tangent runs along the line
        widened = patches_across_rings(points, lines, directions, radii[lines], size)
        members[widened.centres] = widened.members
        spacings[widened.centres] = widened.spacings
        for field, new_values in zip(geometry, _measure(points, widened.members), strict=True):
            field[widened.centres] = new_values

    return Patches(
        points=points,
        members=members,
        edges=geometry.edges,
        scales=geometry.scales,
        patch_from_world=geometry.patch_from_world,
        deviations=geometry.deviations,
        spacings=spacings,
        nearest_distances=distances[:, 1].copy(),  # a copy, so that the other distances can be freed
        max_cell_radii=np.full(len(points), _TRAINING_CELL_RADIUS, np.float32),
    )


def _measure(points: np.ndarray, members: np.ndarray) -> _Geometry:
    """Find the edges and scales of the patches with these (n, K) members, and their axes by principal components."""
    patch_count, size = members.shape
    edges = np.empty((patch_count, 3, size), np.float32)
    scales = np.empty(patch_count)
    for start in range(0, patch_count, _CHUNK_POINTS):
        rows = slice(start, start + _CHUNK_POINTS)
        offsets = points[members[rows]] - points[members[rows, :1]]  # (chunk, K, 3), from the centres
        scales[rows] = np.sqrt(np.einsum("nkc,nkc->nk", offsets, offsets)).mean(axis=1)
        edges[rows] = offsets.mT / scales[rows, None, None]

    centroids = edges.mean(axis=2, keepdims=True)
    covariances = edges @ edges.mT / size - centroids * centroids.mT
    variances, eigenvectors = np.linalg.eigh(covariances)
    # Largest variance first, so that the normal comes last.
    deviations = np.sqrt(np.flip(variances, axis=1).clip(0))
    axes = np.flip(eigenvectors.mT, axis=1)
    # Each axis points away from the centroid, so that normals point out of convex parts.
    signs = np.where(axes @ centroids > 0, np.float32(-1), np.float32(1))
    return _Geometry(edges, scales, axes * signs, deviations)
