"""A step of Adam (Kingma and Ba, ICLR 2015) for the Gaussians that one picture shows, inside its backward pass.

A large table does not fit in the cache, so the time goes on moving it. Updating each chunk while its gradient is still
in the cache spares writing that gradient out, and Gaussians that are out of view are never read.

A Gaussian that the picture gives no gradient keeps its values and its moments. So each one learns as much from each
photo that shows it, however many others there are.

Harmonics above degree 0 are most of a table. They have no first moment, which saves a third of their traffic.
"""

from typing import Any, NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import WIDE, Lanes, absolute, maximum, sqrt, store, vectors_of, where
from sparsesplat.geometry.gaussians import LOG_SCALE, LOGIT, SH, WXYZ

load = vectors_of(WIDE).load

COLUMN_MULTIPLE = 16  # the table must hold whole vectors, on the CPU with the widest

BETA1 = 0.9  # how much of the gradient's running mean is kept at each step
# And of its running mean square. With these two the first update is the learning rate, so no bias needs correcting.
BETA2 = 0.99
MIN_GRADIENT = 1e-16  # smaller ones are raised to this before squaring, since denormal floats are slow

MOMENTUM_ROWS = SH + 3  # the table's rows that have a first moment: those up to the base colour


class Descent(NamedTuple):
    """How to update a table (rows, N). The fields hold float32, as tensors or as arrays."""

    first_moments: Any  # (MOMENTUM_ROWS, N): the running mean of the gradient
    second_moments: Any  # (rows, N): and of its square
    rates: Any  # a NumPy array: the learning rates of the first rows, which are those that are drawn
    position_scales: Any  # (N,): multiplies the rates of each Gaussian's position
    harmonic_scales: Any  # (N,): and those of its harmonics above degree 0
    decays: Any  # (N,): what an update takes off each opacity's logit, as a fraction of that row's rate
    shrinks: Any  # (N,): and likewise off its log scales


@inline
def descend(table: np.ndarray, start: int, columns: np.ndarray, gradient: np.ndarray, descent: Descent) -> None:
    """Update the vectors that begin at `columns` in the table's chunk from `start`. `gradient` is the chunk's."""
    for row in range(len(gradient)):
        rate = descent.rates[row]
        for column in columns:
            at = start + column
            slope = load(gradient, (row, column))
            is_shown = absolute(load(gradient, (LOGIT, column))) > 0

            magnitude = maximum(absolute(slope), MIN_GRADIENT)
            mean_square = _average_in(descent.second_moments, row, at, magnitude * magnitude, BETA2, is_shown)
            if row < MOMENTUM_ROWS:
                slope = _average_in(descent.first_moments, row, at, slope, BETA1, is_shown)

            change = slope / sqrt(mean_square)
            if row >= MOMENTUM_ROWS:
                change *= load(descent.harmonic_scales, at)
            elif row < LOG_SCALE:
                change *= load(descent.position_scales, at)
            elif row < WXYZ:
                change += load(descent.shrinks, at)
            elif row == LOGIT:
                change += load(descent.decays, at)
            store(table, (row, at), load(table, (row, at)) - where(is_shown, rate * change, 0))


@inline
def _average_in(moments: np.ndarray, row: int, column: int, values: Lanes, beta: float, is_shown: Lanes) -> Lanes:
    """Add `values` to a vector of running means, and return it. Only the lanes that `is_shown` are stored."""
    old = load(moments, (row, column))
    new = old + (1 - beta) * (values - old)
    store(moments, (row, column), where(is_shown, new, old))
    return new
