"""The *state*: the buffer that holds one tile's pixels while they are blended.

A tile has 8 x 8 blocks of 4 x 4 pixels, both in reading order. The state is a flat float32 array that holds one block
after another. A block has several planes, such as its red or its transmittance, and each is one vector of 16 pixels. So
`load_block(state, block + RED)` is a block's red, where `block` is the position at which the block starts.

A set of blocks is a uint64 with a bit for each.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import Lanes, any_lane, store, vectors_of, where
from sparsesplat.raster.layout import BLOCK, TILE

BLOCK_PIXELS = BLOCK**2
BLOCKS_PER_SIDE = TILE // BLOCK
BLOCKS_PER_TILE = BLOCKS_PER_SIDE**2

# Where each plane starts within a block. The first five are in the order of a picture's planes. In the backward pass,
# the first four hold the gradients of those planes.
RED = 0 * BLOCK_PIXELS
GREEN = 1 * BLOCK_PIXELS
BLUE = 2 * BLOCK_PIXELS
DEPTH = 3 * BLOCK_PIXELS
TRANSMITTANCE = 4 * BLOCK_PIXELS  # the light that passes the splats so far, 0..1; negated once no more can show
REMAINING = 5 * BLOCK_PIXELS  # for the backward pass: see `raster/blend_backward.py`
PIXEL_X = 6 * BLOCK_PIXELS  # the pixel's centre in the picture
PIXEL_Y = 7 * BLOCK_PIXELS
SCRATCH = 8 * BLOCK_PIXELS  # where the backward pass stages a plane of the rendered picture
# An odd number of planes, since blocks a power of two apart would compete for the same cache sets.
BLOCK_STRIDE = 9 * BLOCK_PIXELS
STATE_SIZE = BLOCKS_PER_TILE * BLOCK_STRIDE

load_block = vectors_of(BLOCK_PIXELS).load
# These make vectors for one row of a block. `_columns_in_block()` is (0, 1, 2, 3).
_broadcast_row, _columns_in_block, _load_row = vectors_of(BLOCK)


class Tile(NamedTuple):
    """A tile's rectangle in the picture, in pixels. At the right and bottom edges it may be smaller than TILE."""

    left: int
    top: int
    width: int
    height: int


@inline
def locate_tile(tile_index: int, picture: np.ndarray) -> Tile:
    """The tile with this index, in reading order, of a `picture` (planes, height, width)."""
    _, height, width = picture.shape
    tiles_per_row = (width + TILE - 1) // TILE
    row, column = divmod(tile_index, tiles_per_row)
    left, top = column * TILE, row * TILE
    return Tile(left, top, min(TILE, width - left), min(TILE, height - top))


@inline
def _pixel_position(x: int, y: int) -> int:
    """Where the tile's pixel (x, y) is in the state's first plane."""
    block_index = y // BLOCK * BLOCKS_PER_SIDE + x // BLOCK
    return block_index * BLOCK_STRIDE + y % BLOCK * BLOCK + x % BLOCK


@inline
def reset_state(state: np.ndarray, tile: Tile) -> None:
    """Prepare the state for a tile, with nothing drawn. Pixels past the picture's edge get no transmittance."""
    state.fill(0)
    for y in range(TILE):
        row_width = tile.width if y < tile.height else 0
        for x in range(0, TILE, BLOCK):
            position = _pixel_position(x, y)
            is_in_picture = _columns_in_block() < row_width - x
            store(state, position + TRANSMITTANCE, where(is_in_picture, 1, 0))
            store(state, position + PIXEL_X, _columns_in_block() + (tile.left + x + 0.5))
            store(state, position + PIXEL_Y, _broadcast_row(tile.top + y + 0.5))


@inline
def copy_to_state(image: np.ndarray, tile: Tile, state: np.ndarray, plane: int) -> None:
    """Copy the tile's part of `image` (height, width) to a plane of the state, such as RED."""
    left, top, width, height = tile
    for y in range(height):
        for x in range(0, width - BLOCK + 1, BLOCK):
            store(state, _pixel_position(x, y) + plane, _load_row(image, (top + y, left + x)))
        for x in range(width - width % BLOCK, width):  # a block that the picture's edge cuts
            state[_pixel_position(x, y) + plane] = image[top + y, left + x]


@inline
def copy_from_state(image: np.ndarray, tile: Tile, state: np.ndarray, plane: int) -> None:
    """Copy a plane of the state, such as RED, to the tile's part of `image` (height, width)."""
    left, top, width, height = tile
    for y in range(height):
        for x in range(0, width - BLOCK + 1, BLOCK):
            store(image, (top + y, left + x), _load_row(state, _pixel_position(x, y) + plane))
        for x in range(width - width % BLOCK, width):  # a block that the picture's edge cuts
            image[top + y, left + x] = state[_pixel_position(x, y) + plane]


@inline
def add_to_block(state: np.ndarray, position: int, change: Lanes) -> None:
    """Add to the plane of a block that starts at `position`, such as `block + RED`."""
    store(state, position, load_block(state, position) + change)


@inline
def unfinished_blocks(state: np.ndarray, min_transmittance: float) -> np.uint64:
    """The set of blocks with a pixel that lets more than `min_transmittance` through."""
    blocks = np.uint64(0)
    for block_index in range(BLOCKS_PER_TILE):
        is_unfinished = any_lane(load_block(state, block_index * BLOCK_STRIDE + TRANSMITTANCE) > min_transmittance)
        blocks |= np.uint64(is_unfinished) << np.uint64(block_index)
    return blocks


@inline
def pop_block(blocks: np.uint64) -> tuple[np.int64, np.uint64]:
    """Return where the first block of a set starts in the state, and the set without it."""
    block_index = np.int64(trailing_zeros(blocks))
    others = blocks & (blocks - np.uint64(1))  # clears the lowest bit that is set
    return block_index * BLOCK_STRIDE, others
