"""The command that reproduces the shipped weights: `python -m sparsesplat.upsampling.train METHOD OUTPUT`."""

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
from sparsesplat.upsampling.train.examples import endless_batches
from sparsesplat.upsampling.train.loop import Objective, fit
from sparsesplat.upsampling.train.objectives import MpuObjective, eva_objective
from sparsesplat.upsampling.train.shapes import read_meshes
from sparsesplat.upsampling.weights import load_weights, shipped_weights

DEFAULT_STEPS = {"eva": 14_000, "mpu": 5_000}


def train(
    method: UpsampleMethod,
    output: Annotated[Path, typer.Argument(help="The .npz file to write.")],
    meshes: Annotated[Path | None, typer.Option(help="A folder of PLY meshes to add to the generated shapes.")] = None,
    steps: int | None = None,
    seed: int = 0,
) -> None:
    """Train an upsampler on one core. MPU starts from the feature extractor of the shipped PU-EVA."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network: Eva | Mpu
    objective: Objective
    if method == "eva":
        network = Eva()
        objective = partial(eva_objective, network, rng)
    else:
        network = Mpu()
        objective = MpuObjective(network, rng)
        trained_eva = load_weights(Eva(), shipped_weights("eva"))
        first_unit = network.units[0]  # MPU has a unit for each doubling of the points
        first_unit.get_submodule("extractor").load_state_dict(trained_eva.extractor.state_dict())

    with threads.limit(1), using("cpu"):
        given_meshes = read_meshes(meshes) if meshes else []
        batches = endless_batches(rng, given_meshes, network.sizes.features.patch_size)
        fit(network, objective, batches, steps or DEFAULT_STEPS[method], output)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    typer.run(train)
