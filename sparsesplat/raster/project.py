"""Gaussians to splats on the screen, and the gradient of that, a vector at a time.

`lens` holds the camera as float32: a row-major rotation, the translation, the centre, fx, fy, cx, cy, width, height
and the squared reach.
"""

import math
from typing import Any

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import (
    WIDE,
    Lanes,
    empty,
    exp2,
    floor,
    greater,
    lesser,
    log2,
    neg,
    some,
    sqrt,
    store,
    total,
    transpose,
    vectors_of,
    where,
)
from sparsesplat.geometry.gaussians import LOG_SCALE, LOGIT, MEAN, SH, SH_C0, SH_TERMS, WXYZ
from sparsesplat.raster.algebra import add3, apply, cross, dot, load3, mix, store3, times, transposed
from sparsesplat.raster.layout import (
    BLOCK,
    BOTTOM,
    CHUNK,
    CUTOFF,
    DEPTH,
    DILATION,
    FAR,
    HULL,
    LEFT,
    NEAR,
    PEAK,
    RED,
    RIGHT,
    SPLAT_FIELDS,
    TOP,
    XX,
    X,
    Y,
    chunk_count,
)

spread, ramp, load = vectors_of(WIDE)
LOG2_E = math.log2(math.e)
PITCH = CHUNK + 16  # rows a power of two apart would fight over the same cache sets

TERM_ROW = SH + 3 * SH_TERMS[:, 0].astype(np.int64)
TERM_FACTOR = SH_TERMS[:, 1].astype(np.float32)
TERM_POWERS = SH_TERMS[:, 2:].astype(np.int64)
TERM_COUNT = np.array([0, 3, 10, 23])  # up to each degree


@inline
def lens3(lens: np.ndarray, i: int) -> Any:
    return spread(lens[i]), spread(lens[i + 1]), spread(lens[i + 2])


@inline
def exp(x: Lanes) -> Lanes:
    return exp2(lesser(greater(x * LOG2_E, -60), 60))


@inline
def copy_columns(source: np.ndarray, start: int, target: np.ndarray, at: int, count: int) -> None:
    for row in range(len(target)):
        for i in range(0, count - WIDE + 1, WIDE):
            store(target, (row, at + i), load(source, (row, start + i)))
        for i in range(count - count % WIDE, count):
            target[row, at + i] = source[row, start + i]


@inline
def place(block: np.ndarray, i: int, lens: np.ndarray) -> Any:
    """The centre in the world and in the camera, and the projection's Jacobian there, as rows in world axes."""
    rotation, mean = (lens3(lens, 0), lens3(lens, 3), lens3(lens, 6)), load3(block, MEAN, i)
    z = dot(rotation[2], mean) + lens[11]
    inverse = 1 / greater(z, NEAR)
    x, y = (dot(rotation[0], mean) + lens[9]) * inverse, (dot(rotation[1], mean) + lens[10]) * inverse
    fx, fy, cx, cy, width, height = lens[15], lens[16], lens[17], lens[18], lens[19], lens[20]
    # Far off the screen the linear approximation blows up, so its slope is held at the screen's margin.
    held_x = lesser(greater(x, (-0.15 * width - cx) / fx), (1.15 * width - cx) / fx)
    held_y = lesser(greater(y, (-0.15 * height - cy) / fy), (1.15 * height - cy) / fy)
    u = mix(fx * inverse, rotation[0], neg(fx * inverse * held_x), rotation[2])
    v = mix(fy * inverse, rotation[1], neg(fy * inverse * held_y), rotation[2])
    return rotation, mean, (x, y, z), inverse, (held_x, held_y), u, v


@inline
def shape(block: np.ndarray, i: int) -> Any:
    """The Gaussian's three axes as rows, their lengths, and its quaternion over its squared length."""
    w, (x, y, z) = load(block, (WXYZ, i)), load3(block, WXYZ + 1, i)
    inverse = 1 / (w * w + x * x + y * y + z * z)
    k = 2 * inverse
    axes = (
        (1 - k * (y * y + z * z), k * (x * y + w * z), k * (x * z - w * y)),
        (k * (x * y - w * z), 1 - k * (x * x + z * z), k * (y * z + w * x)),
        (k * (x * z + w * y), k * (y * z - w * x), 1 - k * (x * x + y * y)),
    )
    logs = load3(block, LOG_SCALE, i)
    return axes, (exp(logs[0]), exp(logs[1]), exp(logs[2])), w * inverse, (x * inverse, y * inverse, z * inverse)


