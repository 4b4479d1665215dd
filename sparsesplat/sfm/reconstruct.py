"""Cameras from photos alone, with a check that the geometry holds."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from sparsesplat.colmap import Colmap
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.survey import Shot, Tracks
from sparsesplat.geometry.turning import levelling
from sparsesplat.progress import log
from sparsesplat.sfm.matching import Matches, match
from sparsesplat.sfm.refine import refined

FIRST_ANGLES = 8.0, 2.0  # degrees of parallax in the first pair; a wide one is safer, if there is one
LEAST_PARALLAX = 1.0  # degrees, at the median point
MANY_PHOTOS = 25  # from here on, features alone are enough, and one lost photo is no reason to start again
DISTANCE = 3.0  # from the cameras to the scene, in the units of the result
RESHOOT = "Take photos that each share over half their view with the next, and step sideways between them."


def reconstruct(colmap: Colmap, shots: list[Shot], pictures: list[np.ndarray], seed: int) -> tuple[list[Shot], Tracks]:
    """The largest group of shots that fit together, levelled and centred, and their points."""
    placed: list[Shot] = []
    tracks = Tracks()
    for effort in ("usual", "hard"):
        matches = match(colmap, shots, pictures, effort, seed)
        _refuse_without_parallax(matches)
        for angle in FIRST_ANGLES if matches.pixels else ():
            found = colmap("mapping.reconstruct", matches.database, matches.shots, angle, seed)
            if len(found[0]) > len(placed) and _parallax(*found) > LEAST_PARALLAX:
                placed, tracks = found
            if len(placed) >= len({n for pair in matches.pixels for n in pair}):
                break
        if len(shots) - len(placed) <= len(shots) // MANY_PHOTOS:
            break
        if effort == "usual":
            log.info("The first try placed %d of %d photos. Trying harder.", len(placed), len(shots))
    if not placed:
        cause = (
            "they overlap too little, or the camera barely moved" if matches.pixels else "no two of them share a view"
        )
        raise SparsesplatError(f"Placed 0 of {len(shots)} photos: {cause}. {RESHOOT}")
    number = {shot.name: n for n, shot in enumerate(shots)}
    placed = [replace(shot, path=shots[number[shot.name]].path) for shot in placed]
    if len(placed) < MANY_PHOTOS:
        placed, tracks = refined(colmap, placed, [pictures[number[shot.name]] for shot in placed], tracks, seed)
    return _levelled(placed, tracks)


def _parallax(shots: list[Shot], tracks: Tracks) -> float:
    """The median, over points, of the angle in degrees that their rays span."""
    rays = tracks.points[tracks.point_idx] - np.array([shot.centre for shot in shots])[tracks.view_idx]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    means = (
        np.stack([np.bincount(tracks.point_idx, axis) for axis in rays.T], 1) / np.bincount(tracks.point_idx)[:, None]
    )
    return float(2 * np.degrees(np.arccos(min(np.median(np.linalg.norm(means, axis=1)), 1))))


def _refuse_without_parallax(matches: Matches) -> None:
    """Left alone, COLMAP explains a pure turn by inventing depths."""
    strong = {pair: pixels for pair, pixels in matches.pixels.items() if len(pixels) >= 30}
    turns = []
    for (a, b), pixels in strong.items():
        turns.append(_turn(matches.shots[a], matches.shots[b], pixels[:: 1 + len(pixels) // 300]))
        if turns[-1] is None:
            return
    if turns and max(filter(None, turns), default=0) < 0.2:
        raise SparsesplatError(
            "The camera never moved, so there is no parallax. Step sideways between shots. If the object turned on "
            "a turntable, hide the background with --masks."
        )
    if turns:
        raise SparsesplatError(
            "The camera only turned on the spot, so there is no parallax and depth cannot be found. "
            "Step sideways between shots."
        )


def _turn(a: Shot, b: Shot, pixels: np.ndarray) -> float | None:
    """The angle in degrees, if a turn alone explains the matches at some focal length."""
    for zoom in np.geomspace(0.4, 4, 80):
        rays = [
            np.c_[pixels[:, n] - s.lens.params[1:3], np.full(len(pixels), zoom * s.lens.params[0])]
            for n, s in enumerate((a, b))
        ]
        first, second = (ray / np.linalg.norm(ray, axis=1, keepdims=True) for ray in rays)
        turn = Rotation.align_vectors(second, first)[0]
        errors = np.linalg.norm(turn.apply(first) - second, axis=1) * zoom * b.lens.params[0]
        if np.percentile(errors, 85) < 0.002 * np.hypot(b.lens.width, b.lens.height):
            return float(np.degrees(turn.magnitude()))
    return None


def _levelled(shots: list[Shot], tracks: Tracks) -> tuple[list[Shot], Tracks]:
    turn = levelling(np.array([shot.cam_from_world[:3, :3] for shot in shots]))
    origin = np.median(tracks.points, axis=0)
    scale = DISTANCE / np.median([np.linalg.norm(shot.centre - origin) for shot in shots])

    def moved(shot: Shot) -> Shot:
        pose = np.eye(4)
        pose[:3, :3] = shot.cam_from_world[:3, :3] @ turn.T
        pose[:3, 3] = scale * (shot.cam_from_world[:3] @ [*origin, 1])
        return replace(shot, cam_from_world=pose)

    return [moved(shot) for shot in shots], replace(tracks, points=scale * (tracks.points - origin) @ turn.T)
