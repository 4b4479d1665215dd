"""Refining a splat's depth maps by stereo, before they are meshed.

Training moves Gaussians wherever the pictures improve, so their depth is several times coarser than stereo's. Here
the splat's depth starts PatchMatch, rejects its outliers, and fills the large areas that cannot be matched.
"""

import cv2
import numpy as np

from sparsesplat.compute.holes import push_pull
from sparsesplat.geometry.camera import Camera, View, border_pixels
from sparsesplat.geometry.shots import Tracks
from sparsesplat.stereo.dense import measure_depths
from sparsesplat.stereo.depth import SURFACE_TUNING
from sparsesplat.stereo.maps import DepthMap
from sparsesplat.stereo.supplied import with_supplied_depth
from sparsesplat.surface.depth import SurfaceDepth

SEED_STRIDE_PIXELS = 12  # between the splat's depths that start the search

# A match is an outlier if it is over this factor nearer, or further, than all the splat's depths in a window round it.
OUTLIER_FACTOR = 1.25
OUTLIER_WINDOW_PIXELS = 5

MIN_FILLED_HOLE_PIXELS = 25  # in width; narrower holes are the edges of things, where the splat is unreliable
MAX_DEPTH_DISAGREEMENT = 0.005  # as a fraction of depth: two cameras' surfaces this close are the same

# A hole is interpolated if few pixels of its rim are *rough*: far from a blur of the surface.
RIM_BLUR_PIXELS = 9  # the side of the box filter
ROUGH_LOG_DEPTH = 0.01  # that is, about 1% of depth
MAX_ROUGH_FRACTION = 0.1  # of the rim's pixels

# The final smoothing, which keeps edges in depth.
BILATERAL_SIGMA_LOG_DEPTH = 0.004
BILATERAL_SIGMA_PIXELS = 3

# OpenCV's filters cannot take NaN, so these stand for an unknown value.
NO_LOG_DEPTH = -30
FAR_DEPTH = 1e9


def refine_by_stereo(surfaces: list[SurfaceDepth], views: list[View], pixel_count: float) -> list[SurfaceDepth]:
    """Better depth maps, of about `pixel_count` pixels each, given the splat's (`surfaces`) for the same views.

    All share one coordinate frame. Depths are along the optical axis, and NaN is where there is no surface.
    A view's own depth map, where the user supplied one, takes the place of stereo.
    """
    seeds = _seeds(surfaces)
    if not len(seeds.points):
        return surfaces
    stereo_maps, searches = measure_depths(views, seeds, pixel_count, np.random.default_rng(0), SURFACE_TUNING)
    refined = []
    for stereo, search, view, surface in zip(stereo_maps, searches, views, surfaces, strict=True):
        neighbours = [surfaces[source] for source in search.sources]
        refined.append(_merged(with_supplied_depth(stereo, view), surface, neighbours))
    return refined


def _seeds(surfaces: list[SurfaceDepth]) -> Tracks:
    """Points on a sparse grid of each depth map, which stand in for SfM's points. Each has one observation."""
    seeds = Tracks()
    lattice = np.s_[::SEED_STRIDE_PIXELS, ::SEED_STRIDE_PIXELS]
    for view_idx, surface in enumerate(surfaces):
        known = np.isfinite(surface.depth[lattice])
        depths = surface.depth[lattice][known]
        pixels = surface.camera.pixel_grid()[lattice][known]
        seeds += Tracks(
            points=surface.camera.unproject(pixels, depths),
            point_idx=np.arange(len(depths)),
            view_idx=np.full(len(depths), view_idx),
            pixels=pixels,
        )
    return seeds


