"""Bilinear sampling of 8-bit pictures in kernels, with one memory read for each sample.

A *quad* is a pixel with its right, lower and lower right neighbours, packed into a uint32: all that a sample needs.
"""

import numpy as np

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import Lanes, floor, gather_bytes, maximum, minimum


def as_words(channels: np.ndarray) -> np.ndarray:
    """(height, width, 4) uint8 as (height * width,) uint32."""
    return np.ascontiguousarray(channels).view(np.uint32).ravel()


def as_quads(grey: np.ndarray) -> np.ndarray:
    """(height * width,) uint32: the quads of a picture (height, width) uint8."""
    padded = np.pad(grey, (0, 1), mode="edge")
    return as_words(np.dstack([padded[:-1, :-1], padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:]]))


@inline
def locate(width: int, height: int, x: Lanes, y: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The pixel centre above and left of (x, y), as a flat index in the picture, and the offsets (0..1) from it."""
    column = minimum(maximum(x - 0.5, 0), width - 1)
    row = minimum(maximum(y - 0.5, 0), height - 1)
    return floor(row) * width + floor(column), column - floor(column), row - floor(row)


@inline
def interpolate(quads: np.ndarray, start: int, width: int, height: int, x: Lanes, y: Lanes) -> Lanes:
    """The values (0..255) at (x, y) of the picture whose quads begin at `quads[start]`. Pixel centres are at +0.5."""
    index, right, down = locate(width, height, x, y)
    top_left, top_right, bottom_left, bottom_right = gather_bytes(quads, start, index)
    top = top_left + (top_right - top_left) * right
    bottom = bottom_left + (bottom_right - bottom_left) * right
    return top + (bottom - top) * down
