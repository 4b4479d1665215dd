"""Depth maps, as PNG or NPY files, and the conversion of their stored values to depths. 0 always means unknown."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.layers import UPRIGHT, Layer, Size
from sparsesplat.formats.photos import UnreadablePhoto, read_header
from sparsesplat.geometry.camera import View

OUTLIER_RATIO = 4  # in a close scene such as tissue, nothing is this many times nearer or further than the median
SMALLEST_BASE = 1e-12  # of the power in `apply_depth_fit`, so that an exponent of -1 gives a finite depth


def read_depth(path: Path, size: Size) -> np.ndarray:
    """(height, width) float32: the values of `load_depth`, resized to `size`, which is (width, height).

    The map must have the same aspect ratio.
    """
    return load_depth(path).resized(size)


def load_depth(path: Path) -> Layer:
    """A depth map at its own size: the stored values, never rescaled by their bit depth.

    Values that are negative or not finite become 0.
    """
    is_array = path.suffix.lower() == ".npy"
    values = _single_channel(path, _decode(path, is_array))
    orientation = UPRIGHT
    if not is_array:
        with suppress(UnreadablePhoto):  # OpenCV reads some kinds of file that Pillow does not
            orientation = read_header(path).orientation
    is_known = np.isfinite(values) & (values > 0)
    return Layer.from_stored(path, np.where(is_known, values, 0), orientation)


def _decode(path: Path, is_array: bool) -> np.ndarray:
    """The file's values as float32, in whatever shape they have. They are empty if it cannot be read."""
    try:
        if is_array:
            values = np.load(path, mmap_mode="r")  # mapped, so that a damaged shape is not allocated
        else:
            values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if np.ndim(values) != 2:
            values = np.squeeze(values)  # networks save (1, height, width) and the like
        return np.asarray(values, np.float32)
    except (OSError, ValueError, TypeError, EOFError, cv2.error):
        return np.empty(0)


def _single_channel(path: Path, values: np.ndarray) -> np.ndarray:
    """(height, width), from values that have this shape or are a grey picture saved as RGB or RGBA."""
    if values.ndim == 3 and values.shape[2] in (3, 4):
        channels_differ = np.ptp(values[..., :3], axis=2).any()
        if channels_differ:
            raise SparsesplatError(f"{path} is a coloured picture of depth. Save the values, as 16-bit PNG or NPY.")
        values = values[..., 0]
    if values.ndim != 2 or not values.size:
        raise SparsesplatError(
            f"{path} is missing, or not a depth map. Give a grey PNG, or an NPY array of rows and columns."
        )
    return values


def without_outliers(depth: np.ndarray) -> np.ndarray:
    """A close scene's depth map, with 0 wherever it is `OUTLIER_RATIO` or more times above or below its median."""
    median = np.median(depth[depth > 0]) if depth.any() else 0
    is_plausible = (depth > median / OUTLIER_RATIO) & (depth < median * OUTLIER_RATIO)
    return np.where(is_plausible, depth, 0)


def apply_depth_fit(stored: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """Depths (scale * stored + shift) ** power, as float32 in the world's units.

    `stored` is a file's values, as `load_depth` gives them. Where it or the base is not positive, the depth is 0.
    `fit` (3,) is the scale, the shift and the power, which is 1 for stored depth and -1 for stored inverse depth.
    """
    scale, shift, power = fit
    base = scale * stored + shift
    is_known = (stored > 0) & (base > 0)
    return np.where(is_known, np.maximum(base, SMALLEST_BASE) ** power, 0).astype(np.float32)


def with_fitted_depth(view: View, fit: np.ndarray) -> View:
    """The view with its stored depth converted by `apply_depth_fit`. A fit of all zeros removes the depth map."""
    if view.depth is None or not fit.any():
        return replace(view, depth=None)
    return replace(view, depth=apply_depth_fit(view.depth, fit))
