"""Decorators that compile functions with Numba, and cache the machine code outside the installation.

A `@kernel` is called from Python, and calls `@inline` helpers. Kernels release the GIL, so `compute/threads.py` can run
one on several threads at once. They divide the work between them by looping over `tasks`.

Kernels often index arrays with `np.uint64`. Numba then leaves out its test for a negative index.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic
from platformdirs import user_cache_path

from sparsesplat.progress import log

_NUMBA_OPTIONS = {
    # Allow fused multiply-adds, ignore the sign of zero, and allow reciprocals in place of divisions. No other
    # fast-math flag is safe: the kernels rely on NaN comparing false, and their `exp2` on its additions' order.
    "fastmath": {"contract", "nsz", "arcp"},
    "error_model": "numpy",  # dividing by zero gives infinity, and raises nothing
    "nogil": True,
}
# The files with helpers, constants or types that kernels in other files use.
_SHARED = (
    "compute/bilinear.py",
    "compute/jit.py",
    "compute/lanes.py",
    "compute/shuffles.py",
    "compute/vector_type.py",
    "geometry/gaussians.py",
    "raster/algebra.py",
    "raster/blocks.py",
    "raster/chunks.py",
    "raster/compositing.py",
    "raster/descent.py",
    "raster/ewa.py",
    "raster/harmonics.py",
    "raster/layout.py",
)


@cache
def _cache_folder() -> str | None:
    """The folder for compiled kernels, or None if it cannot be written.

    Numba recompiles a kernel only when the kernel's own file changes. The folder is therefore named after a digest of
    the `_SHARED` files, so that an edit to any of them starts an empty cache.
    """
    package = Path(__file__).parent.parent
    shared_source = b"".join((package / name).read_bytes() for name in _SHARED)
    digest = hashlib.sha256(shared_source).hexdigest()[:12]
    folder = Path(numba.config.CACHE_DIR or user_cache_path("sparsesplat")) / digest
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return str(folder) if os.access(folder, os.W_OK) else None


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. Its helpers and constants must be in its own file or in `_SHARED`.

    A named tuple that it takes as an argument should be defined in `_SHARED`. Numba unpickles the cached argument types
    before it checks whether the cache is stale, and fails if the class has since been renamed.
    """
    folder = _cache_folder()
    # Numba has one cache setting for the whole process, which it reads as it decorates.
    previous_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder or previous_folder
    try:
        return numba.njit(function, cache=folder is not None, **_NUMBA_OPTIONS)
    finally:
        numba.config.CACHE_DIR = previous_folder


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that only kernels call. LLVM copies it into each caller, so the call costs nothing.

    It runs without Numba's runtime, which keeps reference counting out of the inner loops. In return it can neither
    allocate nor return an array.
    """
    return numba.njit(
        function, forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_NUMBA_OPTIONS
    )


@intrinsic
def _claim_next_task(_: Context, queue_type: numba.types.Array) -> tuple[Signature, Callable[..., ir.Value]]:
    """`_claim_next_task(queue)` adds 1 to `queue[0]` atomically, and returns the value that it had before.

    Numba has no atomics on the CPU, so this emits the LLVM instruction. `compute/vector_type.py` explains how.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
        (queue,) = args
        counter = context.make_array(queue_type)(context, builder, queue).data
        one = ir.IntType(64)(1)
        return builder.atomic_rmw("add", counter, one, ordering="monotonic")  # LLVM's name for relaxed ordering

    return numba.int64(queue_type), emit


@inline
def tasks(queue: np.ndarray, count: int) -> Iterator[int]:
    """Yield the numbers of `range(count)` that this thread is first to claim.

    `queue` (1,) int64 is a counter that starts at 0 and is common to all threads, so each number goes to exactly one.
    """
    task = _claim_next_task(queue)
    while task < count:
        yield task
        task = _claim_next_task(queue)


class _CompileNotice(event.Listener):
    """Tells the user, once, why the first run pauses."""

    was_shown = False

    def on_start(self, compilation: event.Event) -> None:
        module = compilation.data["dispatcher"].py_func.__module__
        if self.was_shown or not module.startswith("sparsesplat."):
            return
        self.was_shown = True
        advice = "This happens once." if _cache_folder() else "Set NUMBA_CACHE_DIR to a writable folder to keep them."
        log.info("Compiling kernels for this CPU. %s", advice)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