def _merged(stereo: DepthMap, splat: SurfaceDepth, neighbours: list[SurfaceDepth]) -> SurfaceDepth:
    """One view's stereo depth, with its holes filled where that is safe, and smoothed.

    Blank surfaces cannot be matched. There the splat's depth is used, if it is the same from one of the `neighbours`,
    which are the splat's depth maps for other views.
    """
    camera = stereo.camera
    splat_depth = cv2.resize(splat.depth, camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
    is_matched = stereo.trusted & _is_near_splat(stereo.inverse_depth, splat_depth)
    hole_window = np.ones((MIN_FILLED_HOLE_PIXELS, MIN_FILLED_HOLE_PIXELS), np.uint8)
    in_wide_hole = cv2.morphologyEx((~is_matched).astype(np.uint8), cv2.MORPH_OPEN, hole_window) > 0
    takes_splat = in_wide_hole & _is_seen_twice(camera, splat_depth, neighbours)

    log_depth = np.where(takes_splat, np.log(splat_depth), NO_LOG_DEPTH)
    log_depth = np.where(is_matched, -np.log(stereo.inverse_depth), log_depth)
    log_depth = _with_smooth_holes_closed(log_depth.astype(np.float32))
    # Meshing loses the cells along the rim of every hole, so the depth first grows into the holes by a pixel.
    log_depth = np.where(log_depth > NO_LOG_DEPTH, log_depth, cv2.dilate(log_depth, None))
    diameter_from_sigma = -1
    smoothed = cv2.bilateralFilter(log_depth, diameter_from_sigma, BILATERAL_SIGMA_LOG_DEPTH, BILATERAL_SIGMA_PIXELS)
    return SurfaceDepth(camera, np.where(log_depth > NO_LOG_DEPTH, np.exp(smoothed), np.nan))


def _is_near_splat(inverse_depth: np.ndarray, splat_depth: np.ndarray) -> np.ndarray:
    """(height, width) bool: where stereo's inverse depth is not an outlier, judged by the splat's depth."""
    window = np.ones((OUTLIER_WINDOW_PIXELS, OUTLIER_WINDOW_PIXELS), np.uint8)
    nearest = cv2.erode(np.nan_to_num(splat_depth, nan=FAR_DEPTH), window)  # the minimum in each window
    furthest = cv2.dilate(np.nan_to_num(splat_depth, nan=0), window)  # the maximum
    return (nearest * inverse_depth < OUTLIER_FACTOR) & (furthest * inverse_depth > 1 / OUTLIER_FACTOR)


def _is_seen_twice(camera: Camera, depth: np.ndarray, neighbours: list[SurfaceDepth]) -> np.ndarray:
    """(height, width) bool: where a depth map lies on some neighbour's surface. With no neighbours, all of it does."""
    if not neighbours:
        return depth > 0
    points = camera.unproject(camera.pixel_grid(), depth).reshape(-1, 3)
    agrees = np.zeros(depth.shape, bool)
    for neighbour in neighbours:
        distances, _ = neighbour.signed_distances(points)
        agrees |= np.abs(distances).reshape(depth.shape) < MAX_DEPTH_DISAGREEMENT * depth
    return agrees


def _with_smooth_holes_closed(log_depth: np.ndarray) -> np.ndarray:
    """Interpolate each hole of a (height, width) map whose rim lies on one smooth surface, unless it meets a border."""
    known = log_depth > NO_LOG_DEPTH
    # Two channels, since OpenCV would drop the axis of a single one.
    interpolated = push_pull(np.dstack([log_depth, log_depth]), known)[..., 0]
    holes_with_rims = cv2.dilate((~known).astype(np.uint8), None)
    hole_count, hole_idx = cv2.connectedComponents(holes_with_rims)  # 0 is outside every hole
    on_rim = known & (hole_idx > 0)
    blurred = cv2.blur(interpolated, (RIM_BLUR_PIXELS, RIM_BLUR_PIXELS))
    is_rough = np.abs(log_depth - blurred) > ROUGH_LOG_DEPTH
    rim_pixels = np.bincount(hole_idx[on_rim], minlength=hole_count)
    rough_pixels = np.bincount(hole_idx[on_rim & is_rough], minlength=hole_count)
    is_closed = rough_pixels < MAX_ROUGH_FRACTION * rim_pixels  # (hole_count,): whether to fill each hole
    is_closed[border_pixels(hole_idx)] = False
    return np.where(~known & is_closed[hole_idx], interpolated, log_depth)
