"""Scenes of flat, textured rectangles, which misleading captures are easy to build from. Down is +y."""

from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.geometry.camera import Camera

CAMERA = Camera(480, 360, fx=400, fy=400, cx=240, cy=180, cam_from_world=np.eye(4))
SKY = 128


class Poster(NamedTuple):
    corner: tuple  # the texture's top left
    across: tuple
    down: tuple
    texture: np.ndarray


def grain(seed, side=256):
    """(side, side) uint8: noise at three scales."""
    rng = np.random.default_rng(seed)
    octaves = [sigma * cv2.GaussianBlur(rng.normal(size=(side, side)), (0, 0), sigma) for sigma in (1, 2.5, 6)]
    return np.clip(SKY + 70 * sum(octaves), 0, 255).astype(np.uint8)


def floor(y=0.7):
    return Poster((-4, y, -4), (8, 0, 0), (0, 0, 8), grain(0, 700))


def round_the_origin(degrees, height=1.2):
    angle = np.radians(degrees)
    return CAMERA.looking_at(np.array([3 * np.sin(angle), -height, -3 * np.cos(angle)]), np.zeros(3))


def photograph(camera, posters):
    """(height, width, 3) uint8, from four rays for each pixel."""
    fine = camera.resized(2 * camera.width, 2 * camera.height)
    pixels = np.dstack([fine.pixel_grid(), np.ones((fine.height, fine.width))]).astype(np.float32)
    grey = np.full(pixels.shape[:2], SKY, np.uint8)
    nearest = np.zeros(grey.shape, np.float32)
    for corner, across, down, texture in posters:
        pixel_from_poster = fine.projection @ np.array([[*across, 0], [*down, 0], [*corner, 1]]).T
        u, v, inverse_depth = cv2.split(cv2.transform(pixels, np.linalg.inv(pixel_from_poster)))
        is_hit = (inverse_depth > nearest) & (np.minimum(u, v) > 0) & (np.maximum(u, v) < inverse_depth)
        scale = np.float32(len(texture) - 1) / np.where(is_hit, inverse_depth, 1)
        grey = np.where(is_hit, cv2.remap(texture, u * scale, v * scale, cv2.INTER_LINEAR), grey)
        nearest = np.where(is_hit, inverse_depth, nearest)
    return cv2.cvtColor(cv2.resize(grey, camera.size, interpolation=cv2.INTER_AREA), cv2.COLOR_GRAY2RGB)
