"""Density control, as in 3D Gaussian splatting: clone, split and prune."""

import math

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import LOG_SCALES, MEANS, WXYZS
from sparsesplat.training.adam import Adam
from sparsesplat.training.checkpoint import Saved


class Pull(Saved):
    """How hard the loss has pulled each Gaussian across the screen, per unit of normalised device coordinates."""

    def __init__(self) -> None:
        self._sum = self._count = torch.zeros(())

    def add(self, camera: Camera, gradient: Tensor) -> None:
        size = torch.hypot(gradient[0] * (camera.width / 2), gradient[1] * (camera.height / 2))
        self._sum, self._count = self._sum.to(size.device) + size, self._count.to(size.device) + (size > 0)

    def take_mean(self) -> Tensor:
        """Over the steps in which each was drawn, since the last call."""
        mean = self._sum / self._count.clamp(min=1)
        self._sum = self._count = torch.zeros(())
        return mean


def refine(adam: Adam, clone: Tensor, split: Tensor, prune: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply three masks over the Gaussians. Returns the index of each new column's ancestor."""
    kept, clones, halves = ((mask & ~prune).nonzero()[:, 0] for mask in (~split, clone, split))
    halves = halves.repeat(2)
    pieces = adam.values.detach()[:, halves].cpu().numpy()
    if len(halves):
        jumps = np.exp(pieces[LOG_SCALES].T) * rng.normal(size=(len(halves), 3))
        pieces[MEANS] += Rotation.from_quat(pieces[WXYZS].T, scalar_first=True).apply(jumps).T
        pieces[LOG_SCALES] -= math.log(1.6)
    adam.rebuild(kept, torch.cat([adam.values.detach()[:, clones], adam.values.new_tensor(pieces)], 1))
    return torch.cat([kept, clones, halves])
