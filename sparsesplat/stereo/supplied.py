"""Depth maps that the user supplies: a sensor's metric ones, or a network's relative or inverse ones."""

import cv2
import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.depths import fitted
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.survey import Tracks
from sparsesplat.progress import listed, log
from sparsesplat.stereo.maps import DepthMap

FEWEST = 8  # triangulated points with a supplied depth
WORST = 0.15  # the median relative error of a fit that is still believed


def fit_depths(views: list[View], tracks: Tracks, unit: float) -> np.ndarray:
    """(views, 3): a, b and p, such that (a x + b) ** p is the depth for a stored value x. All 0 for a view with none.

    `unit` is the length of one of the world's units. Metric maps share one scale; others are fitted one by one.
    """
    pairs = [_pairs(view, tracks.seen_by(number)) for number, view in enumerate(views)]
    usable = [number for number, pair in enumerate(pairs) if pair.shape[1] >= FEWEST]
    if not usable:
        raise SparsesplatError(
            "No depth map covers the photos' features. Give depth with sfm --depths DIR, or use --method stereo."
        )
    stored, true = np.concatenate([pairs[n] for n in usable], axis=1)
    scale = np.median(true / stored)
    exact = unit * 10 ** np.round(np.log10(scale / unit))  # such as millimetres beside poses in metres
    scale = exact if abs(scale / exact - 1) < 0.03 else scale
    options = {"metric": np.array([[0, 0, 0] if view.depth is None else [scale, 0, 1] for view in views])}
    for name, power in (("relative", 1), ("inverse", -1)):
        options[name] = np.array(
            [[*_line(x, z**power), power] if n in usable else [0, 0, 0] for n, (x, z) in enumerate(pairs)]
        )
    errors = {
        name: np.median(np.concatenate([np.abs(fitted(pairs[n][0], fits[n]) / pairs[n][1] - 1) for n in usable]))
        for name, fits in options.items()
    }
    kind = min(errors, key=lambda name: errors[name] if name == "metric" else 1.5 * errors[name] + 0.005)
    if errors[kind] > WORST:
        raise SparsesplatError(
            f"The depth maps do not fit the photos: they are {errors[kind]:.0%} off at best. "
            "Check that each belongs to its photo, or use --method stereo."
        )
    log.info("The supplied depth is %s, and within %.1f%% of the triangulated points.", kind, 100 * errors[kind])
    if without := [view.name for view, fit in zip(views, options[kind], strict=True) if not fit.any()]:
        log.warning("There is no usable depth for %s.", listed(without))
    return options[kind]


def _pairs(view: View, points: np.ndarray) -> np.ndarray:
    """(2, N): stored values, and the triangulated depths at the same pixels."""
    if view.depth is None:
        return np.empty((2, 0))
    pixels, depths = view.camera.project(points)
    inside = view.camera.contains(pixels, depths)
    stored = view.depth[tuple(pixels[inside].astype(int).T[::-1])]
    return np.array([stored, depths[inside]])[:, stored > 0]


def _line(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The slope and intercept with the least absolute relative error."""
    weights = 1 / y
    for _ in range(20):
        line = np.linalg.lstsq(np.c_[x, np.ones_like(x)] * weights[:, None], y * weights)[0]
        weights = 1 / y / np.sqrt(np.abs((line[0] * x + line[1]) / y - 1) + 1e-3)
    return line


def over(depth: DepthMap, view: View) -> DepthMap:
    """A stereo map, with the view's own depth in its place wherever there is one."""
    if view.depth is None:
        return depth
    known = (view.depth > 0).astype(np.float32)
    inverse = known / np.maximum(view.depth, 1e-12)
    share, total, squares = (depth.sample(x) for x in (known, inverse, inverse**2))
    mean = total / np.maximum(share, 1e-6)
    # A mean across an edge would float between two surfaces.
    even = (share > 0.2) & (squares * share < 1.0004 * total**2)
    centre = cv2.resize(inverse, share.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    own = np.where(even, mean, centre)
    planes = np.where(own[..., None] > 0, own[..., None] * np.eye(3, dtype=np.float32)[0], depth.planes)
    return DepthMap(depth.camera, planes, depth.trusted | (own > 0))
