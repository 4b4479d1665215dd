"""Seeds from planes. A floor or a wall shows in many separate pieces, and one matched piece predicts them all."""

import cv2
import numpy as np

from sparsesplat.sfm.patches.patch import Patches, Seeds
from sparsesplat.sfm.patches.photo import Photo

PLANES = 4  # at most
MIN_PATCHES = 14  # on a plane
FIT_ERROR_PX = 1.5  # for RANSAC
# A plane is fitted to one region, and then to all the patches near it: loosely at first, as it errs far away.
TOLERANCES_PX = 12, 3
SEED_STRIDE = 3  # one cell in this many gets a seed; growth fills in the rest
TINY = 1e-12


def continued_planes(photo: Photo, patches: Patches) -> Seeds:
    """Seeds all over the photo, on the planes of the largest regions of its patches."""
    seeds = Seeds.none()
    for _ in range(PLANES):
        if len(patches) < MIN_PATCHES:
            break
        is_largest = patches.regions == np.bincount(patches.regions).argmax()
        homography, is_on_plane = _fit_plane(patches, is_largest)
        if homography is not None:
            seeds += seeds_on_plane(homography, photo.cell_centres[::SEED_STRIDE])
        patches = patches[~is_largest & ~is_on_plane]
    return seeds


def seeds_on_plane(homography: np.ndarray, centres: np.ndarray) -> Seeds:
    """The seeds at `centres` (N, 2) that a homography (3, 3) gives: its values and derivatives there."""
    mapped = np.c_[centres, np.ones(len(centres))] @ homography.T
    weights = mapped[:, 2:] + TINY
    targets = mapped[:, :2] / weights
    shapes = (homography[:2, :2] - targets[:, :, None] * homography[2, :2]) / weights[:, :, None]
    return Seeds(centres, np.dstack([shapes, targets]))


def _fit_plane(patches: Patches, is_on_plane: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """The homography (3, 3), if any, of a plane through the chosen patches (N,), and all that lie on it (N,)."""
    for tolerance_px in TOLERANCES_PX:
        chosen = patches[is_on_plane]
        if len(chosen) < MIN_PATCHES:
            return None, is_on_plane
        homography, _ = cv2.findHomography(chosen.centres, chosen.targets, cv2.USAC_FAST, FIT_ERROR_PX)
        if homography is None:
            break
        errors_px = np.linalg.norm(seeds_on_plane(homography, patches.centres).targets - patches.targets, axis=1)
        is_on_plane = errors_px < tolerance_px
    return homography, is_on_plane
