"""Filling the holes of an image smoothly from the pixels around them."""

import cv2
import numpy as np

COARSEST_SIDE = 2  # pixels; the pyramid ends when its shorter side is no longer than this
WEIGHT_GAIN = 2  # a coarse pixel counts as fully known if half of what it covers is known


def push_pull(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fill in `values` (height, width, channels) by push-pull interpolation (Gortler et al. 1996, "The Lumigraph").

    `weights` (height, width) are 1 where a value is known and 0 in a hole. The known values are averaged into an image
    of half the size, whose own holes are filled in the same way, and that image shows through wherever a weight is
    under 1. There must be at least two channels, since OpenCV drops the axis of a single one. Returns float32.
    """
    values = values.astype(np.float32)
    weights = weights.astype(np.float32)
    height, width = weights.shape
    if min(height, width) <= COARSEST_SIDE:
        mean = np.average(values, axis=(0, 1), weights=weights + 1e-9)
        return np.broadcast_to(mean, values.shape).astype(np.float32)

    coarse_weights = cv2.pyrDown(weights, borderType=cv2.BORDER_REPLICATE)
    coarse_sums = cv2.pyrDown(values * weights[..., None], borderType=cv2.BORDER_REPLICATE)
    coarse_values = coarse_sums / (coarse_weights[..., None] + 1e-12)
    coarse_filled = push_pull(coarse_values, np.minimum(WEIGHT_GAIN * coarse_weights, 1))
    smooth = cv2.pyrUp(coarse_filled, dstsize=(width, height))
    return smooth + (values - smooth) * weights[..., None]
