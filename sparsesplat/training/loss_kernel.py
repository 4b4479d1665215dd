"""The L1 and SSIM losses between a render and a photo, with their gradient, in one pass down the picture.

SSIM (Wang et al. 2004) is computed as in 3D Gaussian splatting: with an 11 x 11 Gaussian window, zero padding, and the
borders counted. For the render's pixels a and the photo's pixels b, with E the mean under the window,

    SSIM = (2 E[a] E[b] + C1) (2 cov(a, b) + C2) / ((E[a]² + E[b]² + C1) (var(a) + var(b) + C2)).

Its derivative by one pixel a of the window is that pixel's weight times `constant - render_factor a + photo_factor b`.
The three coefficients belong to the window. A pixel's gradient sums over all the windows that hold it, which amounts to
blurring the three coefficients with the same window.

Both blurs are separable, and each needs only the last 11 rows. Those are kept in ring buffers, so that nothing leaves
the cache. As row y is read, the windows centred on row y - 5 are scored, and the gradient of row y - 10 is finished.
"""

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import WIDE, Lanes, absolute, aligned_empty, store, sum_lanes, vectors_of, where

broadcast, lane_indices, load = vectors_of(WIDE)  # for SIMD vectors of WIDE floats, one for each pixel

RADIUS = 5  # pixels from the window's centre to its edge
TAPS = 2 * RADIUS + 1
WINDOW_SIGMA = 1.5  # pixels
WINDOW = np.exp(-0.5 * ((np.arange(TAPS) - RADIUS) / WINDOW_SIGMA) ** 2).astype(np.float32)
WINDOW /= WINDOW.sum()
C1 = 0.01**2  # SSIM's two stabilising constants, for values from 0 to 1
C2 = 0.03**2
BAND_ROWS = 64  # the most rows in a band, the strip of the picture that a thread takes at a time

# The last axis of the sums that the kernel returns.
L1_SUM = 0
SSIM_SUM = 1

# The `pixels` buffer holds two rings of TAPS rows, which start at these rows.
RENDER_RING = 0
PHOTO_RING = TAPS

# The rows of the `moments` buffer: means down the window's height, still to be blurred along the row.
MEAN_RENDER = 0
MEAN_PHOTO = 1
MEAN_SQUARES = 2  # of a² + b²
MEAN_PRODUCT = 3  # of a b
MOMENTS = 4

# The rows of the `coefficients` buffer, for one row of windows. The `blurred_coefficients` buffer is a ring of TAPS
# such groups of rows, each blurred along the row.
CONSTANT = 0
RENDER_FACTOR = 1
PHOTO_FACTOR = 2
COEFFICIENTS = 3

PADDING = WIDE  # zeros before each row of `moments` and `coefficients`. At least as many follow the row


