"""Better cameras from dense matches. A few photos have too few features in common to pin down their focal length.

Coarse stereo warps each photo's neighbours onto it. Optical flow measures the small misalignment that is left, which
gives sub-pixel matches all over the picture. Those join the features in a robust bundle adjustment.
"""

from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from sparsesplat.colmap import Colmap, mapping
from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.shots import Shot, Tracks
from sparsesplat.sfm.flow import find_corners, track_corners
from sparsesplat.sfm.undistort import Undistorter
from sparsesplat.stereo.dense import measure_depths
from sparsesplat.stereo.maps import DepthMap

DEPTH_MAP_CELLS = 12_000  # in each photo's depth map
DEPTH_MEDIAN_CELLS = 3  # the side of the median filter that removes its outliers
TOTAL_CORNERS = 6000  # over all the photos
MAX_DEPTH_DISAGREEMENT = 0.03  # as a fraction of depth; a point further from a neighbour's surface may be occluded
MAX_MISALIGNMENT_PX = 2  # a corner that moves further after warping was tracked wrongly
MAX_FEATURE_COPIES = 5  # the features are repeated, to weigh more in the bundle adjustment

# The scales of the bundle adjustments' Cauchy loss, which discounts reprojection errors beyond them.
DENSE_LOSS_SCALE_PX = 0.15
FEATURE_LOSS_SCALE_PX = 0.3
ZOOMED_ERROR_FRACTION = 0.75  # photos get separate focal lengths if that leaves less than this fraction of the error


def refine_cameras(
    colmap: Colmap, shots: list[Shot], pictures: list[np.ndarray], features: Tracks, seed: int
) -> tuple[list[Shot], Tracks]:
    """The posed `shots` with better poses and focal lengths, and tracks: the dense matches, and then the `features`.

    `features` are the tracks of sparse feature matching. `colmap(function, ...)` runs a function in COLMAP's process.
    `pictures` are (height, width, 3 or 4) uint8, as taken. All tracks are in their pixels, before undistortion.
    """
    shots, features, _ = _adjust_allowing_zoom(colmap, shots, features)
    dense = _dense_tracks(colmap, shots, pictures, features, seed)

    # The two kinds of match err in different ways, so the features are repeated until they weigh about as much.
    copies = np.clip(round(len(dense.points) / len(features.points)), 1, MAX_FEATURE_COPIES)
    weighted = dense
    for _ in range(copies):
        weighted = weighted + features
    adjusted = colmap(mapping.adjust, shots, weighted, DENSE_LOSS_SCALE_PX)
    is_first_copy = np.arange(len(adjusted.tracks.points)) < len(dense.points) + len(features.points)
    return adjusted.shots, adjusted.tracks.select(is_first_copy)


def _adjust_allowing_zoom(colmap: Colmap, shots: list[Shot], tracks: Tracks) -> mapping.Adjusted:
    """Bundle adjustment, with a focal length for each photo if that fits much better than a common one.

    Photos of one size and without EXIF tags start with one lens, although they may have been zoomed differently.
    """
    common = colmap(mapping.adjust, shots, tracks, FEATURE_LOSS_SCALE_PX)
    if len(shots) <= 2 or all(shot.lens.focal_known for shot in shots):
        return common
    separate = colmap(mapping.adjust, [_with_separate_lens(shot) for shot in shots], tracks, FEATURE_LOSS_SCALE_PX)
    return separate if separate.median_error_px < ZOOMED_ERROR_FRACTION * common.median_error_px else common


def _with_separate_lens(shot: Shot) -> Shot:
    """A shot whose lens is calibrated apart from all others, unless its focal length is known."""
    if shot.lens.focal_known:
        return shot
    return replace(shot, lens=replace(shot.lens, group=shot.name))  # the lenses of a group share one calibration


