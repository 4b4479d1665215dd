"""Sending arrays to the GPU without waiting for it. An ordinary copy first waits for all the work that is queued."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def upload(values: np.ndarray, device: torch.device) -> Tensor:
    """The array as a tensor on `device`. On the CPU the two share their memory."""
    tensor = torch.from_numpy(values)
    if device.type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


def upload_like(values: ArrayLike, like: Tensor) -> Tensor:
    """A few numbers as a tensor with the type and device of `like`."""
    return upload(np.array(values), like.device).to(like.dtype)
