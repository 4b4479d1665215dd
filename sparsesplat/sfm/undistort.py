"""Undistortion: from shots, which are photos with any lens, to views, which have pinhole cameras."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from sparsesplat.colmap import Colmap, lenses
from sparsesplat.formats.depths import load_depth
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.shots import Lens, Shot, Tracks

PixelMapping = Callable[[Lens, np.ndarray, np.ndarray], np.ndarray]  # `lenses.distort` or `lenses.undistort`


class Undistorter:
    """Undistorts pictures and tracks. It keeps the last undistortion map, since most photos have the same lens."""

    def __init__(self, colmap: Colmap) -> None:
        self._colmap = colmap  # `self._colmap(function, *args)` runs the function in COLMAP's child process
        self._last_map: dict[tuple[Lens, int, int], tuple[np.ndarray, np.ndarray | None]] = {}

    def view(self, shot: Shot, picture: np.ndarray) -> View:
        """The undistorted view of a shot's `picture` (height, width, 3 or 4), at the same size, with its depth map."""
        height, width = picture.shape[:2]
        intrinsic_matrix, source_pixels = self._undistortion_map(shot.lens, width, height)
        (fx, _, cx), (_, fy, cy), _ = intrinsic_matrix.tolist()
        camera = Camera(width, height, fx, fy, cx, cy, shot.cam_from_world)
        depth = None
        if shot.depth:
            distorted_depth = load_depth(shot.depth).oriented(shot.depth_orientation).resized((width, height))
            depth = _remap(distorted_depth, source_pixels, cv2.INTER_NEAREST)  # blending would invent depths at edges
        return View(shot.name, camera, _remap(picture, source_pixels, cv2.INTER_LANCZOS4), depth)

    def undistorted_tracks(self, tracks: Tracks, shots: list[Shot], views: list[View]) -> Tracks:
        """The tracks with their observations moved from the shots' pixels to the views'."""
        return self._moved_tracks(lenses.undistort, tracks, shots, views)

    def distorted_tracks(self, tracks: Tracks, shots: list[Shot], views: list[View]) -> Tracks:
        """The tracks with their observations moved from the views' pixels to the shots'."""
        return self._moved_tracks(lenses.distort, tracks, shots, views)

    def _undistortion_map(self, lens: Lens, width: int, height: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The pinhole's intrinsic matrix (3, 3), and where its pixels lie in the distorted picture (height, width, 2).

        The latter is None if the lens has no distortion.
        """
        key = (lens, width, height)
        if key not in self._last_map:
            self._last_map = {key: self._colmap(lenses.undistortion_map, lens, width, height)}
        return self._last_map[key]

    def _moved_tracks(self, move: PixelMapping, tracks: Tracks, shots: list[Shot], views: list[View]) -> Tracks:
        pixels = tracks.pixels.copy()
        for view_idx, (shot, view) in enumerate(zip(shots, views, strict=True)):
            in_view = tracks.view_idx == view_idx
            pixels[in_view] = self._colmap(move, shot.lens, view.camera.intrinsic_matrix, pixels[in_view])
        return replace(tracks, pixels=pixels)


def _remap(image: np.ndarray, source_pixels: np.ndarray | None, interpolation: int) -> np.ndarray:
    """The image sampled at `source_pixels` (height, width, 2), or as it is if that is None."""
    if source_pixels is None:
        return image
    opencv_pixels = source_pixels - 0.5  # OpenCV's first pixel has its centre at 0, and ours at 0.5
    return cv2.remap(image, opencv_pixels, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
