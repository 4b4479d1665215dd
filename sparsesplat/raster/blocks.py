"""A tile's state while it is blended: one flat array that holds each block's pixels side by side, plane after plane.

A set of blocks is a word with a bit for each. A `place` is the tile's left, top, width and height.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import bits, some, store, vectors_of, where
from sparsesplat.raster.layout import BLOCK, HULL, TILE, X, Y

_, short_ramp, load_row = vectors_of(BLOCK)
AREA, BLOCKS = BLOCK**2, (TILE // BLOCK) ** 2
# An odd number of planes, since blocks a power of two apart would fight over the same cache sets.
R, G, B, Z, LIGHT, REST, COLUMN, ROW, SPARE, STRIDE = (plane * AREA for plane in range(10))
_, _, load = vectors_of(AREA)
CENTRES = (np.indices((TILE // BLOCK,) * 2)[::-1].reshape(2, -1).astype(np.float32) + 0.5) * BLOCK


@inline
def locate(tile: int, picture: np.ndarray) -> Any:
    row, column = divmod(tile, -(-picture.shape[2] // TILE))
    left, top = column * TILE, row * TILE
    return left, top, min(TILE, picture.shape[2] - left), min(TILE, picture.shape[1] - top)


@inline
def pixel(x: int, y: int) -> int:
    return (y // BLOCK * (TILE // BLOCK) + x // BLOCK) * STRIDE + y % BLOCK * BLOCK + x % BLOCK


@inline
def light_up(state: np.ndarray, place: Any) -> None:
    """Start afresh. Pixels past the picture's edge get no light."""
    left, top, width, height = place
    state.fill(0)
    for y in range(TILE):
        for x in range(0, TILE, BLOCK):
            store(state, pixel(x, y) + LIGHT, where(short_ramp() < (width - x) * (y < height), 1, 0))
            store(state, pixel(x, y) + COLUMN, short_ramp() + (left + x + 0.5))
            store(state, pixel(x, y) + ROW, 0 * short_ramp() + (top + y + 0.5))


@inline
def read_plane(plane: np.ndarray, place: Any, state: np.ndarray, offset: int) -> None:
    left, top, width, height = place
    for y in range(height):
        for x in range(0, width - BLOCK + 1, BLOCK):
            store(state, pixel(x, y) + offset, load_row(plane, (top + y, left + x)))
        for x in range(width - width % BLOCK, width):
            state[pixel(x, y) + offset] = plane[top + y, left + x]


@inline
def write_plane(plane: np.ndarray, place: Any, state: np.ndarray, offset: int) -> None:
    left, top, width, height = place
    for y in range(height):
        for x in range(0, width - BLOCK + 1, BLOCK):
            store(plane, (top + y, left + x), load_row(state, pixel(x, y) + offset))
        for x in range(width - width % BLOCK, width):
            plane[top + y, left + x] = state[pixel(x, y) + offset]


@inline
def covered(splats: np.ndarray, i: int, place: Any) -> np.uint64:
    x, y, blocks = splats[i, X] - np.float32(place[0]), splats[i, Y] - np.float32(place[1]), np.uint64(0)
    for first in range(0, BLOCKS, AREA):
        dx, dy = load(CENTRES, (0, first)) - x, load(CENTRES, (1, first)) - y
        inside = (splats[i, HULL] * dx + splats[i, HULL + 1] * dy) * dx + splats[i, HULL + 2] * dy * dy < 1
        blocks |= bits(inside) << np.uint64(first)
    return blocks


@inline
def still_lit(state: np.ndarray) -> np.uint64:
    blocks = np.uint64(0)
    for block in range(BLOCKS):
        blocks |= np.uint64(some(load(state, block * STRIDE + LIGHT) > 0)) << np.uint64(block)
    return blocks


@inline
def take_first(blocks: np.uint64) -> Any:
    """Where the first block of a set starts in the state, and the rest of the set."""
    return np.int64(trailing_zeros(blocks)) * STRIDE, blocks & blocks - np.uint64(1)