@kernel
def l1_and_ssim(
    queue: np.ndarray,
    render: np.ndarray,
    photo: np.ndarray,
    l1_weight: float,
    squared_weight: float,
    ssim_weight: float,
    first_ssim_row: int,
    ssim_row_step: int,
    sums: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Compare two pictures (channels, height, width), each float32 from 0 to 1 or uint8.

    Each task is one channel of one band of rows. `sums` (channels, bands, 2) gets its sums of absolute differences and
    of SSIM. SSIM counts only the windows centred on the rows `first_ssim_row::ssim_row_step`, where the first row is
    less than the step. `gradient`, shaped like the pictures, gets the gradient with respect to `render` of
    `l1_weight * (sum of differences) + ssim_weight * (sum of SSIM)`. A difference e counts as |e| + squared_weight e².
    """
    channels, height, width = render.shape
    bands = sums.shape[1]
    vectors_per_row = (width + WIDE - 1) // WIDE + 2  # with the padding at both ends
    if vectors_per_row % 2 == 0:
        vectors_per_row += 1  # or rows would compete for the same cache sets
    row_length = vectors_per_row * WIDE
    pixels = aligned_empty(2 * TAPS, row_length)
    moments = aligned_empty(MOMENTS, row_length)
    coefficients = aligned_empty(COEFFICIENTS, row_length)
    blurred_coefficients = aligned_empty(TAPS * COEFFICIENTS, row_length)
    row_gradient = aligned_empty(1, row_length)[0]
    moments.fill(0)
    coefficients.fill(0)

    for task in tasks(queue, channels * bands):
        channel, band = divmod(task, bands)
        band_start = band * height // bands
        band_end = (band + 1) * height // bands
        l1_sum = broadcast(0)
        ssim_sum = broadcast(0)
        pixels.fill(0)
        # The band's gradient needs the windows up to RADIUS outside it, and those need pixels RADIUS further out.
        for y in range(band_start - 2 * RADIUS, band_end + 2 * RADIUS):
            _read_row(render, channel, y, pixels, RENDER_RING)
            _read_row(photo, channel, y, pixels, PHOTO_RING)

            window_y = y - RADIUS
            is_needed = max(band_start - RADIUS, 0) <= window_y < height
            if is_needed and window_y % ssim_row_step == first_ssim_row:
                _blur_down(pixels, window_y, width, moments)
                row_ssim = _score_windows(moments, width, ssim_weight, coefficients)
                if band_start <= window_y < band_end:
                    ssim_sum += row_ssim
                _blur_coefficients(coefficients, window_y, width, blurred_coefficients)

            finished_y = y - 2 * RADIUS
            if finished_y < band_start:
                continue
            l1_sum = _add_l1(pixels, finished_y, width, l1_weight, squared_weight, l1_sum, row_gradient)
            # The windows that hold this row are centred on `top` to `window_y`. Only the scored ones add a gradient.
            top = max(finished_y - RADIUS, 0)
            first_scored_y = top + (first_ssim_row - top) % ssim_row_step
            for scored_y in range(first_scored_y, min(window_y + 1, height), ssim_row_step):
                _add_ssim_gradient(pixels, finished_y, width, blurred_coefficients, scored_y, row_gradient)
            _copy_as_floats(row_gradient, gradient[channel, finished_y], width)

        sums[channel, band, L1_SUM] = sum_lanes(l1_sum)
        sums[channel, band, SSIM_SUM] = sum_lanes(ssim_sum)


@inline
def _ring_slot(y: int) -> int:
    """Where the picture's row `y` is kept in a ring of TAPS rows."""
    return (y + TAPS) % TAPS


@inline
def _copy_as_floats(source: np.ndarray, target: np.ndarray, width: int) -> None:
    """Copy the first `width` values of a row. Bytes become numbers from 0 to 1."""
    scale = np.float32(1 / 255 if source.itemsize == 1 else 1)
    for x in range(width):
        target[x] = np.float32(source[x]) * scale


@inline
def _read_row(picture: np.ndarray, channel: int, y: int, pixels: np.ndarray, ring: int) -> None:
    """Copy the picture's row `y` to its slot in a ring of `pixels`. Rows above and below the picture are zero."""
    _, height, width = picture.shape
    target = pixels[ring + _ring_slot(y)]
    if 0 <= y < height:
        _copy_as_floats(picture[channel, y], target, width)
    else:
        target.fill(0)


@inline
def _blur_down(pixels: np.ndarray, window_y: int, width: int, moments: np.ndarray) -> None:
    """Fill `moments` with the vertical half of the blur, for the windows centred on row `window_y`."""
    for x in range(0, width, WIDE):
        mean_render = mean_photo = mean_squares = mean_product = broadcast(0)
        for tap in range(TAPS):
            slot = _ring_slot(window_y - RADIUS + tap)
            render = load(pixels, (RENDER_RING + slot, x))
            photo = load(pixels, (PHOTO_RING + slot, x))
            weighted_render = render * WINDOW[tap]
            weighted_photo = photo * WINDOW[tap]
            mean_render += weighted_render
            mean_photo += weighted_photo
            mean_product += weighted_render * photo
            mean_squares += weighted_render * render + weighted_photo * photo
        store(moments, (MEAN_RENDER, PADDING + x), mean_render)
        store(moments, (MEAN_PHOTO, PADDING + x), mean_photo)
        store(moments, (MEAN_SQUARES, PADDING + x), mean_squares)
        store(moments, (MEAN_PRODUCT, PADDING + x), mean_product)


@inline
def _blur_across(padded_rows: np.ndarray, row: int, x: int) -> Lanes:
    """The horizontal half of the blur of one row, for the WIDE pixels from `x` on."""
    centre = PADDING + x
    blurred = load(padded_rows, (row, centre)) * WINDOW[RADIUS]
    for distance in range(1, RADIUS + 1):
        both_sides = load(padded_rows, (row, centre - distance)) + load(padded_rows, (row, centre + distance))
        blurred += both_sides * WINDOW[RADIUS + distance]
    return blurred


@inline
def _score_windows(moments: np.ndarray, width: int, ssim_weight: float, coefficients: np.ndarray) -> Lanes:
    """Return the SSIM of a row of windows, summed lane by lane, and fill `coefficients` for its weighted gradient."""
    ssim_sum = broadcast(0)
    for x in range(0, width, WIDE):
        mean_render = _blur_across(moments, MEAN_RENDER, x)
        mean_photo = _blur_across(moments, MEAN_PHOTO, x)
        mean_squares = _blur_across(moments, MEAN_SQUARES, x)
        mean_product = _blur_across(moments, MEAN_PRODUCT, x)

        # The numerators and denominators of SSIM's two factors. The second covers both contrast and structure.
        luminance = 2 * mean_render * mean_photo + C1
        luminance_denom = mean_render * mean_render + mean_photo * mean_photo + C1
        structure = 2 * (mean_product - mean_render * mean_photo) + C2
        structure_denom = mean_squares - mean_render * mean_render - mean_photo * mean_photo + C2
        is_in_picture = lane_indices() < width - x
        inverse_denom = where(is_in_picture, 1 / (luminance_denom * structure_denom), 0)
        ssim = luminance * structure * inverse_denom
        ssim_sum += ssim

        # The three coefficients of the module's docstring, which have this factor in common.
        scale = inverse_denom * (2 * ssim_weight)
        constant = mean_photo * (structure - luminance) - mean_render * ssim * (structure_denom - luminance_denom)
        store(coefficients, (CONSTANT, PADDING + x), constant * scale)
        store(coefficients, (RENDER_FACTOR, PADDING + x), ssim * luminance_denom * scale)
        store(coefficients, (PHOTO_FACTOR, PADDING + x), luminance * scale)
    return ssim_sum


@inline
def _blur_coefficients(coefficients: np.ndarray, window_y: int, width: int, blurred_coefficients: np.ndarray) -> None:
    """Blur the coefficients of the windows on row `window_y` along that row, into their place in the ring."""
    first_row = COEFFICIENTS * _ring_slot(window_y)
    for coefficient in range(COEFFICIENTS):
        for x in range(0, width, WIDE):
            store(blurred_coefficients, (first_row + coefficient, x), _blur_across(coefficients, coefficient, x))


@inline
def _add_l1(
    pixels: np.ndarray,
    y: int,
    width: int,
    l1_weight: float,
    squared_weight: float,
    l1_sum: Lanes,
    row_gradient: np.ndarray,
) -> Lanes:
    """Return `l1_sum` plus the differences in row `y`, and set `row_gradient` to their weighted gradient."""
    slot = _ring_slot(y)
    for x in range(0, width, WIDE):
        render = load(pixels, (RENDER_RING + slot, x))
        photo = load(pixels, (PHOTO_RING + slot, x))
        error = render - photo
        l1_sum += absolute(error) + squared_weight * error * error
        sign = where(error > 0, 1, 0) - where(error < 0, 1, 0)
        store(row_gradient, x, l1_weight * (sign + 2 * squared_weight * error))
    return l1_sum


@inline
def _add_ssim_gradient(
    pixels: np.ndarray, y: int, width: int, blurred_coefficients: np.ndarray, window_y: int, row_gradient: np.ndarray
) -> None:
    """Add to the gradient of row `y` what it gets from the windows centred on row `window_y`."""
    render_row = pixels[RENDER_RING + _ring_slot(y)]
    photo_row = pixels[PHOTO_RING + _ring_slot(y)]
    first_row = COEFFICIENTS * _ring_slot(window_y)
    weight = WINDOW[window_y - y + RADIUS]
    for x in range(0, width, WIDE):
        derivative = load(blurred_coefficients, (first_row + CONSTANT, x))
        derivative -= load(render_row, x) * load(blurred_coefficients, (first_row + RENDER_FACTOR, x))
        derivative += load(photo_row, x) * load(blurred_coefficients, (first_row + PHOTO_FACTOR, x))
        store(row_gradient, x, load(row_gradient, x) + weight * derivative)
