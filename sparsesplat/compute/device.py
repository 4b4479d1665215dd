"""Working with torch on a device that is already chosen. `sparsesplat.device` makes the choice."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sparsesplat.compute.memory import plain_memory_errors


@contextmanager
def using(device: torch.device | str) -> Iterator[torch.device]:
    """Set torch up for our work inside the block, and yield the device.

    torch gets one thread, since its idle ones would spin on the cores that the kernels need. Its failures to allocate
    become plain memory errors.
    """
    threads_before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with plain_memory_errors():
            yield torch.device(device)
    finally:
        torch.set_num_threads(threads_before)
