"""Decorators that compile with Numba, and cache the result outside the installation."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.extending import intrinsic
from platformdirs import user_cache_path

from sparsesplat.progress import log

# No other fast-math flags: the kernels rely on NaN comparing false, and exp2 on the order of additions.
_OPTIONS = {"fastmath": {"contract", "nsz", "arcp"}, "error_model": "numpy", "nogil": True}
_SHARED = (
    "compute/jit.py",
    "compute/lanes.py",
    "geometry/gaussians.py",
    "raster/algebra.py",
    "raster/blocks.py",
    "raster/layout.py",
)


@cache
def _cache_folder() -> str | None:
    # Numba notices edits to a kernel's own file only, so shared helpers name the folder.
    package = Path(__file__).parent.parent
    shared = hashlib.sha256(b"".join((package / name).read_bytes() for name in _SHARED))
    folder = Path(numba.config.CACHE_DIR or user_cache_path("sparsesplat")) / shared.hexdigest()[:12]
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return str(folder) if os.access(folder, os.W_OK) else None


def kernel(function: Callable[..., Any]) -> Any:
    """A function called from Python. Its helpers and constants must be in its own file or in `_SHARED`."""
    folder, before = _cache_folder(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder or before
    try:
        return numba.njit(cache=folder is not None, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = before


def inline(function: Callable[..., Any]) -> Any:
    """A helper of kernels. It cannot allocate, and in return does no reference counting in the inner loops."""
    return numba.njit(forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(
        function
    )


@intrinsic
def _claim(_: Any, queue: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = context.make_array(queue)(context, builder, args[0]).data
        return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")

    return numba.int64(queue), emit


@inline
def tasks(queue: np.ndarray, count: int) -> Iterator[int]:
    """This thread's share of `range(count)`, taken one number at a time from a counter that the threads share."""
    task = _claim(queue)
    while task < count:
        yield task
        task = _claim(queue)


class _Announcer(event.Listener):
    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("sparsesplat."):
            self.said = True
            kept = "This happens once." if _cache_folder() else "Set NUMBA_CACHE_DIR to a writable folder to keep them."
            log.info("Compiling kernels for this CPU. %s", kept)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
