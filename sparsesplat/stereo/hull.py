"""The visual hull of a cut-out object: the space that lies inside its outline in every photo (Laurentini, TPAMI 1994).

Rays are followed through it by sphere tracing (Hart 1996). A point's distance from an outline in the picture, times the
width of a pixel at its depth, is about how far a ray can go on from there without meeting the hull.
"""

from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.threads import run_on_threads
from sparsesplat.geometry.camera import Camera, View, border_pixels
from sparsesplat.stereo.maps import DepthMap

OUTLINE_SIDE_PX = 512  # larger photos are reduced to this
TOLERANCE_PX = 1.0  # a point this near an outline counts as inside, for errors in masks and cameras
MIN_STEP = 0.001  # as a fraction of depth
STEP_FRACTION = 0.8  # of the estimated distance, which is too large away from the optical axis
MIN_TIGHT_DEGREES = 60  # between some two views; with less, the hull is a cone that reaches far in front of the object


class Hull(NamedTuple):
    """The photos' outlines, with one row of each array for each photo."""

    distances_px: np.ndarray  # (photos, rows, columns) float32, padded: from each pixel to the object, 0 on it
    sizes: np.ndarray  # (photos, 2) int64: width and height, without the padding
    projections: np.ndarray  # (photos, 3, 4): from homogeneous world points to homogeneous pixels
    focal_lengths: np.ndarray  # (photos,) in pixels
    is_cropped: np.ndarray  # (photos,) bool: the object touches the border, so anything may lie beyond that
    is_tight: bool  # for all the photos: whether they look from such different sides that the hull is near the object


