"""L1 and SSIM with their gradient, in one pass down the picture.

SSIM is the papers' version: an 11x11 Gaussian window of deviation 1.5, zero padding, borders counted.
Rows stream through two rings of 11, so that nothing leaves the cache between the blurs.
"""

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import WIDE, Lanes, magnitude, store, total, vectors_of, where

spread, ramp, load = vectors_of(WIDE)
RADIUS, TAPS = 5, 11
WINDOW = np.exp(-0.5 * ((np.arange(TAPS) - RADIUS) / 1.5) ** 2).astype(np.float32)
WINDOW /= WINDOW.sum()
C1, C2 = 0.01**2, 0.03**2
BAND = 96  # rows to a task


@inline
def across(rows: np.ndarray, row: int, x: int) -> Lanes:
    blurred = load(rows, (row, x + RADIUS)) * WINDOW[RADIUS]
    for tap in range(RADIUS):
        blurred += (load(rows, (row, x + tap)) + load(rows, (row, x + TAPS - 1 - tap))) * WINDOW[tap]
    return blurred


@inline
def push(ring: np.ndarray, block: int, field: int, slot: int, value: Lanes) -> None:
    """Each row is kept twice, so that the last 11 always lie side by side."""
    store(ring, (block, slot, field, 0), value)
    store(ring, (block, slot + TAPS, field, 0), value)


@inline
def down(ring: np.ndarray, block: int, field: int, first: int) -> Lanes:
    blurred = load(ring, (block, first + RADIUS, field, 0)) * WINDOW[RADIUS]
    for tap in range(RADIUS):
        above, below = load(ring, (block, first + tap, field, 0)), load(ring, (block, first + TAPS - 1 - tap, field, 0))
        blurred += (above + below) * WINDOW[tap]
    return blurred


@inline
def fetch(plane: np.ndarray, y: int, x: int, spare: np.ndarray) -> Lanes:
    """A vector of pixels, with zeros outside the picture."""
    if y < 0 or y >= plane.shape[0]:
        return spread(0)
    if x + WIDE <= plane.shape[1]:
        return load(plane, (y, x))
    store(spare, 0, spread(0))
    for i in range(plane.shape[1] - x):
        spare[i] = plane[y, x + i]
    return load(spare, 0)


@kernel
def compare(
    queue: np.ndarray,
    render: np.ndarray,
    photo: np.ndarray,
    l1_weight: float,
    ssim_weight: float,
    sums: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Fill `sums` (channels, bands, 2) with L1 and SSIM, and `gradient` with that of their weighted total."""
    channels, height, width = render.shape
    blocks, bands, spare = -(-width // WIDE), sums.shape[1], np.zeros(WIDE, np.float32)
    rows = np.zeros((7, blocks * WIDE + 2 * RADIUS), np.float32)
    moments = np.zeros((blocks, 2 * TAPS, 4, WIDE), np.float32)
    slopes = np.zeros((blocks, 2 * TAPS, 3, WIDE), np.float32)
    for task in tasks(queue, channels * bands):
        channel, band = divmod(task, bands)
        ours, theirs, out = render[channel], photo[channel], gradient[channel]
        first, last = band * height // bands, (band + 1) * height // bands
        l1 = ssim = spread(0)
        for y in range(first - 2 * RADIUS, last + 2 * RADIUS):
            slot, middle, done = (y + TAPS) % TAPS, y - RADIUS, y - 2 * RADIUS
            for x in range(0, width, WIDE):
                a, b = fetch(ours, y, x, spare), fetch(theirs, y, x, spare)
                store(rows, (0, x + RADIUS), a)
                store(rows, (1, x + RADIUS), b)
                store(rows, (2, x + RADIUS), a * a + b * b)
                store(rows, (3, x + RADIUS), a * b)
            for block in range(blocks):
                for field in range(4):
                    push(moments, block, field, slot, across(rows, field, block * WIDE))
            if middle < first - RADIUS:
                continue
            for block in range(blocks):
                x = block * WIDE
                a, b = down(moments, block, 0, slot + 1), down(moments, block, 1, slot + 1)
                squares, product = down(moments, block, 2, slot + 1), down(moments, block, 3, slot + 1)
                light, light_norm = 2 * a * b + C1, a * a + b * b + C1
                texture, texture_norm = 2 * (product - a * b) + C2, squares - a * a - b * b + C2
                inverse = where(ramp() < (width - x if 0 <= middle < height else 0), 1 / (light_norm * texture_norm), 0)
                score = light * texture * inverse
                if first <= middle < last:
                    ssim += score
                inverse *= 2 * ssim_weight
                store(
                    rows, (4, x + RADIUS), (b * (texture - light) - a * score * (texture_norm - light_norm)) * inverse
                )
                store(rows, (5, x + RADIUS), score * light_norm * inverse)
                store(rows, (6, x + RADIUS), light * inverse)
            for block in range(blocks):
                for field in range(3):
                    push(slopes, block, field, slot, across(rows, 4 + field, block * WIDE))
            if done < first:
                continue
            for block in range(blocks):
                x = block * WIDE
                a, b = fetch(ours, done, x, spare), fetch(theirs, done, x, spare)
                l1 += magnitude(a - b)
                slope = where(a > b, l1_weight, 0) - where(a < b, l1_weight, 0) + down(slopes, block, 0, slot + 1)
                slope += b * down(slopes, block, 2, slot + 1) - a * down(slopes, block, 1, slot + 1)
                if x + WIDE <= width:
                    store(out, (done, x), slope)
                else:
                    store(spare, 0, slope)
                    for i in range(width - x):
                        out[done, x + i] = spare[i]
        sums[channel, band, 0], sums[channel, band, 1] = total(l1), total(ssim)
