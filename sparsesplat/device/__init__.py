"""Choosing between the CPU and CUDA."""

from contextlib import AbstractContextManager
from functools import cache

import torch

from sparsesplat.compute import device
from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import log
from sparsesplat.settings import Device


def using(wanted: Device) -> AbstractContextManager[torch.device]:
    """Choose the device, and set torch up for it inside the block."""
    return device.using(choose_device(wanted))


@cache
def choose_device(wanted: Device) -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    problem = _gsplat_problem() if torch.cuda.is_available() else "torch finds no CUDA GPU"
    if problem and wanted == "cuda":
        raise SparsesplatError(
            f"CUDA cannot be used: {problem}. Install torch for CUDA and the CUDA toolkit, or use --device cpu."
        )
    if problem:
        log.warning("Using the CPU, because %s. gsplat needs the CUDA toolkit (nvcc).", problem)
    return torch.device("cpu" if problem else "cuda")


def _gsplat_problem() -> str | None:
    log.info("Starting gsplat. Its first use compiles CUDA code, which takes minutes; --device cpu skips that.")
    try:
        import gsplat

        gsplat.quat_scale_to_covar_preci(torch.ones(1, 4, device="cuda"), torch.ones(1, 3, device="cuda"))
    except Exception as error:  # a missing compiler shows as any of several types
        return f"gsplat does not run here ({str(error).partition(chr(10))[0]})"
    return None
