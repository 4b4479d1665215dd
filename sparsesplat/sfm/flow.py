"""Sub-pixel matches between two pictures that are already nearly aligned."""

import cv2
import numpy as np

WINDOW = 13
ROUND_TRIP = 0.3  # pixels


def _grey(picture: np.ndarray) -> np.ndarray:
    """Without its slow changes, so that exposure does not matter."""
    grey = cv2.cvtColor(np.ascontiguousarray(picture[..., :3]), cv2.COLOR_RGB2GRAY)
    return cv2.addWeighted(grey, 1.5, cv2.GaussianBlur(grey, (0, 0), 6), -1.5, 128)


def corners(picture: np.ndarray, mask: np.ndarray | None = None, count: int = 2500) -> np.ndarray:
    """(N, 2) pixels that can be followed, spread over the picture."""
    apart = 0.6 * np.sqrt(picture.shape[0] * picture.shape[1] / count)
    found = cv2.goodFeaturesToTrack(
        _grey(picture), count, 0.002, apart, mask=None if mask is None else mask.astype(np.uint8), blockSize=5
    )
    return np.empty((0, 2)) if found is None else found[:, 0] + 0.5


def follow(first: np.ndarray, second: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where `pixels` of the first picture lie in the second, and which of them lead back again (Lucas-Kanade)."""
    if not len(pixels):
        return pixels, np.zeros(0, bool)
    a, b, starts = _grey(first), _grey(second), (pixels - 0.5).astype(np.float32)
    options = {"winSize": (WINDOW, WINDOW), "maxLevel": 1, "criteria": (3, 20, 0.003)}
    ends, there, _ = cv2.calcOpticalFlowPyrLK(a, b, starts, None, **options)
    returns, back, _ = cv2.calcOpticalFlowPyrLK(b, a, ends, None, **options)
    return ends.astype(float) + 0.5, (there & back)[:, 0].astype(bool) & (
        np.linalg.norm(returns - starts, axis=1) < ROUND_TRIP
    )
