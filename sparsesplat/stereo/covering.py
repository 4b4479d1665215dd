"""Chooses a few of many photos that between them show the whole scene, so that time and memory stay bounded.

`spread_views` goes by the cameras alone, and picks the photos whose features are triangulated. `covering_views` goes by
what a survey says that each photo shows, and picks those that get fine depth maps.
"""

from typing import NamedTuple

import numpy as np

from sparsesplat.geometry.camera import Camera
from sparsesplat.stereo.maps import DepthMap, FilledView

ALL_SPREAD = 24  # up to this many photos are all used for features
SPREAD_EXPONENT = 0.25  # beyond that, the number used grows with this power of the number of photos

ALL_COVERING = 12  # at least this many photos get fine depth maps
SAMPLES = 200  # points that stand for what one photo shows
WANTED_SIGHTINGS = 4  # a point needs two views for a depth, and with wide baselines about half of the matches fail
SAME_SURFACE_TOLERANCE = 0.1  # as a fraction of depth
MAX_ANGLE_DEGREES = 40  # between two views' rays to a point; further apart, one cannot stand in for the other
MAX_COARSENESS = 2  # nor if its cells are more than this many times as wide there
MIN_BASELINE = 0.1  # over a photo's median depth; a nearer view counts several times, as the photo adds no parallax
# A further photo is taken while it lacks more than (photos taken / MAX_COVERING) ** LACK_EXPONENT of its sightings.
# So the first few dozen are taken for a small gain, and the last only for a part of the scene that is new.
MAX_COVERING = 100
LACK_EXPONENT = 3


class _Samples(NamedTuple):
    """Points on the surfaces that the photos show. Each array's first two axes are (photos, SAMPLES)."""

    points: np.ndarray  # (..., 3)
    directions: np.ndarray  # (..., 3): unit vectors along the photo's rays
    cell_widths: np.ndarray  # in the points' unit
    trusted: np.ndarray  # bool: false where the depth is a guess


def spread_views(cameras: list[Camera]) -> list[int]:
    """The sorted indices of cameras that are far apart in position and direction, by farthest-point sampling."""
    if len(cameras) <= ALL_SPREAD:
        return list(range(len(cameras)))
    count = round(ALL_SPREAD * (len(cameras) / ALL_SPREAD) ** SPREAD_EXPONENT)
    centres = np.array([camera.centre for camera in cameras])
    radius = np.linalg.norm(centres.std(axis=0)) or 1
    poses = np.column_stack([centres / radius, [camera.forward for camera in cameras]])
    distances = np.full(len(cameras), np.inf)  # to the nearest chosen camera
    chosen = []
    for _ in range(count):
        furthest = int(distances.argmax())
        chosen.append(furthest)
        distances = np.minimum(distances, np.linalg.norm(poses - poses[furthest], axis=1))
        distances[furthest] = -1  # cameras may coincide
    return sorted(chosen)


def covering_views(surveyed: list[FilledView]) -> list[int]:
    """The sorted indices of views that show each part of the scene a few times, from about where the others do.

    It is a greedy set cover: the next view is always the one whose own picture the chosen ones show least.
    """
    if len(surveyed) <= ALL_COVERING:
        return list(range(len(surveyed)))
    samples = _Samples(*map(np.stack, zip(*map(_samples_of, surveyed), strict=True)))
    sightings = np.zeros(samples.trusted.shape)
    centres = np.array([view.depth.camera.centre for view in surveyed])
    min_baselines = MIN_BASELINE * np.median(np.linalg.norm(samples.points - centres[:, None], axis=2), axis=1)
    is_candidate = np.array([view.depth.trusted.any() for view in surveyed])
    chosen: list[int] = []
    while len(chosen) < len(surveyed):
        lack = np.maximum(1 - sightings / WANTED_SIGHTINGS, 0).mean(axis=1) * is_candidate
        lack[chosen] = -1
        neediest = int(lack.argmax())
        if len(chosen) >= ALL_COVERING and lack[neediest] <= (len(chosen) / MAX_COVERING) ** LACK_EXPONENT:
            break
        chosen.append(neediest)
        nearness = 1 - np.linalg.norm(centres - centres[neediest], axis=1) / min_baselines
        weights = np.maximum(WANTED_SIGHTINGS * nearness, 1)
        sightings += weights[:, None] * _shown(samples, surveyed[neediest].depth)
    return sorted(chosen)


def _samples_of(view: FilledView) -> _Samples:
    """One photo's samples, without the first axis. They are evenly spread over its opaque cells."""
    depth = view.depth
    opaque_cells = np.flatnonzero(view.opaque) if view.opaque.any() else np.arange(view.opaque.size)
    cells = opaque_cells[np.linspace(0, len(opaque_cells) - 1, SAMPLES).astype(int)]
    points = depth.points().reshape(-1, 3)[cells]
    cell_widths = 1 / (depth.inverse_depth.take(cells) * depth.camera.fx)
    return _Samples(points, _directions(depth.camera, points), cell_widths, depth.trusted.take(cells))


def _shown(samples: _Samples, depth: DepthMap) -> np.ndarray:
    """(photos, SAMPLES) bool: the samples that this map shows about as well as their own photos do."""
    lookup = depth.look_up(samples.points)
    # Two guesses at a blank surface seldom agree on its depth, so a guess counts wherever it is in view.
    is_visible = np.where(samples.trusted, np.abs(lookup.behind) < SAME_SURFACE_TOLERANCE, np.isfinite(lookup.behind))
    cosines = np.sum(samples.directions * _directions(depth.camera, samples.points), axis=-1)
    is_aligned = cosines > np.cos(np.radians(MAX_ANGLE_DEGREES))
    is_fine = lookup.depths / depth.camera.fx < MAX_COARSENESS * samples.cell_widths
    return is_visible & is_aligned & is_fine


def _directions(camera: Camera, points: np.ndarray) -> np.ndarray:
    """(..., 3): unit vectors from the camera to points (..., 3)."""
    rays = points - camera.centre
    return rays / np.linalg.norm(rays, axis=-1, keepdims=True)
