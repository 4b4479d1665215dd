"""Shots through any lens to pinhole views."""

from dataclasses import replace

import cv2
import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.formats.depths import load_depth
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.survey import Lens, Shot, Tracks


class Undistorter:
    def __init__(self, colmap: Colmap) -> None:
        self._colmap = colmap
        self._last: dict[tuple[Lens, int, int], tuple[np.ndarray, np.ndarray | None]] = {}

    def _plan(self, lens: Lens, picture: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        key = lens, picture.shape[1], picture.shape[0]
        if key not in self._last:
            self._last = {key: self._colmap("lenses.straighten", *key)}
        return self._last[key]

    def picture(self, lens: Lens, picture: np.ndarray, interpolation: int = cv2.INTER_LANCZOS4) -> np.ndarray:
        positions = self._plan(lens, picture)[1]
        if positions is None:
            return picture
        return cv2.remap(picture, positions - 0.5, None, interpolation, borderMode=cv2.BORDER_REPLICATE)

    def view(self, shot: Shot, picture: np.ndarray) -> View:
        (fx, _, cx), (_, fy, cy), _ = self._plan(shot.lens, picture)[0].tolist()
        camera = Camera(picture.shape[1], picture.shape[0], fx, fy, cx, cy, shot.cam_from_world)
        depth = None
        if shot.depth:
            distorted = load_depth(shot.depth).turned(shot.depth_turn).resized((camera.width, camera.height))
            depth = self.picture(shot.lens, distorted, cv2.INTER_NEAREST)
        return View(shot.name, camera, self.picture(shot.lens, picture), depth)

    def tracks(self, tracks: Tracks, shots: list[Shot], views: list[View], back: bool = False) -> Tracks:
        """Move sightings from the shots' pixels to the views', or `back`."""
        pixels, function = tracks.pixels.copy(), "lenses.distort" if back else "lenses.undistort"
        for number, (shot, view) in enumerate(zip(shots, views, strict=True)):
            own = tracks.view_idx == number
            pixels[own] = self._colmap(function, shot.lens, view.camera.matrix, pixels[own])
        return replace(tracks, pixels=pixels)
