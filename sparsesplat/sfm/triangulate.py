"""Sparse points from views whose cameras are known, and a check that those cameras fit the photos."""

from dataclasses import replace

import numpy as np

from sparsesplat.colmap import Colmap, mapping
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import Camera, LocalFrame, View
from sparsesplat.geometry.matches import Matches, Pair
from sparsesplat.geometry.shots import Tracks, pinhole_shot
from sparsesplat.progress import list_names
from sparsesplat.sfm.matching import NEIGHBOURS, match_sift, verified

LIGHT_NEIGHBOURS = 5  # the photos that each is matched with at the effort "light"
MIN_LIGHTLY_MATCHED_FRACTION = 0.75  # of the views; if that effort matches fewer, matching is repeated with "usual"
MIN_MATCHED_VIEWS = 3  # if the effort "usual" matches fewer, matching is repeated with "hard"
MIN_SQUARED_CROSS_PRODUCT = 1e-30  # of two rays; avoids dividing by zero when they are parallel

# A camera is wrong if its view has enough matches to judge by, and too few of them fit.
MIN_MATCHES_TO_JUDGE = 60
MIN_FITTING_FRACTION = 0.15
MAX_ERROR_FRACTION = 0.005  # a match fits if its reprojection error is below this fraction of the longer side


def sparse_points(
    colmap: Colmap, views: list[View], effort: str, seed: int, with_coarse: bool = False
) -> tuple[Tracks, Tracks]:
    """Match the views with SIFT at this `effort` (see `match_sift`), and return what `triangulate_matches` does."""
    shots = [pinhole_shot(view) for view in views]
    pictures = [view.pixels for view in views]
    cameras = [view.camera for view in views]
    if effort == "light":
        matches = match_sift(colmap, shots, pictures, effort, seed, _nearby_pairs(cameras, LIGHT_NEIGHBOURS))
        if len(matches.matched_photos()) >= MIN_LIGHTLY_MATCHED_FRACTION * len(views):
            return triangulate_matches(colmap, views, matches, seed, with_coarse=with_coarse)
        effort = "usual"
    pairs = _nearby_pairs(cameras, NEIGHBOURS)
    matches = match_sift(colmap, shots, pictures, effort, seed, pairs)
    if effort == "usual" and len(matches.matched_photos()) < min(len(views), MIN_MATCHED_VIEWS):
        matches = match_sift(colmap, shots, pictures, "hard", seed, pairs)
    return triangulate_matches(colmap, views, matches, seed, with_coarse=with_coarse, as_published=effort == "paper")


def triangulate_matches(
    colmap: Colmap,
    views: list[View],
    matches: Matches,
    seed: int,
    *,
    with_coarse: bool = False,
    as_published: bool = False,
) -> tuple[Tracks, Tracks]:
    """All the tracks that any matcher's `matches` give, and the coarse ones, in the frame of the views' cameras.

    The coarse tracks leave out what only two photos see, and are empty unless `with_coarse`. `as_published` takes the
    settings of EAP-GS. Cameras that contradict the matches are an error.
    """
    centres = np.array([view.camera.centre for view in views])
    # COLMAP's solvers expect numbers near 1, so the longest baseline becomes the unit.
    local_frame = LocalFrame(origin=centres.mean(0), scale=float(_baselines(centres).max()))
    views = [replace(view, camera=local_frame.camera_to_local(view.camera)) for view in views]
    shots = [pinhole_shot(view) for view in views]
    matches = verified(colmap, shots, matches, seed)
    _check_cameras(views, matches)

    def triangulate(two_view_tracks: bool) -> Tracks:
        tracks = colmap(mapping.triangulate, shots, matches, two_view_tracks, as_published, seed)
        return replace(tracks, points=local_frame.to_world(tracks.points))

    all_tracks = triangulate(two_view_tracks=True)
    coarse_tracks = triangulate(two_view_tracks=False) if with_coarse else Tracks()
    return all_tracks, coarse_tracks


