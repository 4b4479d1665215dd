"""What each step compares its picture with: the photos and depth maps, at full or half size, on the device."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from sparsesplat.compute.transfer import upload
from sparsesplat.geometry.camera import View
from sparsesplat.presets import USUAL_PIXELS

GPU_MEMORY_FRACTION = 0.25  # of what is free when training starts; the rest is for the model and its growth
MIN_PIXELS_TO_HALVE = 2 * USUAL_PIXELS  # twice the area of a 504x378 photo
DEPTH_EDGE = 0.01  # a mean depth that differs from the nearest sample by more than this fraction spans two surfaces


class Target(NamedTuple):
    """One view's photo and depth map, on the device."""

    photo: Tensor  # (3 or 4, height, width) uint8: RGB or RGBA
    depth: Tensor | None  # (height, width) float32; 0 is unknown


class Targets:
    """Keeps views on the device as far as its memory allows, and sends the others whenever they are needed.

    Each epoch uses every view once, in a random order, so swapping a kept view for another would gain nothing.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._kept: dict[View, Target] = {}
        self._kept_bytes = 0
        self._max_bytes = 0.0  # on the CPU a tensor is only a view of its array, so none need be kept
        if device.type == "cuda":
            free_bytes, _ = torch.cuda.mem_get_info(device)
            self._max_bytes = GPU_MEMORY_FRACTION * free_bytes

    def fetch(self, view: View) -> Target:
        """The view's photo and depth map on the device. They are kept there if there is room."""
        if view in self._kept:
            return self._kept[view]
        photo = upload(view.channels_first, self._device)
        depth = None if view.depth is None else upload(view.depth, self._device)
        target = Target(photo, depth)
        size = view.channels_first.nbytes + (0 if view.depth is None else view.depth.nbytes)
        if self._kept_bytes + size <= self._max_bytes:
            self._kept[view] = target
            self._kept_bytes += size
        return target

    def clear(self) -> None:
        """Free the device's memory for other views."""
        self._kept.clear()
        self._kept_bytes = 0


def halved(view: View) -> View:
    """The view at half its width and height, rounded down. A small one is returned as it is."""
    pixel_count = view.alpha.size
    if pixel_count < MIN_PIXELS_TO_HALVE:
        return view
    size = view.camera.width // 2, view.camera.height // 2
    pixels = cv2.resize(view.pixels, size, interpolation=cv2.INTER_AREA)
    if view.alpha.min() < 255:
        # Colours count by their alpha, or those hidden under a mask would seep out at its edge.
        pixels[..., :3] = _weighted_means(view.pixels[..., :3], view.alpha, size).round()
    depth = None if view.depth is None else _reduced_depth(view.depth, size)
    return replace(view, camera=view.camera.resized(*size), pixels=pixels, depth=depth).stored_by_channel()


def _reduced_depth(depth: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Reduce a depth map, in which 0 is unknown, to `size` (width, height).

    A new pixel takes the mean of its known depths. At an edge, that would float between two surfaces, so there it takes
    the depth nearest to its centre.
    """
    nearest = cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    mean = _weighted_means(depth[..., None], depth > 0, size)[..., 0]
    is_one_surface = np.abs(mean - nearest) <= DEPTH_EDGE * nearest
    return np.where(is_one_surface, mean, nearest)


def _weighted_means(values: np.ndarray, weights: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Reduce `values` (height, width, channels) to `size` (width, height), by means under `weights` (height, width).

    Where all weights are 0, so is the mean.
    """
    weights = weights[..., None].astype(np.float32)
    sums = cv2.resize(np.dstack([values * weights, weights]), size, interpolation=cv2.INTER_AREA)
    value_sums, weight_sums = sums[..., :-1], sums[..., -1:]
    return value_sums / np.maximum(weight_sums, np.finfo(np.float32).tiny)
