"""The papers' losses, and the distance to the true surface. Lengths are in patch scales."""

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.nearby import neighbours
from sparsesplat.upsampling.patches import Patches
from sparsesplat.upsampling.train.examples import Example


def lengths(vectors: Tensor) -> Tensor:
    """With a gradient at zero."""
    return ((vectors * vectors).sum(-1) + 1e-5).sqrt()


def modified_chamfer(to_truth: Tensor, from_truth: Tensor, multiple: float = 100) -> Tensor:
    """Of squared distances each way; those above a multiple of their mean count as 0 (MPU's, and PU-EVA's CD)."""
    there, back = ((squares * (squares <= multiple * squares.mean())).mean() for squares in (to_truth, from_truth))
    return there + back


def uniformity(points: Tensor, wanted: Tensor) -> Tensor:
    """PU-EVA's (d - d0)^2 / d0 of the distance to the nearest other point, as a share of the wanted spacing d0."""
    nearest = neighbours(points.detach().numpy(), 1)[1][:, 0]
    return ((lengths((points - points[nearest]) / wanted[:, None]) - 1) ** 2).mean()


def doubt_loss(log_doubts: Tensor, errors: Tensor) -> Tensor:
    """Least where the doubt is the expected error."""
    return (log_doubts + errors.detach() * (-log_doubts).exp()).mean()


def normal_loss(estimates: list[Tensor], truth: np.ndarray) -> Tensor:
    """The mean sine of the angle, since normals have no side."""
    return lengths(torch.linalg.cross(torch.stack(estimates), torch.from_numpy(truth).float()[None])).mean()


def uncovered(example: Example, part: Patches, points: Tensor, rng: np.random.Generator) -> Tensor:
    """Squared distances to `points` from a sample of the truth that lies among the part's points."""
    centre = part.points[0]
    radius = np.linalg.norm(part.points - centre, axis=1).max()
    some = example.truth.data[rng.integers(example.truth.n, size=4 * len(example.patches))]
    some = np.vstack(
        [some[np.linalg.norm(some - centre, axis=1) < radius], example.feet(centre[None], part.scales[:1])[0]]
    )
    nearest = neighbours(points.detach().numpy(), 1, of=some)[1][:, 0]
    scales = part.scales[nearest // (len(points) // len(part))]
    return (((points[nearest] - torch.from_numpy(some)) / torch.from_numpy(scales)[:, None]) ** 2).sum(1)
