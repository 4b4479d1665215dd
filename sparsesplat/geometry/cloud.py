"""Coloured points: what `densify` makes and `train` starts from."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.nearby import neighbours
from sparsesplat.geometry.survey import Tracks

# How a point's depth is known: by matching, from the surfaces around it, or as a guess at what no photo shows.
MEASURED, FILLED, BACKDROP = range(3)


@dataclass(frozen=True, eq=False)
class Cloud:
    points: np.ndarray  # (N, 3) float64
    colours: np.ndarray  # (N, 3) uint8
    spacings: np.ndarray  # (N,) the side of the patch of surface that each point stands for
    kinds: np.ndarray  # (N,) uint8
    rays: np.ndarray  # (N, 3) from the camera whose depth map gave the point; zero if none did
    copies: np.ndarray  # (N,) uint8: which of several runs of stereo gave it

    @classmethod
    def of(cls, points: np.ndarray, colours: np.ndarray) -> Self:
        """Spaced as the points' three nearest neighbours are."""
        distances = neighbours(points, min(3, len(points) - 1))[0]
        spacings = np.maximum(np.sqrt(np.mean(np.square(distances), axis=1)), 1e-6 * np.ptp(points))
        kinds = np.full(len(points), MEASURED, np.uint8)
        return cls(points, colours, spacings, kinds, np.zeros_like(points), np.zeros_like(kinds))

    @classmethod
    def seen(
        cls, camera: Camera, pixels: np.ndarray, depths: np.ndarray, side: float, colours: np.ndarray, kinds: Any
    ) -> Self:
        """Patches `side` pixels wide."""
        rays, colours = camera.rays(pixels) * depths[:, None], colours.round().clip(0, 255).astype(np.uint8)
        kinds = np.full(len(rays), kinds, np.uint8)
        return cls(camera.centre + rays, colours, side * depths / camera.fx, kinds, rays, np.zeros_like(kinds))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: Any) -> Self:
        return replace(self, **{name: values[index] for name, values in vars(self).items()})

    def thinned(self, budget: int, rng: np.random.Generator) -> Self:
        """At most `budget` points, grown to cover the same area."""
        if len(self) <= budget:
            return self
        chosen = self[random_subset(len(self), budget, rng)]
        return replace(chosen, spacings=chosen.spacings * np.sqrt(len(self) / budget))


def random_subset(count: int, budget: int, rng: np.random.Generator) -> np.ndarray:
    """At most `budget` of the indices below `count`, in order."""
    return np.sort(rng.choice(count, min(budget, count), replace=False))


def track_colours(tracks: Tracks, views: list[View]) -> np.ndarray:
    """Each point's mean colour over its sightings."""
    sums = np.zeros((len(tracks.points), 3))
    for number, view in enumerate(views):
        own = tracks.view_idx == number
        x, y = np.clip(tracks.pixels[own], 0, [view.camera.width - 1, view.camera.height - 1]).astype(int).T
        np.add.at(sums, tracks.point_idx[own], view.pixels[y, x, :3])
    return (sums / np.maximum(np.bincount(tracks.point_idx, minlength=len(sums)), 1)[:, None]).round().astype(np.uint8)
