"""Chooses the views that each view is matched against, and the range of depths to search."""

from typing import NamedTuple

import numpy as np

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.shots import Tracks

MAX_CANDIDATES = 48  # the nearest views, among which the following are chosen
MAX_SOURCES = 4  # views to match each view against; the time grows in proportion
MAX_NEIGHBOURS = 16  # views to compare it with in fusion
MIN_OBSERVED_POINTS = 10  # a view that observes fewer sparse points uses all those that project into it
SAMPLE_POINTS = 500  # about this many sparse points are enough to rank the other views

FARTHEST_FACTOR = 50  # the search ends this many times further away than the median sparse point
NEAR_PERCENTILE = 97  # of the sparse points' inverse depths: the nearest of them, outliers aside
NEAREST_FACTOR = 5.0  # the search starts this many times nearer than that, since features miss blank floors

MAX_BASELINE_FRACTION = 0.25  # of the median depth; with longer ones, any relief would cost as much as a jump in depth

ANGLE_FALLOFF_DEGREES = 25  # a point's weight is exp(-angle between its rays / this), as matching gets harder
FULL_ANGLE_DEGREES = 6  # below this angle depth is imprecise, and the weight is multiplied by (angle / this)**2
MIN_RELATIVE_SCORE = 0.005  # a source must score this fraction of the best source's score
MIN_RELATIVE_OVERLAP = 0.1  # and this fraction before the penalty for a small angle, or it only dilutes the evidence
MIN_SCORE = 1e-9  # rules out views from the same position, even if there are no others


class Search(NamedTuple):
    """Where stereo looks for one view's depths. Views are given by index, best first."""

    points: np.ndarray  # (N, 3) sparse world points in view, which seed the search
    inverse_depth_range: tuple[float, float]  # the smallest (farthest) and the largest (nearest)
    sources: list[int]  # the views to match against
    neighbours: list[int]  # the views that overlap this one most, whatever their baseline; fusion compares with them
    max_baseline: float = np.inf  # in world units; costs in pixels of disparity take a longer baseline as this long


def plan_searches(cameras: list[Camera], tracks: Tracks, candidates: list[list[int]] | None = None) -> list[Search]:
    """The search for each camera, judged from the sparse points in `tracks`. Both are in the local frame.

    `candidates` has the indices of the other views that each may be matched with. By default they are the nearest.
    """
    if candidates is None:
        candidates = views_at_ranks(cameras, np.arange(1, MAX_CANDIDATES + 1))
    searches = []
    for view, observed in enumerate(tracks.seen_by_each(len(cameras))):
        points = _points_in_view(cameras[view], observed, tracks.points)
        searches.append(_plan_search(cameras, view, candidates[view], points))
    return searches


def views_at_ranks(cameras: list[Camera], ranks: np.ndarray) -> list[list[int]]:
    """For each camera, the indices of the others that have these `ranks` by distance from it. The nearest has rank 1.

    The cameras are in the local frame, where the scene is about 1 away, so that differences in position and in
    direction are comparable. Ranks that no camera has are left out.
    """
    poses = np.array([np.concatenate([camera.centre, camera.forward]) for camera in cameras])
    ranks = ranks[ranks < len(cameras)]
    found = []
    for view, pose in enumerate(poses):
        nearest = np.argsort(np.linalg.norm(poses - pose, axis=1), kind="stable")
        found.append(nearest[nearest != view][ranks - 1].tolist())
    return found


def _plan_search(cameras: list[Camera], view: int, candidates: list[int], points: np.ndarray) -> Search:
    """The search for `cameras[view]`, which shows the sparse `points` (N, 3)."""
    _, depths = cameras[view].project(points)
    inverse_depths = 1 / depths
    min_inverse_depth = float(np.median(inverse_depths) / FARTHEST_FACTOR)
    max_inverse_depth = float(np.percentile(inverse_depths, NEAR_PERCENTILE) * NEAREST_FACTOR)

    sample = points[:: max(1, len(points) // SAMPLE_POINTS)]
    others = [cameras[other] for other in candidates]
    angles = _triangulation_angles(cameras[view], others, sample)
    in_view = np.reshape([other.contains(*other.project(sample)) for other in others], angles.shape)
    overlaps = in_view * np.exp(-angles / ANGLE_FALLOFF_DEGREES)
    precisions = np.minimum(angles / FULL_ANGLE_DEGREES, 1) ** 2

    scores = np.mean(overlaps * precisions, axis=1)  # (candidates,): how good a source each would be
    best_score = scores.max(initial=0)
    mean_overlaps = overlaps.mean(axis=1)
    min_score = max(MIN_RELATIVE_SCORE * best_score, MIN_SCORE)
    is_useful = (scores > min_score) & (mean_overlaps > MIN_RELATIVE_OVERLAP * best_score)
    sources = [candidates[other] for other in np.argsort(-scores)[:MAX_SOURCES] if is_useful[other]]

    most_overlapping = np.argsort(-mean_overlaps)[:MAX_NEIGHBOURS]
    neighbours = [candidates[other] for other in most_overlapping]
    max_baseline = MAX_BASELINE_FRACTION * float(np.median(depths))
    return Search(points, (min_inverse_depth, max_inverse_depth), sources, neighbours, max_baseline)


def _points_in_view(camera: Camera, observed: np.ndarray, all_points: np.ndarray) -> np.ndarray:
    """(N, 3): the sparse world points that stand for what a view shows. There is always at least one."""
    points = observed
    if len(points) < MIN_OBSERVED_POINTS:
        points = all_points[camera.contains(*camera.project(all_points))]
    if len(points):
        return points
    # Any depth will do for a guess: take a point straight ahead, as far away as the scene is.
    distance = np.median(np.linalg.norm(all_points - camera.centre, axis=1))
    return np.array([camera.centre + camera.forward * distance])


def _triangulation_angles(camera: Camera, others: list[Camera], points: np.ndarray) -> np.ndarray:
    """(others, points), in degrees: the angle at each point between the rays from `camera` and from each other one."""
    centres = np.array([camera.centre] + [other.centre for other in others])
    rays = points - centres[:, None]
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    cosines = np.sum(rays[1:] * rays[0], axis=2)
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))
