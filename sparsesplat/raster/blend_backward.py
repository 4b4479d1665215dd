"""The backward pass of blending: from the gradient of a picture to that of each splat in each tile.

A name that starts with `d_` is the gradient of the loss L with respect to what follows. `raster/blocks.py` describes a
tile's `state`, whose colour and depth planes here hold the picture's gradient.

Take one pixel with the gradient g, and a splat with the colour c and the weight w = alpha * T in it, where T is the
transmittance in front of the splat. Raising alpha adds more of c, and dims all that lies behind the splat, which is
proportional to 1 - alpha. So

    dL/dln(alpha) = w (g · c) - R alpha / (1 - alpha),

where R is g dotted with what the splats behind and the background add to the pixel. R is the state's REMAINING plane.
It starts as g dotted with the finished pixel, and each splat subtracts its own w (g · c). That lets this pass run from
front to back like the forward one, where 3D Gaussian splatting's runs from back to front. Depth is a fourth channel.
"""

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import WIDE, aligned_empty, store, vectors_of, where
from sparsesplat.compute.shuffles import fold_to_register, store_sums
from sparsesplat.raster.blocks import (
    BLOCK_PIXELS,
    BLOCK_STRIDE,
    BLUE,
    DEPTH,
    GREEN,
    RED,
    REMAINING,
    SCRATCH,
    STATE_SIZE,
    Tile,
    add_to_block,
    copy_to_state,
    load_block,
    locate_tile,
    pop_block,
    reset_state,
)
from sparsesplat.raster.compositing import Splat, composite, gather_splats, read_splat
from sparsesplat.raster.layout import ALPHA_PLANE, COLOUR_PLANES, DEPTH_PLANE, MAX_ALPHA, SPLAT_FIELDS, TileLists

broadcast = vectors_of(WIDE).broadcast


@kernel
def blend_backward(
    queue: np.ndarray,
    lists: TileLists,
    with_depth: bool,
    picture: np.ndarray,
    d_colour: np.ndarray,
    d_depth_and_alpha: np.ndarray | None,
    d_pairs: np.ndarray,
) -> None:
    """Fill `d_pairs` (pairs, GRADIENT_FIELDS), given the `lists` and `picture` that `blend` left. Each task is a tile.

    A pair is one splat in one tile. `picture` is (5, height, width): red, green, blue, depth and alpha. `with_depth`
    says whether its depth was drawn.

    `d_colour` is (3, height, width). `d_depth_and_alpha` is (2, height, width), or None if the loss uses neither. Numba
    compiles that case separately, to a leaner loop.
    """
    splats, pair_splats, tile_starts, depth_order, drawn_blocks = lists
    state = aligned_empty(1, STATE_SIZE)[0]
    tile_splats = aligned_empty(np.diff(tile_starts).max(), SPLAT_FIELDS)
    has_depth_gradient = d_depth_and_alpha is not None and with_depth

    for tile_index in tasks(queue, len(tile_starts) - 1):
        tile = locate_tile(tile_index, picture)
        start, end = tile_starts[tile_index], tile_starts[tile_index + 1]
        order = depth_order[start:end]
        drawn = drawn_blocks[start:end]
        d_tile_splats = d_pairs[start:end]
        gather_splats(splats, pair_splats[start:end], tile_splats)

        reset_state(state, tile)
        for channel in range(COLOUR_PLANES):
            _load_gradient(d_colour[channel], picture[channel], 0, tile, state, channel * BLOCK_PIXELS)
        if d_depth_and_alpha is not None:
            # The picture's alpha is 1 - T, and a splat dims only the term -T, so REMAINING takes alpha less 1. Nothing
            # else needs alpha's gradient, so it borrows the DEPTH plane, which depth's own gradient then overwrites.
            _load_gradient(d_depth_and_alpha[ALPHA_PLANE - COLOUR_PLANES], picture[ALPHA_PLANE], 1, tile, state, DEPTH)
            _load_gradient(d_depth_and_alpha[DEPTH_PLANE - COLOUR_PLANES], picture[DEPTH_PLANE], 0, tile, state, DEPTH)

        d_tile_splats.fill(0)
        for position in range(len(order)):
            if drawn[position]:
                row = order[position]
                splat = read_splat(tile_splats, row)
                _splat_backward(state, splat, drawn[position], has_depth_gradient, d_tile_splats, row)


