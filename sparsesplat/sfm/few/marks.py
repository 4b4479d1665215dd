"""What stays in the same place in every photo: a watermark, a date stamp, or a scene before a camera that never moved."""

from collections import defaultdict

import cv2
import numpy as np

from sparsesplat.sfm.few.model import Model
from sparsesplat.sfm.few.photo import Photo
from sparsesplat.sfm.few.windows import align

MIN_SCORE = 7.0  # see `windows.align`
MAX_MOTION_PX = 0.4
COMPARED_PHOTOS = 3  # with the first of each size
MIN_MARK_CELLS = 4
MARGIN_PX = 6  # round a mark's cells
MIN_CONTRADICTION_PX = 4.0


def find_marks(photos: list[Photo]) -> list[np.ndarray]:
    """For each photo, (height, width) bool: what it shares, pixel for pixel, with the others of its size."""
    by_size = defaultdict(list)
    for photo in photos:
        by_size[photo.grey.shape].append(photo)
    marks = {size: _still_pixels(alike) for size, alike in by_size.items()}
    return [marks[photo.grey.shape] for photo in photos]


def foreign_marks(marks: np.ndarray, model: Model, photos: list[int]) -> np.ndarray:
    """The `marks` that no point in space could make in these placed photos. The far distance may stand still too."""
    count, labels, _, centres = cv2.connectedComponentsWithStats(marks.astype(np.uint8))
    is_foreign = np.zeros(count, bool)
    for photo in photos[1:]:
        is_foreign |= model.stereo(photos[0], photo).triangulate(centres, centres).errors_px > MIN_CONTRADICTION_PX
    return marks & is_foreign[labels]


def _still_pixels(photos: list[Photo]) -> np.ndarray:
    first, *others = photos
    pixels = np.zeros(first.grey.shape, np.uint8)
    if not others:
        return pixels > 0
    centres = first.usable_centres
    for other in others[::-1][:: 1 + (len(others) - 1) // COMPARED_PHOTOS]:
        unmoved = np.dstack([np.broadcast_to(np.eye(2), (len(centres), 2, 2)), centres])
        warps, scores = align(first.pyramid, other.pyramid, centres, unmoved, level=0)
        centres = centres[(scores > MIN_SCORE) & (np.linalg.norm(warps[:, :, 2] - centres, axis=1) < MAX_MOTION_PX)]

    x, y = centres.astype(int).T
    pixels[y, x] = 1
    grown = cv2.dilate(pixels, None, iterations=first.cell_px // 2 + MARGIN_PX)
    count, labels = cv2.connectedComponents(grown)
    return np.bincount(labels[y, x], minlength=count)[labels] >= MIN_MARK_CELLS
