"""One way to report a lack of memory, whichever library meets it. This module imports none of them."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsesplat.errors import SparsesplatError

# torch raises RuntimeError and OpenCV its own error for every kind of fault, so only their words tell.
_HOST_MESSAGES = ("DefaultCPUAllocator", "std::bad_alloc", "bad allocation", "Insufficient memory")
_GPU_MESSAGES = ("CUDA out of memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED")


class GpuMemoryError(SparsesplatError):
    """The GPU's memory is full."""


@contextmanager
def plain_memory_errors() -> Iterator[None]:
    """Turn torch's and OpenCV's failures to allocate into `MemoryError` or `GpuMemoryError`."""
    try:
        yield
    except SparsesplatError:
        raise
    except Exception as error:
        if any(message in str(error) for message in _GPU_MESSAGES):
            raise GpuMemoryError(
                "The GPU ran out of memory. Close other programs that use it, "
                "or use --device cpu, a larger --downscale or --preset fast."
            ) from error
        if any(message in str(error) for message in _HOST_MESSAGES):
            raise MemoryError(str(error)) from error
        raise
