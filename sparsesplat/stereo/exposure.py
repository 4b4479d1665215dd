"""Applies a change of exposure and white balance to a photo."""

from dataclasses import replace

import cv2
import numpy as np

from sparsesplat.geometry.camera import View

CLIPPED = 240  # of 255; brighter values no longer follow the exposure


def apply_gains(view: View, gains: np.ndarray) -> View:
    """The view with its stored red, green and blue multiplied by `gains` (3,). Alpha does not change.

    The effect fades out between CLIPPED and 255, so highlights stay white: how bright they really were is unknown.
    """
    if (gains == 1).all():
        return view
    has_alpha = view.pixels.shape[2] == 4
    channel_gains = np.append(gains, 1) if has_alpha else gains
    levels = np.arange(256)[:, None]
    scaled = np.minimum(levels * channel_gains, 255)
    fade = np.clip((levels - CLIPPED) / (255 - CLIPPED), 0, 1)
    curves = scaled + (levels - scaled) * fade  # (256, channels)
    return replace(view, pixels=cv2.LUT(view.pixels, curves.round().astype(np.uint8)[None]))
