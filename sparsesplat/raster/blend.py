"""The CPU rasteriser's last stage: sorting each tile's splats by depth, and alpha-blending them from front to back.

A splat is a projected Gaussian, and a tile is 32 x 32 pixels. A GPU goes pixel by pixel. This goes splat by splat, and
visits only the blocks of 4 x 4 pixels under each one. The `state` is a flat buffer of the tile's pixels, block after
block, which stays in the first-level cache. A set of blocks is a uint64 with a bit for each. See `raster/blocks.py`.
"""

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import absolute, aligned_empty, mask_bits, store
from sparsesplat.raster import layout
from sparsesplat.raster.blocks import (
    BLOCK_PIXELS,
    BLOCK_STRIDE,
    BLOCKS_PER_SIDE,
    BLOCKS_PER_TILE,
    BLUE,
    DEPTH,
    GREEN,
    RED,
    STATE_SIZE,
    TRANSMITTANCE,
    Tile,
    add_to_block,
    copy_from_state,
    load_block,
    locate_tile,
    pop_block,
    reset_state,
    unfinished_blocks,
)
from sparsesplat.raster.compositing import composite, gather_splats, read_splat
from sparsesplat.raster.layout import BLOCK, COLOUR_PLANES, PICTURE_PLANES, SPLAT_FIELDS, TileLists

SPLATS_PER_BATCH = 64  # splats between checks of which blocks are finished

# The centres of a tile's blocks, in pixels from its top left corner.
_block_rows, _block_columns = np.divmod(np.arange(BLOCKS_PER_TILE), BLOCKS_PER_SIDE)
BLOCK_CENTRES_X = ((_block_columns + 0.5) * BLOCK).astype(np.float32)
BLOCK_CENTRES_Y = ((_block_rows + 0.5) * BLOCK).astype(np.float32)

# The radix sort takes the 32 bits of a depth as four digits.
DEPTH_DIGITS = 4
DIGIT_BITS = 8
DIGIT_VALUES = 2**DIGIT_BITS
INDEX_BITS = 32  # a sort key has the depth's bits above this many bits of the splat's index


@kernel
def blend(
    queue: np.ndarray,
    lists: TileLists,
    with_depth: bool,
    min_transmittance: float,
    background: np.ndarray,
    picture: np.ndarray,
) -> None:
    """Draw the splats over an RGB `background` (3,), into `picture` (PICTURE_PLANES, height, width).

    The planes are red, green, blue, depth (blended only if `with_depth`) and alpha. Every thread runs this, and takes
    tiles from `queue`. It also fills its part of `lists.depth_order` and `lists.drawn_blocks`. A block is finished
    once none of its pixels lets more than `min_transmittance` through.
    """
    splats, pair_splats, tile_starts, depth_order, drawn_blocks = lists
    max_splats = np.diff(tile_starts).max()
    state = aligned_empty(1, STATE_SIZE)[0]
    tile_splats = aligned_empty(max_splats, SPLAT_FIELDS)
    tile_splat_bits = tile_splats.view(np.uint32)
    covered = np.empty(max_splats, np.uint64)  # the set of blocks under each of the tile's splats
    sort_keys = np.empty((2, max_splats), np.uint64)
    histograms = np.empty((DEPTH_DIGITS, DIGIT_VALUES), np.uint32)

    for tile_index in tasks(queue, len(tile_starts) - 1):
        tile = locate_tile(tile_index, picture)
        start, end = tile_starts[tile_index], tile_starts[tile_index + 1]
        order = depth_order[start:end]
        drawn = drawn_blocks[start:end]
        gather_splats(splats, pair_splats[start:end], tile_splats)

        # A splat's box may overlap the tile although its ellipse does not.
        # List only those that cover a block: always write, and advance only past those, to avoid a branch.
        count = np.uint64(0)
        for row in range(end - start):
            covered[row] = _covered_blocks(tile_splats, row, tile)
            drawn[row] = 0  # by position in `order`; the backward pass skips the positions that stay empty
            order[count] = row
            count += np.uint64(covered[row] != 0)
        order = order[:count]

        _sort_by_depth(tile_splat_bits, order, sort_keys, histograms)
        reset_state(state, tile)
        _draw_splats(state, tile_splats, order, covered, with_depth, min_transmittance, drawn)
        _finish_tile(state, background)
        for plane in range(PICTURE_PLANES):
            copy_from_state(picture[plane], tile, state, plane * BLOCK_PIXELS)


