"""Adam for the Gaussians that each picture shows. `raster/descent.py` has the rule, and the CPU's fast way to it."""

import torch
from torch import Tensor

from sparsesplat.compute.transfer import upload_like
from sparsesplat.geometry.gaussians import HIGHER_SH, LOG_SCALES, LOGIT, MEANS
from sparsesplat.raster.descent import BETA1, BETA2, MIN_GRADIENT, MOMENTUM_ROWS, Descent
from sparsesplat.training.checkpoint import Checkpointed


class SparseAdam(Checkpointed):
    """Owns a table of Gaussians, `values` (rows, N), and its moments."""

    def __init__(self, values: Tensor) -> None:
        self.values = values.detach().clone().requires_grad_()  # torch's own memory starts on a cache line
        self.first_moments = torch.zeros_like(values.detach()[:MOMENTUM_ROWS])
        self.second_moments = torch.zeros_like(values.detach())

    def apply_gradient(self, descent: Descent) -> None:
        """Take the step that `descent` describes, if the backward pass has not, and so left a gradient."""
        if self.values.grad is None:
            return
        rows = len(descent.rates)
        gradient = self.values.grad[:rows]
        self.values.grad = None
        is_shown = gradient[LOGIT] != 0
        squares = gradient.square().clamp_(min=MIN_GRADIENT**2)
        mean_squares = self.second_moments[:rows].lerp_(squares, (1 - BETA2) * is_shown)
        gradient[:MOMENTUM_ROWS] = self.first_moments.lerp_(gradient[:MOMENTUM_ROWS], (1 - BETA1) * is_shown)

        change = gradient / mean_squares.sqrt()
        change[MEANS] *= descent.position_scales
        change[LOG_SCALES] += descent.shrinks
        change[LOGIT] += descent.decays
        change[HIGHER_SH] *= descent.harmonic_scales
        change *= upload_like(descent.rates, change)[:, None]
        self.values.detach()[:rows] -= torch.where(is_shown, change, 0)

    def strains(self) -> Tensor:
        """(N,): how hard the photos pull at each Gaussian, which is large where more are needed.

        It is the loss's recent root mean square change for a move by the Gaussian's own length.
        """
        lengths = self.values.detach()[LOG_SCALES].amax(0).exp()
        return self.second_moments[MEANS].sum(0).sqrt() * lengths

    def select(self, indices: Tensor) -> None:
        """Keep the Gaussians with these indices, which may repeat, and their moments."""
        self.values = self.values.detach().index_select(1, indices).requires_grad_()
        self.first_moments = self.first_moments.index_select(1, indices)
        self.second_moments = self.second_moments.index_select(1, indices)
