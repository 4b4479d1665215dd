"""Finding the cameras of new photos in a trained scene, which stays as it is.

Features matched with the known views, and lifted into space by the scene's depth, give each photo a first pose.
Sub-pixel matches with the scene as rendered from that pose then refine it.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from sparsesplat.colmap import Colmap, mapping
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.matches import Matches
from sparsesplat.geometry.shots import Shot, pinhole_shot
from sparsesplat.progress import list_names, with_progress
from sparsesplat.sfm.flow import find_corners, track_corners
from sparsesplat.sfm.matching import NEIGHBOURS, match_sift
from sparsesplat.sfm.undistort import Undistorter

# A pose is accepted with this many inliers, if they are also this fraction of the matches.
MIN_INLIERS = 20
MIN_INLIER_FRACTION = 0.2
REFINEMENT_ROUNDS = 2

# Draws the scene from a camera: a picture (height, width, 3) uint8, and a depth map (height, width) float32. Depths are
# along the optical axis, in the world's units, and NaN where there is no surface.
Render = Callable[[Camera], tuple[np.ndarray, np.ndarray]]


def locate(
    colmap: Colmap, known: list[View], render: Render, shots: list[Shot], pictures: list[np.ndarray], seed: int
) -> list[View]:
    """An undistorted view for each new shot and its picture, in the frame of the `known` views' cameras.

    A picture is (height, width, 3 or 4) uint8, at the size of its shot's lens. Any shot that cannot be placed is an
    error.
    """
    placed = _place_by_features(colmap, known, render, shots, pictures, seed)
    undistorter = Undistorter(colmap)
    views = []
    for shot_idx in with_progress("Finding cameras", range(len(shots)), len(shots)):
        view = undistorter.view(placed[shot_idx], pictures[shot_idx])
        for _ in range(REFINEMENT_ROUNDS):
            refined = _place_by_rendering(colmap, render, shots[shot_idx], view, seed)
            if refined:
                view = undistorter.view(refined, view.pixels)
        views.append(view)
    return views


def _place_by_features(
    colmap: Colmap, known: list[View], render: Render, shots: list[Shot], pictures: list[np.ndarray], seed: int
) -> dict[int, Shot]:
    """Every shot with a first pose, by its index. Those that the usual SIFT misses get its slower, "hard" effort."""
    depth_maps = []
    for view in known:
        _, depth_map = render(view.camera)
        depth_maps.append(depth_map)

    placed: dict[int, Shot] = {}
    for effort in ("usual", "hard"):
        unplaced = [shot_idx for shot_idx in range(len(shots)) if shot_idx not in placed]
        if not unplaced:
            break
        new_shots = [shots[shot_idx] for shot_idx in unplaced]
        new_pictures = [pictures[shot_idx] for shot_idx in unplaced]
        matches = _match_with_known(colmap, known, new_shots, new_pictures, effort, seed)
        for idx_in_matches, shot_idx in enumerate(unplaced, start=len(known)):
            pixels, points = _matched_points(matches, idx_in_matches, known, depth_maps)
            shot = _solve_pose(colmap, shots[shot_idx], pixels, points, seed)
            if shot:
                placed[shot_idx] = shot

    lost = [shot.path.name for shot_idx, shot in enumerate(shots) if shot_idx not in placed]
    if lost:
        raise SparsesplatError(
            f"Could not place {list_names(lost)}: they share too little with the training photos. Remove them."
        )
    return placed


def _match_with_known(
    colmap: Colmap, known: list[View], shots: list[Shot], pictures: list[np.ndarray], effort: str, seed: int
) -> Matches:
    """SIFT matches, in which the known views are numbered first and the new shots after them.

    If there are few known views, each new shot is matched with all of them. Otherwise `match_sift` chooses the pairs.
    """
    all_shots = [pinhole_shot(view) for view in known] + shots
    all_pictures = [view.pixels for view in known] + pictures
    pairs = None
    if len(known) <= NEIGHBOURS:
        pairs = list(itertools.product(range(len(known)), range(len(known), len(all_shots))))
    return match_sift(colmap, all_shots, all_pictures, effort, seed, pairs)


def _matched_points(
    matches: Matches, new_idx: int, known: list[View], depth_maps: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels (N, 2) of the new photo that match a known view, and the world points (N, 3) that they show.

    `new_idx` is the photo's number in `matches`. A point is NaN where the known view's depth map has no surface.
    """
    pixels = []
    points = []
    for known_idx, view in enumerate(known):
        known_pixels, new_pixels = matches.pixels((known_idx, new_idx))
        pixels.append(new_pixels)
        points.append(_unproject(view.camera, depth_maps[known_idx], known_pixels))
    return np.concatenate(pixels), np.concatenate(points)


def _place_by_rendering(colmap: Colmap, render: Render, shot: Shot, view: View, seed: int) -> Shot | None:
    """The shot with a pinhole lens and a refined pose, or None if none is found.

    `view` is the shot's undistorted picture with its pose so far. Corners are tracked into it from a rendering of the
    scene at that pose.
    """
    rendered, depth_map = render(view.camera)
    corners = find_corners(rendered)
    pixels, is_found = track_corners(rendered, view.pixels, corners)
    points = _unproject(view.camera, depth_map, corners)
    pinhole = replace(pinhole_shot(view).lens, focal_known=shot.lens.focal_known)
    return _solve_pose(colmap, replace(shot, lens=pinhole), pixels[is_found], points[is_found], seed)


def _unproject(camera: Camera, depth_map: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(N, 3): the world points at `pixels` (N, 2), each at the depth of its nearest pixel in the map."""
    if not len(pixels):
        return np.empty((0, 3))
    # `remap` takes an image of positions, here (1, N, 2). Its pixel centres are at whole numbers, and ours at +0.5.
    row_of_positions = (pixels[None] - 0.5).astype(np.float32)
    (depths,) = cv2.remap(depth_map, row_of_positions, None, cv2.INTER_NEAREST)
    return camera.unproject(pixels, depths)


def _solve_pose(colmap: Colmap, shot: Shot, pixels: np.ndarray, points: np.ndarray, seed: int) -> Shot | None:
    """The shot with the camera that sees world `points` (N, 3) at `pixels` (N, 2), or None if too few agree on one."""
    has_depth = np.isfinite(points).all(axis=1)
    pixels = pixels[has_depth]
    points = points[has_depth]
    if len(points) < MIN_INLIERS:
        return None
    origin = np.median(points, axis=0)  # large coordinates, such as UTM's, would spoil the solver's precision
    found = colmap(mapping.absolute_pose, shot.lens, pixels, points - origin, seed)
    if found is None or found.inlier_count < max(MIN_INLIERS, MIN_INLIER_FRACTION * len(points)):
        return None
    cam_from_world = found.cam_from_world
    cam_from_world[:3, 3] -= cam_from_world[:3, :3] @ origin  # undoes the shift of the points
    return replace(shot, lens=found.lens, cam_from_world=cam_from_world)
