"""Chunks: the runs of consecutive Gaussians that one thread projects, or sorts into tiles, as one task."""

import numpy as np

from sparsesplat.compute.jit import inline, kernel
from sparsesplat.compute.lanes import CACHE_LINE_FLOATS, WIDE, store, vectors_of

load = vectors_of(WIDE).load

CHUNK = 2048  # Gaussians to a task
# Columns of the buffer that a chunk is copied to. Rows a power of two apart would compete for the same cache sets.
PADDED_CHUNK = CHUNK + CACHE_LINE_FLOATS


@kernel
def count_chunks(gaussian_count: int) -> int:
    """The number of chunks, which is the same if the count is padded to whole vectors. An empty table has one."""
    return max((gaussian_count + CHUNK - 1) // CHUNK, 1)


@inline
def copy_columns(source: np.ndarray, source_start: int, target: np.ndarray, target_start: int, count: int) -> None:
    """Copy `count` columns between two float32 matrices, for as many rows as `target` has."""
    in_whole_vectors = count - count % WIDE
    for row in range(len(target)):
        for column in range(0, in_whole_vectors, WIDE):
            store(target, (row, target_start + column), load(source, (row, source_start + column)))
        for column in range(in_whole_vectors, count):
            target[row, target_start + column] = source[row, source_start + column]


@inline
def copy_vectors(table: np.ndarray, start: int, columns: np.ndarray, first_row: int, chunk: np.ndarray) -> None:
    """Copy some of a chunk's vectors from the table, in which the chunk begins at `start`, to its buffer `chunk`.

    `columns` are where those vectors begin in the chunk. Rows before `first_row` are left out. Each row is finished
    before the next, which is the order in which memory is fastest.
    """
    width = table.shape[1] - start
    for row in range(first_row, len(chunk)):
        for column in columns:
            if column + WIDE <= width:
                store(chunk, (row, column), load(table, (row, start + column)))
            else:
                for lane in range(column, width):
                    chunk[row, lane] = table[row, start + lane]
