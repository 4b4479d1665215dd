"""Depth maps to one cloud."""

from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.compute.threads import each
from sparsesplat.geometry.cloud import FILLED, MEASURED, Cloud
from sparsesplat.stereo.backdrop import backdrop
from sparsesplat.stereo.maps import DepthMap

AGREE, CARVE, HIDDEN = 0.02, 0.1, 0.1  # shares of depth: on a surface, clearly before it, clearly behind it
COPIES = 3  # views that may each add their own points for one surface; their errors average out
FLAT = 12.0  # a block's least allowance of colour spread, times its side, if it is to be one point
ROOM = 0.5  # guesses stay this share of a camera's near depth away from it


class Sheet(NamedTuple):
    """One view at its depth map's size."""

    depth: DepthMap
    picture: np.ndarray
    shown: np.ndarray  # false where it is transparent
    neighbours: list[int]


def fuse(sheets: list[Sheet], budget: int, cut_out: bool) -> Cloud:
    kept: list[DepthMap] = []
    for _ in sheets:
        kept.append(_survivors(sheets, kept, cut_out))
    beyond = [] if cut_out else list(each(lambda sheet: _unseen_backdrop(sheet, sheets), sheets))
    for flat in FLAT * 1.4 ** np.arange(7):
        cloud = Cloud.join(
            [*(_merged(sheet, keep.trusted, flat) for sheet, keep in zip(sheets, kept, strict=True)), *beyond]
        )
        if len(cloud) <= budget:
            break
    clear = np.ones(len(cloud), bool)
    for depth in (sheet.depth for sheet in sheets if sheet.depth.trusted.any()):  # a guess there veils nearby views
        room = ROOM / np.percentile(depth.inverse[depth.trusted], 90)
        clear &= np.linalg.norm(cloud.points - depth.camera.centre, axis=1) > room + 4 * cloud.spacings
    return cloud[clear | (cloud.kinds == MEASURED)]


def _survivors(sheets: list[Sheet], kept: list[DepthMap], cut_out: bool) -> DepthMap:
    """The next view's cells that others neither see through nor have covered already, marked as trusted."""
    depth, _, keep, neighbours = sheets[len(kept)]
    points, size = depth.points(), 1 / (depth.inverse * depth.camera.fx)
    against, copies = np.zeros(size.shape), np.zeros(size.shape)
    for n in neighbours:
        other = sheets[n].depth
        behind, at, depths = other.look_up(points)
        same, trusted = np.abs(behind) < AGREE, other.trusted.take(at)
        against += trusted * (1 * (behind < -CARVE) - same)
        if cut_out:
            keep = keep & (np.isnan(behind) | cv2.dilate(sheets[n].shown.astype(np.uint8), None).take(at).astype(bool))
        if n < len(kept):
            copies += same & kept[n].trusted.take(at) & (depths / other.camera.fx < 1.5 * size)
    return DepthMap(depth.camera, depth.planes, keep & (against < 1 + depth.trusted) & (copies < COPIES))


def _unseen_backdrop(sheet: Sheet, sheets: list[Sheet]) -> Cloud:
    cloud = backdrop(sheet.depth, sheet.picture, sheet.shown)
    for n in sheet.neighbours:
        cloud = cloud[~(sheets[n].depth.look_up(cloud.points)[0] < HIDDEN)]
    return cloud


def _merged(sheet: Sheet, keep: np.ndarray, flat: float) -> Cloud:
    """A point for each kept cell, or one for a whole block of cells where colour and depth are even."""
    depth, parts, left = sheet.depth, [], keep.copy()
    values = np.dstack([sheet.picture, depth.inverse]).astype(np.float32)
    for side in (4, 2, 1):
        means = _block_means(values, side)
        spread = np.sqrt(np.maximum(_block_means(values**2, side) - means**2, 0))
        even = (spread[..., :3].max(2) < flat / side) & (spread[..., 3] < flat / 1200 * means[..., 3])
        chosen = (_block_means(left, side) > 0.99) & (even | (side == 1))
        left[: len(chosen) * side, : chosen.shape[1] * side] &= ~chosen.repeat(side, 0).repeat(side, 1)
        pixels = (np.argwhere(chosen)[:, ::-1] + 0.5) * side
        kinds = np.where(_block_means(depth.trusted, side) > 0.5, MEASURED, FILLED)
        parts.append(Cloud.seen(depth.camera, pixels, 1 / means[chosen, 3], side, means[chosen, :3], kinds[chosen]))
    return Cloud.join(parts)


def _block_means(image: np.ndarray, side: int) -> np.ndarray:
    rows, columns = image.shape[0] // side, image.shape[1] // side
    return cv2.resize(
        image[: rows * side, : columns * side].astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA
    )
