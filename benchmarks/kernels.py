"""Where a training step's time goes, and how far the step is from the processor's arithmetic limit."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import blind_copy, row

from sparsesplat import api
from sparsesplat.compute import threads
from sparsesplat.compute.jit import kernel
from sparsesplat.compute.lanes import WIDE, sum_lanes, vectors_of
from sparsesplat.progress import listening
from sparsesplat.raster.blend import blend
from sparsesplat.raster.blocks import BLOCK_PIXELS
from sparsesplat.raster.layout import TileLists

# Floating-point operations, counted roughly in the source, for the forward and backward passes together.
FLOPS_PER_BLOCK = 80 * BLOCK_PIXELS  # for one splat in one block
FLOPS_PER_GAUSSIAN = 1000
FLOPS_PER_PIXEL = 400

PEAK_ITERATIONS = 10**8
PEAK_FLOPS_PER_ITERATION = 10 * 2 * WIDE  # ten vectors, each multiplied and added

lane_indices = vectors_of(WIDE).lane_indices


def profile(data: Path, work: Path) -> None:
    """Train on three photos of fern. Print each kernel's fraction of the time, and the rate of arithmetic."""
    blind_copy(data / "scenes" / "fern", 3, work / "in")
    api.run(work / "in", workspace=work / "w", steps=1)  # runs the earlier stages, and compiles the kernels

    seconds = Counter()
    step_flops = []
    step_ends = []

    def record(function, args, elapsed):
        seconds[function.__name__] += elapsed
        if function is blend:
            tile_lists, *_, picture = args
            step_flops.append(_count_flops(tile_lists, picture))

    with _timing_kernels(record), listening(lambda *_: step_ends.append(time.perf_counter())):
        api.train(workspace=work / "w")

    step_seconds = (step_ends[-1] - step_ends[0]) / (len(step_ends) - 1)
    training_seconds = step_seconds * len(step_ends)
    seconds["Python"] = training_seconds - seconds.total()
    for name, spent in seconds.most_common():
        row(name, "fraction", spent / training_seconds)
    gigaflops = np.mean(step_flops) / 1e9
    row("GFLOP a step", gigaflops, "GFLOP/s", gigaflops / step_seconds, "limit", _peak_flops_per_second() / 1e9)


@contextmanager
def _timing_kernels(record: Callable[..., None]) -> Iterator[None]:
    """Inside the block, call `record(kernel, args, seconds)` after each kernel that runs on the thread pool."""
    original = threads.run_on_threads
    name = original.__name__

    def timed(function, *args):
        start = time.perf_counter()
        original(function, *args)
        record(function, args, time.perf_counter() - start)

    importers = [module for module in sys.modules.values() if vars(module).get(name) is original]
    with ExitStack() as patches:
        for module in importers:
            patches.enter_context(patch.object(module, name, timed))
        yield


def _count_flops(tile_lists: TileLists, picture: np.ndarray) -> int:
    """The arithmetic of the training step that drew this picture."""
    blocks = int(np.bitwise_count(tile_lists.drawn_blocks).sum())
    _, height, width = picture.shape
    return FLOPS_PER_GAUSSIAN * len(tile_lists.splats) + FLOPS_PER_BLOCK * blocks + FLOPS_PER_PIXEL * height * width


def _peak_flops_per_second() -> float:
    """The rate of a loop of nothing but multiply-adds, on all threads."""
    threads.run_on_threads(_multiply_add, 1)  # compiles it
    start = time.perf_counter()
    threads.run_on_threads(_multiply_add, PEAK_ITERATIONS)
    return PEAK_FLOPS_PER_ITERATION * PEAK_ITERATIONS * threads.count() / (time.perf_counter() - start)


@kernel
def _multiply_add(_queue: np.ndarray, iterations: int) -> float:
    """Ten independent chains of multiply-adds in registers: enough that none waits for its previous result."""
    k = lane_indices() / 64  # under 1, so the chains converge
    a, b, c, d, e, f, g, h, i, j = k, k + 1, k + 2, k + 3, k + 4, k + 5, k + 6, k + 7, k + 8, k + 9
    for _ in range(iterations):
        a, b, c, d, e = a * k + k, b * k + k, c * k + k, d * k + k, e * k + k
        f, g, h, i, j = f * k + k, g * k + k, h * k + k, i * k + k, j * k + k
    return sum_lanes(a + b + c + d + e + f + g + h + i + j)
