"""Gaussians with one colour each, for the viewers and formats that have no harmonics."""

import math

import numpy as np

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import BASE_COLOURS, SH_C0, row_count, sh_degree
from sparsesplat.raster.cpu import screen_colours
from sparsesplat.raster.harmonics import COLOUR_OFFSET

MAX_CAMERAS = 24


def matte(table: np.ndarray, cameras: list[Camera]) -> np.ndarray:
    """The table (rows, N) at degree 0, with each Gaussian's mean colour in the `cameras` that have it in view.

    Its base colour would not do: that is the mean over all directions, most of which no photo has shown.
    """
    flat = table[: row_count(0)].copy()
    if sh_degree(table) == 0 or not cameras:
        return flat
    table = np.ascontiguousarray(table)
    sums = np.zeros((table.shape[1], 3), np.float32)
    counts = np.zeros(table.shape[1], np.float32)
    for camera in cameras[:: math.ceil(len(cameras) / MAX_CAMERAS)]:
        is_in_view, colours = screen_colours(table, camera)
        sums[is_in_view] += colours
        counts += is_in_view
    is_seen = counts > 0
    flat[BASE_COLOURS, is_seen] = (sums[is_seen].T / counts[is_seen] - COLOUR_OFFSET) / SH_C0
    return flat
