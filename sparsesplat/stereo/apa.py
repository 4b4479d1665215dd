"""Attentional pointcloud augmentation (EAP-GS; Dai and Xing, CVPR 2025): match again where points are scarce."""

import math

import cv2
import numpy as np

from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.cloud import Cloud, track_colours
from sparsesplat.geometry.nearby import neighbours
from sparsesplat.geometry.survey import Tracks
from sparsesplat.stereo.dense import measure

MIN_SAMPLES = 10  # DBSCAN's
MAX_ERROR_PX = 1.0
STRIDE = 3  # cells between the detector-free points


def attention(camera: Camera, points: np.ndarray) -> np.ndarray:
    """(height, width) bool: all but the discs round the members of DBSCAN's clusters of projected points.

    The paper's radii are in pixels of its own photos. Here dense means denser than the photo's mean.
    """
    pixels, depths = camera.project(points)
    pixels = np.unique(pixels[camera.contains(pixels, depths)].astype(int), axis=0)
    free = np.ones((camera.height, camera.width), np.uint8)
    if len(pixels) < MIN_SAMPLES:
        return free > 0
    eps = math.sqrt(MIN_SAMPLES * free.size / (math.pi * len(pixels)))
    cores = pixels[neighbours(pixels, MIN_SAMPLES, of=pixels)[0][:, -1] <= eps]
    x, y = pixels[neighbours(cores, 1, of=pixels)[0][:, 0] <= eps].T
    free[y, x] = 0
    return cv2.distanceTransform(free, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) > 2 * eps / 3


def augment(views: list[View], coarse: Tracks, loose: Tracks, cells: float, rng: np.random.Generator) -> Cloud:
    """The coarse points and, in the attention regions, two-view tracks from `loose` and detector-free matches."""
    regions = [attention(view.camera, coarse.points) for view in views]
    wanted = np.bincount(loose.point_idx, minlength=len(loose.points)) == 2
    for number, (view, region) in enumerate(zip(views, regions, strict=True)):
        ids, pixels = loose.point_idx[loose.view_idx == number], loose.pixels[loose.view_idx == number]
        x, y = np.clip(pixels, 0, np.array(region.shape[::-1]) - 1).astype(int).T
        fits = np.linalg.norm(view.camera.project(loose.points[ids])[0] - pixels, axis=1) < MAX_ERROR_PX
        unused = neighbours(coarse.pixels[coarse.view_idx == number], 1, of=pixels)[0][:, 0] > 0
        wanted[ids[~(region[y, x] & fits & unused)]] = False
    tracks = coarse + loose.select(wanted)
    points, colours = [tracks.points], [track_colours(tracks, views)]
    for view, region, depth in zip(views, regions, measure(views, loose, cells, rng)[0], strict=True):
        chosen = np.zeros_like(depth.trusted)
        chosen[1::STRIDE, 1::STRIDE] = True
        chosen &= depth.trusted & (depth.sample(region.astype(np.uint8)) > 0)
        points.append(depth.points()[chosen])
        colours.append(depth.sample(view.pixels)[chosen][:, :3])
    return Cloud.of(np.concatenate(points), np.concatenate(colours))
