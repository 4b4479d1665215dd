"""Chooses the views that each view is matched against, and the range of depths to search."""

from typing import NamedTuple

import numpy as np

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.shots import Tracks

MAX_SOURCES = 4  # views to match each view against; the time grows in proportion
MAX_NEIGHBOURS = 16  # views to compare it with in fusion
MIN_OBSERVED_POINTS = 10  # a view that observes fewer sparse points uses all those that project into it
SAMPLE_POINTS = 500  # about this many sparse points are enough to rank the other views

FARTHEST_FACTOR = 50  # the search ends this many times further away than the median sparse point
NEAR_PERCENTILE = 97  # of the sparse points' inverse depths: the nearest of them, outliers aside
NEAREST_FACTOR = 5.0  # the search starts this many times nearer than that, since features miss blank floors

ANGLE_FALLOFF_DEGREES = 25  # a point's weight is exp(-angle between its rays / this), as matching gets harder
FULL_ANGLE_DEGREES = 6  # below this angle depth is imprecise, and the weight is multiplied by (angle / this)**2
MIN_RELATIVE_SCORE = 0.005  # a source must score this fraction of the best source's score
MIN_SCORE = 1e-9  # rules out views from the same position, even if there are no others


class Search(NamedTuple):
    """Where stereo looks for one view's depths. Views are given by index, best first."""

    points: np.ndarray  # (N, 3) sparse world points in view, which seed the search
    inverse_depth_range: tuple[float, float]  # the smallest (farthest) and the largest (nearest)
    sources: list[int]  # the views to match against
    neighbours: list[int]  # the views that overlap this one most, whatever their baseline; fusion compares with them


def plan_search(cameras: list[Camera], view: int, tracks: Tracks) -> Search:
    """The search for `cameras[view]`, judged from the sparse points in `tracks`."""
    points = _points_in_view(cameras[view], view, tracks)
    _, depths = cameras[view].project(points)
    inverse_depths = 1 / depths
    min_inverse_depth = float(np.median(inverse_depths) / FARTHEST_FACTOR)
    max_inverse_depth = float(np.percentile(inverse_depths, NEAR_PERCENTILE) * NEAREST_FACTOR)

    sample = points[:: max(1, len(points) // SAMPLE_POINTS)]
    angles = _triangulation_angles(cameras, view, sample)
    in_view = np.array([camera.contains(*camera.project(sample)) for camera in cameras])  # (cameras, points)
    overlaps = in_view * np.exp(-angles / ANGLE_FALLOFF_DEGREES)
    precisions = np.minimum(angles / FULL_ANGLE_DEGREES, 1) ** 2

    scores = np.mean(overlaps * precisions, axis=1)  # (cameras,): how good a source each would be
    min_score = max(MIN_RELATIVE_SCORE * scores.max(), MIN_SCORE)
    best_scoring = np.argsort(-scores)[:MAX_SOURCES]
    sources = [int(other) for other in best_scoring if other != view and scores[other] > min_score]

    most_overlapping = np.argsort(-overlaps.mean(axis=1))[: MAX_NEIGHBOURS + 1]  # the view itself is among them
    neighbours = [int(other) for other in most_overlapping if other != view]
    return Search(points, (min_inverse_depth, max_inverse_depth), sources, neighbours)


def _points_in_view(camera: Camera, view: int, tracks: Tracks) -> np.ndarray:
    """(N, 3): the sparse world points that stand for what a view shows. There is always at least one."""
    points = tracks.seen_by(view)
    if len(points) < MIN_OBSERVED_POINTS:
        points = tracks.points[camera.contains(*camera.project(tracks.points))]
    if len(points):
        return points
    # Any depth will do for a guess: take a point straight ahead, as far away as the scene is.
    distance = np.median(np.linalg.norm(tracks.points - camera.centre, axis=1))
    _, _, forward = camera.rotation
    return np.array([camera.centre + forward * distance])


def _triangulation_angles(cameras: list[Camera], view: int, points: np.ndarray) -> np.ndarray:
    """(cameras, points), in degrees: the angle at each point between the rays from each camera and from `view`."""
    centres = np.array([camera.centre for camera in cameras])
    rays = points - centres[:, None]
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    cosines = np.sum(rays * rays[view], axis=2)
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))
