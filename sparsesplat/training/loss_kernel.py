"""L1 and SSIM with their gradient, in one pass down the picture.

SSIM is the papers' version: an 11x11 Gaussian window of deviation 1.5, zero padding, borders counted.
Rows stream through two rings of 11, so that nothing leaves the cache between the blurs.
"""

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import WIDE, Lanes, empty, magnitude, store, total, vectors_of, where

spread, ramp, load = vectors_of(WIDE)
RADIUS, TAPS = 5, 11
WINDOW = np.exp(-0.5 * ((np.arange(TAPS) - RADIUS) / 1.5) ** 2).astype(np.float32)
WINDOW /= WINDOW.sum()
C1, C2 = 0.01**2, 0.03**2
BAND = 64  # rows to a task


@inline
def across(rows: np.ndarray, row: int, x: int) -> Lanes:
    """`rows` start with a vector of padding."""
    x += WIDE
    blurred = load(rows, (row, x)) * WINDOW[RADIUS]
    for tap in range(1, RADIUS + 1):
        blurred += (load(rows, (row, x - tap)) + load(rows, (row, x + tap))) * WINDOW[RADIUS + tap]
    return blurred


@inline
def slot(y: int) -> int:
    return (y + TAPS) % TAPS


@inline
def copy_row(source: np.ndarray, target: np.ndarray, width: int) -> None:
    """Bytes become numbers from 0 to 1."""
    for x in range(width):
        target[x] = np.float32(source[x]) * np.float32(1 / 255 if source.itemsize == 1 else 1)


@inline
def blur_down(pixels: np.ndarray, y: int, width: int, rows: np.ndarray) -> None:
    """Rows 0 to 3 become the means, down the window at row `y`, of a, b, a² + b² and ab."""
    for x in range(0, width, WIDE):
        mean_a = mean_b = squares = product = spread(0)
        for tap in range(TAPS):
            row = slot(y - RADIUS + tap)
            a, b = load(pixels, (row, x)), load(pixels, (TAPS + row, x))
            some_a, some_b = a * WINDOW[tap], b * WINDOW[tap]
            mean_a, mean_b, product = mean_a + some_a, mean_b + some_b, product + some_a * b
            squares += some_a * a + some_b * b
        for field, value in enumerate((mean_a, mean_b, squares, product)):
            store(rows, (field, x + WIDE), value)


@inline
def score_row(rows: np.ndarray, width: int, weight: float) -> Lanes:
    """Sums of a row's SSIM. Rows 4 to 6 become the factors of 1, -a and b in its gradient to a."""
    ssim = spread(0)
    for x in range(0, width, WIDE):
        a, b, squares, product = across(rows, 0, x), across(rows, 1, x), across(rows, 2, x), across(rows, 3, x)
        light, light_norm = 2 * a * b + C1, a * a + b * b + C1
        texture, texture_norm = 2 * (product - a * b) + C2, squares - a * a - b * b + C2
        inverse = where(ramp() < width - x, 1 / (light_norm * texture_norm), 0)
        score = light * texture * inverse
        ssim += score
        inverse *= 2 * weight
        store(rows, (4, x + WIDE), (b * (texture - light) - a * score * (texture_norm - light_norm)) * inverse)
        store(rows, (5, x + WIDE), score * light_norm * inverse)
        store(rows, (6, x + WIDE), light * inverse)
    return ssim


@kernel
def compare(
    queue: np.ndarray,
    render: np.ndarray,
    photo: np.ndarray,
    l1_weight: float,
    ssim_weight: float,
    phase: int,
    stride: int,
    sums: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Fill `sums` (channels, bands, 2) with L1 and SSIM, and `gradient` with that of their weighted total.

    SSIM counts only the windows centred on the rows `phase::stride`.
    """
    (channels, height, width), bands = render.shape, sums.shape[1]
    pitch = (-(-width // WIDE) + 2 | 1) * WIDE  # odd, or rows would fight over the same cache sets
    pixels, rows, slopes = empty(2 * TAPS, pitch), empty(8, pitch), empty(3 * TAPS, pitch)
    rows.fill(0)
    for task in tasks(queue, channels * bands):
        channel, band = divmod(task, bands)
        first, last = band * height // bands, (band + 1) * height // bands
        l1 = ssim = spread(0)
        pixels.fill(0)
        for y in range(first - 2 * RADIUS, last + 2 * RADIUS):
            middle, done = y - RADIUS, y - 2 * RADIUS
            if 0 <= y < height:
                copy_row(render[channel, y], pixels[slot(y)], width)
                copy_row(photo[channel, y], pixels[TAPS + slot(y)], width)
            else:
                pixels[slot(y) :: TAPS] = 0
            if max(first - RADIUS, 0) <= middle < height and middle % stride == phase:
                blur_down(pixels, middle, width, rows)
                ssim += score_row(rows, width, ssim_weight) * int(first <= middle < last)
                for field in range(3):
                    for x in range(0, width, WIDE):
                        store(slopes, (3 * slot(middle) + field, x), across(rows, 4 + field, x))
            if done < first:
                continue
            ours, theirs, top = pixels[slot(done)], pixels[TAPS + slot(done)], max(done - RADIUS, 0)
            for x in range(0, width, WIDE):
                a, b = load(ours, x), load(theirs, x)
                l1 += magnitude(a - b)
                store(rows, (7, x), where(a > b, l1_weight, 0) - where(a < b, l1_weight, 0))
            for window in range(top + (phase - top) % stride, min(middle + 1, height), stride):
                row, weight = 3 * slot(window), WINDOW[window - done + RADIUS]
                for x in range(0, width, WIDE):
                    slope = load(slopes, (row, x)) - load(ours, x) * load(slopes, (row + 1, x))
                    slope += load(theirs, x) * load(slopes, (row + 2, x))
                    store(rows, (7, x), load(rows, (7, x)) + weight * slope)
            copy_row(rows[7], gradient[channel, done], width)
        sums[channel, band, 0], sums[channel, band, 1] = total(l1), total(ssim)
