"""What stays in one place in every photo: a watermark, a date stamp, or the scene if the camera never moved."""

from collections import defaultdict

import cv2
import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import border_pixels
from sparsesplat.sfm.parallax import NEVER_MOVED
from sparsesplat.sfm.patches.model import Model
from sparsesplat.sfm.patches.photo import Photo
from sparsesplat.sfm.patches.windows import align

MIN_SCORE = 7.0  # see `windows.align`
MAX_MOTION_PX = 0.4
COMPARED_PHOTOS = 3  # about so many, with the first of each size
MIN_MARK_CELLS = 4
MARGIN_PX = 6  # round a mark's cells
MAX_MARKED_FRACTION = 0.55  # of a photo's usable part; if more stands still, it is the scene
MIN_CONTRADICTION_PX = 4.0
MAX_HIDDEN_BORDER_FRACTION = 0.4


def find_marks(photos: list[Photo]) -> list[np.ndarray]:
    """For each photo, (height, width) bool: what the photos of its size share, pixel for pixel.

    If that is most of the picture, it is no mark: those photos are from one spot. It is an error if all photos are.
    """
    by_size = defaultdict(list)
    for photo in photos:
        by_size[photo.grey.shape].append(photo)
    marks = {}
    have_stood_still = []
    for size, (first, *others) in by_size.items():
        still = _still_pixels(first, others[::-1][:: 1 + len(others) // (COMPARED_PHOTOS + 1)])
        have_stood_still.append(_is_most_of(first, still) and _is_most_of(first, _still_pixels(first, others)))
        marks[size] = np.zeros_like(still) if _is_most_of(first, still) else still
    if all(have_stood_still):
        raise SparsesplatError(NEVER_MOVED)
    return [marks[photo.grey.shape] for photo in photos]


def foreign_marks(marks: list[np.ndarray], model: Model) -> dict[int, np.ndarray]:
    """For the placed photos that have any, the `marks` that no point in space could make.

    The far distance may stand still in the picture too, and so may the point that a camera circles.
    """
    by_size = defaultdict(list)
    for photo in model.poses:
        by_size[marks[photo].shape].append(photo)
    foreign: dict[int, np.ndarray] = {}
    for first, *others in by_size.values():
        count, labels, _, centres = cv2.connectedComponentsWithStats(marks[first].astype(np.uint8))
        centres = np.nan_to_num(centres)  # the unmarked part may be empty
        is_foreign = np.zeros(count, bool)
        for other in others:
            is_foreign |= model.stereo(first, other).triangulate(centres, centres).errors_px > MIN_CONTRADICTION_PX
        hidden = marks[first] & is_foreign[labels]
        # A border that is mostly hidden would make the photos count as cut-outs.
        if hidden.any() and border_pixels(hidden).mean() < MAX_HIDDEN_BORDER_FRACTION:
            foreign |= dict.fromkeys([first, *others], hidden)
    return foreign


def _is_most_of(photo: Photo, pixels: np.ndarray) -> bool:
    return bool(np.sum(pixels & photo.is_usable) > MAX_MARKED_FRACTION * photo.is_usable.sum())


def _still_pixels(first: Photo, others: list[Photo]) -> np.ndarray:
    """(height, width) bool: what is in the same place in all these photos, of one size, with a margin."""
    pixels = np.zeros(first.grey.shape, np.uint8)
    if not others:
        return pixels > 0
    centres = first.usable_centres
    for other in others:
        unmoved = np.dstack([np.broadcast_to(np.eye(2), (len(centres), 2, 2)), centres])
        warps, scores = align(first.pyramid, other.pyramid, centres, unmoved, level=0)
        centres = centres[(scores > MIN_SCORE) & (np.linalg.norm(warps[:, :, 2] - centres, axis=1) < MAX_MOTION_PX)]

    x, y = centres.astype(int).T
    pixels[y, x] = 1
    grown = cv2.dilate(pixels, None, iterations=first.cell_px // 2 + MARGIN_PX)
    count, labels = cv2.connectedComponents(grown)
    return np.bincount(labels[y, x], minlength=count)[labels] >= MIN_MARK_CELLS
