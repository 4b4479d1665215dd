"""A guess at what lies past a photo's borders and behind its foreground: ever blurrier, the further out."""

import cv2
import numpy as np

from sparsesplat.compute.holes import push_pull
from sparsesplat.geometry.cloud import BACKDROP, Cloud
from sparsesplat.stereo.maps import DepthMap

MARGIN = 0.25  # of the longer side
WIDEST = 0.5  # of the longer side: anything wider is not foreground
FRONT = 1.15  # foreground is this many times nearer than what is around it
PUSH = 1.15  # the backdrop stands back, so that it never hides a real surface


def backdrop(depth: DepthMap, picture: np.ndarray, shown: np.ndarray) -> Cloud:
    size = np.array(depth.trusted.shape[::-1])
    reach, margin = round(WIDEST * size.max()) | 1, round(MARGIN * size.max())

    def padded(image: np.ndarray) -> np.ndarray:
        return np.pad(image, [(margin, margin)] * 2 + [(0, 0)] * (image.ndim - 2))

    # An opening removes near things narrower than its window, and leaves slanted planes as they are.
    planes = cv2.medianBlur(depth.planes, 5)
    far = cv2.morphologyEx(planes[..., 0], cv2.MORPH_OPEN, np.ones((reach, reach), np.uint8))
    front, inside = depth.inverse > far * FRONT, padded(shown)
    known = padded(shown & (cv2.dilate(front.astype(np.uint8), None) == 0))
    values = padded(np.dstack([picture, depth.inverse]))
    behind = push_pull(values, known)
    # Past the border, the foreground is as likely to go on as the background is.
    guess = np.where(inside[..., None], behind, (behind + push_pull(values, inside)) / 2)
    grid = depth.camera.padded(margin, margin).pixel_grid() - margin
    rise = np.sum(push_pull(padded(planes), inside)[..., 1:] * (grid - grid.clip(0, size)), 2)
    guess[..., 3] += np.clip(rise, -0.3 * guess[..., 3], 0.3 * guess[..., 3])

    wanted = (~inside | (values[..., 3] > guess[..., 3] * FRONT)) & (guess[..., 3] > 0)
    away, parts = cv2.distanceTransform((~known).astype(np.uint8), cv2.DIST_L2, 3), []
    for side, nearest, furthest in ((2, 0, 7), (4, 4, 14), (8, 8, 28), (16, 16, np.inf)):
        at = np.s_[side // 2 :: side, side // 2 :: side]
        chosen = wanted[at] & (away[at] > nearest) & (away[at] <= furthest)
        block = guess[at][chosen]
        parts.append(Cloud.seen(depth.camera, grid[at][chosen], PUSH / block[:, 3], side, block[:, :3], BACKDROP))
    return Cloud.join(parts)
