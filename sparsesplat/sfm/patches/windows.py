"""Aligns small square windows of one photo with another photo, under affine warps.

The method is the inverse compositional form of Lucas and Kanade's (Baker and Matthews, IJCV 2004), on windows that are
normalised in brightness and contrast. A *warp* is (2, 3): it takes an offset (dx, dy, 1) from a window's centre in the
first photo to a pixel of the second. A *template* is the window in the first photo.
"""

import numpy as np

from sparsesplat.compute.bilinear import interpolate
from sparsesplat.compute.jit import inline, kernel
from sparsesplat.compute.lanes import LANES, Lanes, broadcast, lane_indices, load, store, sum_lanes
from sparsesplat.sfm.patches.pyramid import Pyramid

SIDE = 2 * LANES  # samples along a window's side
SAMPLES = SIDE * SIDE
SPACING_PX = 1.15  # between samples, in their level's pixels
PADDED_SIDE = SIDE + LANES  # a template needs one more sample all round for its gradients, and rows of whole vectors

PARAMETERS = 6  # of a warp, in the order of its rows
ITERATIONS = 7
SHIFT_DAMPING = 0.01  # added to the Hessian's diagonal, for a template of unit energy
SHAPE_DAMPING = 2.0  # a window says little about its shape, which therefore stays near the guess
CONVERGED_SQUARED_STEP = 0.002  # in samples
TYPICAL_SQUARED_OFFSET = SIDE**2 / 24  # of a sample from the centre; it weighs a change of shape against a shift
MIN_CORRELATIONS = (0.1, 0.2, 0.3, 0.4)  # a window is given up below these, in its first iterations and thereafter
MAX_CORRELATION = 0.97  # higher ones count as this
SAMPLES_PER_FREQUENCY = 2.5  # a window's independent samples, for each of `Pyramid.variety_at`'s frequencies
MIN_VARIANCE = 4.0  # of a window, in the pyramid's grey levels squared
MAX_AREA_RATIO = 8.0  # between a window and its image, either way
MAX_STRETCH = 5.0  # the ratio of the longest to the shortest axis of that image


def align(
    first: Pyramid, second: Pyramid, centres: np.ndarray, guesses: np.ndarray, level: int
) -> tuple[np.ndarray, np.ndarray]:
    """The warps (N, 2, 3) of the windows round `centres` (N, 2), improved from `guesses`, and their scores (N,).

    A score is about the number of standard deviations by which the correlation exceeds chance (Fisher's z), or 0 if
    alignment failed. `level` is the pyramid's level in whichever photo shows the window smaller.
    """
    warps = np.array(guesses, np.float64, order="C")
    correlations = np.zeros(len(warps))
    template_levels = np.zeros(len(warps), np.int64)
    working_space = (
        np.empty((SIDE + 2) * PADDED_SIDE, np.float32),
        np.empty((PARAMETERS + 2, SAMPLES), np.float32),
        np.empty((PARAMETERS + 1, PARAMETERS)),
    )
    centres = np.ascontiguousarray(centres, np.float64)
    pyramids = first.quads, first.layout, second.quads, second.layout
    _align_all(*pyramids, centres, level, warps, correlations, template_levels, *working_space)
    independent_samples = SAMPLES_PER_FREQUENCY * first.variety_at(template_levels, centres)
    return warps, np.arctanh(np.minimum(correlations, MAX_CORRELATION)) * np.sqrt(independent_samples)


# The first PARAMETERS of the kernel's `rows` hold the template's change with each parameter. Then come:
TEMPLATE = PARAMETERS  # the template, with zero mean and unit energy
WINDOW = PARAMETERS + 1  # the window in the second photo
STEP = PARAMETERS  # the row of `system` with a Gauss-Newton step. Those above it hold the Hessian's Cholesky factor


