"""Alpha blending, splat by splat, in tiles small enough to stay in the first-level cache.

Pictures have five planes: red, green, blue, weighted depth and alpha.
A tile's rows end in spare pixels with no light, so a vector may run past the edge harmlessly.
"""

import math
from typing import Any

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import (
    WIDE,
    Lanes,
    exp2,
    floor,
    greater,
    lesser,
    magnitude,
    neg,
    some,
    sqrt,
    store,
    total,
    vectors_of,
    where,
)
from sparsesplat.raster.layout import (
    BLUE,
    BOTTOM,
    DEPTH,
    GREEN,
    LEFT,
    MAX_ALPHA,
    MIN_ALPHA,
    MIN_LIGHT,
    PEAK,
    RED,
    RIGHT,
    TILE_HEIGHT,
    TILE_WIDTH,
    TOP,
    XX,
    XY,
    YY,
    X,
    Y,
)

spread, ramp, load = vectors_of(WIDE)
CUTOFF = math.log2(MIN_ALPHA)
PITCH = TILE_WIDTH + WIDE
# A tile's state is one flat array; these are the offsets of each plane's row within a row of the tile.
R, G, B, Z, LIGHT, REST, ROW = (plane * PITCH for plane in range(7))
FAINTEST = -90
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
        for x in range(0, width, WIDE):
            store(state, y * ROW + LIGHT + x, where(ramp() < width - x, 1, 0))


@inline
def is_dark(state: np.ndarray) -> bool:
    brightest = spread(0)
    for y in range(TILE_HEIGHT):
        for x in range(0, TILE_WIDTH, WIDE):
            brightest = greater(brightest, load(state, y * ROW + LIGHT + x))
    return not some(brightest > 0)


@inline
def plan_strips(pairs: np.ndarray, i: int, left: int, top: int, spans: np.ndarray) -> Any:
    """Cut the splat into strips a vector wide; `spans` gets each strip's first row and the row past its last.

    Returns the first strip's x, the number of strips, and the most rows that one `start_run` may serve.
    """
    x0, x1 = max(int(pairs[i, LEFT]) - left, 0), min(int(pairs[i, RIGHT]) - left, TILE_WIDTH)
    first, last = greater(pairs[i, TOP] - spread(top), 0), lesser(pairs[i, BOTTOM] - spread(top), TILE_HEIGHT)
    xx, xy, yy = spread(pairs[i, XX]), spread(pairs[i, XY]), spread(pairs[i, YY])
    if x1 - x0 > 2 * WIDE:  # for narrower splats, following the ellipse costs more than it saves
        room, half, y = pairs[i, PEAK] - spread(CUTOFF), -0.5 / yy, pairs[i, Y] - spread(top) + 0.5
        bend = lesser(xy * xy - 4 * xx * yy, -1e-30)
        peak_dx = xy * sqrt(room / (xx * bend))  # where the ellipse reaches furthest down
        near = ramp() * WIDE + 0.5 + (left + x0) - pairs[i, X]
        up, down = (
            lesser(greater(neg(peak_dx), near), near + (WIDE - 1)),
            lesser(greater(peak_dx, near), near + (WIDE - 1)),
        )
        first = greater(floor(y + half * (xy * up - sqrt(greater(bend * up * up - 4 * yy * room, 0)))), first)
        last = lesser(floor(y + half * (xy * down + sqrt(greater(bend * down * down - 4 * yy * room, 0)))), last)
    store(spans, (0, 0), first)
    store(spans, (1, 0), last)
    return x0, (x1 - x0 + WIDE - 1) // WIDE, 1 + int(min(6.6 / math.sqrt(-pairs[i, YY] + 1e-9), TILE_HEIGHT))


@inline
def start_run(pairs: np.ndarray, i: int, dx: Lanes, dy: Lanes) -> Any:
    """Alpha in one row and its ratio to the next. Down a strip that ratio shrinks by a constant factor, so the rows
    that follow need no exponential. A pixel fainter than 2**FAINTEST cannot become visible within the run."""
    slope = pairs[i, XY] * dx + pairs[i, YY] * dy
    power = pairs[i, PEAK] + pairs[i, XX] * dx * dx + slope * dy
    growth = where(power > FAINTEST, slope + pairs[i, YY] * (dy + 1), -14)
    return exp2(greater(power, FAINTEST)), exp2(greater(growth, -14))


@inline
def next_row(strength: Lanes, ratio: Lanes, shrink: Lanes) -> Any:
    return greater(strength * ratio, 2.0**FAINTEST), ratio * shrink  # floored, since denormal floats are slow


@inline
def absorb(state: np.ndarray, at: int, strength: Lanes) -> Any:
    """Pass a vector of light through a splat. A pixel that it would black out is finished: its light turns negative."""
    alpha, light = where(strength > MIN_ALPHA, lesser(strength, MAX_ALPHA), 0), load(state, at + LIGHT)
    weight = alpha * light
    lit = light - weight > MIN_LIGHT
    store(state, at + LIGHT, where(lit, light - weight, neg(magnitude(light))))
    return alpha, where(lit, weight, 0), lit