def visual_hull(views: list[View]) -> Hull:
    """The hull of views whose transparent pixels are empty space."""
    cameras = [view.camera.reduced_to(OUTLINE_SIDE_PX) for view in views]
    sizes = np.array([camera.size for camera in cameras], np.int64)
    width, height = sizes.max(axis=0)
    distances_px = np.zeros((len(views), height, width), np.float32)
    is_cropped = np.zeros(len(views), bool)
    for number, (view, camera) in enumerate(zip(views, cameras, strict=True)):
        on_object = cv2.resize(255 * view.opaque.astype(np.uint8), camera.size, interpolation=cv2.INTER_AREA) > 0
        is_cropped[number] = border_pixels(on_object).any() or not on_object.any()
        if on_object.any():  # an empty mask is a mistake, and rules nothing out
            distances = cv2.distanceTransform((~on_object).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
            distances_px[number, : camera.height, : camera.width] = distances
    projections = np.array([camera.projection for camera in cameras])
    focal_lengths = np.array([camera.fx for camera in cameras])
    forwards = np.array([camera.forward for camera in cameras])
    is_tight = bool(np.abs(forwards @ forwards.T).min() < np.cos(np.radians(MIN_TIGHT_DEGREES)))
    return Hull(distances_px, sizes, projections, focal_lengths, is_cropped, is_tight)


def search_bounds(hull: Hull | None, view: View, camera: Camera, limits: tuple[float, float]) -> np.ndarray:
    """(height, width, 2) float32: the smallest and largest inverse depth that each cell of a depth map may have.

    `camera` is the map's. The bounds are where the cell's ray last leaves the hull and first enters it, within the
    `limits`. They are the limits themselves with no hull, or where the ray misses it. Both are 0 off the object.
    """
    bounds = np.full((camera.height, camera.width, 2), limits, np.float32)
    if hull is None:
        return bounds
    on_object = cv2.resize(view.alpha, camera.size, interpolation=cv2.INTER_AREA) > 0
    smallest, largest = np.moveaxis(bounds, -1, 0)
    entries = _first_inside(hull, camera, np.where(on_object, largest, np.nan), smallest)
    exits = _first_inside(hull, camera, np.where(np.isfinite(entries), smallest, np.nan), entries)
    in_hull = np.dstack([np.fmin(exits, entries), entries])
    return np.where(np.isfinite(in_hull), in_hull, bounds) * on_object[..., None]


def guesses_on_hull(hull: Hull, view: View, depth: DepthMap, limits: tuple[float, float]) -> DepthMap:
    """The view's filled map with its guesses moved into the hull: to its front if it is tight, or else just inside.

    It is best to err towards the camera, since other views see through such a guess and remove it. One that is too far
    stays hidden until a new view shows it. `limits` are the smallest and the largest inverse depth.
    """
    smallest, largest = np.moveaxis(search_bounds(hull, view, depth.camera, limits), -1, 0)
    is_bounded = (largest > 0) & (largest < np.float32(max(limits)))
    moved = largest if hull.is_tight else depth.inverse_depth.clip(smallest, largest)
    is_moved = is_bounded & ~depth.trusted & (moved != depth.inverse_depth)
    planes = depth.planes.copy()
    planes[is_moved] = moved[is_moved, None] * [1, 0, 0]  # facing the camera
    return DepthMap(depth.camera, planes, depth.trusted)


def _first_inside(hull: Hull, camera: Camera, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(height, width) float32: where each pixel's ray is first in the hull, on its way from `starts` to `ends`.

    All three are inverse depths, and a ray may run either way. The result is NaN where the ray meets nothing, and
    where it starts at NaN.
    """
    depths = 1 / starts.astype(float)
    rays = camera.rays(camera.pixel_grid())
    run_on_threads(_trace, hull, camera.centre, rays, depths, 1 / ends.astype(float))
    return (1 / depths).astype(np.float32)


@kernel
def _trace(
    queue: np.ndarray, hull: Hull, origin: np.ndarray, rays: np.ndarray, depths: np.ndarray, ends: np.ndarray
) -> None:
    """Move `depths` (rows, columns) towards `ends` until each is in the hull, or else to NaN. `rays` have depth 1."""
    rows, columns = depths.shape
    for row in tasks(queue, rows):
        for column in range(columns):
            ray = rays[row, column]
            depth = depths[row, column]
            end = ends[row, column]
            direction = 1.0 if end >= depth else -1.0
            depth_per_distance = direction * STEP_FRACTION / np.sqrt(ray[0] ** 2 + ray[1] ** 2 + ray[2] ** 2)
            depths[row, column] = np.nan
            while direction * (end - depth) >= 0:
                x, y, z = origin[0] + depth * ray[0], origin[1] + depth * ray[1], origin[2] + depth * ray[2]
                distance = _distance_to_hull(hull, x, y, z)
                if distance == 0:
                    depths[row, column] = depth
                    break
                depth += depth_per_distance * max(distance, MIN_STEP * depth)


@inline
def _distance_to_hull(hull: Hull, x: float, y: float, z: float) -> float:
    """About how far a world point is from the hull at least, in world units. It is 0 inside."""
    largest = 0.0
    for photo in range(len(hull.sizes)):
        depth = _row_times_point(hull.projections[photo, 2], x, y, z)
        if depth <= 0:
            if not hull.is_cropped[photo]:
                largest = max(largest, -depth)
            continue
        u = _row_times_point(hull.projections[photo, 0], x, y, z) / depth
        v = _row_times_point(hull.projections[photo, 1], x, y, z) / depth
        nearest_u = min(max(u, 0), hull.sizes[photo, 0] - 0.5)
        nearest_v = min(max(v, 0), hull.sizes[photo, 1] - 0.5)
        past_border_px = max(abs(u - nearest_u), abs(v - nearest_v))
        if past_border_px > 0 and hull.is_cropped[photo]:
            continue
        distance_px = max(past_border_px, hull.distances_px[photo, int(nearest_v), int(nearest_u)])
        largest = max(largest, (distance_px - TOLERANCE_PX) * depth / hull.focal_lengths[photo])
    return largest


@inline
def _row_times_point(row: np.ndarray, x: float, y: float, z: float) -> float:
    return row[0] * x + row[1] * y + row[2] * z + row[3]