@kernel
def _align_all(
    first_quads: np.ndarray,
    first_layout: np.ndarray,
    second_quads: np.ndarray,
    second_layout: np.ndarray,
    centres: np.ndarray,
    level: int,
    warps: np.ndarray,
    correlations: np.ndarray,
    template_levels: np.ndarray,
    padded: np.ndarray,
    rows: np.ndarray,
    system: np.ndarray,
) -> None:
    """Improve the `warps`, and fill in the next two arrays where that succeeds. The last three are working space."""
    last_level = len(first_layout) - 1
    for n in range(len(centres)):
        warp = warps[n]
        area_ratio = _determinant(warp)
        if not 1 / MAX_AREA_RATIO < area_ratio < MAX_AREA_RATIO:
            continue
        levels_apart = round(np.log2(area_ratio))
        first_level = min(level + max(-levels_apart, 0), last_level)
        second_level = min(level + max(levels_apart, 0), last_level)
        first_scale = 0.5 ** (first_level / 2)
        second_scale = 0.5 ** (second_level / 2)

        x, y = centres[n, 0] * first_scale, centres[n, 1] * first_scale
        if not _read_template(first_quads, first_layout[first_level], x, y, padded, rows):
            continue
        _factor_hessian(rows, system)

        # While it is fitted, the warp goes from samples to the pixels of the second photo's level.
        shape_scale = SPACING_PX * second_scale / first_scale
        _rescale(warp, shape_scale, second_scale)
        correlation = _fit(second_quads, second_layout[second_level], warp, rows, system)
        _rescale(warp, 1 / shape_scale, 1 / second_scale)

        # For axes in the ratio s, the squared norm is s + 1 / s times the determinant.
        squared_norm = warp[0, 0] ** 2 + warp[0, 1] ** 2 + warp[1, 0] ** 2 + warp[1, 1] ** 2
        if squared_norm < (MAX_STRETCH + 1 / MAX_STRETCH) * _determinant(warp):
            correlations[n] = correlation
            template_levels[n] = first_level


@inline
def _read_template(
    quads: np.ndarray, layout: np.ndarray, x: float, y: float, padded: np.ndarray, rows: np.ndarray
) -> bool:
    """Write the template round (x, y) and its derivatives to `rows`. False if it leaves the picture or is blank."""
    start, width, height = layout[0], layout[1], layout[2]
    reach = SPACING_PX * (SIDE + 1) / 2
    if not (reach < x < width - reach and reach < y < height - reach):
        return False
    for row in range(SIDE + 2):
        sample_y = broadcast(y - reach + SPACING_PX * row)
        for column in range(0, PADDED_SIDE, LANES):
            sample_x = x - reach + SPACING_PX * (lane_indices() + column)
            store(padded, row * PADDED_SIDE + column, interpolate(quads, start, width, height, sample_x, sample_y))

    for sample in range(0, SAMPLES, LANES):
        store(rows, (TEMPLATE, sample), load(padded, _padded_index(sample)))
    gain = _normalise(rows, TEMPLATE)
    for sample in range(0, SAMPLES, LANES):
        index = _padded_index(sample)
        along_x = (load(padded, index + 1) - load(padded, index - 1)) * (gain / 2)
        along_y = (load(padded, index + PADDED_SIDE) - load(padded, index - PADDED_SIDE)) * (gain / 2)
        dx, dy = _offsets(sample)
        store(rows, (0, sample), along_x * dx)
        store(rows, (1, sample), along_x * dy)
        store(rows, (2, sample), along_x)
        store(rows, (3, sample), along_y * dx)
        store(rows, (4, sample), along_y * dy)
        store(rows, (5, sample), along_y)
    return gain > 0


@inline
def _factor_hessian(rows: np.ndarray, system: np.ndarray) -> None:
    """Write the damped Hessian's Cholesky factor to `system`."""
    for i in range(PARAMETERS):
        damping = SHIFT_DAMPING if i % 3 == 2 else SHAPE_DAMPING  # a warp's third column is its shift
        for j in range(i + 1):
            rest = _dot(rows, i, j) + (damping if i == j else 0.0)
            for k in range(j):
                rest -= system[i, k] * system[j, k]
            system[i, j] = np.sqrt(rest) if i == j else rest / system[j, j]


@inline
def _fit(quads: np.ndarray, layout: np.ndarray, warp: np.ndarray, rows: np.ndarray, system: np.ndarray) -> float:
    """Improve the warp in place, and return the correlation of its window with the template, or 0 on failure."""
    correlation = 0.0
    for iteration in range(ITERATIONS):
        if not _read_window(quads, layout, warp, rows):
            return 0.0
        correlation = _dot(rows, WINDOW, TEMPLATE)
        if correlation < MIN_CORRELATIONS[min(iteration, len(MIN_CORRELATIONS) - 1)]:
            return 0.0
        for sample in range(0, SAMPLES, LANES):
            error = load(rows, (WINDOW, sample)) - load(rows, (TEMPLATE, sample)) * correlation
            store(rows, (WINDOW, sample), error)
        for i in range(PARAMETERS):
            system[STEP, i] = _dot(rows, i, WINDOW)
        _solve(system)
        if _undo_step(warp, system[STEP]) < CONVERGED_SQUARED_STEP:
            break
    return correlation


