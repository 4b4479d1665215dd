"""SurgicalGaussian's regularisers."""

import cv2
import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.camera import View

SMOOTHING = 0.02


def never_seen(views: list[View]) -> np.ndarray:
    """Flat indices of the pixels that a tool hides in every frame, with a rim, less the last row and column."""
    shown = np.zeros_like(views[0].alpha)
    for view in views:
        shown = np.maximum(shown, view.alpha)
    hidden = cv2.erode(shown, np.ones((9, 9), np.uint8)) < 128
    hidden[-1] = hidden[:, -1] = False
    return np.flatnonzero(hidden)


def smoothing(colour: Tensor, pixels: Tensor) -> Tensor:
    """The total variation at `pixels`, which draws their surroundings in."""
    own, right, below = (
        colour.flatten(1).index_select(1, torch.cat([pixels, pixels + 1, pixels + colour.shape[2]])).tensor_split(3, 1)
    )
    return SMOOTHING * 2 * ((right - own).abs() + (below - own).abs()).sum() / colour.numel()


def stretch(before: Tensor, after: Tensor, pairs: Tensor) -> Tensor:
    """The mean change in the distance between `pairs` (2, M) of columns, be they positions or covariances."""
    first, second = (
        ((x.index_select(1, pairs[0]) - x.index_select(1, pairs[1])).square().sum(0) + 1e-20).sqrt()
        for x in (before, after)
    )
    return (first - second).abs().mean()
