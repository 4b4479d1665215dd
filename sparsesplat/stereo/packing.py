"""Packs photos and depth maps into the flat arrays that the PatchMatch kernel samples."""

import cv2
import numpy as np

from sparsesplat.compute.bilinear import as_quads, as_words
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.stereo.patchmatch import MAX_DEPTH_CODE, PackedViews

COLOUR_BLUR_SIGMA_PX = 0.7  # colours are compared one pixel at a time, so their noise is smoothed first
KNOWN_BIT = 24  # set in a packed depth if it is known; the three bytes below it hold the inverse depth's code


def pack_views(views: list[View], cameras: list[Camera], max_inverse_depths: list[float]) -> PackedViews:
    """The photos, each resized to the matching one of `cameras`. Every depth starts as unknown.

    `max_inverse_depths` has the largest inverse depth that `publish_depths` can store for each view.
    """
    grey_quads = []
    colours = []
    layout = []  # each view's first index in the flat arrays, width and height
    pixel_count = 0
    for view, camera in zip(views, cameras, strict=True):
        pixels = cv2.resize(view.pixels[..., :3], (camera.width, camera.height), interpolation=cv2.INTER_AREA)
        grey_quads.append(as_quads(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)))
        blurred = cv2.GaussianBlur(pixels, (3, 3), COLOUR_BLUR_SIGMA_PX)
        colours.append(as_words(cv2.cvtColor(blurred, cv2.COLOR_RGB2RGBA)))
        layout.append((pixel_count, camera.width, camera.height))
        pixel_count += camera.width * camera.height
    return PackedViews(
        grey_quads=np.concatenate(grey_quads),
        colours=np.concatenate(colours),
        depths=np.zeros(pixel_count, np.uint32),
        layout=np.array(layout, np.int64),
        depth_units=np.array([largest / MAX_DEPTH_CODE for largest in max_inverse_depths], np.float32),
    )


def publish_depths(packed: PackedViews, view: int, inverse_depth: np.ndarray, known: np.ndarray) -> None:
    """Store the depth map of view number `view` in `packed`, where the other views' consistency costs read it.

    `inverse_depth` (float32) and `known` (bool) are (rows, columns), and are enlarged to the packed photo's size.
    """
    start, width, height = packed.layout[view]
    codes = np.clip(inverse_depth / packed.depth_units[view], 0, MAX_DEPTH_CODE).astype(np.int32)
    words = codes | (known.astype(np.int32) << KNOWN_BIT)
    enlarged = cv2.resize(words, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    packed.depths[start : start + width * height] = enlarged.ravel()
