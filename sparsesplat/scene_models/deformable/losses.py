"""SurgicalGaussian's regularisers (Xie et al., MICCAI 2024), which govern the tissue while tools hide it."""

import cv2
import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.camera import View, is_opaque

OCCLUSION_WEIGHT = 0.02
DILATION_WINDOW = 9  # pixels; the square by which the hidden region is widened
DISTANCE_EPSILON = 1e-20  # under a square root, whose gradient at 0 is infinite


def always_hidden_pixels(views: list[View]) -> np.ndarray:
    """The row-major indices of the pixels that a tool hides in every frame, and of a margin round them.

    The last row and column are left out, so that each of these pixels has a neighbour to its right and below it.
    """
    largest_alpha = np.zeros_like(views[0].alpha)  # a frame is transparent where a tool hides the tissue
    for view in views:
        largest_alpha = np.maximum(largest_alpha, view.alpha)
    window = np.ones((DILATION_WINDOW, DILATION_WINDOW), np.uint8)
    is_hidden = ~is_opaque(cv2.erode(largest_alpha, window))
    is_hidden[-1, :] = False
    is_hidden[:, -1] = False
    return np.flatnonzero(is_hidden)


def occlusion_loss(colour: Tensor, pixels: Tensor) -> Tensor:
    """The weighted total variation of a picture (3, height, width) at `pixels`, from `always_hidden_pixels`.

    It makes the colours around those pixels spread inwards.
    """
    width = colour.shape[2]
    with_neighbours = torch.cat([pixels, pixels + 1, pixels + width])
    here, right, below = colour.flatten(1).index_select(1, with_neighbours).tensor_split(3, dim=1)
    variation = ((right - here).abs() + (below - here).abs()).sum()
    return OCCLUSION_WEIGHT * 2 * variation / colour.numel()  # the paper's total variation has this factor of 2


def rigidity_loss(before: Tensor, after: Tensor, pairs: Tensor) -> Tensor:
    """The mean absolute change in the distance between neighbours.

    `before` and `after` (D, N) are N points' positions, sizes or covariances, as expected and as deformed.
    `pairs` (2, M) are the indices of neighbours.
    """
    return (_distances(before, pairs) - _distances(after, pairs)).abs().mean()


def _distances(values: Tensor, pairs: Tensor) -> Tensor:
    first, second = pairs
    differences = values.index_select(1, first) - values.index_select(1, second)
    return (differences.square().sum(0) + DISTANCE_EPSILON).sqrt()
