"""The trained networks that ship with the package, as plain arrays."""

from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from sparsesplat.files import replacing
from sparsesplat.formats.arrays import read_arrays

Network = TypeVar("Network", bound=nn.Module)
SHIPPED = Path(__file__).parent


def load(network: Network, path: Path) -> Network:
    network.load_state_dict({name: torch.from_numpy(values) for name, values in read_arrays(path).items()})
    return network


def save(network: nn.Module, path: Path) -> None:
    with replacing(path) as draft:
        np.savez(draft, allow_pickle=False, **{name: values.numpy() for name, values in network.state_dict().items()})
