"""Sorting splats into the screen's tiles. A pair is one splat in one tile.

Pairs are stored tile by tile and, within a tile, chunk by chunk: cell `tile * chunks + chunk` starts at `starts[cell]`.
"""

from typing import Any, NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.threads import share
from sparsesplat.raster.layout import BOTTOM, CHUNK, LEFT, RIGHT, TOP, chunk_count


class Pairs(NamedTuple):
    owners: np.ndarray  # each pair's splat
    tiles: np.ndarray  # each tile's first pair, and then the number of pairs
    starts: np.ndarray


def pair_up(boxes: np.ndarray, width: int, height: int, side: int) -> Pairs:
    """For `boxes` (4, N), and tiles whose `side` is a power of two. Within a tile the splats keep their order."""
    rows, columns, chunks = -(-height // side), -(-width // side), chunk_count(boxes.shape[1])
    counts, shift = np.zeros((chunks, rows + 1, columns + 1), np.int32), side.bit_length() - 1
    share(_count, boxes, shift, counts)
    starts = np.zeros(chunks * rows * columns + 1, np.int64)
    np.cumsum(counts[:, :-1, :-1].transpose(1, 2, 0), out=starts[1:])
    share(_fill, boxes, shift, starts, chunks, columns, owners := np.empty(starts[-1], np.uint32))
    return Pairs(owners, starts[::chunks].copy(), starts)


@inline
def touched(boxes: np.ndarray, i: int, shift: int) -> Any:
    """The ranges of tile rows and columns under a splat's box."""
    left, right, top, bottom = int(boxes[LEFT, i]), int(boxes[RIGHT, i]), int(boxes[TOP, i]), int(boxes[BOTTOM, i])
    u = np.uint64
    return u(top >> shift), u((bottom - 1 >> shift) + 1), u(left >> shift), u((right - 1 >> shift) + 1)


@inline
def find_drawn(boxes: np.ndarray, chunk: int, drawn: np.ndarray) -> np.uint64:
    """List the splats that are drawn, without a branch: under dropout it would be unpredictable."""
    found = np.uint64(0)
    for i in range(np.uint64(chunk * CHUNK), np.uint64(min((chunk + 1) * CHUNK, boxes.shape[1]))):
        drawn[found] = i
        found += np.uint64(boxes[RIGHT, i] > 0)
    return found


@kernel
def _count(queue: np.ndarray, boxes: np.ndarray, shift: int, counts: np.ndarray) -> None:
    """Each box marks its corners, and running sums then fill it in."""
    drawn = np.empty(CHUNK, np.uint32)
    for chunk in tasks(queue, len(counts)):
        tally = counts[chunk]
        for n in range(find_drawn(boxes, chunk, drawn)):
            top, bottom, left, right = touched(boxes, drawn[n], shift)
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
def _fill(
    queue: np.ndarray, boxes: np.ndarray, shift: int, starts: np.ndarray, chunks: int, columns: int, owners: np.ndarray
) -> None:
    drawn, one, pitch = np.empty(CHUNK, np.uint32), np.uint64(1), np.uint64(columns)
    for chunk in tasks(queue, chunks):
        cursors = starts[chunk:-1:chunks].astype(np.uint64)
        for n in range(find_drawn(boxes, chunk, drawn)):
            row, bottom, left, right = touched(boxes, drawn[n], shift)
            column = left
            while row < bottom:  # one loop and not two, since each one's end is a surprise to the processor
                tile = row * pitch + column
                owners[cursors[tile]] = drawn[n]
                cursors[tile] += one
                wraps = np.uint64(column + one == right)
                row, column = row + wraps, column + one - wraps * (right - left)
