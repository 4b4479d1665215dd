"""Sub-pixel matches between two pictures that are already nearly aligned.

Pictures are (height, width, 3 or 4) uint8. Pixels are x and y with centres at +0.5, where OpenCV has them at +0.
"""

import cv2
import numpy as np

HIGH_PASS_SIGMA_PX = 6
HIGH_PASS_GAIN = 1.5  # multiplies the detail, before it is rounded to bytes about MID_GREY
MID_GREY = 128

CORNER_COUNT = 2500  # unless another is asked for
CORNER_SPACING = 0.6  # the least distance between corners, as a fraction of their spacing if they formed an even grid
CORNER_QUALITY = 0.002  # the weakest corner's response, as a fraction of the strongest's
CORNER_WINDOW_PX = 5

TRACKING_WINDOW_PX = 13
TRACKING_HALVINGS = 1  # pyramid levels above the full size
TRACKING_ITERATIONS = 20
TRACKING_TOLERANCE_PX = 0.003  # a smaller step ends the iterations
MAX_ROUND_TRIP_PX = 0.3  # a corner tracked there and back must end this close to its start


def find_corners(picture: np.ndarray, mask: np.ndarray | None = None, count: int = CORNER_COUNT) -> np.ndarray:
    """(N, 2): at most `count` corners (Shi and Tomasi, CVPR 1994), spread over where `mask` (height, width) is set."""
    height, width = picture.shape[:2]
    min_distance_px = CORNER_SPACING * np.sqrt(height * width / count)
    if mask is not None:
        mask = mask.astype(np.uint8)
    corners = cv2.goodFeaturesToTrack(
        _high_pass(picture), count, CORNER_QUALITY, min_distance_px, mask=mask, blockSize=CORNER_WINDOW_PX
    )
    if corners is None:
        return np.empty((0, 2))
    return corners.reshape(-1, 2) + 0.5


def track_corners(first: np.ndarray, second: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the first picture's `corners` (N, 2) lie in the second (N, 2), and which pass a forward-backward check."""
    if not len(corners):
        return corners, np.zeros(0, bool)
    first_detail = _high_pass(first)
    second_detail = _high_pass(second)
    starts = (corners - 0.5).astype(np.float32)
    ends, found_forward = _lucas_kanade(first_detail, second_detail, starts)
    returns, found_backward = _lucas_kanade(second_detail, first_detail, ends)
    came_back = np.linalg.norm(returns - starts, axis=1) < MAX_ROUND_TRIP_PX
    return ends.astype(float) + 0.5, found_forward & found_backward & came_back


def _high_pass(picture: np.ndarray) -> np.ndarray:
    """(height, width) uint8: the picture in grey and without its slow changes, so that exposure does not matter."""
    grey = cv2.cvtColor(np.ascontiguousarray(picture[..., :3]), cv2.COLOR_RGB2GRAY)
    blurred = cv2.GaussianBlur(grey, (0, 0), HIGH_PASS_SIGMA_PX)
    return cv2.addWeighted(grey, HIGH_PASS_GAIN, blurred, -HIGH_PASS_GAIN, MID_GREY)


def _lucas_kanade(first: np.ndarray, second: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where `starts` (N, 2) float32 move between two grey pictures, in OpenCV's pixels, and which were found (N,)."""
    ends, status, _ = cv2.calcOpticalFlowPyrLK(
        first,
        second,
        starts,
        None,
        winSize=(TRACKING_WINDOW_PX, TRACKING_WINDOW_PX),
        maxLevel=TRACKING_HALVINGS,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, TRACKING_ITERATIONS, TRACKING_TOLERANCE_PX),
    )
    return ends, status.ravel().astype(bool)
