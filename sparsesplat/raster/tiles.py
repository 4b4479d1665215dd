"""Sorting splats into the screen's tiles. A pair is one splat in one tile.

Pairs are stored tile by tile and, within a tile, chunk by chunk: cell `tile * chunks + chunk` starts at `starts[cell]`.
"""

from typing import Any

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.threads import share
from sparsesplat.raster.layout import BOTTOM, CHUNK, LEFT, RIGHT, TILE, TOP


def pair_up(boxes: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """`starts`, and the splat of each pair. `boxes` is (chunks, 4, CHUNK)."""
    rows, columns = -(-height // TILE), -(-width // TILE)
    counts = np.zeros((len(boxes), rows + 1, columns + 1), np.int32)
    share(_count, boxes, counts)
    starts = np.zeros(len(boxes) * rows * columns + 1, np.int64)
    np.cumsum(counts[:, :-1, :-1].transpose(1, 2, 0), out=starts[1:])
    share(_fill, boxes, starts, columns, owners := np.empty(starts[-1], np.uint32))
    return starts, owners


@inline
def touched(boxes: np.ndarray, i: int) -> Any:
    """The ranges of tile rows and columns under a splat's box."""
    left, right, top, bottom = int(boxes[LEFT, i]), int(boxes[RIGHT, i]), int(boxes[TOP, i]), int(boxes[BOTTOM, i])
    u = np.uint64
    return u(top // TILE), u((bottom - 1) // TILE + 1), u(left // TILE), u((right - 1) // TILE + 1)


@inline
def find_drawn(boxes: np.ndarray, drawn: np.ndarray) -> int:
    """List the splats that are drawn, without a branch: under dropout it would be unpredictable."""
    found = np.uint64(0)
    for i in range(CHUNK):
        drawn[found] = i
        found += np.uint64(boxes[RIGHT, i] > 0)
    return found


@kernel
def _count(queue: np.ndarray, boxes: np.ndarray, counts: np.ndarray) -> None:
    """Each box marks its corners, and running sums then fill it in."""
    drawn = np.empty(CHUNK, np.uint16)
    for chunk in tasks(queue, len(boxes)):
        own, tally = boxes[chunk], counts[chunk]
        for n in range(find_drawn(own, drawn)):
            top, bottom, left, right = touched(own, drawn[n])
            tally[top, left] += 1
            tally[top, right] -= 1
            tally[bottom, left] -= 1
            tally[bottom, right] += 1
        for row in range(len(tally)):
            running = 0
            for column in range(tally.shape[1]):
                running += tally[row, column]
                tally[row, column] = running + (tally[row - 1, column] if row else 0)


@kernel
def _fill(queue: np.ndarray, boxes: np.ndarray, starts: np.ndarray, columns: int, owners: np.ndarray) -> None:
    drawn, one, pitch = np.empty(CHUNK, np.uint16), np.uint64(1), np.uint64(columns)
    for chunk in tasks(queue, len(boxes)):
        own, cursors = boxes[chunk], starts[chunk : -1 : len(boxes)].astype(np.uint64)
        for n in range(find_drawn(own, drawn)):
            row, bottom, left, right = touched(own, drawn[n])
            column = left
            while row < bottom:  # one loop and not two, since each one's end is a surprise to the processor
                tile = row * pitch + column
                owners[cursors[tile]] = chunk * CHUNK + drawn[n]
                cursors[tile] += one
                wraps = np.uint64(column + one == right)
                row, column = row + wraps, column + one - wraps * (right - left)
