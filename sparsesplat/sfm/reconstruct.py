"""Cameras from photos alone: place the photos, tell the user what became of them, and level the result.

To place a photo is to find its pose. To level the scene is to rotate it so that +y points down.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import camera_centre, is_opaque
from sparsesplat.geometry.rotations import levelling_rotation
from sparsesplat.geometry.shots import Shot, Tracks
from sparsesplat.progress import list_names, log
from sparsesplat.sfm.background import stood_still
from sparsesplat.sfm.incremental import place_by_features
from sparsesplat.sfm.intake import NAMES_IN_A_NOTE, without_masks
from sparsesplat.sfm.patches.place import place_by_patches
from sparsesplat.sfm.patches.verdict import WEAK
from sparsesplat.sfm.placement import Placement

MAX_PHOTOS_FOR_PATCHES = 200  # each stays in memory, in about 5 MB
# A codec copies faint detail from frame to frame, a little out of place. Patches follow that, and a long walk drifts.
MAX_FRAMES_FOR_PATCHES = 24
SCENE_DISTANCE = 3.0  # the result is scaled to put the cameras this far from the origin, at the median
UNMATCHED = "too little of the view is shared with the rest"
RESHOOT_ADVICE = "Add photos in between, so that each shares half its view with the next, and step sideways for each."


def reconstruct(colmap: Colmap, shots: list[Shot], pictures: list[np.ndarray], is_video: bool, seed: int) -> Placement:
    """The largest group of shots that fit together. Placing none is an error.

    `pictures` are the shots' pixels, each (height, width, 3 or 4) uint8 at the size of its lens. In the result, +y is
    down, the origin is the points' median, and `SCENE_DISTANCE` sets the scale.
    """
    guessed = [shot.name for shot in shots if not shot.lens.focal_known]
    if guessed:
        names = list_names(guessed, NAMES_IN_A_NOTE)
        log.info("The focal length is estimated for %s, since no EXIF tag gives it.", names)

    def place(pictures: list[np.ndarray]) -> Placement:
        if len(shots) <= (MAX_FRAMES_FOR_PATCHES if is_video else MAX_PHOTOS_FOR_PATCHES):
            return place_by_patches(shots, pictures, seed)
        return place_by_features(colmap, shots, pictures, seed)

    placement = place(pictures)
    if len(placement.shots) < len(shots) and any(shot.mask for shot in shots):
        with suppress(SparsesplatError):  # such as a camera that never moved, which the masks are there to mend
            whole = place(without_masks(shots, pictures))
            if len(whole.shots) > len(placement.shots) and stood_still(placement, whole):
                log.info("The hidden background stood still, so it was used to find the cameras, and for nothing else.")
                placement = _with_visible_tracks(whole, shots, pictures)
    _report(placement, shots)
    placed, tracks = _levelled_and_centred(placement.shots, placement.tracks)
    return replace(placement, shots=placed, tracks=tracks)


def _with_visible_tracks(placement: Placement, shots: list[Shot], pictures: list[np.ndarray]) -> Placement:
    """Without the points that any of the shots' masked `pictures` hides, unless that would leave none."""
    picture_of = {shot.name: picture for shot, picture in zip(shots, pictures, strict=True)}
    tracks = placement.tracks
    is_visible = np.ones(len(tracks.points), bool)
    for view_idx, shot in enumerate(placement.shots):
        picture = picture_of[shot.name]
        if picture.shape[2] == 4:
            in_view = tracks.view_idx == view_idx
            x, y = np.clip(tracks.pixels[in_view], 0, (shot.lens.width - 1, shot.lens.height - 1)).astype(int).T
            is_visible[tracks.point_idx[in_view][~is_opaque(picture[y, x, 3])]] = False
    return replace(placement, tracks=tracks.select(is_visible)) if is_visible.any() else placement


def _report(placement: Placement, shots: list[Shot]) -> None:
    """Name the photos that have no camera, by their reasons, and those whose place is partly a guess."""
    placed = {shot.name for shot in placement.shots}
    if not placed:
        causes = [doubt for doubt in placement.doubts.values() if doubt != WEAK]  # chance matches give that one too
        cause = causes[-1] if causes else "no two of them share a view"
        raise SparsesplatError(f"Placed 0 of {len(shots)} photos: {cause}. {RESHOOT_ADVICE}")
    lost = defaultdict(list)
    for shot in shots:
        if shot.name not in placed:
            lost[placement.doubts.get(shot.name, UNMATCHED)].append(shot.name)
    if lost:
        sentences = [f"Could not place {list_names(names)}: {reason}." for reason, names in lost.items()]
        log.warning("%s %s", " ".join(sentences), RESHOOT_ADVICE)
    if placement.guessed:
        log.warning(
            "The distance of %s from the rest is a guess, since no third photo shows what each shares with its "
            "neighbour. Add photos in between to measure it.",
            list_names(placement.guessed),
        )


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
