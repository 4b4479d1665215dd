"""Depth for a clip's frames, from the right eye's frames of a rectified stereo camera."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.depths import without_outliers
from sparsesplat.formats.layers import Size, same_shape
from sparsesplat.formats.photos import read_header, read_photo
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.shots import Framing
from sparsesplat.stereo.depth import estimate_depths
from sparsesplat.stereo.pairs import Search

DEPTH_MAP_CELLS = 20_000  # stereo finds about this many depths in a frame
MIN_DISPARITY_PX = 2
MAX_DISPARITY_FRACTION = 0.3  # of the frame's width
GREEN = 1  # the colour channel that stands in for brightness


def with_stereo_depth(
    views: list[View], framings: list[Framing], right_paths: list[Path], baseline: float, seed: int
) -> list[View]:
    """The left eye's `views`, whose camera is at the origin, with depth maps in the unit of `baseline`.

    `baseline` is the distance between the eyes. `framings` say at what size and which way up each left frame was read.
    """
    rng = np.random.default_rng(seed)
    with_depth = []
    for left, framing, path in zip(views, framings, right_paths, strict=True):
        right_picture = _read_right_eye(path, framing, (left.camera.width, left.camera.height))
        right = _right_view(left, right_picture, baseline)
        with_depth.append(replace(left, depth=_left_depth(left, right, baseline, rng)))
    return with_depth


def _read_right_eye(path: Path, left: Framing, size: Size) -> np.ndarray:
    """(height, width, 3) uint8 resized to `size`. Its EXIF orientation is applied if the left frame's was."""
    header = read_header(path)
    width, height = header.upright_size if left.upright else header.size
    if not same_shape((width, height), left.size):
        left_width, left_height = left.size
        raise SparsesplatError(
            f"{path} is {width}x{height}, but the left eye's frame is {left_width}x{left_height}, which is another "
            "shape. Give the two halves of one rectified stereo pair."
        )
    return read_photo(path, size, left.upright)[..., :3]


def _right_view(left: View, picture: np.ndarray, baseline: float) -> View:
    """The right eye's picture, with the left's camera moved along x by `baseline`.

    Rectification is seldom exact, so the principal point also moves by the median vertical flow between the two.
    """
    left_green = np.ascontiguousarray(left.pixels[..., GREEN])
    right_green = np.ascontiguousarray(picture[..., GREEN])
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(left_green, right_green, None)
    _, vertical_flow = np.moveaxis(flow, 2, 0)
    on_tissue = vertical_flow[left.opaque]  # the mask hides surgical tools
    offset_px = np.median(on_tissue) if len(on_tissue) else 0
    camera = replace(left.camera, cy=left.camera.cy + offset_px)
    return View("", camera.with_pose(np.eye(3), np.array([baseline, 0, 0])), picture)


def _left_depth(left: View, right: View, baseline: float, rng: np.random.Generator) -> np.ndarray:
    """(height, width): the left view's depth by PatchMatch. It is 0 under the mask, and where the eyes disagree."""
    camera = left.camera
    disparity_at_unit_depth = camera.fx * baseline
    inverse_depth_limits = (
        MIN_DISPARITY_PX / disparity_at_unit_depth,
        MAX_DISPARITY_FRACTION * camera.width / disparity_at_unit_depth,
    )
    no_points = np.empty((0, 3))  # no sparse points seed the search
    # Each eye is matched against the other, and compared with it. The left is view 0, and the right view 1.
    searches = [
        Search(no_points, inverse_depth_limits, sources=[other_eye], neighbours=[other_eye]) for other_eye in (1, 0)
    ]
    cell_side_px = max(1, np.sqrt(camera.width * camera.height / DEPTH_MAP_CELLS))
    left_map, _right_map = estimate_depths([left, right], searches, cell_side_px, rng)
    coarse_depth = left_map.trusted / left_map.inverse_depth  # `trusted` is bool, so 0 where the eyes disagree
    depth = cv2.resize(coarse_depth, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)
    return without_outliers(depth * left.opaque)
