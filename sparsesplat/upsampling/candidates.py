"""Points that a network proposes, and the choice among them."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from sparsesplat.upsampling.patches import Patches
from sparsesplat.upsampling.thinning import farthest_points

CAUTION = 1.0


class Candidates(NamedTuple):
    points: np.ndarray  # (N, R, 3) float64, R for each patch
    doubts: np.ndarray  # (N, R) the network's estimate of their distance from the surface

    @classmethod
    def placed(cls, patches: Patches, frames: Tensor, local: Tensor, log_doubts: Tensor) -> "Candidates":
        """From the patches' frames and scales to the world's."""
        points = (local.detach() @ frames).numpy() * patches.scales[:, None, None]
        points += patches.points[:, None]
        return cls(points, log_doubts.detach().exp().numpy() * patches.scales[:, None])

    def thinned(self, count: int, spacings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`count` points spread in proportion to the patches' `spacings`, and the patch that each came from."""
        points, each = self.points.reshape(-1, 3), self.points.shape[1]
        chosen = np.sort(farthest_points(points, count, spacings.repeat(each), CAUTION * self.doubts.ravel()))
        return points[chosen], chosen // each


def even_spacings(patches: Patches) -> np.ndarray:
    """Constant where the density varies as little as chance or thin parts make it; beyond that, following it."""
    logs = np.log(patches.spacings)
    for _ in range(3):
        logs = logs[patches.members].mean(axis=1)
    logs -= np.median(logs)
    return np.exp(logs - logs.clip(-0.35, 0.35))
