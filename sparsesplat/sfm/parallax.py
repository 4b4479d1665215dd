"""Checks that the camera moved between photos. Without parallax, depth cannot be found."""

import numpy as np
from scipy.spatial.transform import Rotation

from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import camera_centre
from sparsesplat.geometry.matches import Matches
from sparsesplat.geometry.shots import Lens, Shot, Tracks

MIN_PARALLAX_DEGREES = 1.0  # the median over the points; a reconstruction with less is discarded

MIN_PAIR_MATCHES = 30  # a pair with fewer is not judged
MAX_SAMPLED_MATCHES = 300  # of a pair, to fit a rotation to
ZOOMS = np.geomspace(0.4, 4, 80)  # the focal lengths to try, as multiples of the lens's, which may be only a guess
TAGGED_ZOOMS = np.geomspace(0.85, 1.18, 13)  # at a much longer one, a step over flat ground would look like a turn
# A rotation explains a pair if this percentile of its errors is below this fraction of the picture's diagonal.
ERROR_PERCENTILE = 85
MAX_ERROR_FRACTION = 0.002
STILL_DEGREES = 0.2  # a camera that rotated by less did not move at all
NEVER_MOVED = (
    "The camera never moved, so there is no parallax. Step sideways between shots. If the object turned on a "
    "turntable, hide the background with --masks."
)


def median_parallax_degrees(shots: list[Shot], tracks: Tracks) -> float:
    """The median, over the points, of the angle between the rays that observe each.

    The mean of two unit rays has the cosine of half their angle as its length. More rays are measured in the same way.
    """
    centres = np.array([camera_centre(shot.cam_from_world) for shot in shots])
    rays = tracks.points[tracks.point_idx] - centres[tracks.view_idx]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    ray_sums = np.stack([np.bincount(tracks.point_idx, weights=component) for component in rays.T], axis=1)
    mean_rays = ray_sums / np.bincount(tracks.point_idx)[:, None]
    half_angle_cosine = min(np.median(np.linalg.norm(mean_rays, axis=1)), 1)
    return float(2 * np.degrees(np.arccos(half_angle_cosine)))


def refuse_pure_rotation(shots: list[Shot], matches: Matches) -> None:
    """Raise an error if rotations alone explain every well-matched pair. COLMAP would invent depths for such photos."""
    angles = []
    for (first, second), keypoint_idx in matches.pairs.items():
        if len(keypoint_idx) < MIN_PAIR_MATCHES:
            continue
        first_pixels, second_pixels = matches.pixels((first, second))
        step = 1 + len(keypoint_idx) // MAX_SAMPLED_MATCHES
        angle = _pure_rotation_degrees(
            shots[first].lens, first_pixels[::step], shots[second].lens, second_pixels[::step]
        )
        if angle is None:  # no rotation explains this pair, so it has parallax
            return
        angles.append(angle)
    if not angles:
        return
    if max(angles) < STILL_DEGREES:
        raise SparsesplatError(NEVER_MOVED)
    raise SparsesplatError(
        "The camera only turned on the spot, so there is no parallax and depth cannot be found. "
        "Step sideways between shots."
    )


def _pure_rotation_degrees(
    first_lens: Lens, first_pixels: np.ndarray, second_lens: Lens, second_pixels: np.ndarray
) -> float | None:
    """The angle of a rotation that explains two photos' matched pixels (N, 2) at some focal length, if any does."""
    second_focal, *_ = second_lens.params
    max_error_px = MAX_ERROR_FRACTION * np.hypot(second_lens.width, second_lens.height)
    for zoom in TAGGED_ZOOMS if first_lens.focal_known and second_lens.focal_known else ZOOMS:
        first_rays = _unit_rays(first_lens, zoom, first_pixels)
        second_rays = _unit_rays(second_lens, zoom, second_pixels)
        rotation, _ = Rotation.align_vectors(second_rays, first_rays)
        errors_radians = np.linalg.norm(rotation.apply(first_rays) - second_rays, axis=1)  # for small angles
        errors_px = errors_radians * zoom * second_focal
        if np.percentile(errors_px, ERROR_PERCENTILE) < max_error_px:
            return float(np.degrees(rotation.magnitude()))
    return None


def _unit_rays(lens: Lens, zoom: float, pixels: np.ndarray) -> np.ndarray:
    """(N, 3) in the camera's frame, through `pixels` (N, 2). The lens's one focal length is multiplied by `zoom`."""
    focal, cx, cy, *_distortion = lens.params
    rays = np.c_[pixels - (cx, cy), np.full(len(pixels), zoom * focal)]
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)
