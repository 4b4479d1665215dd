"""The tissue's optical flow between two frames of a clip, by dense inverse search (Kroeger et al., ECCV 2016).

The clip is of surgery. A view's opaque pixels are tissue, and its transparent ones are the surgical tools.
"""

import cv2
import numpy as np

from sparsesplat.compute.holes import push_pull
from sparsesplat.geometry.camera import View, is_opaque
from sparsesplat.scene_models.deformable.lattice import sample

TOOL_DILATION_WINDOW = 9  # pixels; flow is not trusted where a square this wide touches a tool
MIN_TRUSTED_FRACTION = 0.99  # a half-size pixel is trusted if over this much of what it averages is
SMOOTHING_SIGMA = 1  # half-size pixels

# Shading does not move with the tissue, so flow is found on each pixel's contrast with the mean around it.
MEAN_WINDOW = 21  # pixels
CONTRAST_GAIN = 250  # grey levels for a contrast of 1
DARK_OFFSET = 20  # grey levels added to the mean, so that noise in dark places is not amplified
MID_GREY = 128
EPSILON = 1e-6
GREEN = 1  # the index of the only colour channel that is used


def half_size_flow(first: View, second: View) -> np.ndarray:
    """(height / 2, width / 2, 2): the tissue's motion in x and y from `first` to `second`, in full-size pixels.

    At and near the tools, the flow is filled in from around them.
    """
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = solver.calc(_local_contrast(first), _local_contrast(second), None)

    window = np.ones((TOOL_DILATION_WINDOW, TOOL_DILATION_WINDOW), np.uint8)
    destinations = first.camera.pixel_grid().astype(np.float32) + flow
    alpha_at_source = cv2.erode(first.alpha, window)
    alpha_at_destination = sample(cv2.erode(second.alpha, window), destinations, zero_outside=True)
    is_trusted = is_opaque(np.minimum(alpha_at_source, alpha_at_destination))

    is_half_size_trusted = cv2.pyrDown(is_trusted.astype(np.float32)) > MIN_TRUSTED_FRACTION
    filled = push_pull(cv2.pyrDown(flow), is_half_size_trusted)
    return cv2.GaussianBlur(filled, (0, 0), SMOOTHING_SIGMA)


def _local_contrast(view: View) -> np.ndarray:
    """(height, width) uint8: the tissue's texture without its shading. The tools are a flat grey."""
    is_tissue = view.opaque.astype(np.float32)
    green = view.pixels[..., GREEN].astype(np.float32)
    window = (MEAN_WINDOW, MEAN_WINDOW)
    tissue_mean = cv2.blur(green * is_tissue, window) / (cv2.blur(is_tissue, window) + EPSILON)
    contrast = CONTRAST_GAIN * is_tissue * (green - tissue_mean) / (tissue_mean + DARK_OFFSET)
    return (MID_GREY + contrast).clip(0, 255).astype(np.uint8)
