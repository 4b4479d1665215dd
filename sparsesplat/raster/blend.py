"""Alpha blending, splat by splat, in tiles small enough to stay in the first-level cache.

Pictures have five planes: red, green, blue, weighted depth and alpha.
"""

from typing import Any

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import (
    WIDE,
    Lanes,
    empty,
    exp2,
    folded,
    lesser,
    magnitude,
    neg,
    repeated,
    store,
    store_totals,
    vectors_of,
    where,
)
from sparsesplat.raster.blocks import (
    AREA,
    BLOCKS,
    COLUMN,
    LIGHT,
    REST,
    ROW,
    SPARE,
    STRIDE,
    B,
    G,
    R,
    Z,
    covered,
    light_up,
    locate,
    read_plane,
    still_lit,
    take_first,
    write_plane,
)
from sparsesplat.raster.layout import (
    BLUE,
    CUTOFF,
    DEPTH,
    GREEN,
    MAX_ALPHA,
    MIN_LIGHT,
    PEAK,
    RED,
    SPLAT_FIELDS,
    XX,
    XY,
    YY,
    X,
    Y,
)

_, _, load = vectors_of(AREA)
spread, _, load_rows = vectors_of(WIDE)
CHECK_EVERY = 64  # splats between looks at which blocks have gone dark


