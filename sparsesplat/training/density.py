"""Adaptive density control, as in 3D Gaussian splatting (Kerbl et al., SIGGRAPH 2023): clone, split and prune."""

import math

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, MEANS, WXYZS
from sparsesplat.training.adam import Adam
from sparsesplat.training.checkpoint import Checkpointed

SPLIT_SHRINK = 1.6  # divides the scales of a split Gaussian's two children, as in the paper


class ScreenGradients(Checkpointed):
    """Averages the length of each Gaussian's screen-space gradient, which is large where more Gaussians are needed.

    The gradient is with respect to normalised device coordinates, in which the picture runs from -1 to 1.
    """

    _sums: Tensor  # (N,) of the lengths
    _counts: Tensor  # (N,) of the steps in which each Gaussian was drawn

    def __init__(self) -> None:
        self._reset()

    def add(self, camera: Camera, gradient: Tensor) -> None:
        """Count one step. `gradient` (2, N) is d loss / d (x, y) of each projected mean, in `camera`'s pixels."""
        along_x, along_y = gradient
        lengths = torch.hypot(along_x * (camera.width / 2), along_y * (camera.height / 2))
        was_drawn = lengths > 0
        self._sums = self._sums.to(lengths.device) + lengths
        self._counts = self._counts.to(lengths.device) + was_drawn

    def take_mean(self) -> Tensor:
        """The means (N,) over the steps in which each Gaussian was drawn, or a single 0 if no step was counted.

        The count then starts again, so the number of Gaussians may change.
        """
        means = self._sums / self._counts.clamp(min=1)
        self._reset()
        return means

    def _reset(self) -> None:
        # Single zeros, which broadcast to any number of Gaussians.
        self._sums = torch.zeros(())
        self._counts = torch.zeros(())


def densify_and_prune(adam: Adam, *, clone: Tensor, split: Tensor, prune: Tensor, rng: np.random.Generator) -> Tensor:
    """Clone, split and prune the Gaussians in `adam`'s table (rows, N), by boolean masks (N,). Pruning wins.

    The new table has the kept Gaussians, then the clones, then two children for each one that was split.
    Returns, for each of its columns, the column of the old table that it comes from.
    """
    kept = indices_of(~split & ~prune)
    cloned = indices_of(clone & ~prune)
    parents = indices_of(split & ~prune).repeat(2)  # once for each child
    table = adam.values.detach()
    children = table[:, parents].cpu().numpy()
    if len(parents):
        _scatter_and_shrink(children, rng)
    adam.rebuild(kept, added=torch.cat([table[:, cloned], table.new_tensor(children)], 1))
    return torch.cat([kept, cloned, parents])


def indices_of(mask: Tensor) -> Tensor:
    """Where a 1-D mask is true."""
    return mask.nonzero()[:, 0]


def padded_to_multiple(indices: Tensor, multiple: int) -> Tensor:
    """The `indices` (N,), and then the first few again, so that their number is a multiple of `multiple`."""
    padded_count = math.ceil(len(indices) / multiple) * multiple
    return indices[torch.arange(padded_count, device=indices.device) % max(len(indices), 1)]


def _scatter_and_shrink(table: np.ndarray, rng: np.random.Generator) -> None:
    """In place, move each Gaussian of `table` (rows, M) to a point drawn from its own distribution, and shrink it."""
    scales = np.exp(table[LOG_SCALES].T)
    offsets_along_axes = scales * rng.normal(size=scales.shape)
    rotations = Rotation.from_quat(table[WXYZS].T, scalar_first=True)
    table[MEANS] += rotations.apply(offsets_along_axes).T
    table[LOG_SCALES] -= math.log(SPLIT_SHRINK)
