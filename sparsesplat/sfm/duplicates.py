"""Leaving out photos that are copies of others, since a pair with no baseline misleads matching and stereo."""

import cv2
import numpy as np

from sparsesplat.geometry.shots import Shot
from sparsesplat.progress import log

THUMBNAIL_SIZE = (48, 36)  # width and height; so small that a copy's compression and size do not matter
SAME_PICTURE_LEVELS = 4  # of 255: the largest difference between the thumbnails of copies
SAME_POSE_RTOL = 1e-9  # tight, since map coordinates are large
SAME_POSE_ATOL = 1e-6


def distinct_shots(shots: list[Shot], pictures: list[np.ndarray]) -> list[int]:
    """The indices of the shots that repeat no earlier one in both picture and pose. The others are reported."""
    thumbnails = np.array([_thumbnail(picture) for picture in pictures], np.int16)
    kept: list[int] = []
    for shot_idx, shot in enumerate(shots):
        differences = np.abs(thumbnails[kept] - thumbnails[shot_idx]).max(axis=1)
        look_alikes = [shots[kept[position]] for position in np.flatnonzero(differences <= SAME_PICTURE_LEVELS)]
        originals = [other for other in look_alikes if _have_same_pose(other, shot)]
        if originals:
            log.warning("Left out %s, which is the same picture as %s.", shot.path.name, originals[0].path.name)
        else:
            kept.append(shot_idx)
    return kept


def _thumbnail(picture: np.ndarray) -> np.ndarray:
    """The colours of a small copy, flattened."""
    return cv2.resize(picture[..., :3], THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).ravel()


def _have_same_pose(first: Shot, second: Shot) -> bool:
    return np.allclose(first.cam_from_world, second.cam_from_world, rtol=SAME_POSE_RTOL, atol=SAME_POSE_ATOL)
