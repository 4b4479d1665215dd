"""Turning shots through any lens into pinhole views."""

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
        self._colmap = colmap
        self._last_map: dict[tuple[Lens, int, int], tuple[np.ndarray, np.ndarray | None]] = {}

    def view(self, shot: Shot, picture: np.ndarray) -> View:
        """The undistorted view of a shot's `picture` (height, width, 3 or 4), at the same size, with its depth map."""
        height, width = picture.shape[:2]
        matrix, sources = self._undistortion_map(shot.lens, width, height)
        (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
        camera = Camera(width, height, fx, fy, cx, cy, shot.cam_from_world)
        depth = None
        if shot.depth:
            distorted_depth = load_depth(shot.depth).oriented(shot.depth_orientation).resized((width, height))
            depth = _remap(distorted_depth, sources, cv2.INTER_NEAREST)  # blending would invent depths at edges
        return View(shot.name, camera, _remap(picture, sources, cv2.INTER_LANCZOS4), depth)

    def undistorted_tracks(self, tracks: Tracks, shots: list[Shot], views: list[View]) -> Tracks:
        """The tracks with their observations moved from the shots' pixels to the views'."""
        return self._moved_tracks(lenses.undistort, tracks, shots, views)

    def distorted_tracks(self, tracks: Tracks, shots: list[Shot], views: list[View]) -> Tracks:
        """The tracks with their observations moved from the views' pixels to the shots'."""
        return self._moved_tracks(lenses.distort, tracks, shots, views)

    def _undistortion_map(self, lens: Lens, width: int, height: int) -> tuple[np.ndarray, np.ndarray | None]:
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


def _remap(image: np.ndarray, sources: np.ndarray | None, interpolation: int) -> np.ndarray:
    """The image sampled at the pixels `sources` (height, width, 2), or as it is if there are none."""
    if sources is None:
        return image
    return cv2.remap(image, sources - 0.5, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
