"""Attentional point cloud augmentation (APA) from EAP-GS (Dai and Xing, CVPR 2025).

A photo's attention region is the part where triangulated points are scarce. There, APA accepts less certain points:
features that only two photos see, and matches made without a feature detector. The paper takes the latter from a
network, and here they come from PatchMatch stereo.
"""

import math

import cv2
import numpy as np

from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.cloud import Cloud, track_colours
from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.geometry.shots import Tracks
from sparsesplat.stereo.dense import measure_depths

DBSCAN_MIN_SAMPLES = 10  # points within the radius of a core point, itself included, as in the paper's code
MAX_ERROR_PX = 1.0  # the reprojection error of a two-view track, in each photo
STEREO_STRIDE_CELLS = 3  # between the points taken from stereo, in cells (a depth map's pixels)


def augment(views: list[View], coarse: Tracks, loose: Tracks, cells: float, rng: np.random.Generator) -> Cloud:
    """All the points of `coarse` and, in the attention regions, two-view tracks and points from stereo.

    `coarse` holds the tracks that three photos or more see. `loose` is from the same features, with two-view tracks
    allowed. Each depth map has about `cells` cells. The views, the tracks and the result share one coordinate frame.
    """
    regions = [attention_region(view.camera, coarse.points) for view in views]
    tracks = coarse + loose.select(_new_two_view_tracks(views, regions, coarse, loose))
    points = [tracks.points]
    colours = [track_colours(tracks, views)]

    maps, _ = measure_depths(views, loose, cells, rng)
    for view, region, depth in zip(views, regions, maps, strict=True):
        first = STEREO_STRIDE_CELLS // 2
        on_stride = np.zeros_like(depth.trusted)
        on_stride[first::STEREO_STRIDE_CELLS, first::STEREO_STRIDE_CELLS] = True
        in_region = depth.cell_means(region.astype(np.uint8)) > 0
        chosen = on_stride & depth.trusted & in_region
        points.append(depth.points()[chosen])
        colours.append(depth.cell_means(view.pixels)[chosen, :3])
    return Cloud.from_points(np.concatenate(points), np.concatenate(colours))


def attention_region(camera: Camera, points: np.ndarray) -> np.ndarray:
    """(height, width) bool: the pixels that are far from every dense cluster of the projected world `points` (N, 3).

    The clusters are DBSCAN's (Ester et al., KDD 1996). The paper fixes their radius in pixels of its own photos. Here
    it is that of a disc which holds DBSCAN_MIN_SAMPLES points at the photo's mean density.
    """
    pixels, depths = camera.project(points)
    pixels = np.unique(pixels[camera.contains(pixels, depths)].astype(int), axis=0)
    if len(pixels) < DBSCAN_MIN_SAMPLES:
        return np.ones((camera.height, camera.width), bool)
    radius_px = math.sqrt(DBSCAN_MIN_SAMPLES * camera.width * camera.height / (math.pi * len(pixels)))

    distances, _ = nearest_neighbours(pixels, DBSCAN_MIN_SAMPLES, queries=pixels)
    cores = pixels[distances.max(axis=1) <= radius_px]
    is_clustered = _distances_to_nearest(cores, pixels) <= radius_px
    x, y = pixels[is_clustered].T
    unclustered = np.ones((camera.height, camera.width), np.uint8)
    unclustered[y, x] = 0
    # A disc round each clustered point is left out of the region. The two radii have the ratio of the paper's code.
    blanked_radius_px = 2 * radius_px / 3
    return cv2.distanceTransform(unclustered, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) > blanked_radius_px


def _new_two_view_tracks(views: list[View], regions: list[np.ndarray], coarse: Tracks, loose: Tracks) -> np.ndarray:
    """(points of `loose`,) bool: those with two observations, each accurate, not in `coarse` and in its region."""
    accepted = np.bincount(loose.point_idx, minlength=len(loose.points)) == 2
    for number, (view, region) in enumerate(zip(views, regions, strict=True)):
        observed_here = loose.view_idx == number
        point_idx = loose.point_idx[observed_here]
        pixels = loose.pixels[observed_here]

        x, y = np.clip(pixels, 0, (view.camera.width - 1, view.camera.height - 1)).astype(int).T
        projected, _ = view.camera.project(loose.points[point_idx])
        accurate = np.linalg.norm(projected - pixels, axis=1) < MAX_ERROR_PX
        is_new = _distances_to_nearest(coarse.pixels[coarse.view_idx == number], pixels) > 0
        accepted[point_idx[~(region[y, x] & accurate & is_new)]] = False
    return accepted


def _distances_to_nearest(targets: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(N,): the distance from each of `pixels` (N, 2) to the nearest of `targets` (M, 2)."""
    distances, _ = nearest_neighbours(targets, 1, queries=pixels)
    return distances.ravel()