def _baselines(centres: np.ndarray) -> np.ndarray:
    """(N, N): the distances between the cameras' `centres` (N, 3). It is an error if all are zero."""
    baselines = np.linalg.norm(centres[:, None] - centres, axis=2)
    if not baselines.max() > 0:
        raise SparsesplatError(
            "All training cameras are in one place, so there is no parallax. Add photos from elsewhere."
        )
    return baselines


def _nearby_pairs(cameras: list[Camera], neighbours: int) -> list[Pair]:
    """Pair each camera with the `neighbours` that are nearest to it, in position and viewing direction together."""
    baselines = _baselines(np.array([camera.centre for camera in cameras]))
    forward_axes = np.array([camera.rotation[2] for camera in cameras])
    distances = baselines / baselines.max() + (1 - forward_axes @ forward_axes.T)
    pairs = set()
    for camera_idx, camera_distances in enumerate(distances):
        nearest = np.argsort(camera_distances, kind="stable")[: neighbours + 1]  # the camera itself is among them
        for other_idx in nearest.tolist():
            if other_idx != camera_idx:
                pairs.add((min(camera_idx, other_idx), max(camera_idx, other_idx)))
    return sorted(pairs)


def _check_cameras(views: list[View], matches: Matches) -> None:
    """Raise an error if a view has many verified matches, but their rays do not meet under the given cameras."""
    match_counts = np.zeros(len(views))
    fitting_counts = np.zeros(len(views))
    for first, second in matches.pairs:
        first_pixels, second_pixels = matches.pixels((first, second))
        errors_px = _reprojection_errors(views[first].camera, first_pixels, views[second].camera, second_pixels)
        max_error_px = MAX_ERROR_FRACTION * max(views[first].pixels.shape)
        match_counts[[first, second]] += len(errors_px)
        fitting_counts[[first, second]] += np.sum(errors_px < max_error_px)
    is_wrong = (match_counts >= MIN_MATCHES_TO_JUDGE) & (fitting_counts < MIN_FITTING_FRACTION * match_counts)
    wrong = [views[view_idx].name for view_idx in np.flatnonzero(is_wrong)]
    if wrong:
        raise SparsesplatError(
            f"The cameras of {list_names(wrong)} do not fit the photos: features that match do not meet in space. "
            "Check that the poses are camera-to-world with the format's axes, or give the photo folder alone to find "
            "them."
        )


def _reprojection_errors(
    first: Camera, first_pixels: np.ndarray, second: Camera, second_pixels: np.ndarray
) -> np.ndarray:
    """(N,): for matched pixels (N, 2), the larger error in pixels of the point midway between their rays.

    It is infinite where the rays come closest behind either camera.
    """
    first_rays = first.rays(first_pixels)
    second_rays = second.rays(second_pixels)
    baseline = second.centre - first.centre
    normals = np.cross(first_rays, second_rays)
    squared_lengths = np.maximum(np.square(normals).sum(axis=1), MIN_SQUARED_CROSS_PRODUCT)
    # The depths at which each ray is closest to the other.
    first_depths = np.sum(np.cross(baseline, second_rays) * normals, axis=1) / squared_lengths
    second_depths = np.sum(np.cross(baseline, first_rays) * normals, axis=1) / squared_lengths
    on_first = first.centre + first_rays * first_depths[:, None]
    on_second = second.centre + second_rays * second_depths[:, None]
    midpoints = (on_first + on_second) / 2

    in_first, _ = first.project(midpoints)
    in_second, _ = second.project(midpoints)
    first_errors = np.linalg.norm(in_first - first_pixels, axis=1)
    second_errors = np.linalg.norm(in_second - second_pixels, axis=1)
    is_in_front = (first_depths > 0) & (second_depths > 0)
    return np.where(is_in_front, np.maximum(first_errors, second_errors), np.inf)