@inline
def covariance(p: Any, q: Any) -> Any:
    """xx, xy, yy and 1 / determinant on the screen, from the axes' extents along x and y."""
    xx, yy, area = dot(p, p), dot(q, q), cross(p, q)
    # Not xx yy - xy², which cancels to noise for long, thin splats.
    return xx + DILATION, dot(p, q), yy + DILATION, 1 / (dot(area, area) + DILATION * (xx + yy + DILATION))


@inline
def look(mean: Any, lens: np.ndarray, powers: np.ndarray) -> Any:
    """The unit vector from the camera and 1 / distance. `powers[3 * n + axis]` becomes that component ** n."""
    offset = mix(spread(1), mean, spread(-1), lens3(lens, 12))
    inverse = 1 / sqrt(dot(offset, offset) + 1e-20)
    direction = times(offset, (inverse, inverse, inverse))
    for n in range(1, 4):
        store3(powers, 3 * n, 0, times(load3(powers, 3 * n - 3, 0), direction))
    return direction, inverse


@inline
def factors(powers: np.ndarray, term: int, lower: int) -> Any:
    """The term's powers of x, y and z, each with its exponent lowered by `lower`."""
    a, b, c = TERM_POWERS[term, 0] - lower, TERM_POWERS[term, 1] - lower, TERM_POWERS[term, 2] - lower
    return load(powers, (3 * max(a, 0), 0)), load(powers, (3 * max(b, 0) + 1, 0)), load(powers, (3 * max(c, 0) + 2, 0))


@inline
def hull(xx: Lanes, xy: Lanes, yy: Lanes, inverse: Lanes, reach: Lanes, is_rough: bool) -> Any:
    """The form of an ellipse that holds the centre of every block that the splat reaches or, if rough, most."""
    if is_rough:
        margin = spread(BLOCK**2 / 2)
    else:  # any ratio bounds the sum of an ellipse and a disc, and that of their sizes does so tightly
        disc = (BLOCK - 1) ** 2 / 2
        ratio = sqrt(reach / (sqrt(inverse) * disc))
        reach, margin = reach * (1 + 1 / ratio), disc * (1 + ratio)
    scale = 1 / (reach * reach / inverse + margin * (reach * (xx + yy) + margin))
    return (reach * yy + margin) * scale, -2 * reach * xy * scale, (reach * xx + margin) * scale


