"""Slanted PatchMatch: one sweep over a view's grid of cells, testing eight planes at a time.

A cell's plane is its inverse depth and that value's slopes along x and y, per cell.
"""

from typing import Any, NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import (
    LANES,
    Lanes,
    exp2,
    floor,
    gather_bytes,
    greater,
    lesser,
    load,
    magnitude,
    ramp,
    some,
    spread,
    store,
    total,
    where,
)

BAND = 16  # rows to a task
DEPTH_STEPS = 2**24 - 1  # of a source's packed inverse depth


class Costs(NamedTuple):
    noise: float = 6.0  # grey levels squared; texture fainter than this does not count
    likeness: float = 40.0  # the colour difference that halves a sample's weight
    colour: float = 0.0007  # for each level of difference at the centre
    most: float = 0.75  # the cap on one source's cost, so that an occlusion cannot outvote the others
    unseen: float = 0.75  # what a textured window costs with no evidence
    blank: float = 0.3  # the share of that for a blank one
    doubt: float = 0.3  # the vote that this cost always has beside the sources'
    lost: float = 0.1  # added where no source's frame holds the point
    smoothness: float = 0.025  # for each pixel of disagreement with a neighbour
    edge: float = 24.0  # the colour difference that halves a neighbour's pull
    base: float = 0.25  # the pull that is left across any edge
    jump: float = 3.0  # pixels; the cap on that disagreement
    consistency: float = 0.1  # for each pixel of disagreement with a source's own depth


class Pictures(NamedTuple):
    """Every view at one scale, packed so that one gather fetches all that a sample needs."""

    quads: np.ndarray  # uint32: the grey of a pixel and of those to its right, below, and both
    colours: np.ndarray  # uint32: red, green, blue
    depths: np.ndarray  # uint32: inverse depth in three bytes, then 1 if it is known
    layout: np.ndarray  # (views, 3): start, width, height
    depth_units: np.ndarray  # (views,): the inverse depth of one step


@inline
def position(pictures: Pictures, view: int, x: Lanes, y: Lanes) -> Any:
    """The flat index of the pixel centre above and left of (x, y), and the way from there to the next."""
    width, height = pictures.layout[view, 1], pictures.layout[view, 2]
    x, y = lesser(greater(x - 0.5, 0), width - 1), lesser(greater(y - 0.5, 0), height - 1)
    return floor(y) * width + floor(x), x - floor(x), y - floor(y)


@inline
def grey(pictures: Pictures, view: int, x: Lanes, y: Lanes) -> Lanes:
    at, right, down = position(pictures, view, x, y)
    a, b, c, d = gather_bytes(pictures.quads, pictures.layout[view, 0], at)
    above = a + (b - a) * right
    return above + (c + (d - c) * right - above) * down


@inline
def nearest(pictures: Pictures, words: np.ndarray, view: int, x: Lanes, y: Lanes) -> Any:
    return gather_bytes(words, pictures.layout[view, 0], position(pictures, view, x + 0.5, y + 0.5)[0])


@inline
def difference(a: Any, b: Any) -> Lanes:
    return magnitude(a[0] - b[0]) + magnitude(a[1] - b[1]) + magnitude(a[2] - b[2])


@inline
def warp(mapping: np.ndarray, source: int, row: int, x: float, y: float, plane: Any) -> Any:
    """One homogeneous coordinate of the cell's centre in a source, and its change along x and y."""
    a, b, shift = mapping[source, row, 0], mapping[source, row, 1], mapping[source, row, 3]
    return plane[0] * shift + (a * x + b * y + mapping[source, row, 2]), plane[1] * shift + a, plane[2] * shift + b


@inline
def next_random(state: np.uint64) -> Any:
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.int64(state >> np.uint64(40))


