"""A B-spline in time that learns from the gradient to its value at one time after another."""

import numpy as np
import torch
from torch import Tensor

from sparsesplat.scene_models.deformable.spline_motion import spline_at, spline_basis
from sparsesplat.training.checkpoint import Checkpointed

MIN_AVERAGING_WEIGHT = 0.02  # of a step's gradient in the running mean square, which so spans about 50 steps
# Hidden tissue feels only the regularisers, whose faint gradients must not be scaled up to full steps. So this many
# times the average over the last two axes is added to each mean square.
DAMPING = 2
EPSILON = 1e-30


class LearntSpline(Checkpointed):
    """It learns by RMSprop, since Adam's momentum would carry one frame's gradient over to the next, unrelated one."""

    def __init__(self, knots: np.ndarray, coefficients: Tensor) -> None:
        """`coefficients` are (count, ...), and a value has at least two axes. The number of knots sets the degree."""
        self.knots = knots
        self.coefficients = coefficients
        self._mean_square = torch.zeros_like(coefficients[0])  # of the gradient; one serves all times
        self._steps = 0

    def at(self, time: float) -> Tensor:
        """The value (...) at a time. No gradient flows back to the coefficients."""
        return spline_at(self.knots, self.coefficients, time)

    def step(self, time: float, gradient: Tensor, rates: Tensor | float) -> None:
        """Descend `gradient`, which is to the value at `time`, and is overwritten. `rates` must broadcast to it."""
        self._steps += 1
        self._mean_square.lerp_(gradient.square(), max(1 / self._steps, MIN_AVERAGING_WEIGHT))
        damping = DAMPING * self._mean_square.mean((-2, -1), keepdim=True) + EPSILON
        change = gradient.div_(self._mean_square.add(damping).sqrt_()).mul_(rates)
        active, weights = spline_basis(self.knots, len(self.coefficients), time)
        for coefficient, weight in zip(self.coefficients[active], weights, strict=True):
            coefficient.sub_(change, alpha=weight)
