"""Masks and depth maps as layers over a photo: orienting them, checking their shape and resizing them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from sparsesplat.errors import SparsesplatError

Size = tuple[int, int]  # width, height

ROUNDING_PX = 1.5  # how far rounding may have moved the width or height of a reduced copy
ASPECT_TOLERANCE = 0.02  # networks stretch their output to a multiple of their patch size, such as 518x392 for 4:3

UPRIGHT = 1  # the EXIF orientation of pixels that are stored as they are to be shown
# The other orientations, by the steps that bring stored pixels upright, in this order.
TRANSPOSED = {5, 6, 7, 8}
FLIPPED_LEFT_RIGHT = {2, 3, 6, 7}
FLIPPED_TOP_BOTTOM = {3, 4, 7, 8}


def inverse_orientation(orientation: int) -> int:
    """The EXIF orientation that undoes this one. All but the two quarter turns undo themselves."""
    return {6: 8, 8: 6}.get(orientation, orientation)


def transposed(size: Size) -> Size:
    width, height = size
    return height, width


def same_shape(size: Size, other: Size, tolerance: float = 0.0) -> bool:
    """Whether two aspect ratios agree, up to the rounding of a reduced copy and a relative `tolerance`."""
    width, height = size
    other_width, other_height = other
    # The ratios are cross-multiplied, so a side that is off by a pixel changes this by at most the longest side.
    difference = abs(width * other_height - height * other_width)
    from_rounding = ROUNDING_PX * max(*size, *other)
    return difference <= max(from_rounding, tolerance * width * other_height)


@dataclass(frozen=True, eq=False)
class Layer:
    """A mask or a depth map at its own size, with its file's path for messages."""

    path: Path
    values: np.ndarray  # (height, width): bool for a mask, float32 for depth
    known_upright: bool = False  # the file has an orientation tag of its own, which has been applied

    @classmethod
    def from_stored(cls, path: Path, values: np.ndarray, orientation: int) -> Self:
        """From a file's stored values and its own EXIF orientation."""
        return cls(path, values, known_upright=orientation != UPRIGHT).oriented(orientation)

    @property
    def size(self) -> Size:
        height, width = self.values.shape
        return width, height

    def oriented(self, orientation: int) -> Self:
        """As a viewer would show these values, if they were stored with this EXIF orientation."""
        values = self.values
        if orientation in TRANSPOSED:
            values = values.T
        if orientation in FLIPPED_LEFT_RIGHT:
            values = values[:, ::-1]
        if orientation in FLIPPED_TOP_BOTTOM:
            values = values[::-1]
        return replace(self, values=values)

    def fits(self, size: Size) -> bool:
        """Whether it has the aspect ratio of a photo of this size."""
        return same_shape(self.size, size, ASPECT_TOLERANCE)

    def misfit_error(self, size: Size) -> SparsesplatError:
        """The error to raise if its aspect ratio is not that of a photo of this size."""
        width, height = self.size
        photo_width, photo_height = size
        return SparsesplatError(
            f"{self.path} is {width}x{height}, but its photo is {photo_width}x{photo_height}, which is another shape. "
            "Make it from the whole photo, the same way up. It may be smaller or larger."
        )

    def resized(self, size: Size) -> np.ndarray:
        """The values at another size of the same aspect ratio, by nearest neighbour so that edges are not blended."""
        if not self.fits(size):
            raise self.misfit_error(size)
        is_mask = self.values.dtype == bool
        values = self.values.view(np.uint8) if is_mask else self.values  # OpenCV has no bool
        return cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT).view(self.values.dtype)
