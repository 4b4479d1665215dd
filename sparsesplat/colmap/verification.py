"""Geometric verification: keeping the matches of each pair of photos that fit one two-view geometry."""

from __future__ import annotations

from sparsesplat.colmap.binding import pycolmap
from sparsesplat.colmap.models import to_camera
from sparsesplat.geometry.matches import Matches
from sparsesplat.geometry.shots import Shot

MAX_ERROR_PX = 2.0  # of an inlier; half of COLMAP's default


def verification_options(seed: int, max_error_px: float = MAX_ERROR_PX) -> pycolmap.TwoViewGeometryOptions:
    """COLMAP's options for fitting an essential matrix, a fundamental matrix or a homography by RANSAC."""
    options = pycolmap.TwoViewGeometryOptions(detect_watermark=False)
    options.ransac.random_seed = seed
    options.ransac.max_error = max_error_px
    return options


def verify(shots: list[Shot], matches: Matches, seed: int) -> Matches:
    """Only the inliers, and only the pairs with enough of them. Matches that are verified already stay as they are."""
    if matches.verified:
        return matches
    options = verification_options(seed)
    inliers = {}
    for (first, second), keypoint_idx in matches.pairs.items():
        geometry = pycolmap.estimate_two_view_geometry(
            to_camera(shots[first].lens),
            matches.keypoints[first],
            to_camera(shots[second].lens),
            matches.keypoints[second],
            keypoint_idx,
            options,
        )
        if len(geometry.inlier_matches) >= options.min_num_inliers:
            inliers[first, second] = geometry.inlier_matches.copy()
    return Matches(matches.keypoints, inliers, verified=True)
