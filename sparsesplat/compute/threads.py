"""One ordinary thread pool for kernels that release the GIL.

Numba's own pools are avoided: OpenMP can crash beside torch, and the fallback cannot be entered twice.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")
_limit: int | None = None


@cache
def _available() -> int:
    from joblib import cpu_count  # sees containers' CPU quotas, unlike the standard library

    return cpu_count()


def count() -> int:
    return _limit or _available()


@contextmanager
def limit(threads: int | None) -> Iterator[None]:
    """Use this many threads inside the block; None is all that the process may use."""
    global _limit
    before, _limit = (_limit, cv2.getNumThreads()), threads
    cv2.setNumThreads(count())
    np.empty(31 << 20, np.uint8)  # once it has freed such a block, glibc keeps smaller ones and saves their page faults
    try:
        # Our matrix products are tiny, and idle BLAS threads spin on the cores that the kernels need.
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        _limit = before[0]
        cv2.setNumThreads(before[1])


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="sparsesplat")


def share(kernel: Callable[..., None], *args: Any) -> None:
    """Run `kernel(queue, *args)` on every thread. It loops over `tasks(queue, count)`."""
    queue = np.zeros(1, np.int64)
    helpers = [_pool(count()).submit(kernel, queue, *args) for _ in range(count() - 1)]
    kernel(queue, *args)
    for helper in helpers:
        if not helper.cancel():  # one that has not started would find no task left
            helper.result()


def each(function: Callable[[T], R], items: Iterable[T], most: int | None = None) -> Iterator[R]:
    """`map` on the pool, in order, with at most `most` items in hand so that memory stays bounded."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(_pool(count()).submit(function, item))
            if len(pending) >= (most or 2 * count()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
