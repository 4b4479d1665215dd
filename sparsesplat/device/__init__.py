"""Choosing between the CPU and CUDA.

`auto` takes the GPU only for a long job, and only if gsplat, the CUDA rasteriser, agrees with the CPU on a test scene.
"""

from contextlib import AbstractContextManager

import torch

from sparsesplat.compute import device
from sparsesplat.compute.memory import GpuMemoryError
from sparsesplat.device.agreement import check_agreement
from sparsesplat.device.extension import Extension, GpuError
from sparsesplat.device.workload import SMALL_JOB, Workload
from sparsesplat.errors import SparsesplatError
from sparsesplat.progress import log
from sparsesplat.settings import Device


def using(wanted: Device, workload: Workload = SMALL_JOB) -> AbstractContextManager[torch.device]:
    """Choose the device, and set torch up for it inside the block. For a small job, `auto` does not even ask CUDA."""
    return device.using(choose_device(wanted, workload))


def choose_device(wanted: Device, workload: Workload) -> str:
    """Either "cpu" or "cuda". If "cuda" is wanted and cannot be used, raise `SparsesplatError` with the reason."""
    if wanted == "cuda":
        _require_gpu()
        return "cuda"
    if wanted == "auto" and workload.gains_from_gpu() and torch.cuda.is_available() and _try_gpu(workload):
        return "cuda"
    return "cpu"


def _require_gpu() -> None:
    """Load and check gsplat, even if that failed in an earlier run, or raise `SparsesplatError`."""
    if not torch.cuda.is_available():
        raise SparsesplatError(
            "CUDA cannot be used: torch finds no CUDA GPU. "
            "Install torch for CUDA and the CUDA toolkit, or use --device cpu."
        )
    try:
        _load_and_check(Extension())
    except GpuError as error:
        raise SparsesplatError(f"CUDA cannot be used: {error}. Put that right, or use --device cpu.") from None


def _try_gpu(workload: Workload) -> bool:
    """Load and check gsplat if that is worth the time. Returns whether to use the GPU, and logs the reason."""
    try:
        extension = Extension()
        failure = extension.past_failure()
        if failure:
            log.warning("Using the CPU. When the GPU was last tried, %s. --device cuda tries again.", failure)
            return False
        if not workload.gains_from_gpu(extension.compile_seconds()):
            log.info("Using the CPU, as compiling gsplat would take longer than it saves. --device cuda does it once.")
            return False
        _load_and_check(extension)
    except GpuError as error:
        log.warning("Using the CPU, because %s.", error)
        return False
    except GpuMemoryError:
        log.warning("Using the CPU, because the GPU's memory is full.")
        return False
    log.info("Using the GPU, which agrees with the CPU on a test scene.")
    return True


def _load_and_check(extension: Extension) -> None:
    """Load gsplat, compiling it if need be, and check its results. Raises `GpuError` or `GpuMemoryError`."""
    extension.require_compiler()  # quick to find out and easy to put right, so its lack is not remembered
    with extension.remembering_failure():
        extension.load()
        check_agreement(torch.device("cuda"))
