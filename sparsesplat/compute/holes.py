"""Filling the holes of a picture from around them."""

import cv2
import numpy as np


def push_pull(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Where weights fall short of 1, blend in ever coarser averages."""
    values, weights = values.astype(np.float32), weights.astype(np.float32)
    if min(weights.shape) <= 2:
        return np.broadcast_to(np.average(values, (0, 1), weights + 1e-9), values.shape).astype(np.float32)
    coarse = cv2.pyrDown(weights, borderType=cv2.BORDER_REPLICATE)
    means = cv2.pyrDown(values * weights[..., None], borderType=cv2.BORDER_REPLICATE) / (coarse[..., None] + 1e-12)
    smooth = cv2.pyrUp(push_pull(means, np.minimum(2 * coarse, 1)), dstsize=weights.shape[::-1])
    return smooth + (values - smooth) * weights[..., None]
