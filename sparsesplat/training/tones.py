"""Each photo's own tone curve, which is learnt beside the scene so that the scene need not explain it as haze.

`densify` has already evened out exposure. What is left is flare, which lifts the blacks, and a camera's choice of
contrast. So in each channel a value v, from 0 to 1, becomes v + (1 - v) (lift + bend v). White stays white, since how
bright a clipped pixel was is unknown. The photos' curves average to no change, which fixes the scene's own tone.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from sparsesplat.training.cells import cell_means, sampled
from sparsesplat.training.checkpoint import Checkpointed
from sparsesplat.training.loss import as_floats

RATE = 0.3  # the part of a fitted change that is taken
ERROR_SCALE = 0.03  # cells with much larger errors than this count little, since tone is seldom their cause
RIDGE = 1e-3  # holds back a change that the photo's range of values hardly measures


class Tones(Checkpointed):
    """The curve of each photo."""

    def __init__(self, photos: int, device: torch.device) -> None:
        self._curves = torch.zeros((photos, 3, 2), device=device)  # each channel's lift and bend

    def corrected(self, number: int, photo: Tensor) -> Tensor:
        """The photo (3 or 4, height, width) with this number in the scene's tone, as floats. Alpha does not change."""
        curves = pad(self._curves[number].T, (0, len(photo) - 3))
        lift, bend = curves[..., None, None]
        values = as_floats(photo)
        return torch.addcmul(values, 1 - values, torch.addcmul(lift, bend, values))

    def review(self, number: int, render: Tensor, corrected_photo: Tensor) -> None:
        """Bring the photo's curve nearer to the render, by weighted least squares."""
        values = cell_means(sampled(corrected_photo)).flatten(1)  # (3, cells)
        errors = cell_means(sampled(render)).flatten(1) - values
        basis = torch.stack([1 - values, (1 - values) * values], 1)  # (3, 2, cells)
        weights = 1 / (1 + (errors / ERROR_SCALE).square())
        weighted = basis * (weights / weights.sum(1, keepdim=True))[:, None]
        normal_matrices = weighted @ basis.mT + RIDGE * torch.eye(2, device=values.device)
        changes = torch.linalg.solve(normal_matrices, weighted @ errors[..., None])
        self._curves[number] += RATE * changes[..., 0]
        self._curves -= self._curves.mean(0)
