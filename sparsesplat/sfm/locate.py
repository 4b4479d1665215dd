"""Finding the cameras of new photos in a scene that stays frozen."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.survey import Shot
from sparsesplat.progress import listed, track
from sparsesplat.sfm.flow import corners, follow
from sparsesplat.sfm.matching import NEIGHBOURS, Matches, match, shot_of
from sparsesplat.sfm.undistort import Undistorter

FEWEST_INLIERS = 20
ROUNDS = 2
Draw = Callable[[Camera], tuple[np.ndarray, np.ndarray]]  # a camera's pixels and depths


def locate(
    colmap: Colmap, known: list[View], draw: Draw, shots: list[Shot], pictures: list[np.ndarray], seed: int
) -> list[View]:
    """Features shared with the known views give a first pose. Matches with the scene's own picture then refine it."""
    depths, placed = [draw(view.camera)[1] for view in known], {}
    for effort in ("usual", "hard"):
        if left := [n for n in range(len(shots)) if n not in placed]:
            pairs = [(a, len(known) + b) for a in range(len(known)) for b in range(len(left))]
            every = (
                [*map(shot_of, known), *(shots[n] for n in left)],
                [v.pixels for v in known] + [pictures[n] for n in left],
            )
            matches = match(colmap, *every, effort, seed, pairs if len(known) <= NEIGHBOURS else None)
            for position, n in enumerate(left, len(known)):
                if shot := _solve(colmap, shots[n], *_lifted(matches, position, known, depths), seed):
                    placed[n] = shot
    if lost := [shot.path.name for n, shot in enumerate(shots) if n not in placed]:
        raise SparsesplatError(
            f"Could not place {listed(lost)}: they share too little with the training photos. Remove them."
        )
    undistorter, views = Undistorter(colmap), []
    for n in track("Finding cameras", range(len(shots)), len(shots)):
        view = undistorter.view(placed[n], pictures[n])
        for _ in range(ROUNDS):
            drawn, depth = draw(view.camera)
            starts = corners(drawn)
            ends, found = follow(drawn, view.pixels, starts)
            points = _lift(view.camera, depth, starts)
            lens = replace(shot_of(view).lens, focal_known=shots[n].lens.focal_known)
            if shot := _solve(colmap, replace(shots[n], lens=lens), ends[found], points[found], seed):
                view = undistorter.view(shot, view.pixels)
        views.append(view)
    return views


def _lift(camera: Camera, depth: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    at = (pixels[None] - 0.5).astype(np.float32)
    return (
        camera.unproject(pixels, cv2.remap(depth, at, None, cv2.INTER_NEAREST)[0]) if len(pixels) else np.empty((0, 3))
    )


def _lifted(matches: Matches, new: int, known: list[View], depths: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A new photo's matched pixels, and the scene's points that they show."""
    shared = [(n, matches.pixels.get((n, new), np.empty((0, 2, 2)))) for n in range(len(known))]
    points = [_lift(known[n].camera, depths[n], pixels[:, 0]) for n, pixels in shared]
    return np.concatenate([pixels[:, 1] for _, pixels in shared]), np.concatenate(points)


def _solve(colmap: Colmap, shot: Shot, pixels: np.ndarray, points: np.ndarray, seed: int) -> Shot | None:
    usable = np.isfinite(points).all(1)
    if usable.sum() < FEWEST_INLIERS:
        return None
    origin = np.median(points[usable], axis=0)  # map coordinates would spoil the solver's precision
    found = colmap("mapping.locate", shot.lens, pixels[usable], points[usable] - origin, seed)
    if found is None or found[2] < max(FEWEST_INLIERS, 0.2 * usable.sum()):
        return None
    lens, pose, _ = found
    pose[:3, 3] -= pose[:3, :3] @ origin
    return replace(shot, lens=lens, cam_from_world=pose)