@inline
def _read_window(quads: np.ndarray, layout: np.ndarray, warp: np.ndarray, rows: np.ndarray) -> bool:
    """Write the warp's normalised window to `rows`. False if it leaves the picture or is blank."""
    start, width, height = layout[0], layout[1], layout[2]
    reach_x = (abs(warp[0, 0]) + abs(warp[0, 1])) * SIDE / 2
    reach_y = (abs(warp[1, 0]) + abs(warp[1, 1])) * SIDE / 2
    if not (reach_x < warp[0, 2] < width - reach_x and reach_y < warp[1, 2] < height - reach_y):
        return False
    for sample in range(0, SAMPLES, LANES):
        dx, dy = _offsets(sample)
        x = dx * warp[0, 0] + dy * warp[0, 1] + warp[0, 2]
        y = dx * warp[1, 0] + dy * warp[1, 1] + warp[1, 2]
        store(rows, (WINDOW, sample), interpolate(quads, start, width, height, x, y))
    return _normalise(rows, WINDOW) > 0


@inline
def _solve(system: np.ndarray) -> None:
    """Multiply the row STEP by the Hessian's inverse, through its Cholesky factor."""
    for i in range(PARAMETERS):
        for k in range(i):
            system[STEP, i] -= system[i, k] * system[STEP, k]
        system[STEP, i] /= system[i, i]
    for i in range(PARAMETERS - 1, -1, -1):
        for k in range(i + 1, PARAMETERS):
            system[STEP, i] -= system[k, i] * system[STEP, k]
        system[STEP, i] /= system[i, i]


@inline
def _undo_step(warp: np.ndarray, step: np.ndarray) -> float:
    """Compose the warp with the inverse of a small one, `step` (6,). Returns about the square of a sample's motion."""
    xx, xy, yx, yy = 1 + step[0], step[1], step[3], 1 + step[4]
    determinant = xx * yy - xy * yx
    for row in range(2):
        per_x = (warp[row, 0] * yy - warp[row, 1] * yx) / determinant
        per_y = (warp[row, 1] * xx - warp[row, 0] * xy) / determinant
        warp[row, 0] = per_x
        warp[row, 1] = per_y
        warp[row, 2] -= per_x * step[2] + per_y * step[5]
    squared_shape_step = step[0] ** 2 + step[1] ** 2 + step[3] ** 2 + step[4] ** 2
    return step[2] ** 2 + step[5] ** 2 + squared_shape_step * TYPICAL_SQUARED_OFFSET


@inline
def _normalise(rows: np.ndarray, row: int) -> float:
    """Give a row zero mean and unit energy. Returns the gain that did so, which is 0 for a blank row."""
    total = broadcast(0)
    for sample in range(0, SAMPLES, LANES):
        total = total + load(rows, (row, sample))
    mean = sum_lanes(total) / SAMPLES
    energy = _dot(rows, row, row) - SAMPLES * mean**2
    gain = 1 / np.sqrt(energy) if energy > SAMPLES * MIN_VARIANCE else 0.0
    for sample in range(0, SAMPLES, LANES):
        store(rows, (row, sample), (load(rows, (row, sample)) - mean) * gain)
    return gain


@inline
def _dot(rows: np.ndarray, first: int, second: int) -> float:
    left = right = broadcast(0)  # two sums, for the halves of a window's row, so that neither waits for the other
    for sample in range(0, SAMPLES, SIDE):
        left = left + load(rows, (first, sample)) * load(rows, (second, sample))
        right = right + load(rows, (first, sample + LANES)) * load(rows, (second, sample + LANES))
    return np.float64(sum_lanes(left + right))


@inline
def _offsets(sample: int) -> tuple[Lanes, float]:
    """How far the LANES samples from this one on are from the window's centre, along x and y, in samples."""
    middle = (SIDE - 1) / 2
    return lane_indices() + (sample % SIDE - middle), sample // SIDE - middle


@inline
def _padded_index(sample: int) -> int:
    return (sample // SIDE + 1) * PADDED_SIDE + sample % SIDE + 1


@inline
def _determinant(warp: np.ndarray) -> float:
    return warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0]


@inline
def _rescale(warp: np.ndarray, shape_scale: float, position_scale: float) -> None:
    for row in range(2):
        warp[row, 0] *= shape_scale
        warp[row, 1] *= shape_scale
        warp[row, 2] *= position_scale
