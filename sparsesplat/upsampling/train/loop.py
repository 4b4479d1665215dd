"""The optimisation that both networks share."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from sparsesplat.progress import log
from sparsesplat.upsampling.train.examples import Example
from sparsesplat.upsampling.weights import save

Objective = Callable[[list[Example], float], tuple[Tensor, Tensor]]  # the share of training done; loss and error
_REPORT = 250


def fit(
    network: nn.Module, objective: Objective, batches: Iterator[list[Example]], steps: int, rate: float, path: Path
) -> None:
    """Muon for the wide layers and Adam for the rest, at a rate that falls to zero. Saves as it goes."""
    wide: list[Tensor] = []
    rest: list[Tensor] = []
    for parameter in network.parameters():
        (wide if parameter.ndim == 2 and min(parameter.shape) >= 16 else rest).append(parameter)
    optimisers = (
        torch.optim.Muon(wide, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True),
    )
    errors, start = [], time.process_time()
    for step in range(1, steps + 1):
        loss, error = objective(next(batches), (step - 1) / steps)
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5, error_if_nonfinite=True)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min(step / 100, 1 - step / (steps + 1))
            optimiser.step()
        errors.append(float(error))
        if step % _REPORT == 0 or step == steps:
            seconds, mean = time.process_time() - start, sum(errors) / len(errors)
            log.info("Step %d of %d, %.0f s: %.4f patch scales from the surface", step, steps, seconds, mean)
            errors.clear()
            save(network, path)
