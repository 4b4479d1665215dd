"""Each point's patch: its neighbours, and a frame and scale that make the networks blind to pose and units."""

from dataclasses import dataclass, replace

import numpy as np

from sparsesplat.compute import threads
from sparsesplat.compute.jit import kernel, tasks
from sparsesplat.geometry.nearby import neighbours

_REACH = 1.1
_REACHES = (0.28, 0.41), (0.75, 0.42)  # once narrowed: from the evenness of a random cloud to that of an even one
_WIDEST = 128  # neighbours searched for the next scan ring
_BLOCK = 8192  # points worked on at once, to bound memory


@dataclass(frozen=True, eq=False)
class Patches:
    points: np.ndarray  # (N, 3) float64
    members: np.ndarray  # (N, K) indices of each patch's points, its own first
    edges: np.ndarray  # (N, 3, K) float32, from the point to each member, in units of `scales`
    scales: np.ndarray  # (N,) the mean length of the edges
    frames: np.ndarray  # (N, 3, 3) float32, rows: two tangents and the normal
    spreads: np.ndarray  # (N, 3) float32, the edges' deviation along the frame's axes
    spacings: np.ndarray  # (N,) the side of the square of surface that the point stands for
    gaps: np.ndarray  # (N,) to the nearest other point
    reaches: np.ndarray  # (N,) float32, how far from the point its new ones may lie, in units of `scales`

    def __len__(self) -> int:
        return len(self.points)

    def part(self, chosen: np.ndarray) -> "Patches":
        """Only these points' patches. A member outside the part keeps its edge and borrows the centre's features."""
        position = np.full(len(self), -1)
        position[chosen] = np.arange(len(chosen))
        fields = {name: values[chosen] for name, values in vars(self).items()}
        members = position[fields["members"]]
        return Patches(**fields | {"members": np.where(members < 0, members[:, :1], members)})

    def narrowed(self) -> "Patches":
        """Where points are evenly spread there are no holes, so an empty side is the surface's end: stay close."""
        evenness = (self.gaps / self.scales)[self.members].mean(1)[self.members].mean(1)
        reaches = np.interp(evenness, *_REACHES)
        if np.ptp(self.points, axis=0).min() == 0:  # on a contour, twice the neighbours lie twice as far
            lengths = np.sort(np.linalg.norm(self.edges, axis=1))
            on_curve = (lengths[:, -1] / lengths[:, lengths.shape[1] // 2])[self.members].mean(1) > 1.7
            reaches[on_curve] = 0.7 * lengths[on_curve, 2]
        return replace(self, reaches=reaches.astype(np.float32))

    @staticmethod
    def join(parts: list["Patches"]) -> "Patches":
        starts = np.cumsum([0, *map(len, parts)])
        fields = {name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])}
        fields["members"] += np.repeat(starts[:-1], np.diff(starts))[:, None]
        return Patches(**fields)


def find_patches(points: np.ndarray, size: int) -> Patches:
    """The `size` nearest points of each; on a scan ring, `size` points that take in the next rings too."""
    distances, members = neighbours(points, size, of=points)
    radii = distances[:, -1]
    spacings = radii * np.sqrt(np.pi / size)
    edges, scales, frames, spreads = _shapes(points, members)
    lines = np.flatnonzero(spreads[:, 1] < 0.2 * spreads[:, 0])
    spacings[lines] = 2 * radii[lines] / size
    is_drawing = np.ptp(points, axis=0).min() == 0  # there a line is a contour, with nothing beside it to fill
    if len(lines) and not is_drawing:
        rings, members_across, spacings_across = _across_rings(points, lines, frames[lines, 0], radii[lines], size)
        members[rings], spacings[rings] = members_across, spacings_across
        edges[rings], scales[rings], frames[rings], spreads[rings] = _shapes(points, members_across)
    return Patches(
        points,
        members,
        edges,
        scales,
        frames,
        spreads,
        spacings,
        distances[:, 1].copy(),
        np.full(len(points), _REACH, np.float32),
    )


def _shapes(points: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, ...]:
    edges, scales = np.empty((len(members), 3, members.shape[1]), np.float32), np.empty(len(members))
    for start in range(0, len(members), _BLOCK):
        rows = slice(start, start + _BLOCK)
        offsets = points[members[rows]] - points[members[rows, :1]]
        scales[rows] = np.sqrt(np.einsum("nkc,nkc->nk", offsets, offsets)).mean(axis=1)
        edges[rows] = offsets.mT / scales[rows, None, None]
    middles = edges.mean(axis=2, keepdims=True)
    variances, axes = np.linalg.eigh(edges @ edges.mT / edges.shape[2] - middles * middles.mT)
    frames = axes.mT[:, ::-1]
    frames = frames * np.where(frames @ middles > 0, np.float32(-1), np.float32(1))  # normals leave convex parts
    return edges, scales, frames, np.sqrt(variances[:, ::-1].clip(0))


def _across_rings(
    points: np.ndarray, lines: np.ndarray, directions: np.ndarray, radii: np.ndarray, size: int
) -> tuple[np.ndarray, ...]:
    """Those of `lines` that have another ring beside them, with their new members and spacings."""
    found = []
    for start in range(0, len(lines), 16 * _BLOCK):
        rows = slice(start, start + 16 * _BLOCK)
        distances, wide = neighbours(points, min(_WIDEST, len(points)), of=points[lines[rows]])
        members, spacings = np.empty((len(wide), size), np.int64), np.zeros(len(wide))
        threads.share(_spread_members, points, wide, distances, directions[rows], radii[rows], members, spacings)
        found.append((lines[rows][spacings > 0], members[spacings > 0], spacings[spacings > 0]))
    return tuple(np.concatenate(column) for column in zip(*found, strict=True))


@kernel
def _spread_members(
    queue: np.ndarray,
    points: np.ndarray,
    wide: np.ndarray,
    distances: np.ndarray,
    directions: np.ndarray,
    radii: np.ndarray,
    members: np.ndarray,
    spacings: np.ndarray,
) -> None:
    gaps = np.empty(wide.shape[1])
    for row in tasks(queue, len(wide)):
        beside, count, reach = 0, 0, np.inf
        while count < wide.shape[1] and distances[row, count] <= reach:
            along = 0.0
            for axis in range(3):
                along += (points[wide[row, count], axis] - points[wide[row, 0], axis]) * directions[row, axis]
            # Far enough not to be the ring's own noise, and more than 45 degrees off its line.
            if distances[row, count] > 0.5 * radii[row] and abs(along) < 0.7 * distances[row, count]:
                beside += 1
                if beside == 3:
                    reach = max(1.7 * distances[row, count], radii[row])
            count += 1
        if beside < 3:
            continue
        spacings[row] = distances[row, count - 1] * np.sqrt(np.pi / count)
        gaps[:], farthest = np.inf, 0
        for slot in range(members.shape[1]):
            last = members[row, slot] = wide[row, farthest]
            farthest = 0
            for other in range(count):
                gap = 0.0
                for axis in range(3):
                    gap += (points[wide[row, other], axis] - points[last, axis]) ** 2
                gaps[other] = min(gaps[other], gap)
                if gaps[other] > gaps[farthest]:
                    farthest = other
