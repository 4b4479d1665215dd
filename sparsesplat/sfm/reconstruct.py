"""Cameras from photos alone: match them, place them, refine their cameras, and level the result.

To place a photo is to find its pose. To level the scene is to rotate it so that +y points down.
"""

from dataclasses import replace

import numpy as np

from sparsesplat.colmap import Colmap, mapping
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import camera_centre
from sparsesplat.geometry.matches import Matches
from sparsesplat.geometry.rotations import levelling_rotation
from sparsesplat.geometry.shots import Shot, Tracks
from sparsesplat.progress import log
from sparsesplat.sfm.matching import match_sift, verified
from sparsesplat.sfm.parallax import median_parallax_degrees, refuse_pure_rotation
from sparsesplat.sfm.placement import Placement
from sparsesplat.sfm.few.cameras import place_few

INITIAL_ANGLES_DEGREES = (8.0, 2.0)  # the initial pair's least parallax, tried in turn: a wide pair is safer
MIN_PARALLAX_DEGREES = 1.0  # the median over the points; a reconstruction with less is discarded
PHOTOS_PER_TOLERATED_LOSS = 25  # losing one photo in this many is no reason to match again
MANY_PHOTOS = 25  # from here on, features alone give cameras that need no refinement
SCENE_DISTANCE = 3.0  # the result is scaled to put the cameras this far from the origin, at the median
RESHOOT_ADVICE = "Take photos that each share over half their view with the next, and step sideways between them."


def reconstruct(colmap: Colmap, shots: list[Shot], pictures: list[np.ndarray], seed: int) -> Placement:
    """The largest group of shots that fit together. Placing none is an error.

    `pictures` are the shots' pixels, each (height, width, 3 or 4) uint8 at the size of its lens. In the result, +y is
    down, the origin is the points' median, and `SCENE_DISTANCE` sets the scale.
    """
    if len(shots) < MANY_PHOTOS:
        placement = place_few(shots, pictures, seed)
    else:
        placement = Placement(*_match_and_place(colmap, shots, pictures, seed))
    if not placement.shots:
        raise SparsesplatError(f"Placed 0 of {len(shots)} photos: no two of them share a view. {RESHOOT_ADVICE}")
    placed, tracks = _levelled_and_centred(placement.shots, placement.tracks)
    return replace(placement, shots=placed, tracks=tracks)


def place_shots(colmap: Colmap, shots: list[Shot], matches: Matches, seed: int) -> tuple[list[Shot], Tracks]:
    """The largest group of shots that any matcher's `matches` place, and their tracks. Both may be empty.

    The lenses must have a single focal length, as SIMPLE_RADIAL does. The frame and scale of the result are arbitrary.
    """
    matches = verified(colmap, shots, matches, seed)
    refuse_pure_rotation(shots, matches)
    best_shots: list[Shot] = []
    best_tracks = Tracks()
    for initial_angle in INITIAL_ANGLES_DEGREES:
        if len(best_shots) >= len(matches.matched_photos()):
            break
        placed, tracks = colmap(mapping.reconstruct, shots, matches, initial_angle, seed)
        if len(placed) > len(best_shots) and median_parallax_degrees(placed, tracks) > MIN_PARALLAX_DEGREES:
            best_shots = placed
            best_tracks = tracks
    return best_shots, best_tracks


def _match_and_place(
    colmap: Colmap, shots: list[Shot], pictures: list[np.ndarray], seed: int
) -> tuple[list[Shot], Tracks]:
    """Place the shots from quick matches and, if that loses photos, from slow ones. Placing none is an error."""
    matches = match_sift(colmap, shots, pictures, "usual", seed)
    placed, tracks = place_shots(colmap, shots, matches, seed)
    unplaced_count = len(shots) - len(placed)
    if unplaced_count > len(shots) // PHOTOS_PER_TOLERATED_LOSS:
        log.info("The first try placed %d of %d photos. Trying harder.", len(placed), len(shots))
        matches = match_sift(colmap, shots, pictures, "hard", seed)
        placed_again, tracks_again = place_shots(colmap, shots, matches, seed)
        if len(placed_again) > len(placed):
            return placed_again, tracks_again
    if not placed:
        cause = (
            "they overlap too little, or the camera barely moved" if matches.pairs else "no two of them share a view"
        )
        raise SparsesplatError(f"Placed 0 of {len(shots)} photos: {cause}. {RESHOOT_ADVICE}")
    return placed, tracks


def _levelled_and_centred(shots: list[Shot], tracks: Tracks) -> tuple[list[Shot], Tracks]:
    """The same scene in a new frame: new = scale * new_from_old @ (old - origin)."""
    new_from_old = levelling_rotation(np.array([shot.cam_from_world[:3, :3] for shot in shots]))
    origin = np.median(tracks.points, axis=0)
    distances = [np.linalg.norm(camera_centre(shot.cam_from_world) - origin) for shot in shots]
    scale = SCENE_DISTANCE / np.median(distances)

    moved_shots = []
    for shot in shots:
        origin_in_camera = shot.cam_from_world[:3] @ [*origin, 1]
        cam_from_new = np.eye(4)
        cam_from_new[:3, :3] = shot.cam_from_world[:3, :3] @ new_from_old.T
        cam_from_new[:3, 3] = scale * origin_in_camera
        moved_shots.append(replace(shot, cam_from_world=cam_from_new))
    moved_points = scale * (tracks.points - origin) @ new_from_old.T
    return moved_shots, replace(tracks, points=moved_points)
