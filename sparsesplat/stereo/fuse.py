"""Depth maps to one cloud."""

import cv2
import numpy as np

from sparsesplat.cloud import Cloud
from sparsesplat.stereo.maps import DepthMap

MARGIN = 0.25
AGREE = 0.02
FLAT = 4.0
DEDUP = 1
PADBLUR = 0.5
PADSLOPE = 1.0
CARVE = 0.05
PADCELL = 1.5
GAIN = 2.0
BEHIND = 0.5
FRONT = 1.15
OUTER = 0.5
PUSH = 1.15
SEEN = 0.1
AGAINST = 1
CLEAR = 0.5


def fuse(maps: list[DepthMap], colours: list[np.ndarray], near: list[list[int]]) -> Cloud:
    parts, kept = [], []
    for n, (depth, picture) in enumerate(zip(maps, colours, strict=True)):
        points, size = depth.points(), 1 / (depth.inverse * depth.camera.fx)
        keep, against, copies = np.ones_like(depth.trusted), np.zeros(size.shape), np.zeros(size.shape)
        for s in near[n]:
            behind, trusted, depths = maps[s].look_up(points)
            against += trusted & (behind < -CARVE)
            against -= trusted & (np.abs(behind) < AGREE)
            if s < n:
                copies += (np.abs(behind) < AGREE) & kept[s].look_up(points)[1] & (depths / maps[s].camera.fx < 1.5 * size)
        keep &= (against < AGAINST + depth.trusted) & (copies < DEDUP)
        kept.append(DepthMap(depth.camera, depth.planes, keep))
        parts.append(_merged(depth, picture, keep))
    for n, (depth, picture) in enumerate(zip(maps, colours, strict=True)):
        border = _beyond(depth, picture)
        seen = np.zeros(len(border), bool)
        for s in near[n]:
            seen |= maps[s].look_up(border.points)[0] < SEEN
        parts.append(border[~seen])
    global nb
    nb = sum(map(len, parts[len(maps):]))
    cloud = Cloud.join(parts)
    clear = np.ones(len(cloud), bool)
    for depth in maps:
        room = CLEAR / np.percentile(depth.inverse[depth.trusted], 90)
        clear &= cloud.measured | (np.linalg.norm(cloud.points - depth.camera.centre, axis=1) > room + 4 * cloud.spacings)
    nb = int(clear[len(cloud) - nb :].sum())
    return cloud[clear]


def _merged(depth: DepthMap, picture: np.ndarray, keep: np.ndarray) -> Cloud:
    """A point for each kept cell, or one for a whole block of cells where colour and depth are even."""
    parts, left = [], keep.copy()
    values = np.dstack([picture, depth.inverse, depth.trusted, depth.camera.pixel_grid()]).astype(np.float32)
    for side in (4, 2, 1):
        rows, columns = left.shape[0] // side, left.shape[1] // side

        def mean(image: np.ndarray) -> np.ndarray:
            return cv2.resize(image[: rows * side, : columns * side].astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA)

        means = np.dstack([mean(values[..., :4]), mean(values[..., 4:])])
        spread = np.sqrt(np.maximum(mean(values[..., :4] ** 2) - means[..., :4] ** 2, 0))
        chosen = (mean(left) > 0.99) & ((side == 1) | (spread[..., :3].max(2) < FLAT / side * 2) & (spread[..., 3] < 0.01 * means[..., 3]))
        left[: rows * side, : columns * side] &= ~chosen.repeat(side, 0).repeat(side, 1)
        block = means[chosen]
        points = depth.camera.unproject(block[:, 5:], 1 / block[:, 3])
        parts.append(Cloud(points, block[:, :3].round().astype(np.uint8), side / (block[:, 3] * depth.camera.fx), block[:, 4] > 0.5))
    return Cloud.join(parts)


def _spread(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Push-pull: where weights fall short of 1, blend in ever coarser averages."""
    if min(weights.shape) <= 2:
        return np.broadcast_to(np.average(values, (0, 1), weights + 1e-9), values.shape).astype(np.float32)
    coarse = cv2.pyrDown(weights, borderType=cv2.BORDER_REPLICATE)
    means = cv2.pyrDown(values * weights[..., None], borderType=cv2.BORDER_REPLICATE) / (coarse[..., None] + 1e-12)
    smooth = cv2.pyrUp(_spread(means, np.minimum(coarse * GAIN, 1)), dstsize=weights.shape[::-1])
    return smooth + (values - smooth) * weights[..., None]


def _beyond(depth: DepthMap, picture: np.ndarray) -> Cloud:
    """A continuation past the photo's borders and behind its foreground, the more blurred the further out."""
    height, width = depth.trusted.shape
    reach, margin = round(BEHIND * max(height, width)) | 1, round(MARGIN * max(height, width))
    # An opening removes near things narrower than its window, and leaves slanted planes as they are.
    far = cv2.morphologyEx(cv2.medianBlur(np.ascontiguousarray(depth.inverse), 5), cv2.MORPH_OPEN, np.ones((reach, reach), np.uint8))
    front = depth.inverse > far * FRONT
    known = np.pad(cv2.dilate(front.astype(np.uint8), np.ones((3, 3), np.uint8)) == 0, margin)
    values = np.pad(np.dstack([picture, np.where(front, far, depth.inverse)]), ((margin, margin), (margin, margin), (0, 0))).astype(np.float32)
    smooth = _spread(values, known.astype(np.float32))
    everything = np.pad(np.dstack([picture, depth.inverse]), ((margin, margin), (margin, margin), (0, 0))).astype(np.float32)
    inside = np.pad(np.ones((height, width), bool), margin)
    outer = _spread(everything, inside.astype(np.float32))
    smooth = np.where(inside[..., None], smooth, smooth + OUTER * (outer - smooth))
    grid = depth.camera.padded(margin, margin).pixel_grid() - margin
    slopes = _spread(np.pad(cv2.medianBlur(depth.planes, 5), ((margin, margin), (margin, margin), (0, 0))), inside.astype(np.float32))[..., 1:]
    smooth[..., 3] += PADSLOPE * np.clip(np.sum(slopes * (grid - grid.clip(0, [width, height])), 2), -0.3 * smooth[..., 3], 0.3 * smooth[..., 3])
    wanted = ~inside | np.pad(depth.inverse, margin) .__gt__(smooth[..., 3] * FRONT)
    away = cv2.distanceTransform((~known).astype(np.uint8), cv2.DIST_L2, 3)
    parts = []
    for side in (2, 4, 8, 16):
        at = np.s_[side // 2 :: side, side // 2 :: side]
        chosen = wanted[at] & (away[at] > (side * PADCELL - side / 2 if side > 2 else 0)) & ((away[at] <= 2 * side * PADCELL + side / 2) | (side == 16))
        block = smooth[at][chosen]
        points = depth.camera.unproject(grid[at][chosen], PUSH / block[:, 3])
        parts.append(Cloud(points, block[:, :3].round().clip(0, 255).astype(np.uint8), PUSH * side / (block[:, 3] * depth.camera.fx), np.zeros(len(block), bool)))
    return Cloud.join(parts)
