"""Sorting splats into the screen's tiles. A pair is one splat in one tile.

Pairs are stored tile by tile and, within a tile, chunk by chunk: cell `tile * chunks + chunk` starts at `starts[cell]`.
"""

from typing import Any

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.raster.layout import BOTTOM, CHUNK, LEFT, RIGHT, SPLAT_FIELDS, TILE_HEIGHT, TILE_WIDTH, TOP


@inline
def touched(splats: np.ndarray, i: int) -> Any:
    """The ranges of tile rows and columns under a splat's box."""
    left, right, top, bottom = int(splats[LEFT, i]), int(splats[RIGHT, i]), int(splats[TOP, i]), int(splats[BOTTOM, i])
    return top // TILE_HEIGHT, (bottom - 1) // TILE_HEIGHT + 1, left // TILE_WIDTH, (right - 1) // TILE_WIDTH + 1


@inline
def find_drawn(splats: np.ndarray, count: int, drawn: np.ndarray) -> int:
    """List the splats that are drawn, without a branch: under dropout it would be unpredictable."""
    found = 0
    for i in range(count):
        drawn[found] = i
        found += splats[RIGHT, i] > 0
    return found


@kernel
def count_pairs(queue: np.ndarray, splats: np.ndarray, gaussians: int, counts: np.ndarray) -> None:
    """Add to `counts` (chunks, tile rows, tile columns)."""
    drawn = np.empty(CHUNK, np.uint16)
    for chunk in tasks(queue, len(splats)):
        own, tally = splats[chunk], counts[chunk]
        for n in range(find_drawn(own, min(CHUNK, gaussians - chunk * CHUNK), drawn)):
            top, bottom, left, right = touched(own, drawn[n])
            while top < bottom:
                column = left
                while column < right:
                    tally[top, column] += 1
                    column += 1
                top += 1


@kernel
def fill_pairs(
    queue: np.ndarray,
    splats: np.ndarray,
    gaussians: int,
    starts: np.ndarray,
    columns: int,
    pairs: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Copy each splat to its tiles' `pairs`; `owners` gets its position in its chunk."""
    drawn = np.empty(CHUNK, np.uint16)
    for chunk in tasks(queue, len(splats)):
        own, cursors = splats[chunk], starts[chunk : -1 : len(splats)].astype(np.uint64)
        for n in range(find_drawn(own, min(CHUNK, gaussians - chunk * CHUNK), drawn)):
            i = drawn[n]
            top, bottom, left, right = touched(own, i)
            for row in range(top, bottom):
                for tile in range(row * columns + left, row * columns + right):
                    pair = cursors[tile]
                    cursors[tile] += np.uint64(1)
                    owners[pair] = i
                    for field in range(SPLAT_FIELDS):
                        pairs[pair, field] = own[field, i]