@kernel
def sweep(
    queue: np.ndarray,
    pictures: Pictures,
    view: int,
    sources: np.ndarray,
    mapping: np.ndarray,
    parallax: float,
    limits: tuple[float, float],
    window: np.ndarray,
    costs: Costs,
    dice: np.ndarray,
    direction: int,
    rounds: int,
    before: np.ndarray,
    planes: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Improve `planes` (rows, columns, 3), which starts as a copy of `before`. `scores` gets each cell's best
    photometric cost in any source, and its window's variance.

    `mapping` (sources, 3, 4) takes (x, y, 1, inverse depth) to a source's pixels. `parallax` is pixels moved per unit
    of inverse depth, and `limits` its range. `window` (2, samples) is in cells. `dice` is uniform in -1..1.
    """
    rows, columns, samples = planes.shape[0], planes.shape[1], window.shape[1]
    zoom_x, zoom_y = pictures.layout[view, 1] / columns, pictures.layout[view, 2] / rows
    weights, ours = np.empty(samples, np.float32), np.empty(samples, np.float32)
    trial, around = np.empty((5, LANES), np.float32), np.empty((5, LANES), np.float32)
    for band in tasks(queue, -(-rows // BAND)):
        first, count, state = band * BAND, min(BAND, rows - band * BAND) * columns, np.uint64(band)
        for step in range(count):
            row, column = divmod(first * columns + (step if direction > 0 else count - 1 - step), columns)
            x, y = column + 0.5, row + 0.5
            centre = nearest(pictures, pictures.colours, view, spread(x * zoom_x), spread(y * zoom_y))
            mass = mean = variance = spread(0)
            for i in range(0, samples, LANES):
                u, v = (load(window, (0, i)) + x) * zoom_x, (load(window, (1, i)) + y) * zoom_y
                unlike = difference(nearest(pictures, pictures.colours, view, u, v), centre)
                weight = exp2(greater(unlike * (-1 / costs.likeness), -4))
                value = grey(pictures, view, u, v) - centre[1]
                store(weights, i, weight)
                store(ours, i, weight * value)
                mass, mean, variance = mass + weight, mean + weight * value, variance + weight * value * value
            share = 1 / total(mass)
            our_mean = total(mean) * share
            our_variance = total(variance) * share - our_mean * our_mean

            # The first trials are the cell's own plane, its four neighbours' and three from further off.
            for lane in range(LANES):
                dx, dy = (lane == 1) - (lane == 2), (lane == 3) - (lane == 4)
                if lane > 4:
                    state, draw = next_random(state)
                    reach = 1 << (lane - 3)
                    dx, dy = (draw & 2 * reach - 1) - reach, (draw >> 8 & 2 * reach - 1) - reach
                c, r = min(max(column + dx, 0), columns - 1), min(max(row + dy, 0), rows - 1)
                for k in range(3):  # another band's rows are read as they were, so threads cannot race
                    trial[k, lane] = planes[r, c, k] if r // BAND == band else before[r, c, k]
                around[0, lane], around[3, lane], around[4, lane] = trial[0, lane], c - column, r - row
                trial[0, lane] -= trial[1, lane] * (c - column) + trial[2, lane] * (r - row)
                around[1, lane] = trial[0, lane]
            u, v = (load(around, (3, 0)) + x) * zoom_x, (load(around, (4, 0)) + y) * zoom_y
            unlike = difference(nearest(pictures, pictures.colours, view, u, v), centre)
            store(around, (2, 0), (exp2(unlike * (-1 / costs.edge)) + costs.base) * costs.smoothness)

            best = np.inf
            unseen = costs.unseen * (our_variance + costs.blank * costs.noise) / (our_variance + costs.noise)
            for turn in range(rounds):
                store(trial, (0, 0), lesser(greater(load(trial, (0, 0)), limits[0]), limits[1]))
                plane = load(trial, (0, 0)), load(trial, (1, 0)), load(trial, (2, 0))
                cost, votes, least = spread(costs.doubt * unseen), spread(costs.doubt), spread(2)
                for n in range(len(sources)):
                    source = sources[n]
                    hu = warp(mapping, n, 0, x, y, plane)
                    hv = warp(mapping, n, 1, x, y, plane)
                    hw = warp(mapping, n, 2, x, y, plane)
                    u, v = hu[0] / hw[0], hv[0] / hw[0]
                    inside = (
                        (hw[0] > 0)
                        & (u > 0)
                        & (v > 0)
                        & (u < pictures.layout[source, 1])
                        & (v < pictures.layout[source, 2])
                    )
                    if not some(inside):
                        continue
                    mean = variance = product = spread(0)
                    for i in range(samples):
                        sx, sy = window[0, i], window[1, i]
                        inverse = 1 / (hw[0] + hw[1] * sx + hw[2] * sy)
                        su = (hu[0] + hu[1] * sx + hu[2] * sy) * inverse
                        sv = (hv[0] + hv[1] * sx + hv[2] * sy) * inverse
                        value = grey(pictures, source, su, sv) - centre[1]
                        weighted = value * weights[i]
                        mean = mean + weighted
                        variance = variance + weighted * value
                        product = product + value * ours[i]
                    mean *= share
                    # SSIM's structure term: unlike plain correlation, it lets blank match blank.
                    agreement = 2 * (product * share - mean * our_mean) + costs.noise
                    own = 1 - agreement / (variance * share - mean * mean + our_variance + costs.noise)
                    own += difference(nearest(pictures, pictures.colours, source, u, v), centre) * costs.colour
                    least = where(inside, lesser(own, least), least)
                    low, middle, high, known = nearest(pictures, pictures.depths, source, u, v)
                    theirs = (low + 256 * middle + 65536 * high) * pictures.depth_units[source]
                    behind = (theirs * hw[0] - plane[0]) * parallax * known
                    own = lesser(own + lesser(magnitude(behind), costs.jump) * costs.consistency, costs.most)
                    vote = where(inside, 1, 0)
                    cost, votes = cost + vote * own, votes + vote
                cost = where(votes > costs.doubt, cost / votes, unseen + costs.lost)
                for n in range(1, 5):
                    there = plane[0] + plane[1] * around[3, n] + plane[2] * around[4, n]
                    apart = (magnitude(there - around[0, n]) + magnitude(plane[0] - around[1, n])) * (parallax / 2)
                    cost += lesser(apart, costs.jump) * around[2, n]
                # Seen edge on, a plane squeezes any window into a match.
                steep = (magnitude(plane[1]) + magnitude(plane[2])) * max(rows, columns) > plane[0] * 16 + 8 / parallax
                store(trial, (3, 0), where(steep, cost + 1, cost))
                store(trial, (4, 0), least)
                for lane in range(LANES):
                    if trial[3, lane] < best:
                        best, scores[row, column, 0] = trial[3, lane], trial[4, lane]
                        for k in range(3):
                            planes[row, column, k] = trial[k, lane]

                # The next trials shake the winner: its depth by ever less, its slopes by ever more.
                state, draw = next_random(state)
                at, number, inverse = draw % (len(dice) - 3 * LANES), ramp(), planes[row, column, 0]
                luck, slope_x, slope_y = load(dice, at), spread(planes[row, column, 1]), spread(planes[row, column, 2])
                anywhere = limits[1] * (0.25 * (luck + 1) * (luck + 1))
                if turn == 0:
                    inverses = where(number < 2, anywhere, inverse + luck * exp2(5 - number) * (2 / parallax))
                    tilt = where(number > 3, exp2(1.4 * number - 7), 0) * (inverse / max(rows, columns))
                    kept = where(number < 1, 0, where(magnitude(number - 3) < 0.5, 0, 1))
                    slope_x = kept * slope_x + tilt * load(dice, at + LANES)
                    slope_y = kept * slope_y + tilt * load(dice, at + 2 * LANES)
                else:  # floors, ceilings and side walls, which are too steep to reach by shaking
                    inverses = where(magnitude(number - 4.5) < 1, inverse, anywhere)
                    horizon = load(dice, at + LANES) * (0.2 * rows)
                    slope_x = where(number > 4.5, inverses / (x - columns / 2 + horizon), 0)
                    slope_y = where(number < 4.5, inverses / (y - rows / 2 + horizon), 0)
                store(trial, (0, 0), inverses)
                store(trial, (1, 0), slope_x)
                store(trial, (2, 0), slope_y)
            scores[row, column, 1] = our_variance
