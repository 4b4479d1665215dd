"""Giving a photo another exposure and white balance."""

from dataclasses import replace

import cv2
import numpy as np

from sparsesplat.geometry.camera import View

CLIPPED = 240  # of 255; brighter values no longer follow the exposure


def exposed(view: View, gains: np.ndarray) -> View:
    """Clipped highlights stay white: how bright they really were is unknown."""
    if (gains == 1).all():
        return view
    levels = np.arange(256)[:, None]
    scaled = np.minimum(levels * np.r_[gains, 1][: view.pixels.shape[2]], 255)
    curve = scaled + (levels - scaled) * np.clip((levels - CLIPPED) / (255 - CLIPPED), 0, 1)
    return replace(view, pixels=cv2.LUT(view.pixels, curve.round().astype(np.uint8)[None]))
