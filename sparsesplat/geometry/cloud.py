"""Coloured points: what `densify` makes and `train` starts from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.geometry.shots import Tracks

# The values of `Cloud.kinds`, which say how a point's depth is known. Workspaces store these numbers.
MEASURED = 0  # by matching photos, or from the user's own data
FILLED = 1  # interpolated from the surfaces around it
BACKDROP = 2  # guessed, to continue the scene past the photos' borders

SPACING_NEIGHBOURS = 3  # as for the first scales in 3D Gaussian splatting
MIN_SPACING = 1e-6  # as a fraction of the coordinates' range, so that duplicate points have a size


@dataclass(frozen=True, eq=False)
class Cloud:
    """N points, each standing for a small patch of surface. Workspaces store the arrays under these names."""

    points: np.ndarray  # (N, 3) float64
    colours: np.ndarray  # (N, 3) uint8 RGB
    spacings: np.ndarray  # (N,): the side of each point's patch, in the points' unit
    kinds: np.ndarray  # (N,) uint8: MEASURED, FILLED or BACKDROP
    rays: np.ndarray  # (N, 3): to the point from the centre of the camera whose depth map gave it; zero if none did

    @classmethod
    def from_points(cls, points: np.ndarray, colours: np.ndarray) -> Self:
        """From points (N, 3) and uint8 colours (N, 3). A spacing is the RMS distance to the nearest neighbours."""
        distances, _ = nearest_neighbours(points, min(SPACING_NEIGHBOURS, len(points) - 1))
        rms_distances = np.sqrt(np.mean(np.square(distances), axis=1))
        return cls(
            points=points,
            colours=colours,
            spacings=np.maximum(rms_distances, MIN_SPACING * np.ptp(points)),
            kinds=np.full(len(points), MEASURED, np.uint8),
            rays=np.zeros_like(points),
        )

    @classmethod
    def from_depths(
        cls,
        camera: Camera,
        pixels: np.ndarray,
        depths: np.ndarray,
        side: float,
        colours: np.ndarray,
        kinds: int | np.ndarray,
    ) -> Self:
        """The points that a camera sees at pixel coordinates (N, 2) and depths (N,), as patches `side` pixels wide.

        `colours` (N, 3) are in 0..255, and may be floats. `kinds` is (N,), or one kind for all.
        """
        rays = camera.rays(pixels) * depths[:, None]
        return cls(
            points=camera.centre + rays,
            colours=colours.round().clip(0, 255).astype(np.uint8),
            spacings=side * depths / camera.fx,
            kinds=np.full(len(rays), kinds, np.uint8),
            rays=rays,
        )

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """The points of one or more clouds, in order."""
        arrays = {}
        for name in vars(parts[0]):
            arrays[name] = np.concatenate([getattr(part, name) for part in parts])
        return cls(**arrays)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        """The points that a mask, an array of indices or a slice selects."""
        return replace(self, **{name: values[index] for name, values in vars(self).items()})

    def thinned(self, budget: int, rng: np.random.Generator) -> Self:
        """At most `budget` of the points, chosen at random, with their patches grown to cover the same area."""
        if len(self) <= budget:
            return self
        chosen = self[random_subset(len(self), budget, rng)]
        return replace(chosen, spacings=chosen.spacings * np.sqrt(len(self) / budget))


def random_subset(count: int, budget: int, rng: np.random.Generator) -> np.ndarray:
    """At most `budget` different indices below `count`, chosen at random and sorted."""
    return np.sort(rng.choice(count, min(budget, count), replace=False))


def track_colours(tracks: Tracks, views: list[View]) -> np.ndarray:
    """(points, 3) uint8: each point's mean colour over its observations in the views; black if it has none."""
    sums = np.zeros((len(tracks.points), 3))
    for view_idx, view in enumerate(views):
        in_view = tracks.view_idx == view_idx
        last_pixel = [view.camera.width - 1, view.camera.height - 1]
        x, y = np.clip(tracks.pixels[in_view], 0, last_pixel).astype(int).T
        np.add.at(sums, tracks.point_idx[in_view], view.pixels[y, x, :3])
    observation_counts = np.bincount(tracks.point_idx, minlength=len(sums))
    means = sums / np.maximum(observation_counts, 1)[:, None]
    return means.round().astype(np.uint8)
