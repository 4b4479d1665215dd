"""A step of Adam (Kingma and Ba, ICLR 2015) for the Gaussians that one picture shows, inside its backward pass.

A large table does not fit in the cache, so the time goes on moving it. Updating each chunk while its gradient is still
in the cache spares writing that gradient out, and Gaussians that are out of view are never read.

A Gaussian that the picture gives no gradient keeps its values and its moments. So each one learns as much from each
photo that shows it, however many others there are.
"""

from typing import Any, NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import WIDE, absolute, maximum, sqrt, store, vectors_of, where
from sparsesplat.geometry.gaussians import LOG_SCALE, LOGIT, SH

load = vectors_of(WIDE).load

COLUMN_MULTIPLE = 16  # the table must hold whole vectors, on the CPU with the widest

BETA1 = 0.9  # how much of the gradient's running mean is kept at each step
# And of its running mean square. With these two the first update is the learning rate, so no bias needs correcting.
BETA2 = 0.99
MIN_GRADIENT = 1e-16  # smaller ones are raised to this before squaring, since denormal floats are slow

FIRST_MOMENT, SECOND_MOMENT = range(2)  # along the first axis of the moments
FIRST_HIGHER_SH = SH + 3  # a row of the table


class Descent(NamedTuple):
    """How to update a table (rows, N). The fields hold float32, as tensors or as arrays."""

    moments: Any  # (2, rows, N): the running means of the gradient and of its square
    rates: Any  # a NumPy array: the learning rates of the first rows, which are those that are drawn
    position_scales: Any  # (N,): multiplies the rates of each Gaussian's position
    harmonic_scales: Any  # (N,): and those of its harmonics above degree 0
    decays: Any  # (N,): what an update takes off each opacity's logit, as a fraction of that row's rate


@inline
def descend(table: np.ndarray, start: int, columns: np.ndarray, gradient: np.ndarray, descent: Descent) -> None:
    """Update the vectors that begin at `columns` in the table's chunk from `start`. `gradient` is the chunk's."""
    moments = descent.moments
    for row in range(len(gradient)):
        rate = descent.rates[row]
        for column in columns:
            at = start + column
            slope = load(gradient, (row, column))
            is_shown = absolute(load(gradient, (LOGIT, column))) > 0

            first = load(moments, (FIRST_MOMENT, row, at))
            second = load(moments, (SECOND_MOMENT, row, at))
            magnitude = maximum(absolute(slope), MIN_GRADIENT)
            new_first = first + (1 - BETA1) * (slope - first)
            new_second = second + (1 - BETA2) * (magnitude * magnitude - second)
            store(moments, (FIRST_MOMENT, row, at), where(is_shown, new_first, first))
            store(moments, (SECOND_MOMENT, row, at), where(is_shown, new_second, second))

            change = new_first / sqrt(new_second)
            if row < LOG_SCALE:
                change *= load(descent.position_scales, at)
            elif row == LOGIT:
                change += load(descent.decays, at)
            elif row >= FIRST_HIGHER_SH:
                change *= load(descent.harmonic_scales, at)
            store(table, (row, at), load(table, (row, at)) - where(is_shown, rate * change, 0))
