"""Adam for tables, with a rate for each row. One fused pass on the CPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sparsesplat.compute.jit import kernel, tasks
from sparsesplat.compute.threads import share
from sparsesplat.compute.transfer import upload_like
from sparsesplat.training.checkpoint import Saved

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-15
SPAN = 16384  # columns to a task


class Adam(Saved):
    """Optimises one (rows, columns) tensor."""

    def __init__(self, values: Tensor) -> None:
        self.values = values.detach().contiguous().requires_grad_()
        self.moments = values.new_zeros((2, *values.shape))
        self.steps = 0

    def step(self, rates: np.ndarray, reach: Tensor | None = None, reach_rows: int = 0) -> None:
        """`rates` has one entry for each row. In the first `reach_rows` rows, `reach` scales it for each column."""
        gradient, self.values.grad = self.values.grad, None
        if gradient is None:
            return
        self.steps += 1
        rates = (rates * ((1 - BETA2**self.steps) ** 0.5 / (1 - BETA1**self.steps))).astype(np.float32)
        reach = self.values.new_ones(self.values.shape[1]) if reach is None else reach
        update = _with_torch if self.values.is_cuda else _with_kernel
        update(self.values.detach(), gradient.contiguous(), self.moments, rates, reach, reach_rows)

    def rebuild(self, kept: Tensor, added: Tensor) -> None:
        """Keep some columns with their history, and append new ones."""
        self.values = torch.cat([self.values.detach().index_select(1, kept), added], 1).requires_grad_()
        self.moments = pad(self.moments.gather(2, kept.expand(2, len(added), -1)), (0, added.shape[1]))


def _with_torch(values: Tensor, gradient: Tensor, moments: Tensor, rates: np.ndarray, reach: Tensor, rows: int) -> None:
    change = moments[0].lerp_(gradient, 1 - BETA1) / (moments[1].lerp_(gradient**2, 1 - BETA2).sqrt() + EPSILON)
    change[:rows] *= reach
    values -= upload_like(rates, values)[:, None] * change


def _with_kernel(
    values: Tensor, gradient: Tensor, moments: Tensor, rates: np.ndarray, reach: Tensor, rows: int
) -> None:
    share(_update, values.numpy(), gradient.numpy(), moments.numpy(), rates, reach.numpy(), rows)


@kernel
def _update(
    queue: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
    moments: np.ndarray,
    rates: np.ndarray,
    reach: np.ndarray,
    reach_rows: int,
) -> None:
    f, spans = np.float32, -(-values.shape[1] // SPAN)
    for task in tasks(queue, len(values) * spans):
        row, span = divmod(task, spans)
        part, rate = slice(span * SPAN, (span + 1) * SPAN), rates[row]
        x, g, r = values[row][part], gradient[row][part], reach[part]
        m, v = moments[0, row][part], moments[1, row][part]
        for i in range(len(x)):
            # Moments of unseen Gaussians decay for ever, and denormal floats are many times slower: floor them.
            mean = m[i] + f(1 - BETA1) * (g[i] - m[i])
            m[i] = mean if abs(mean) > f(1e-25) else f(0)
            slope = max(abs(g[i]), f(1e-16))
            v[i] += f(1 - BETA2) * (slope * slope - v[i])
            x[i] -= (rate * r[i] if row < reach_rows else rate) * m[i] / (np.sqrt(v[i]) + f(EPSILON))
