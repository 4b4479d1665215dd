"""Things that one photo shows and the others contradict, such as a passer-by. They are found as broad, lasting errors.

Such a region counts for less, and not for nothing. Adam scales each Gaussian's steps to its own gradients, so what no
other photo shows is still learnt at full speed, while elsewhere the other photos win.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d

from sparsesplat.training.cells import GRID, cell_means, sampled
from sparsesplat.training.checkpoint import Checkpointed

MIN_ERROR = 0.08  # of a transient's cell: its mean absolute error, in colours from 0 to 1
MIN_ERROR_OVER_MEDIAN = 2.5  # and that over the photo's median cell's
MIN_SIDE_CELLS = 3  # narrower regions are edges, or thin things that are still to be learnt
MARGIN_CELLS = 1
# More photos outvote a transient by themselves, and a broad error is then more often a part that is hard to learn.
WEIGHT_PER_PHOTO = 1 / 120
MAX_WEIGHT = 0.7


class Transients(Checkpointed):
    """The weight of each cell of each photo."""

    def __init__(self, photos: int, device: torch.device) -> None:
        self._transient_weight = min(WEIGHT_PER_PHOTO * photos, MAX_WEIGHT)
        self._weights = torch.ones((photos, 1, *GRID), device=device)
        self._has_any = np.zeros(photos, bool)

    def review(self, number: int, render: Tensor, photo: Tensor) -> None:
        """Find the transients of the photo with this number anew. Both pictures are (3, height, width)."""
        errors = cell_means((sampled(render) - sampled(photo)).abs().mean(0, keepdim=True))
        limit = (MIN_ERROR_OVER_MEDIAN * errors.median()).clamp(min=MIN_ERROR)
        # A morphological opening, which removes narrow regions, and then a dilation by the margin.
        lowest_nearby = -_highest_nearby(-errors, MIN_SIDE_CELLS)
        is_transient = _highest_nearby(lowest_nearby, MIN_SIDE_CELLS + 2 * MARGIN_CELLS) > limit
        self._weights[number] = torch.where(is_transient, self._transient_weight, 1)
        self._has_any[number] = bool(is_transient.any())

    def discount(self, number: int, gradient: Tensor) -> None:
        """In place, weight the loss's `gradient` (3, height, width) to the render of the photo with this number."""
        if self._has_any[number]:
            gradient *= interpolate(self._weights[number, None], gradient.shape[1:])[0]


def _highest_nearby(cells: Tensor, side: int) -> Tensor:
    return max_pool2d(cells, side, stride=1, padding=side // 2)