@inline
def _load_gradient(
    d_image: np.ndarray, image: np.ndarray, offset: int, tile: Tile, state: np.ndarray, plane: int
) -> None:
    """Copy the tile's part of `d_image` to a plane of the state, and add `d_image * (image - offset)` to REMAINING."""
    copy_to_state(d_image, tile, state, plane)
    copy_to_state(image, tile, state, SCRATCH)
    for block in range(0, len(state), BLOCK_STRIDE):
        product = load_block(state, block + plane) * (load_block(state, block + SCRATCH) - offset)
        add_to_block(state, block + REMAINING, product)


@inline
def _splat_backward(
    state: np.ndarray, splat: Splat, blocks: np.uint64, has_depth_gradient: bool, d_splats: np.ndarray, row: int
) -> None:
    """Step the set of `blocks` past one splat, and write its gradient, summed over their pixels, to `d_splats[row]`.

    `blocks` has a bit for each 4x4 pixels of the tile. A moment is the sum of dL/dln(alpha) times a power of the
    pixel's offset (dx, dy) from the splat's centre. `raster/layout.py` gives the order of the row's fields.
    """
    # Running sums, as SIMD vectors. `fold_to_register` adds a block's 16 pixels down to the width of one.
    d_red = d_green = d_blue = d_depth = d_log_opacity = broadcast(0)
    moment_x = moment_y = moment_xx = moment_xy = moment_yy = broadcast(0)
    while blocks:
        block, blocks = pop_block(blocks)
        dx, dy, alpha, weight, is_unfinished = composite(state, block, splat)

        d_pixel_red = load_block(state, block + RED)
        d_pixel_green = load_block(state, block + GREEN)
        d_pixel_blue = load_block(state, block + BLUE)
        d_weight = d_pixel_red * splat.red + d_pixel_green * splat.green + d_pixel_blue * splat.blue  # g · c
        d_red += fold_to_register(weight * d_pixel_red)
        d_green += fold_to_register(weight * d_pixel_green)
        d_blue += fold_to_register(weight * d_pixel_blue)
        if has_depth_gradient:
            d_pixel_depth = load_block(state, block + DEPTH)
            d_weight += d_pixel_depth * splat.depth
            d_depth += fold_to_register(weight * d_pixel_depth)

        remaining = load_block(state, block + REMAINING) - weight * d_weight
        store(state, block + REMAINING, remaining)
        has_gradient = is_unfinished & (alpha < MAX_ALPHA)  # a clamped alpha has none
        d_log_alpha = where(has_gradient, weight * d_weight - remaining * (alpha / (1 - alpha)), 0)

        # Folding adds pixels of the same column, so it can come before a product with dx, but not with dy.
        times_dx = fold_to_register(d_log_alpha) * dx
        times_dy = fold_to_register(d_log_alpha * dy)
        d_log_opacity += fold_to_register(d_log_alpha)
        moment_x += times_dx
        moment_y += times_dy
        moment_xx += times_dx * dx
        moment_xy += times_dy * dx
        moment_yy += fold_to_register(d_log_alpha * dy * dy)

    # Projection clamps negative colours to 0, and those have no gradient.
    d_red = where(broadcast(splat.red) > 0, d_red, 0)
    d_green = where(broadcast(splat.green) > 0, d_green, 0)
    d_blue = where(broadcast(splat.blue) > 0, d_blue, 0)
    fields = (moment_x, moment_y, moment_xx, moment_xy, moment_yy, d_log_opacity, d_red, d_green, d_blue, d_depth)
    store_sums(d_splats, (row, 0), fields)
