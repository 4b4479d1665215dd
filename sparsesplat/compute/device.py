"""Choosing between the CPU and CUDA."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import log
from sparsesplat.settings import Device


@contextmanager
def using(wanted: Device) -> Iterator[torch.device]:
    """Inside the block torch has one thread, since its idle ones would spin on the cores that the kernels need."""
    device, before = choose_device(wanted), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield device
    finally:
        torch.set_num_threads(before)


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
