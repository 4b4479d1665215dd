"""Which views each view is compared with, and over what depths."""

from typing import NamedTuple

import numpy as np

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.survey import Tracks

SOURCES, NEIGHBOURS = 4, 16
NEARER = 5.0  # features miss blank floors, so the search reaches this many times closer than the nearest of them


class Search(NamedTuple):
    points: np.ndarray  # the sparse points in view
    limits: tuple[float, float]  # of inverse depth
    sources: list[int]  # the views to match against
    neighbours: list[int]  # the views that share most with this one


def plan_search(cameras: list[Camera], view: int, tracks: Tracks) -> Search:
    camera, points = cameras[view], tracks.seen_by(view)
    if len(points) < 10:
        points = tracks.points[camera.contains(*camera.project(tracks.points))]
    if not len(points):  # any depth will do for a guess
        points = camera.centre + camera.rotation[2:] * np.median(np.linalg.norm(tracks.points - camera.centre, axis=1))
    inverse, sample = 1 / camera.project(points)[1], points[:: max(1, len(points) // 500)]
    rays = sample - np.array([other.centre for other in cameras])[:, None]
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    angles = np.degrees(np.arccos(np.clip(np.sum(rays * rays[view], 2), -1, 1)))
    shared = np.array([other.contains(*other.project(sample)) for other in cameras]) * np.exp(-angles / 25)
    worth = np.mean(shared * np.minimum(angles / 6, 1) ** 2, 1)  # wide enough for depth and narrow enough to match
    return Search(
        points,
        (float(np.median(inverse) / 50), float(np.percentile(inverse, 97) * NEARER)),
        [int(n) for n in np.argsort(-worth)[:SOURCES] if n != view and worth[n] > max(0.005 * worth.max(), 1e-9)],
        [int(n) for n in np.argsort(-shared.mean(1))[: NEIGHBOURS + 1] if n != view],
    )