@inline
def _covered_blocks(splats: np.ndarray, row: int, tile: Tile) -> np.uint64:
    """The set of the tile's blocks whose centres lie inside the bounding ellipse of the splat in `row`.

    Projection has widened that ellipse by about a block's radius, so it holds the centre of each block that is touched.
    """
    centre_x = splats[row, layout.CENTRE_X] - np.float32(tile.left)
    centre_y = splats[row, layout.CENTRE_Y] - np.float32(tile.top)
    blocks = np.uint64(0)
    for first_block in range(0, BLOCKS_PER_TILE, BLOCK_PIXELS):  # 16 blocks at once, one in each SIMD lane
        dx = load_block(BLOCK_CENTRES_X, first_block) - centre_x
        dy = load_block(BLOCK_CENTRES_Y, first_block) - centre_y
        terms_with_dx = (splats[row, layout.BOUND_XX] * dx + splats[row, layout.BOUND_XY] * dy) * dx
        is_inside = terms_with_dx + splats[row, layout.BOUND_YY] * dy * dy < 1
        blocks |= mask_bits(is_inside) << np.uint64(first_block)
    return blocks


@inline
def _sort_by_depth(splat_bits: np.ndarray, order: np.ndarray, keys: np.ndarray, histograms: np.ndarray) -> None:
    """Sort `order`, which lists rows of the splats, from front to back. Splats of equal depth keep their order.

    This is a radix sort, from the lowest digit up. `splat_bits` is the splats read as uint32, since positive floats
    sort as their bits do. The other arrays are scratch space: each pass moves the keys to the other row of `keys`.
    """
    digit_mask = np.uint64(DIGIT_VALUES - 1)
    histograms.fill(0)
    for position in range(len(order)):
        depth_bits = np.uint64(splat_bits[order[position], layout.DEPTH])
        keys[0, position] = (depth_bits << np.uint64(INDEX_BITS)) | np.uint64(order[position])
        for digit in range(DEPTH_DIGITS):
            digit_value = (depth_bits >> np.uint64(DIGIT_BITS * digit)) & digit_mask
            histograms[digit, digit_value] += 1

    for digit in range(DEPTH_DIGITS):
        # Replace each count by the position at which the keys with that digit start.
        keys_before = 0
        for bucket in range(DIGIT_VALUES):
            bucket_size = histograms[digit, bucket]
            histograms[digit, bucket] = keys_before
            keys_before += bucket_size
        source = digit % 2
        target = 1 - source
        for position in range(len(order)):
            key = keys[source, position]
            digit_value = (key >> np.uint64(INDEX_BITS + DIGIT_BITS * digit)) & digit_mask
            keys[target, histograms[digit, digit_value]] = key
            histograms[digit, digit_value] += 1

    for position in range(len(order)):
        order[position] = np.uint32(keys[0, position])  # the key's lower half is the index


@inline
def _draw_splats(
    state: np.ndarray,
    splats: np.ndarray,
    order: np.ndarray,
    covered: np.ndarray,
    with_depth: bool,
    min_transmittance: float,
    drawn: np.ndarray,
) -> None:
    """Blend the rows `order` of `splats` into the state, each in those of its `covered` blocks that are unfinished.

    `drawn[n]` becomes the set of blocks in which the splat `order[n]` was drawn.
    """
    for batch_start in range(0, len(order), SPLATS_PER_BATCH):
        unfinished = unfinished_blocks(state, min_transmittance)
        if not unfinished:
            break
        batch_end = min(batch_start + SPLATS_PER_BATCH, len(order))
        for position in range(np.uint64(batch_start), np.uint64(batch_end)):
            blocks = covered[order[position]] & unfinished
            drawn[position] = blocks
            splat = read_splat(splats, order[position])
            while blocks:
                block, blocks = pop_block(blocks)  # `block` is where it starts in the state
                # This lowers the block's transmittance in `state`. The weight is alpha times what that was before.
                weight = composite(state, block, splat).weight
                add_to_block(state, block + RED, weight * splat.red)
                add_to_block(state, block + GREEN, weight * splat.green)
                add_to_block(state, block + BLUE, weight * splat.blue)
                if with_depth:
                    add_to_block(state, block + DEPTH, weight * splat.depth)


@inline
def _finish_tile(state: np.ndarray, background: np.ndarray) -> None:
    """Add the background, and replace the transmittance by alpha. The state's first planes are then the picture's."""
    for block in range(0, len(state), BLOCK_STRIDE):
        transmittance = absolute(load_block(state, block + TRANSMITTANCE))  # finished pixels hold it negated
        store(state, block + TRANSMITTANCE, 1 - transmittance)
        for channel in range(COLOUR_PLANES):
            add_to_block(state, block + channel * BLOCK_PIXELS, transmittance * background[channel])
