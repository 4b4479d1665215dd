"""Adam (Kingma and Ba, ICLR 2015) for a 2-D tensor, with a learning rate for each row. One fused pass on the CPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sparsesplat.compute.jit import kernel, tasks
from sparsesplat.compute.threads import run_on_threads
from sparsesplat.compute.transfer import upload_like
from sparsesplat.training.checkpoint import Checkpointed

BETA1 = 0.9  # how much of the gradient's running mean is kept at each step
BETA2 = 0.999  # and of its running mean square
EPSILON = 1e-15  # as in 3D Gaussian splatting, whose gradients are tiny
COLUMNS_PER_TASK = 16384

# The moments of a Gaussian that no photo sees decay for ever, and denormal floats are many times slower. So the
# kernel flushes a smaller mean to zero, and raises a smaller gradient before squaring it.
MIN_MEAN = 1e-25
MIN_GRADIENT = 1e-16

MEAN, MEAN_SQUARE = range(2)  # along the first axis of the moments


class Adam(Checkpointed):
    """Owns and optimises one float32 tensor, `values` (rows, columns). A backward pass leaves the gradient on it."""

    def __init__(self, values: Tensor) -> None:
        self.values = values.detach().contiguous().requires_grad_()
        self.moments = values.new_zeros((2, *values.shape))
        self.steps = 0

    def step(self, rates: np.ndarray) -> None:
        """Update `values` by their gradient, and clear it. Without one, nothing happens. `rates` is (rows,)."""
        gradient = self.values.grad
        if gradient is None:
            return
        self.values.grad = None
        self.steps += 1
        bias_correction = (1 - BETA2**self.steps) ** 0.5 / (1 - BETA1**self.steps)
        rates = (rates * bias_correction).astype(np.float32)
        update = _with_torch if self.values.is_cuda else _with_kernel
        update(self.values.detach(), gradient.contiguous(), self.moments, rates)

    def rebuild(self, kept: Tensor, added: Tensor) -> None:
        """Keep the columns with the indices `kept`, and their moments; append `added` (rows, M), with zero moments.

        An index may be repeated, which copies that column.
        """
        rows, added_columns = added.shape
        kept_values = self.values.detach().index_select(1, kept)
        self.values = torch.cat([kept_values, added], 1).requires_grad_()
        kept_moments = self.moments.gather(2, kept.expand(2, rows, -1))  # (2, rows, kept columns)
        self.moments = pad(kept_moments, (0, added_columns))


def _with_torch(values: Tensor, gradient: Tensor, moments: Tensor, rates: np.ndarray) -> None:
    """Update `values` and `moments` in place, on any device. `rates` include the bias correction."""
    mean = moments[MEAN].lerp_(gradient, 1 - BETA1)
    mean_square = moments[MEAN_SQUARE].lerp_(gradient**2, 1 - BETA2)
    change = mean / (mean_square.sqrt() + EPSILON)
    values -= upload_like(rates, values)[:, None] * change


def _with_kernel(values: Tensor, gradient: Tensor, moments: Tensor, rates: np.ndarray) -> None:
    """The same as `_with_torch`, for tensors on the CPU."""
    run_on_threads(_update, values.numpy(), gradient.numpy(), moments.numpy(), rates)


@kernel
def _update(
    queue: np.ndarray, values: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rates: np.ndarray
) -> None:
    """A task is one span of columns in one row. Constants are cast, or Numba would do the arithmetic in float64."""
    spans_per_row = (values.shape[1] + COLUMNS_PER_TASK - 1) // COLUMNS_PER_TASK
    for task in tasks(queue, len(values) * spans_per_row):
        row, span = divmod(task, spans_per_row)
        columns = slice(span * COLUMNS_PER_TASK, (span + 1) * COLUMNS_PER_TASK)
        rate = rates[row]
        span_values = values[row][columns]
        span_gradient = gradient[row][columns]
        means = moments[MEAN, row][columns]
        mean_squares = moments[MEAN_SQUARE, row][columns]
        for i in range(len(span_values)):
            mean = means[i] + np.float32(1 - BETA1) * (span_gradient[i] - means[i])
            means[i] = mean if abs(mean) > np.float32(MIN_MEAN) else np.float32(0)
            magnitude = max(abs(span_gradient[i]), np.float32(MIN_GRADIENT))
            mean_squares[i] += np.float32(1 - BETA2) * (magnitude * magnitude - mean_squares[i])
            span_values[i] -= rate * means[i] / (np.sqrt(mean_squares[i]) + np.float32(EPSILON))
