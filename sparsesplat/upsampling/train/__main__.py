"""The command that reproduces the shipped weights."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from sparsesplat.compute import threads
from sparsesplat.compute.device import using
from sparsesplat.settings import UpsampleMethod
from sparsesplat.upsampling.eva import Eva
from sparsesplat.upsampling.mpu import Mpu
from sparsesplat.upsampling.train.examples import batches
from sparsesplat.upsampling.train.loop import Objective, fit
from sparsesplat.upsampling.train.shapes import read_meshes
from sparsesplat.upsampling.train.steps import MpuLoss, eva_loss
from sparsesplat.upsampling.weights import SHIPPED, load

STEPS = {"eva": 14_000, "mpu": 5_000}
RATE = 2e-3


def train(
    method: UpsampleMethod,
    output: Annotated[Path, typer.Argument(help="The .npz file to write.")],
    meshes: Annotated[Path | None, typer.Option(help="A folder of PLY meshes to add to the generated shapes.")] = None,
    steps: int | None = None,
    seed: int = 0,
) -> None:
    """Train an upsampler on one core. MPU starts from the feature blocks of the shipped PU-EVA."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network: Eva | Mpu
    objective: Objective
    if method == "eva":
        objective = partial(eva_loss, network := Eva(), rng)
    else:
        objective = MpuLoss(network := Mpu(), rng)
        network.units[0].get_submodule("extractor").load_state_dict(
            load(Eva(), SHIPPED / "eva.npz").extractor.state_dict()
        )
    with threads.limit(1), using("cpu"):
        examples = batches(rng, read_meshes(meshes) if meshes else [], network.sizes.features.neighbours)
        fit(network, objective, examples, steps or STEPS[method], RATE, output)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    typer.run(train)
