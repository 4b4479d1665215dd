"""Alpha blending, splat by splat, in tiles small enough to stay in the first-level cache.

Pictures have five planes: red, green, blue, weighted depth and alpha.
A tile's rows end in spare pixels with no light, so a vector may run past the edge harmlessly.
"""

import math
from typing import Any

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import (
    LANES, Lanes, exp2, greater, lesser, load, magnitude, neg, ramp, some, spread, store, total, where,
)
from sparsesplat.raster.layout import (
    BLUE, BOTTOM, DEPTH, GREEN, LEFT, MAX_ALPHA, MIN_ALPHA, MIN_LIGHT, PEAK, RED, RIGHT, TILE_HEIGHT, TILE_WIDTH, TOP,
    XX, XY, YY, X, Y,
)

CUTOFF = math.log2(MIN_ALPHA)
PITCH = TILE_WIDTH + LANES
# A tile's state is one flat array; these are the offsets of each plane's row within a row of the tile.
R, G, B, Z, LIGHT, REST, ROW = (plane * PITCH for plane in range(7))
CHECK_EVERY = 256  # splats between looks at whether the tile has gone dark


@inline
def sort_by_depth(bits: np.ndarray, order: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> None:
    """A stable radix sort. Positive floats sort as their bits do."""
    count, byte = len(order), np.uint64(255)
    counts.fill(0)
    for i in range(count):
        key = np.uint64(bits[i, DEPTH])
        keys[0, i] = key << np.uint64(32) | np.uint64(i)
        for digit in range(4):
            counts[digit, key >> np.uint64(8 * digit) & byte] += 1
    for digit in range(4):
        running = 0
        for bucket in range(256):
            running, counts[digit, bucket] = running + counts[digit, bucket], running
        for i in range(count):
            key = keys[digit & 1, i]
            at = key >> np.uint64(32 + 8 * digit) & byte
            keys[~digit & 1, counts[digit, at]] = key
            counts[digit, at] += 1
    for i in range(count):
        order[i] = keys[0, i]


@inline
def locate(tile: int, picture: np.ndarray) -> Any:
    """The tile's left, top, width and height."""
    row, column = divmod(tile, -(-picture.shape[2] // TILE_WIDTH))
    left, top = column * TILE_WIDTH, row * TILE_HEIGHT
    return left, top, min(TILE_WIDTH, picture.shape[2] - left), min(TILE_HEIGHT, picture.shape[1] - top)


@inline
def light_up(state: np.ndarray, width: int, height: int) -> None:
    state.fill(0)
    for y in range(height):
        for x in range(0, width, LANES):
            store(state, y * ROW + LIGHT + x, where(ramp() < width - x, 1, 0))


@inline
def is_dark(state: np.ndarray) -> bool:
    brightest = spread(0)
    for y in range(TILE_HEIGHT):
        for x in range(0, TILE_WIDTH, LANES):
            brightest = greater(brightest, load(state, y * ROW + LIGHT + x))
    return not some(brightest > 0)


@inline
def clip(pairs: np.ndarray, i: int, left: int, top: int) -> Any:
    """The splat's box in the tile's own pixels."""
    x0, x1, y0, y1 = int(pairs[i, LEFT]), int(pairs[i, RIGHT]), int(pairs[i, TOP]), int(pairs[i, BOTTOM])
    return max(x0 - left, 0), min(x1 - left, TILE_WIDTH), max(y0 - top, 0), min(y1 - top, TILE_HEIGHT)


@inline
def absorb(state: np.ndarray, at: int, power: Lanes) -> Any:
    """Pass eight pixels' light through a splat. A pixel that it would black out is finished: its light turns negative."""
    alpha, light = where(power > CUTOFF, lesser(exp2(power), MAX_ALPHA), 0), load(state, at + LIGHT)
    weight = alpha * light
    lit = light - weight > MIN_LIGHT
    store(state, at + LIGHT, where(lit, light - weight, neg(magnitude(light))))
    return alpha, where(lit, weight, 0), lit


@kernel
def blend(
    queue: np.ndarray, pairs: np.ndarray, starts: np.ndarray, order: np.ndarray, with_depth: bool,
    background: np.ndarray, picture: np.ndarray,
) -> None:
    """Draw into `picture` (5, height, width), and leave each tile's depth order in `order`."""
    state, counts = np.empty(TILE_HEIGHT * ROW, np.float32), np.empty((4, 256), np.uint32)
    keys, bits = np.empty((2, 0), np.uint64), pairs.view(np.uint32)
    for tile in tasks(queue, len(starts) - 1):
        first, last = starts[tile], starts[tile + 1]
        if keys.shape[1] < last - first:
            keys = np.empty((2, 2 * (last - first)), np.uint64)
        own, ranks = pairs[first:last], order[first:last]
        sort_by_depth(bits[first:last], ranks, keys, counts)
        left, top, width, height = locate(tile, picture)
        light_up(state, width, height)
        for n in range(last - first):
            if n % CHECK_EVERY == CHECK_EVERY - 1 and is_dark(state):
                break
            i = ranks[n]
            x, x1, y0, y1 = clip(own, i, left, top)
            red, green, blue, depth = spread(own[i, RED]), spread(own[i, GREEN]), spread(own[i, BLUE]), own[i, DEPTH]
            yy, first_dy = spread(own[i, YY]), spread(top + y0) + 0.5 - own[i, Y]
            while x < x1:
                dx, dy = ramp() + 0.5 + (left + x) - own[i, X], first_dy
                level, slope = own[i, PEAK] + own[i, XX] * dx * dx, own[i, XY] * dx
                at = y0 * ROW + x
                while at < y1 * ROW:
                    _, weight, _ = absorb(state, at, level + dy * (slope + dy * yy))
                    store(state, at + R, load(state, at + R) + weight * red)
                    store(state, at + G, load(state, at + G) + weight * green)
                    store(state, at + B, load(state, at + B) + weight * blue)
                    if with_depth:
                        store(state, at + Z, load(state, at + Z) + weight * depth)
                    at += ROW
                    dy += 1
                x += LANES
        for y in range(height):
            for at in range(y * ROW, y * ROW + width, LANES):
                light = magnitude(load(state, at + LIGHT))
                store(state, at + LIGHT, 1 - light)
                for plane in range(3):
                    store(state, at + plane * PITCH, load(state, at + plane * PITCH) + light * background[plane])
            for plane in range(5):
                at = y * ROW + plane * PITCH
                for x in range(0, width - LANES + 1, LANES):
                    store(picture, (plane, top + y, left + x), load(state, at + x))
                for x in range(width - width % LANES, width):
                    picture[plane, top + y, left + x] = state[at + x]


@kernel
def blend_backward(
    queue: np.ndarray, pairs: np.ndarray, starts: np.ndarray, order: np.ndarray, with_depth: bool, picture: np.ndarray,
    d_colour: np.ndarray, d_extras: np.ndarray, d_pairs: np.ndarray,
) -> None:
    """Fill `d_pairs`, front to back. REST is the loss's gradient dotted with all that is still to be drawn.

    `d_extras` is the gradient of the depth and alpha planes, and is empty if they were not used.
    """
    state = np.empty(TILE_HEIGHT * ROW, np.float32)
    for tile in tasks(queue, len(starts) - 1):
        first, last = starts[tile], starts[tile + 1]
        own, ranks, out = pairs[first:last], order[first:last], d_pairs[first:last]
        left, top, width, height = locate(tile, picture)
        light_up(state, width, height)
        for plane in range(3 + len(d_extras)):
            d_plane, drawn = d_colour[plane] if plane < 3 else d_extras[plane - 3], picture[plane]
            offset = 1 if plane == 4 else 0  # alpha is 1 - light, and only the light depends on the splats
            for y in range(height):
                at, rest_at = y * ROW + plane * PITCH, y * ROW + REST
                for x in range(0, width - LANES + 1, LANES):
                    d, value = load(d_plane, (top + y, left + x)), load(drawn, (top + y, left + x))
                    store(state, rest_at + x, load(state, rest_at + x) + d * (value - offset))
                    if plane < 4:
                        store(state, at + x, d)
                for x in range(width - width % LANES, width):
                    state[rest_at + x] += d_plane[top + y, left + x] * (drawn[top + y, left + x] - offset)
                    if plane < 4:
                        state[at + x] = d_plane[top + y, left + x]
        out.fill(0)
        for n in range(last - first):
            if n % CHECK_EVERY == CHECK_EVERY - 1 and is_dark(state):
                break
            i = ranks[n]
            x, x1, y0, y1 = clip(own, i, left, top)
            red, green, blue, depth = spread(own[i, RED]), spread(own[i, GREEN]), spread(own[i, BLUE]), own[i, DEPTH]
            yy, first_dy = spread(own[i, YY]), spread(top + y0) + 0.5 - own[i, Y]
            d_red = d_green = d_blue = d_depth = m = mx = my = mxx = mxy = myy = spread(0)
            while x < x1:
                dx, dy = ramp() + 0.5 + (left + x) - own[i, X], first_dy
                level, slope = own[i, PEAK] + own[i, XX] * dx * dx, own[i, XY] * dx
                column = column_y = spread(0)
                at = y0 * ROW + x
                while at < y1 * ROW:
                    alpha, weight, lit = absorb(state, at, level + dy * (slope + dy * yy))
                    r, g, b = load(state, at + R), load(state, at + G), load(state, at + B)
                    gain = r * red + g * green + b * blue
                    d_red += weight * r
                    d_green += weight * g
                    d_blue += weight * b
                    if with_depth:
                        gain += load(state, at + Z) * depth
                        d_depth += weight * load(state, at + Z)
                    rest = load(state, at + REST) - weight * gain
                    store(state, at + REST, rest)
                    d_log_alpha = where(lit & (alpha < MAX_ALPHA), weight * gain - rest * (alpha / (1 - alpha)), 0)
                    column += d_log_alpha
                    column_y += d_log_alpha * dy
                    myy += d_log_alpha * dy * dy
                    at += ROW
                    dy += 1
                m, my = m + column, my + column_y
                mx, mxx, mxy = mx + column * dx, mxx + column * dx * dx, mxy + column_y * dx
                x += LANES
            out[i, X], out[i, Y], out[i, PEAK] = total(mx), total(my), total(m)
            out[i, XX], out[i, XY], out[i, YY] = total(mxx), total(mxy), total(myy)
            out[i, RED], out[i, GREEN], out[i, BLUE] = total(d_red), total(d_green), total(d_blue)
            if with_depth:
                out[i, DEPTH] = total(d_depth)
