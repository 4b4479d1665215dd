"""The training loop of both upsampling networks."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from sparsesplat.progress import log
from sparsesplat.upsampling.train.examples import Example
from sparsesplat.upsampling.weights import save_weights

# From a batch and the fraction of training that is done, an objective gives the loss to minimise and, for the log, the
# new points' mean distance from the true surface. That is in patch scales: the mean distance from an input point to
# the points of its patch, which are its nearest neighbours.
Objective = Callable[[list[Example], float], tuple[Tensor, Tensor]]

_LEARNING_RATE = 2e-3  # scaled by a linear warm-up, and then by a linear decay to zero
_WARM_UP_STEPS = 100
_MAX_GRADIENT_NORM = 0.5
_MUON_MIN_WIDTH = 16  # a weight matrix needs this many rows and columns to be trained by Muon
_MUON_WEIGHT_DECAY = 0.03
_ADAM_BETAS = (0.9, 0.99)
_STEPS_PER_REPORT = 250


def fit(network: nn.Module, objective: Objective, batches: Iterator[list[Example]], steps: int, path: Path) -> None:
    """Train on `steps` batches. At intervals and at the end, log progress and save the weights to `path`."""
    optimisers = _make_optimisers(network)
    surface_distances = []
    start = time.process_time()
    for step in range(1, steps + 1):
        fraction_done = (step - 1) / steps
        loss, surface_distance = objective(next(batches), fraction_done)
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM, error_if_nonfinite=True)

        warm_up = step / _WARM_UP_STEPS
        decay = 1 - step / (steps + 1)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(warm_up, decay)
            optimiser.step()

        surface_distances.append(float(surface_distance))
        if step % _STEPS_PER_REPORT == 0 or step == steps:
            seconds = time.process_time() - start
            mean_distance = sum(surface_distances) / len(surface_distances)
            log.info("Step %d of %d, %.0f s: %.4f patch scales from the surface", step, steps, seconds, mean_distance)
            surface_distances.clear()
            save_weights(network, path)


def _make_optimisers(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon (momentum with orthogonalised updates) for the wide weight matrices, and Adam for the rest."""
    wide_matrices: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in network.parameters():
        if parameter.ndim == 2 and min(parameter.shape) >= _MUON_MIN_WIDTH:
            wide_matrices.append(parameter)
        else:
            others.append(parameter)
    # Muon's updates are scaled to the size of Adam's, so that both can use the same learning rate.
    muon = torch.optim.Muon(wide_matrices, weight_decay=_MUON_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")
    adam = torch.optim.Adam(others, betas=_ADAM_BETAS, fused=True)
    return [muon, adam]
