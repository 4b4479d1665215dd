"""The CPU rasteriser's second stage: listing the splats whose bounding boxes overlap each tile of the screen.

A *splat* is a projected Gaussian, and a *chunk* is a run of CHUNK splats that one thread takes as one task.
A *pair* is one splat in one tile. Pairs are stored tile by tile, with the tiles in reading order, and within a tile
chunk by chunk. The pairs of one chunk of splats in one tile are a *cell*, numbered `tile * chunk_count + chunk`.

This is a counting sort. Each chunk counts its pairs in every tile, a running sum tells each cell where it starts, and
each chunk then fills its own cells, so that no two threads write to the same place.
"""

import math
from typing import NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.threads import run_on_threads
from sparsesplat.raster.chunks import CHUNK, count_chunks
from sparsesplat.raster.layout import BOTTOM, LEFT, RIGHT, TOP


class Pairs(NamedTuple):
    """Which splats lie over which tiles."""

    pair_splats: np.ndarray  # (pairs,) uint32: the index of each pair's splat
    tile_starts: np.ndarray  # (tiles + 1,) int64: the index of each tile's first pair, and then the number of pairs
    cell_starts: np.ndarray  # (cells + 1,) int64: the same for each cell


def sort_into_tiles(boxes: np.ndarray, width: int, height: int, tile_side: int) -> Pairs:
    """Sort splats into tiles by their `boxes` (BOX_FIELDS, N). Within a tile the splats keep their order.

    The boxes, the picture's size and `tile_side` are in pixels, and `tile_side` must be a power of two. A box's RIGHT
    and BOTTOM are exclusive, and RIGHT is 0 for a splat that is not drawn.
    """
    rows = math.ceil(height / tile_side)
    columns = math.ceil(width / tile_side)
    log2_side = tile_side.bit_length() - 1
    chunk_count = count_chunks(boxes.shape[1])

    padded_counts = np.zeros((chunk_count, rows + 1, columns + 1), np.int32)
    run_on_threads(_count_pairs, boxes, log2_side, padded_counts)
    cell_counts = padded_counts[:, :rows, :columns].transpose(1, 2, 0)  # (rows, columns, chunks)
    cell_starts = np.zeros(cell_counts.size + 1, np.int64)
    np.cumsum(cell_counts, out=cell_starts[1:])

    pair_splats = np.empty(cell_starts[-1], np.uint32)
    run_on_threads(_fill_cells, boxes, log2_side, cell_starts, chunk_count, columns, pair_splats)
    tile_starts = cell_starts[::chunk_count].copy()
    return Pairs(pair_splats, tile_starts, cell_starts)


@inline
def _tiles_under(boxes: np.ndarray, splat: int, log2_side: int) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64]:
    """The top, bottom, left and right of a splat's box, in whole tiles. The bottom and right are exclusive."""
    top = int(boxes[TOP, splat]) >> log2_side
    left = int(boxes[LEFT, splat]) >> log2_side
    last_row = (int(boxes[BOTTOM, splat]) - 1) >> log2_side
    last_column = (int(boxes[RIGHT, splat]) - 1) >> log2_side
    return np.uint64(top), np.uint64(last_row + 1), np.uint64(left), np.uint64(last_column + 1)


@inline
def _list_drawn(boxes: np.ndarray, chunk: int, drawn: np.ndarray) -> np.uint64:
    """Write the indices of the chunk's splats that are drawn to the start of `drawn`, and return their number."""
    start = chunk * CHUNK
    end = min(start + CHUNK, boxes.shape[1])
    count = np.uint64(0)
    for splat in range(np.uint64(start), np.uint64(end)):
        # Always write, and advance only past those to keep. Random dropout would make a branch unpredictable.
        drawn[count] = splat
        count += np.uint64(boxes[RIGHT, splat] > 0)
    return count


@kernel
def _count_pairs(queue: np.ndarray, boxes: np.ndarray, log2_side: int, padded_counts: np.ndarray) -> None:
    """Count each chunk's boxes over each tile, into `padded_counts` (chunks, rows + 1, columns + 1), which starts at 0.

    Each box marks only its four corners, with alternating signs. The summed-area table of those marks is the count.
    """
    drawn = np.empty(CHUNK, np.uint32)
    for chunk in tasks(queue, len(padded_counts)):
        counts = padded_counts[chunk]
        for position in range(_list_drawn(boxes, chunk, drawn)):
            top, bottom, left, right = _tiles_under(boxes, drawn[position], log2_side)
            counts[top, left] += 1
            counts[top, right] -= 1
            counts[bottom, left] -= 1
            counts[bottom, right] += 1
        for row in range(len(counts)):
            row_sum = 0
            for column in range(counts.shape[1]):
                row_sum += counts[row, column]
                above = counts[row - 1, column] if row > 0 else 0
                counts[row, column] = row_sum + above


@kernel
def _fill_cells(
    queue: np.ndarray,
    boxes: np.ndarray,
    log2_side: int,
    cell_starts: np.ndarray,
    chunk_count: int,
    columns: int,
    pair_splats: np.ndarray,
) -> None:
    """Write each splat's index to `pair_splats`, once for each tile under its box. `columns` tiles make a row."""
    drawn = np.empty(CHUNK, np.uint32)
    one = np.uint64(1)  # adding a plain 1 would make the indices signed
    for chunk in tasks(queue, chunk_count):
        # For each tile, where this chunk's next pair goes.
        next_pair = cell_starts[chunk:-1:chunk_count].astype(np.uint64)
        for position in range(_list_drawn(boxes, chunk, drawn)):
            top, bottom, left, right = _tiles_under(boxes, drawn[position], log2_side)
            row, column = top, left
            # One loop without branches, in place of two nested ones: the processor mispredicts the end of each loop.
            while row < bottom:
                tile = row * np.uint64(columns) + column
                pair_splats[next_pair[tile]] = drawn[position]
                next_pair[tile] += one
                ends_row = np.uint64(column + one == right)  # 1 or 0
                row += ends_row
                column = column + one - ends_row * (right - left)
