"""A photo prepared for `windows`: its detail at several sizes, and how much that detail can prove.

Each level has half the pixels of the one before. It keeps a narrow band of frequencies at an even contrast, so that
faint grain counts as much as a bold edge.
"""

from typing import NamedTuple

import cv2
import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from sparsesplat.compute.bilinear import as_quads

LEVELS = 6
BAND_SIGMAS_PX = 0.9, 2.3
CONTRAST_SIGMA_PX = 2.5
FAINTEST_CONTRAST = 0.7  # in grey levels; fainter detail is mostly noise, and is not amplified in full
MID_GREY = 128
GREY_PER_CONTRAST = 40

SPECTRUM_SIDE_PX = 32
SPECTRUM_STRIDE_PX = 12


class Pyramid(NamedTuple):
    quads: np.ndarray  # uint32: all levels, one after the other. See `compute/bilinear.py`
    layout: np.ndarray  # (LEVELS, 3) int64: each level's start in `quads`, width and height
    variety: np.ndarray  # (LEVELS, rows, columns), for squares of SPECTRUM_STRIDE_PX. Small levels fill the top left

    def variety_at(self, levels: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """(N,): how many frequencies make up the detail of these `levels` (N,), round the photo's `pixels` (N, 2).

        Grain has many. An edge or a weave has few, and so correlates well with much that it is not.
        """
        columns, rows = (pixels.T * 0.5 ** (levels / 2) / SPECTRUM_STRIDE_PX).astype(int)
        return self.variety[levels, rows, columns]


def build_pyramid(grey: np.ndarray) -> Pyramid:
    """The pyramid of a picture (height, width) float32, with values from 0 to 255."""
    scales = 0.5 ** (np.arange(LEVELS) / 2)
    details = [_detail(cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)) for scale in scales]
    as_bytes = [np.rint(MID_GREY + GREY_PER_CONTRAST * detail).clip(0, 255).astype(np.uint8) for detail in details]
    heights, widths = np.transpose([detail.shape for detail in details])
    starts = np.cumsum(heights * widths) - heights * widths

    varieties = [_variety(detail) for detail in details]
    variety = np.zeros((LEVELS, *varieties[0].shape), np.float32)
    for level, values in enumerate(varieties):
        rows, columns = values.shape
        variety[level, :rows, :columns] = values
    return Pyramid(np.concatenate([as_quads(level) for level in as_bytes]), np.c_[starts, widths, heights], variety)


def _detail(grey: np.ndarray) -> np.ndarray:
    """The picture's band of fine detail, with a mean of 0 and a variance of up to 1 everywhere."""
    fine, coarse = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in BAND_SIGMAS_PX)
    band = fine - coarse
    variance = cv2.GaussianBlur(band * band, (0, 0), CONTRAST_SIGMA_PX)
    return band / np.sqrt(variance + FAINTEST_CONTRAST**2)


def _variety(detail: np.ndarray) -> np.ndarray:
    """For each square, the number of equally strong frequencies whose power would be as spread out as its own."""
    before = (SPECTRUM_SIDE_PX - SPECTRUM_STRIDE_PX) // 2
    padded = np.pad(detail, (before, SPECTRUM_SIDE_PX - before - 1), mode="reflect")
    squares = sliding_window_view(padded, (SPECTRUM_SIDE_PX,) * 2)[::SPECTRUM_STRIDE_PX, ::SPECTRUM_STRIDE_PX]
    taper = np.hanning(SPECTRUM_SIDE_PX + 2)[1:-1].astype(np.float32)  # without the zeros at its ends
    power = np.abs(scipy.fft.rfft2(squares * np.outer(taper, taper))) ** 2
    return power.sum(axis=(2, 3)) ** 2 / np.square(power).sum(axis=(2, 3)).clip(np.finfo(np.float32).tiny)