@kernel
def blend(
    queue: np.ndarray,
    pairs: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    with_depth: bool,
    background: np.ndarray,
    picture: np.ndarray,
) -> None:
    """Draw into `picture` (5, height, width), and leave each tile's depth order in `order`."""
    state, counts = np.empty(TILE_HEIGHT * ROW, np.float32), np.empty((4, 256), np.uint32)
    keys, bits, spans = np.empty((2, 0), np.uint64), pairs.view(np.uint32), np.empty((2, WIDE), np.float32)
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
            x0, strips, run = plan_strips(own, i, left, top, spans)
            red, green, blue, depth = spread(own[i, RED]), spread(own[i, GREEN]), spread(own[i, BLUE]), own[i, DEPTH]
            shrink = exp2(2 * spread(own[i, YY]))
            for strip in range(strips):
                x, y, end = x0 + strip * WIDE, int(spans[0, strip]), int(spans[1, strip])
                dx = ramp() + 0.5 + (left + x) - own[i, X]
                while y < end:
                    strength, ratio = start_run(own, i, dx, spread(top + y) + 0.5 - own[i, Y])
                    at, y = y * ROW + x, min(y + run, end)
                    while at < y * ROW:
                        _, weight, _ = absorb(state, at, strength)
                        store(state, at + R, load(state, at + R) + weight * red)
                        store(state, at + G, load(state, at + G) + weight * green)
                        store(state, at + B, load(state, at + B) + weight * blue)
                        if with_depth:
                            store(state, at + Z, load(state, at + Z) + weight * depth)
                        strength, ratio = next_row(strength, ratio, shrink)
                        at += ROW
        for y in range(height):
            for at in range(y * ROW, y * ROW + width, WIDE):
                light = magnitude(load(state, at + LIGHT))
                store(state, at + LIGHT, 1 - light)
                for plane in range(3):
                    store(state, at + plane * PITCH, load(state, at + plane * PITCH) + light * background[plane])
            for plane in range(5):
                at = y * ROW + plane * PITCH
                for x in range(0, width - WIDE + 1, WIDE):
                    store(picture, (plane, top + y, left + x), load(state, at + x))
                for x in range(width - width % WIDE, width):
                    picture[plane, top + y, left + x] = state[at + x]


@kernel
def blend_backward(
    queue: np.ndarray,
    pairs: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    with_depth: bool,
    picture: np.ndarray,
    d_colour: np.ndarray,
    d_extras: np.ndarray,
    d_pairs: np.ndarray,
) -> None:
    """Fill `d_pairs`, front to back. REST is the loss's gradient dotted with all that is still to be drawn.

    `d_extras` is the gradient of the depth and alpha planes, and is empty if they were not used.
    """
    state, spans = np.empty(TILE_HEIGHT * ROW, np.float32), np.empty((2, WIDE), np.float32)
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
                for x in range(0, width - WIDE + 1, WIDE):
                    d, value = load(d_plane, (top + y, left + x)), load(drawn, (top + y, left + x))
                    store(state, rest_at + x, load(state, rest_at + x) + d * (value - offset))
                    if plane < 4:
                        store(state, at + x, d)
                for x in range(width - width % WIDE, width):
                    state[rest_at + x] += d_plane[top + y, left + x] * (drawn[top + y, left + x] - offset)
                    if plane < 4:
                        state[at + x] = d_plane[top + y, left + x]
        out.fill(0)
        for n in range(last - first):
            if n % CHECK_EVERY == CHECK_EVERY - 1 and is_dark(state):
                break
            i = ranks[n]
            x0, strips, run = plan_strips(own, i, left, top, spans)
            red, green, blue, depth = spread(own[i, RED]), spread(own[i, GREEN]), spread(own[i, BLUE]), own[i, DEPTH]
            shrink = exp2(2 * spread(own[i, YY]))
            d_red = d_green = d_blue = d_depth = m = mx = my = mxx = mxy = myy = spread(0)
            for strip in range(strips):
                x, y, end = x0 + strip * WIDE, int(spans[0, strip]), int(spans[1, strip])
                dx = ramp() + 0.5 + (left + x) - own[i, X]
                once = twice = thrice = spread(0)  # running sums of running sums give the moments in y with no products
                while y < end:
                    strength, ratio = start_run(own, i, dx, spread(top + y) + 0.5 - own[i, Y])
                    at, y = y * ROW + x, min(y + run, end)
                    while at < y * ROW:
                        alpha, weight, lit = absorb(state, at, strength)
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
                        once += where(lit & (alpha < MAX_ALPHA), weight * gain - rest * (alpha / (1 - alpha)), 0)
                        twice += once
                        thrice += twice
                        strength, ratio = next_row(strength, ratio, shrink)
                        at += ROW
                dy = spread(top + end) + 0.5 - own[i, Y]
                along_y = dy * once - twice
                m, my, myy = m + once, my + along_y, myy + dy * (along_y - twice) + (2 * thrice - twice)
                mx, mxx, mxy = mx + once * dx, mxx + once * dx * dx, mxy + along_y * dx
            out[i, X], out[i, Y], out[i, PEAK] = total(mx), total(my), total(m)
            out[i, XX], out[i, XY], out[i, YY] = total(mxx), total(mxy), total(myy)
            out[i, RED], out[i, GREEN], out[i, BLUE] = total(d_red), total(d_green), total(d_blue)
            if with_depth:
                out[i, DEPTH] = total(d_depth)
