"""A coarse grid over a picture, on which a render and its photo are compared for broad differences."""

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from sparsesplat.training.loss import as_floats

GRID = (40, 40)  # rows and columns of cells, whatever the picture's shape
SAMPLES_PER_CELL_SIDE = 3  # about this many pixels are read; the rest would only cost time


def sampled(picture: Tensor) -> Tensor:
    """Evenly spaced pixels of a picture (channels, height, width), as floats from 0 to 1."""
    stride = max(min(picture.shape[1:]) // (GRID[0] * SAMPLES_PER_CELL_SIDE), 1)
    return as_floats(picture.detach()[:, ::stride, ::stride])


def cell_means(samples: Tensor) -> Tensor:
    """(channels, *GRID): the mean of `samples` (channels, height, width) in each cell."""
    return adaptive_avg_pool2d(samples, GRID)
