"""Reading and writing a network's weights as an .npz file, which holds one plain array for each parameter.

An array is named after the parameter's attribute path, such as `extractor.blocks.0.own.weight`. Renaming a layer's
attribute would therefore break the weights that ship with the package.
"""

from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from sparsesplat.files import replacing
from sparsesplat.formats.arrays import read_arrays

Network = TypeVar("Network", bound=nn.Module)


def shipped_weights(method: str) -> Path:
    """The package's file of trained weights for "eva" or "mpu"."""
    return Path(__file__).parent / f"{method}.npz"


def load_weights(network: Network, path: Path) -> Network:
    """Fill the network's parameters from the file, and return the same network."""
    parameters = {name: torch.from_numpy(values) for name, values in read_arrays(path).items()}
    network.load_state_dict(parameters)
    return network


def save_weights(network: nn.Module, path: Path) -> None:
    """Write the network's parameters, replacing the file only once they are all written."""
    arrays = {name: values.numpy() for name, values in network.state_dict().items()}
    with replacing(path) as draft:
        np.savez(draft, allow_pickle=False, **arrays)
