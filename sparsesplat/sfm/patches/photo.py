"""A photo as the matcher sees it: grey, at a size of its own, and divided into cells."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from sparsesplat.geometry.camera import is_opaque
from sparsesplat.sfm.patches.pyramid import Pyramid, build_pyramid

MIN_SIDE_PX = 480  # pictures are resized to bring their longer side between these
MAX_SIDE_PX = 800
MIN_SHORT_SIDE_PX = 32  # unless that would leave a thin strip narrower than this
CELL_PX = 8
HIDDEN_MARGIN_PX = 5  # a window this close to a hidden pixel would follow the mask's edge


@dataclass(frozen=True, eq=False)
class Photo:
    grey: np.ndarray  # (height, width) uint8
    is_usable: np.ndarray  # (height, width) bool: false at and near what is hidden
    scale: float  # its pixels for each of the original picture's
    pyramid: Pyramid
    cell_px: int = CELL_PX

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The rows and columns of cells. Cells are numbered row by row."""
        height, width = self.grey.shape
        return height // self.cell_px, width // self.cell_px

    @cached_property
    def cell_centres(self) -> np.ndarray:
        """(cells, 2), in pixels."""
        rows, columns = np.indices(self.grid_shape).reshape(2, -1)
        return (np.c_[columns, rows] + 0.5) * self.cell_px

    @cached_property
    def usable_centres(self) -> np.ndarray:
        return self.cell_centres[self.cells_at(self.cell_centres) >= 0]

    def cells_at(self, pixels: np.ndarray) -> np.ndarray:
        """(N,): the cell that holds each of `pixels` (N, 2), or -1 if the pixel is unusable or outside the grid."""
        rows, columns = self.grid_shape
        x, y = pixels.T
        is_inside = (x >= 0) & (x < columns * self.cell_px) & (y >= 0) & (y < rows * self.cell_px)
        x, y = np.where(is_inside, pixels.T, 0).astype(int)
        return np.where(is_inside & self.is_usable[y, x], y // self.cell_px * columns + x // self.cell_px, -1)


def prepare(picture: np.ndarray) -> Photo:
    """From a picture (height, width, 3 or 4) uint8, whose alpha is a mask."""
    side = max(picture.shape[:2])
    scale = float(np.clip(side, MIN_SIDE_PX, MAX_SIDE_PX) / side)
    scale = max(scale, MIN_SHORT_SIDE_PX / min(picture.shape[:2]))
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC

    def resized(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image.astype(np.float32), None, fx=scale, fy=scale, interpolation=interpolation)

    # The pyramid is built before rounding, since a painted wall's grain is about one grey level.
    grey = resized(cv2.cvtColor(picture[..., :3].astype(np.float32), cv2.COLOR_RGB2GRAY))
    is_visible = is_opaque(resized(picture[..., 3])) if picture.shape[2] == 4 else np.ones(grey.shape, bool)
    is_usable = cv2.erode(is_visible.astype(np.uint8), None, iterations=HIDDEN_MARGIN_PX)
    return Photo(np.rint(grey).clip(0, 255).astype(np.uint8), is_usable.astype(bool), scale, build_pyramid(grey))
