"""One ordinary thread pool, for kernels and library calls that release the GIL.

Numba's own pools are avoided: OpenMP can crash beside torch, and its fallback, "workqueue", cannot be used from
two threads at once.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

PENDING_PER_THREAD = 2  # items submitted ahead, so that no thread waits for its next one
LARGE_BLOCK_BYTES = 31 * 2**20  # just under 32 MiB, the limit to which glibc raises its mmap threshold

_thread_limit: int | None = None


@cache
def _available_cpus() -> int:
    from joblib import cpu_count  # sees containers' CPU quotas, unlike the standard library

    return cpu_count()


def count() -> int:
    """The number of threads to work on: the current `limit`, or else one for each CPU that the process may use."""
    return _thread_limit or _available_cpus()


@contextmanager
def limit(threads: int | None) -> Iterator[None]:
    """Use this many threads inside the block, in our pool and in OpenCV's. None means all that the process may use."""
    global _thread_limit
    previous_limit = _thread_limit
    previous_opencv_threads = cv2.getNumThreads()
    _thread_limit = threads
    cv2.setNumThreads(count())
    _make_allocator_reuse_memory()
    try:
        # Our matrix products are tiny, and idle BLAS threads spin on the cores that the kernels need.
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        _thread_limit = previous_limit
        cv2.setNumThreads(previous_opencv_threads)


def _make_allocator_reuse_memory() -> None:
    """Allocate a large block and free it at once.

    glibc then keeps smaller blocks for reuse, where it would have returned them to the system. That saves the page
    faults of every temporary array.
    """
    np.empty(LARGE_BLOCK_BYTES, np.uint8)


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="sparsesplat")


def run_on_threads(kernel: Callable[..., None], *args: object) -> None:
    """Run `kernel(queue, *args)` on every thread, this one included, and wait until all are done.

    The kernel must loop over `jit.tasks(queue, task_count)`, which gives each task to exactly one thread.
    """
    queue = np.zeros(1, np.int64)  # the number of the next task, which the threads share
    futures = [_pool(count()).submit(kernel, queue, *args) for _ in range(count() - 1)]
    kernel(queue, *args)
    for future in futures:
        if not future.cancel():  # one that has not started would find no task left
            future.result()


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], max_pending: int | None = None
) -> Iterator[Result]:
    """Like `map`, but on the pool. Results come in order, and nothing runs until the first is asked for.

    `max_pending` limits how many items are submitted but not yet yielded, so that memory stays bounded.
    """
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_pool(count()).submit(function, item))
            if len(pending) >= (max_pending or PENDING_PER_THREAD * count()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
