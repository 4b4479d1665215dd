"""The splat's surface, matched again with the photos at their full size.

Training moves Gaussians wherever the pictures improve, so their depth is several times coarser than stereo's.
"""

import cv2
import numpy as np

from sparsesplat.compute.holes import push_pull
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.survey import Tracks
from sparsesplat.stereo.dense import measure
from sparsesplat.stereo.depth import SURFACE
from sparsesplat.stereo.maps import DepthMap
from sparsesplat.stereo.supplied import over
from sparsesplat.surface.maps import Sight

SEEDS = 12  # pixels between the splat's depths that start the search
HOLE = 25  # pixels; the splat fills only holes wider than this, since narrow ones are the edges of things
SMOOTH = 0.004, 3  # the share of depth, and the pixels, over which noise is averaged
DOUBT, AROUND = 1.25, 5  # a match is chance if no depth of the splat within these pixels is within this factor
ROUGH = 0.01  # of depth
AGREE = 0.005  # of depth


def matched(sights: list[Sight], views: list[View], cells: float) -> list[Sight]:
    seeds = Tracks()
    for number, sight in enumerate(sights):
        pixels, depths = sight.camera.pixel_grid()[::SEEDS, ::SEEDS], sight.depth[::SEEDS, ::SEEDS]
        pixels, depths = pixels[np.isfinite(depths)], depths[np.isfinite(depths)]
        seeds += Tracks(
            sight.camera.unproject(pixels, depths), np.arange(len(depths)), np.full(len(depths), number), pixels
        )
    if not len(seeds.points):
        return sights
    maps, searches = measure(views, seeds, cells, np.random.default_rng(0), SURFACE)
    maps = list(map(over, maps, views))
    return [_merged(depth, sights[n], [sights[s] for s in searches[n].sources]) for n, depth in enumerate(maps)]


def _merged(depth: DepthMap, splat: Sight, others: list[Sight]) -> Sight:
    """Blank surfaces cannot be matched, so there the splat's depth stands, if a second camera sees it too."""
    camera = depth.camera
    own = cv2.resize(splat.depth, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)
    points = camera.unproject(camera.pixel_grid(), own).reshape(-1, 3)
    shared = np.any([np.abs(other.gaps(points)[0]) < AGREE * own.ravel() for other in others] or [own.ravel() > 0], 0)
    around = np.ones((AROUND, AROUND), np.uint8)
    nearest, furthest = cv2.erode(np.nan_to_num(own, nan=1e9), around), cv2.dilate(np.nan_to_num(own), around)
    trusted = depth.trusted & (nearest * depth.inverse < DOUBT) & (furthest * depth.inverse > 1 / DOUBT)
    holes = cv2.morphologyEx((~trusted).astype(np.uint8), cv2.MORPH_OPEN, np.ones((HOLE, HOLE), np.uint8)) > 0
    logs = np.where(trusted, -np.log(depth.inverse), np.where(holes & shared.reshape(own.shape), np.log(own), -30))
    logs = _patched(logs.astype(np.float32))
    logs = np.where(logs > -30, logs, cv2.dilate(logs, None))  # the grid's cells lose a rim round every hole
    return Sight(camera, np.where(logs > -30, np.exp(cv2.bilateralFilter(logs, -1, *SMOOTH)), np.nan))


def _patched(logs: np.ndarray) -> np.ndarray:
    """Close each hole whose rim lies on one smooth surface. `logs` are of depth, and -30 in the holes."""
    known = logs > -30
    smooth = push_pull(np.dstack([logs, logs]), known)[..., 0]
    count, labels = cv2.connectedComponents(cv2.dilate((~known).astype(np.uint8), None))
    rim = known & (labels > 0)
    rough = np.abs(logs - cv2.blur(smooth, (9, 9)))[rim] > ROUGH
    even = np.bincount(labels[rim], rough, count) < 0.1 * np.bincount(labels[rim], minlength=count)
    even[np.r_[labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()]] = False
    return np.where(~known & even[labels], smooth, logs)
