"""Cameras for long videos and very many photos, from SIFT and COLMAP's incremental mapper."""

import numpy as np

from sparsesplat.colmap import Colmap, mapping
from sparsesplat.geometry.matches import Matches
from sparsesplat.geometry.shots import Shot, Tracks
from sparsesplat.progress import log
from sparsesplat.sfm.matching import match_sift, verified
from sparsesplat.sfm.parallax import MIN_PARALLAX_DEGREES, median_parallax_degrees, refuse_pure_rotation
from sparsesplat.sfm.placement import PHOTOS_PER_TOLERATED_LOSS, Placement

INITIAL_ANGLES_DEGREES = (8.0, 2.0)  # the initial pair's least parallax, tried in turn: a wide pair is safer


def place_by_features(colmap: Colmap, shots: list[Shot], pictures: list[np.ndarray], seed: int) -> Placement:
    """Place the shots from quick matches and, if that loses photos, from slow ones."""
    placed, tracks = place_shots(colmap, shots, match_sift(colmap, shots, pictures, "usual", seed), seed)
    if len(shots) - len(placed) > len(shots) // PHOTOS_PER_TOLERATED_LOSS:
        log.info("The first try placed %d of %d photos. Trying harder.", len(placed), len(shots))
        placed_again, tracks_again = place_shots(colmap, shots, match_sift(colmap, shots, pictures, "hard", seed), seed)
        if len(placed_again) > len(placed):
            return Placement(placed_again, tracks_again)
    return Placement(placed, tracks)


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