def _dense_tracks(colmap: Colmap, shots: list[Shot], pictures: list[np.ndarray], features: Tracks, seed: int) -> Tracks:
    """Tracks that start at corners in each photo, in the pixels of the photos as they were taken."""
    undistorter = Undistorter(colmap)
    views = [undistorter.view(shot, picture) for shot, picture in zip(shots, pictures, strict=True)]
    depth_maps, searches = measure_depths(views, features, DEPTH_MAP_CELLS, np.random.default_rng(seed))

    def tracks_from(view_idx: int) -> Tracks:
        return _corner_tracks(view_idx, searches[view_idx].sources, views, depth_maps)

    tracks = sum(parallel_map(tracks_from, range(len(views))), start=Tracks())
    return undistorter.distorted_tracks(tracks, shots, views)


def _corner_tracks(reference_idx: int, sources: list[int], views: list[View], depth_maps: list[DepthMap]) -> Tracks:
    """Tracks from the reference view's corners into the views with the indices `sources`."""
    reference = views[reference_idx]
    surface, is_trusted = _surface_at_full_size(reference, depth_maps[reference_idx])
    corners = find_corners(reference.pixels, is_trusted, TOTAL_CORNERS // len(views))
    if not len(corners):
        return Tracks()
    points = _sample_bilinear(surface, corners)

    # The observations, view by view, starting with the reference's own.
    point_idx = [np.arange(len(corners))]
    view_idx = [np.full(len(corners), reference_idx)]
    pixels = [corners]
    for source_idx in sources:
        source_pixels, is_found = _find_in_source(reference, surface, corners, views[source_idx])
        depth_disagreement = depth_maps[source_idx].look_up(points).behind  # as a fraction of depth
        is_found &= np.abs(depth_disagreement) < MAX_DEPTH_DISAGREEMENT
        point_idx.append(np.flatnonzero(is_found))
        view_idx.append(np.full(is_found.sum(), source_idx))
        pixels.append(source_pixels[is_found])
    tracks = Tracks(points, np.concatenate(point_idx), np.concatenate(view_idx), np.concatenate(pixels))
    observation_counts = np.bincount(tracks.point_idx)
    return tracks.select(observation_counts > 1)


def _surface_at_full_size(view: View, depth_map: DepthMap) -> tuple[np.ndarray, np.ndarray]:
    """The world point at each of the view's pixels (height, width, 3), and 1 where it is trusted (height, width)."""
    size = (view.camera.width, view.camera.height)
    inverse_depth = cv2.medianBlur(np.ascontiguousarray(depth_map.inverse_depth), DEPTH_MEDIAN_CELLS)
    inverse_depth = cv2.resize(inverse_depth, size)
    surface = view.camera.unproject(view.camera.pixel_grid(), 1 / inverse_depth)
    is_trusted = cv2.erode(depth_map.trusted.astype(np.uint8), None)  # by one cell, to stay clear of depth edges
    return surface, cv2.resize(is_trusted, size, interpolation=cv2.INTER_NEAREST)


def _find_in_source(
    reference: View, surface: np.ndarray, corners: np.ndarray, source: View
) -> tuple[np.ndarray, np.ndarray]:
    """Where the reference's `corners` (N, 2) lie in the source's pixels (N, 2), and which were found (N,).

    `surface` (height, width, 3) is the world point at each of the reference's pixels.
    """
    warp, _ = source.camera.project(surface)  # for each of the reference's pixels, its place in the source
    warp = warp.astype(np.float32)
    # Our pixel centres are at +0.5, and OpenCV's at whole numbers.
    warped_source = cv2.remap(source.pixels, warp - 0.5, None, cv2.INTER_CUBIC)
    in_warped, is_found = track_corners(reference.pixels, warped_source, corners)
    is_found &= np.linalg.norm(in_warped - corners, axis=1) < MAX_MISALIGNMENT_PX
    return _sample_bilinear(warp, in_warped), is_found


def _sample_bilinear(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(N, C) float64: an image (height, width, C) at `pixels` (N, 2). OpenCV would round those to a 32nd of a pixel."""
    columns, rows = (pixels - 0.5).T
    channels = np.moveaxis(image, 2, 0)
    samples = [map_coordinates(channel, [rows, columns], output=float, order=1, mode="nearest") for channel in channels]
    return np.stack(samples, axis=1)
