"""The lattice of nodes that is laid over the first frame of a clip, and then moves with the tissue."""

import math

import cv2
import numpy as np

from sparsesplat.geometry.camera import Camera

NODE_SPACING = 8  # pixels, in the first frame
MARGIN_NODES = 4  # past each border, for tissue that moves into view later


def first_lattice(camera: Camera) -> np.ndarray:
    """(rows, columns, 2) float32: the x and y of each node in the first frame, in pixels."""
    x = _node_coordinates(camera.width)
    y = _node_coordinates(camera.height)
    return np.stack(np.meshgrid(x, y), -1).astype(np.float32)


def _node_coordinates(side: int) -> np.ndarray:
    """Along one side of a frame, which is this many pixels long."""
    numbers = np.arange(-MARGIN_NODES, math.ceil(side / NODE_SPACING) + MARGIN_NODES)
    return (numbers + 0.5) * NODE_SPACING


def subdivided(values: np.ndarray, subdivisions: int) -> np.ndarray:
    """Interpolate values (rows, columns, channels) at the nodes onto a grid that is `subdivisions` times as fine."""
    return cv2.resize(values, None, fx=subdivisions, fy=subdivisions, interpolation=cv2.INTER_LINEAR)


def sample(image: np.ndarray, pixels: np.ndarray, zero_outside: bool = False) -> np.ndarray:
    """Interpolate an image bilinearly at `pixels` (rows, columns, 2), float32 x and y with centres at +0.5.

    Past the border the image's outermost pixels are repeated, unless `zero_outside`.
    """
    border = cv2.BORDER_CONSTANT if zero_outside else cv2.BORDER_REPLICATE
    return cv2.remap(image, pixels - 0.5, None, cv2.INTER_LINEAR, borderMode=border)
