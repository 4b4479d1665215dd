"""Where a step's time goes, and how far it is from the processor's arithmetic limit."""

import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import blind_copy, row

from sparsesplat import api
from sparsesplat.compute import threads
from sparsesplat.compute.jit import kernel
from sparsesplat.compute.lanes import WIDE, total, vectors_of
from sparsesplat.progress import listening

# Floating-point operations, counted roughly in the source, forward and back.
FOR_A_BLOCK, FOR_A_GAUSSIAN, FOR_A_PIXEL = 16 * 80, 1000, 400
_, ramp, _ = vectors_of(WIDE)


@kernel
def _multiply_add(_: np.ndarray, count: int) -> float:
    k = ramp() / 64
    a, b, c, d, e, f, g, h, i, j = k, k + 1, k + 2, k + 3, k + 4, k + 5, k + 6, k + 7, k + 8, k + 9
    for _turn in range(count):
        a, b, c, d, e = a * k + k, b * k + k, c * k + k, d * k + k, e * k + k
        f, g, h, i, j = f * k + k, g * k + k, h * k + k, i * k + k, j * k + k
    return total(a + b + c + d + e + f + g + h + i + j)


def profile(data: Path, work: Path) -> None:
    blind_copy(data / "scenes" / "fern", 3, work / "in")
    api.run(work / "in", workspace=work / "w", steps=1)
    seconds, operations, ends, share = Counter(), [], [], threads.share

    def watched(function, *args):
        start = time.perf_counter()
        share(function, *args)
        seconds[function.__name__] += time.perf_counter() - start
        if function.__name__ == "blend":
            splats, blocks, pixels = len(args[0]), int(np.bitwise_count(args[4]).sum()), args[-1][0].size
            operations.append(FOR_A_GAUSSIAN * splats + FOR_A_BLOCK * blocks + FOR_A_PIXEL * pixels)

    with ExitStack() as stack, listening(lambda *_: ends.append(time.perf_counter())):
        for module in [module for module in sys.modules.values() if vars(module).get("share") is share]:
            stack.enter_context(patch.object(module, "share", watched))
        api.train(workspace=work / "w")
    step = (ends[-1] - ends[0]) / (len(ends) - 1)
    for name, spent in (seconds | Counter(Python=step * len(ends) - seconds.total())).most_common():
        row(name, "share", spent / (step * len(ends)))
    share(_multiply_add, 1)
    start = time.perf_counter()
    share(_multiply_add, count := 10**8)
    limit = 20 * WIDE * count * threads.count() / (time.perf_counter() - start)
    row("GFLOP a step", np.mean(operations) / 1e9, "GFLOP/s", np.mean(operations) / step / 1e9, "limit", limit / 1e9)