@inline
def sort_by_depth(words: np.ndarray, order: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> None:
    """A stable radix sort of the splats in `order`. Positive floats sort as their bits, the `words`, do."""
    count, byte = len(order), np.uint64(255)
    counts.fill(0)
    for i in range(count):
        key = np.uint64(words[order[i], DEPTH])
        keys[0, i] = key << np.uint64(32) | np.uint64(order[i])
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
def gather(splats: np.ndarray, owners: np.ndarray, own: np.ndarray) -> None:
    for i in range(len(owners)):
        store(own, (i, 0), load(splats, (owners[i], 0)))


@inline
def absorb(state: np.ndarray, at: int, splat: Any) -> Any:
    """Pass a block's light through a splat. A pixel that it would black out is finished: its light turns negative."""
    x, y, xx, xy, yy, peak = splat
    dx = load_rows(state, at + COLUMN) - x  # all rows share it, so one register of them is enough
    dy, light = load(state, at + ROW) - y, load(state, at + LIGHT)
    power = repeated(peak + xx * dx * dx) + (repeated(xy * dx) + yy * dy) * dy
    alpha = where(power > CUTOFF, lesser(exp2(power), MAX_ALPHA), 0)
    left = light - alpha * light
    lit = left > MIN_LIGHT
    store(state, at + LIGHT, where(lit, left, neg(magnitude(light))))
    return dx, dy, alpha, where(lit, alpha * light, 0), lit


@inline
def add(state: np.ndarray, at: int, change: Lanes) -> None:
    store(state, at, load(state, at) + change)


@inline
def fetch(own: np.ndarray, i: int) -> Any:
    splat = own[i, X], own[i, Y], own[i, XX], own[i, XY], own[i, YY], own[i, PEAK]
    return splat, own[i, RED], own[i, GREEN], own[i, BLUE], own[i, DEPTH]


@kernel
def blend(
    queue: np.ndarray,
    splats: np.ndarray,
    owners: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    drawn: np.ndarray,
    with_depth: bool,
    background: np.ndarray,
    picture: np.ndarray,
) -> None:
    """Draw into `picture` (5, height, width). Tiles leave their depth order, and the blocks `drawn` in that order."""
    most, state = np.diff(starts).max(), empty(1, BLOCKS * STRIDE)[0]
    own, covers = empty(most, SPLAT_FIELDS), np.empty(most, np.uint64)
    keys, counts, words = np.empty((2, most), np.uint64), np.empty((4, 256), np.uint32), own.view(np.uint32)
    for tile in tasks(queue, len(starts) - 1):
        first, last, place = starts[tile], starts[tile + 1], locate(tile, picture)
        ranks, sets, count = order[first:last], drawn[first:last], np.uint64(0)
        gather(splats, owners[first:last], own)
        for i in range(last - first):
            covers[i], ranks[count], sets[i] = covered(own, i, place), i, 0
            count += np.uint64(covers[i] != 0)
        ranks = ranks[:count]
        sort_by_depth(words, ranks, keys, counts)
        light_up(state, place)
        for batch in range(0, len(ranks), CHECK_EVERY):
            lit, end = still_lit(state), min(batch + CHECK_EVERY, len(ranks))
            if not lit:
                break
            for n in range(np.uint64(batch), np.uint64(end)):
                blocks = sets[n] = covers[ranks[n]] & lit
                splat, red, green, blue, depth = fetch(own, ranks[n])
                while blocks:
                    at, blocks = take_first(blocks)
                    weight = absorb(state, at, splat)[3]
                    add(state, at + R, weight * red)
                    add(state, at + G, weight * green)
                    add(state, at + B, weight * blue)
                    if with_depth:
                        add(state, at + Z, weight * depth)
        for at in range(0, len(state), STRIDE):
            light = magnitude(load(state, at + LIGHT))
            store(state, at + LIGHT, 1 - light)
            for plane in range(3):
                add(state, at + plane * AREA, light * background[plane])
        for plane in range(5):
            write_plane(picture[plane], place, state, plane * AREA)


@inline
def take_gradient(d_plane: np.ndarray, plane: np.ndarray, place: Any, state: np.ndarray, into: int, base: int) -> None:
    read_plane(d_plane, place, state, into)
    read_plane(plane, place, state, SPARE)
    for at in range(0, len(state), STRIDE):
        add(state, at + REST, load(state, at + into) * (load(state, at + SPARE) - base))


@kernel
def blend_backward(
    queue: np.ndarray,
    splats: np.ndarray,
    owners: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    drawn: np.ndarray,
    with_depth: bool,
    picture: np.ndarray,
    d_colour: np.ndarray,
    d_extras: np.ndarray | None,
    d_pairs: np.ndarray,
) -> None:
    """Fill `d_pairs`, front to back. REST is the loss's gradient dotted with all that is still to be drawn.

    `d_extras` is the gradient of the depth and alpha planes, or None: that case compiles to a leaner loop.
    """
    most, state = np.diff(starts).max(), empty(1, BLOCKS * STRIDE)[0]
    own = empty(most, SPLAT_FIELDS)
    for tile in tasks(queue, len(starts) - 1):
        first, last, place = starts[tile], starts[tile + 1], locate(tile, picture)
        ranks, sets, out = order[first:last], drawn[first:last], d_pairs[first:last]
        gather(splats, owners[first:last], own)
        light_up(state, place)
        for plane in range(3):
            take_gradient(d_colour[plane], picture[plane], place, state, plane * AREA, 0)
        if d_extras is not None:
            take_gradient(d_extras[1], picture[4], place, state, Z, 1)  # alpha is 1 - light, and only borrows Z
            take_gradient(d_extras[0], picture[3], place, state, Z, 0)
        out.fill(0)
        for n in range(len(ranks)):
            if not sets[n]:
                continue
            blocks, (splat, red, green, blue, depth) = sets[n], fetch(own, ranks[n])
            d_red = d_green = d_blue = d_depth = m = mx = my = mxx = mxy = myy = spread(0)
            while blocks:
                at, blocks = take_first(blocks)
                dx, dy, alpha, weight, lit = absorb(state, at, splat)
                r, g, b = load(state, at + R), load(state, at + G), load(state, at + B)
                gain = r * red + g * green + b * blue
                d_red, d_green, d_blue = (
                    d_red + folded(weight * r),
                    d_green + folded(weight * g),
                    d_blue + folded(weight * b),
                )
                if d_extras is not None and with_depth:
                    gain += load(state, at + Z) * depth
                    d_depth += folded(weight * load(state, at + Z))
                rest = load(state, at + REST) - weight * gain
                store(state, at + REST, rest)
                slope = where(lit & (alpha < MAX_ALPHA), weight * gain - rest * (alpha / (1 - alpha)), 0)
                along_x, along_y = folded(slope) * dx, folded(slope * dy)
                m, mx, my = m + folded(slope), mx + along_x, my + along_y
                mxx, mxy, myy = mxx + along_x * dx, mxy + along_y * dx, myy + folded(slope * dy * dy)
            d_colours = d_red * int(red > 0), d_green * int(green > 0), d_blue * int(blue > 0)  # 0 is a clamped value
            store_totals(out, (ranks[n], 0), (mx, my, mxx, mxy, myy, m, *d_colours, d_depth))
