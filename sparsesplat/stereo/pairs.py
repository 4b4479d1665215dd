"""Which views each view is compared with, and over what depths."""

import numpy as np

from sparsesplat.camera import Camera
from sparsesplat.survey import Tracks

SOURCES = 4
NEARER = 4.0


def visible_points(camera: Camera, view: int, tracks: Tracks) -> np.ndarray:
    """The sparse points that a view saw or, if it saw too few, those in its frame."""
    points = tracks.seen_by(view)
    if len(points) < 10:
        points = tracks.points[camera.contains(*camera.project(tracks.points))]
    return points


def depth_limits(camera: Camera, points: np.ndarray) -> tuple[float, float]:
    """The range of inverse depth to search. Features miss blank floors and skies, so it is generous."""
    inverse = 1 / camera.project(points)[1]
    return float(np.median(inverse) / 50), float(np.percentile(inverse, 97) * NEARER)


def choose_sources(cameras: list[Camera], view: int, points: np.ndarray) -> list[int]:
    """The views that see most of the points from an angle wide enough for depth and narrow enough to match."""
    points = points[:: max(1, len(points) // 500)]
    rays = points - np.array([camera.centre for camera in cameras])[:, None]
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    angles = np.degrees(np.arccos(np.clip(np.sum(rays * rays[view], 2), -1, 1)))
    inside = np.array([camera.contains(*camera.project(points)) for camera in cameras])
    worth = np.mean(inside * np.minimum(angles / 6, 1) ** 2 * np.exp(-angles / 25), 1)
    return [int(n) for n in np.argsort(-worth)[:SOURCES] if n != view and worth[n] > max(0.1 * worth.max(), 1e-6)]
