"""Depth maps, as PNG or NPY files."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.layers import Layer
from sparsesplat.formats.photos import UnreadablePhoto, read_header
from sparsesplat.geometry.camera import View


def read_depth(path: Path, size: tuple[int, int]) -> np.ndarray:
    """(height, width) float32, as `load_depth` gives them. The map must have the shape of `size`."""
    return load_depth(path).resized(size)


def load_depth(path: Path) -> Layer:
    """A depth map at its own size: the stored values, never rescaled by their bit depth. 0 is unknown."""
    is_array = path.suffix.lower() == ".npy"
    try:
        values = np.load(path, "r") if is_array else cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        values = np.asarray(values if np.ndim(values) == 2 else np.squeeze(values), np.float32)
    except (OSError, ValueError, TypeError, EOFError, cv2.error):
        values = np.empty(0)
    if values.ndim == 3 and values.shape[2] in (3, 4):
        if np.ptp(values[..., :3], axis=2).any():
            raise SparsesplatError(f"{path} is a coloured picture of depth. Save the values, as 16-bit PNG or NPY.")
        values = values[..., 0]
    if values.ndim != 2 or not values.size:
        raise SparsesplatError(
            f"{path} is missing, or not a depth map. Give a grey PNG, or an NPY array of rows and columns."
        )
    orientation = 1
    if not is_array:
        with suppress(UnreadablePhoto):  # OpenCV reads some kinds of file that Pillow does not
            orientation = read_header(path).orientation
    known = np.isfinite(values) & (values > 0)
    return Layer.from_stored(path, np.where(known, values, 0), orientation)


def without_strays(depth: np.ndarray) -> np.ndarray:
    """For a close scene such as tissue, where nothing is four times nearer or further than the median."""
    usual = np.median(depth[depth > 0]) if depth.any() else 0
    return depth * ((depth > usual / 4) & (depth < usual * 4))


def fitted(stored: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """Depths (a x + b) ** p from stored values x, where `fit` is a, b and p."""
    values = fit[0] * stored + fit[1]
    return np.where((stored > 0) & (values > 0), np.maximum(values, 1e-12) ** fit[2], 0).astype(np.float32)


def with_fitted_depth(view: View, fit: np.ndarray) -> View:
    return replace(view, depth=fitted(view.depth, fit) if view.depth is not None and fit.any() else None)