@kernel
def project(
    queue: np.ndarray,
    table: np.ndarray,
    keep: np.ndarray,
    lens: np.ndarray,
    degree: int,
    splats: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """Fill `splats` (M, SPLAT_FIELDS) and `boxes` (4, M): N in whole vectors. RIGHT is 0 for one not drawn."""
    block, out = empty(len(table), PITCH), empty(SPLAT_FIELDS, WIDE)
    kept, powers = np.zeros(PITCH, np.float32), np.ones((12, WIDE), np.float32)
    for chunk in tasks(queue, chunk_count(len(splats))):
        start = chunk * CHUNK
        count = min(CHUNK, table.shape[1] - start)
        copy_columns(table, start, block, 0, count)
        for i in range(count):
            kept[i] = keep[np.uint64(start + i)]
        for i in range(0, count, WIDE):
            _, mean, (x, y, z), _, _, u, v = place(block, i, lens)
            axes, scales, _, _ = shape(block, i)
            xx, xy, yy, inverse = covariance(times(apply(axes, u), scales), times(apply(axes, v), scales))
            peak = neg(log2(1 + exp(neg(load(block, (LOGIT, i))))))
            reach = lesser(lens[21], (peak - CUTOFF) * (2 / LOG2_E))  # squared deviations; alpha is too faint past it
            x, y, half_x, half_y = x * lens[15] + lens[17], y * lens[16] + lens[18], sqrt(reach * xx), sqrt(reach * yy)
            left, right = greater(0, floor(x - half_x + 0.5)), lesser(floor(x + half_x + 0.5), lens[19])
            top, bottom = greater(0, floor(y - half_y + 0.5)), lesser(floor(y + half_y + 0.5), lens[20])
            drawn = (z > NEAR) & (z < FAR) & (reach > 0) & (inverse > 0) & (left < right) & (top < bottom)
            drawn = drawn & (load(kept, i) > 0) & (ramp() < count - i)
            store(boxes, (RIGHT, start + i), where(drawn, right, 0))
            if not some(drawn):
                continue
            colour = mix(spread(SH_C0), load3(block, SH, i), spread(0.5), (spread(1), spread(1), spread(1)))
            if degree:
                look(mean, lens, powers)
                for term in range(TERM_COUNT[degree]):
                    a, b, c = factors(powers, term, 0)
                    colour = mix(spread(1), colour, a * b * c * TERM_FACTOR[term], load3(block, TERM_ROW[term], i))
            store3(out, HULL, 0, hull(xx, xy, yy, inverse, reach, lens[21] < np.inf))
            store3(out, RED, 0, (greater(colour[0], 0), greater(colour[1], 0), greater(colour[2], 0)))
            inverse *= LOG2_E
            store3(out, XX, 0, (-0.5 * yy * inverse, xy * inverse, -0.5 * xx * inverse))
            store(out, (X, 0), x)
            store(out, (Y, 0), y)
            store(out, (PEAK, 0), peak)
            store(out, (DEPTH, 0), z)
            for field in range(0, SPLAT_FIELDS, WIDE):
                transpose(out, (field, 0), splats, (start + i, field))
            store(boxes, (LEFT, start + i), left)
            store(boxes, (TOP, start + i), top)
            store(boxes, (BOTTOM, start + i), bottom)


@inline
def colour_backward(
    block: np.ndarray, grads: np.ndarray, i: int, d_colour: Any, degree: int, lens: np.ndarray, powers: np.ndarray
) -> Any:
    """Add the harmonics' gradients to `grads`, and return the gradient of the vector from the camera."""
    add3(grads, SH, i, spread(SH_C0), d_colour)
    d_direction = (spread(0), spread(0), spread(0))
    if not degree:
        return d_direction
    direction, inverse = look(load3(block, MEAN, i), lens, powers)
    for term in range(TERM_COUNT[degree]):
        (a, b, c), (da, db, dc), n = factors(powers, term, 0), factors(powers, term, 1), TERM_POWERS[term]
        add3(grads, TERM_ROW[term], i, a * b * c * TERM_FACTOR[term], d_colour)
        d_term = dot(load3(block, TERM_ROW[term], i), d_colour) * TERM_FACTOR[term]
        d_direction = mix(spread(1), d_direction, d_term, (da * b * c * n[0], a * db * c * n[1], a * b * dc * n[2]))
    return mix(inverse, d_direction, neg(inverse * dot(d_direction, direction)), direction)


@kernel
def project_backward(
    queue: np.ndarray,
    table: np.ndarray,
    lens: np.ndarray,
    degree: int,
    boxes: np.ndarray,
    starts: np.ndarray,
    owners: np.ndarray,
    d_pairs: np.ndarray,
    d_table: np.ndarray,
    d_lens: np.ndarray,
    d_screen: np.ndarray,
) -> None:
    """From the gradient of each splat in each tile to `d_table`, `d_screen` (2, N) and `d_lens` (chunks, 15).

    A chunk sums its own pairs in tile order, so the result does not depend on the number of threads.
    """
    block, grads, pulls = empty(len(table), PITCH), empty(len(table), PITCH), empty(2, PITCH)
    d_splats, sums = empty(CHUNK, SPLAT_FIELDS), empty(SPLAT_FIELDS, WIDE)
    powers = np.ones((12, WIDE), np.float32)
    d_camera = np.empty((15, WIDE), np.float32)
    chunks = chunk_count(boxes.shape[1])
    for chunk in tasks(queue, chunks):
        start = chunk * CHUNK
        count = min(CHUNK, table.shape[1] - start)
        copy_columns(table, start, block, 0, count)
        d_splats.fill(0)
        pulls.fill(0)
        grads.fill(0)
        d_camera.fill(0)
        for cell in range(chunk, len(starts) - 1, chunks):
            for pair in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
                for field in range(0, SPLAT_FIELDS, WIDE):  # the slots past a gradient's get junk
                    at = owners[pair] - start, field
                    store(d_splats, at, load(d_splats, at) + load(d_pairs, (pair, field)))
        for i in range(0, count, WIDE):
            drawn = load(boxes, (RIGHT, start + i)) > 0
            if not some(drawn):
                continue
            for field in range(0, SPLAT_FIELDS, WIDE):
                transpose(d_splats, (i, field), sums, (field, 0))
            for row in range(len(block)):  # so that a broken neighbour's NaN stays out of the camera's sums
                store(block, (row, i), where(drawn, load(block, (row, i)), 1))
            rotation, mean, (x, y, _), inverse_z, (held_x, held_y), u, v = place(block, i, lens)
            axes, scales, w, xyz = shape(block, i)
            p, q = times(apply(axes, u), scales), times(apply(axes, v), scales)
            xx, xy, yy, inverse = covariance(p, q)
            a, b, c = yy * inverse, neg(xy * inverse), xx * inverse

            # With conic C and second moments M, the covariance's gradient is C M C / 2.
            mx, my, (mxx, mxy, myy) = load(sums, (X, 0)), load(sums, (Y, 0)), load3(sums, XX, 0)
            d_x, d_y = a * mx + b * my, b * mx + c * my
            gxx, gyy = a * (a * mxx + 2 * b * mxy) + b * b * myy, c * (c * myy + 2 * b * mxy) + b * b * mxx
            gxy = a * (b * mxx + c * mxy) + b * (b * mxy + c * myy)
            d_p, d_q = mix(gxx, p, gxy, q), mix(gxy, p, gyy, q)
            store3(grads, LOG_SCALE, i, mix(spread(1), times(d_p, p), spread(1), times(d_q, q)))
            d_u, d_v = apply(transposed(axes), times(d_p, scales)), apply(transposed(axes), times(d_q, scales))
            torque = mix(spread(2), cross(d_u, u), spread(2), cross(d_v, v))
            store(grads, (WXYZ, i), neg(dot(torque, xyz)))
            store3(grads, WXYZ + 1, i, mix(w, torque, spread(1), cross(torque, xyz)))
            store(grads, (LOGIT, i), load(sums, (PEAK, 0)) / (1 + exp(load(block, (LOGIT, i)))))

            zoom_x, zoom_y = lens[15] * inverse_z, lens[16] * inverse_z
            free_x, free_y = (x - held_x) * (x - held_x) < 1e-30, (y - held_y) * (y - held_y) < 1e-30
            d_cam_x = zoom_x * (d_x - where(free_x, dot(d_u, rotation[2]) * inverse_z, 0))
            d_cam_y = zoom_y * (d_y - where(free_y, dot(d_v, rotation[2]) * inverse_z, 0))
            d_cam_z = load(sums, (DEPTH, 0)) - d_cam_x * x - d_cam_y * y - (dot(d_u, u) + dot(d_v, v)) * inverse_z

            d_offset = colour_backward(block, grads, i, load3(sums, RED, 0), degree, lens, powers)
            d_cam = (d_cam_x, d_cam_y, d_cam_z)
            store3(grads, MEAN, i, mix(spread(1), apply(transposed(rotation), d_cam), spread(1), d_offset))
            store(pulls, (0, i), d_x)
            store(pulls, (1, i), d_y)
            if len(d_lens):
                d_forward = mix(zoom_x * held_x, d_u, zoom_y * held_y, d_v)
                add3(d_camera, 0, 0, spread(1), mix(d_cam_x, mean, zoom_x, d_u))
                add3(d_camera, 3, 0, spread(1), mix(d_cam_y, mean, zoom_y, d_v))
                add3(d_camera, 6, 0, spread(1), mix(d_cam_z, mean, spread(-1), d_forward))
                add3(d_camera, 9, 0, spread(1), d_cam)
                add3(d_camera, 12, 0, spread(-1), d_offset)
        copy_columns(grads, 0, d_table, start, count)
        copy_columns(pulls, 0, d_screen, start, count)
        if len(d_lens):
            for row in range(15):
                d_lens[chunk, row] = total(load(d_camera, (row, 0)))
