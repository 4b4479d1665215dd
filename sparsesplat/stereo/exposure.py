"""Evening out exposure and white balance between photos, from the points that they share."""

import itertools
from dataclasses import replace

import cv2
import numpy as np

from sparsesplat.geometry.camera import View
from sparsesplat.geometry.survey import Tracks

SHEEN = 0.17  # shiny surfaces make photos differ by up to this, so smaller differences are left to the model
PRIOR = 1.0  # each photo counts as this many sightings in favour of leaving it alone


def exposure_gains(views: list[View], tracks: Tracks) -> np.ndarray:
    """(views, 3): factors for red, green and blue. Their geometric mean is 1, so colours cannot drift."""
    seen = [_log_colours(view, tracks.pixels[tracks.view_idx == n]) for n, view in enumerate(views)]
    ids = [tracks.point_idx[tracks.view_idx == n] for n in range(len(views))]
    system, wanted = PRIOR * np.eye(len(views)), np.zeros((len(views), 3))
    for a, b in itertools.combinations(range(len(views)), 2):
        _, ours, theirs = np.intersect1d(ids[a], ids[b], return_indices=True)
        ratios = seen[b][theirs] - seen[a][ours]
        if len(ratios := ratios[np.isfinite(ratios).all(1)]):
            system[np.ix_([a, b], [a, b])] += len(ratios) * np.array([[1, -1], [-1, 1]])
            wanted[[a, b]] += len(ratios) * np.outer([1, -1], np.median(ratios, axis=0))
    logs = np.linalg.solve(system, wanted)
    return np.exp(logs * (np.abs(logs).max() > SHEEN))


def _log_colours(view: View, pixels: np.ndarray) -> np.ndarray:
    """NaN where too dark to measure, or clipped."""
    x, y = np.clip(pixels, 0, [view.camera.width - 1, view.camera.height - 1]).astype(int).T
    colours = cv2.blur(view.pixels[..., :3], (7, 7))[y, x].astype(float)
    return np.log(np.where((colours > 20) & (colours < 240), colours, np.nan))


def exposed(view: View, gains: np.ndarray) -> View:
    """Clipped highlights stay white: how bright they really were is unknown."""
    if (gains == 1).all():
        return view
    levels = np.arange(256)[:, None]
    scaled = np.minimum(levels * np.r_[gains, 1][: view.pixels.shape[2]], 255)
    curve = scaled + (levels - scaled) * np.clip((levels - 240) / 15, 0, 1)
    return replace(view, pixels=cv2.LUT(view.pixels, curve.round().astype(np.uint8)[None]))
