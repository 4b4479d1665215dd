"""The backward pass of projection: from the gradients of splats to those of the Gaussians and the camera.

A name that starts with `d_` is the gradient of the loss with respect to what follows. The forward steps, in
`raster/ewa.py`, are repeated here, so their results need no storage. `raster/layout.py` describes the packed
camera and a splat's gradient. A splat is a Gaussian projected onto the screen, a pair is one splat in one tile, and a
chunk is CHUNK consecutive Gaussians. They are taken WIDE at a time, one in each lane of a SIMD vector.
"""

from typing import NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import WIDE, Lanes, aligned_empty, any_lane, store, sum_lanes, vectors_of, where
from sparsesplat.compute.shuffles import copy_transposed
from sparsesplat.geometry.gaussians import LOG_SCALE, LOGIT, MEAN, WXYZ
from sparsesplat.raster import layout
from sparsesplat.raster.algebra import (
    Vec3,
    accumulate3,
    add,
    add_scaled,
    cross,
    dot,
    load3,
    multiply,
    store3,
    transform,
    transposed,
    weighted_sum,
)
from sparsesplat.raster.chunks import CHUNK, PADDED_CHUNK, copy_columns, copy_vectors, count_chunks
from sparsesplat.raster.descent import Descent, descend
from sparsesplat.raster.ewa import (
    Ellipsoid,
    Footprint,
    Projection,
    exp,
    load_ellipsoids,
    project_centres,
    project_ellipsoids,
)
from sparsesplat.raster.harmonics import POWER_ROWS, drawn_rows, view_colour_backward
from sparsesplat.raster.layout import POSE_FIELDS, SPLAT_FIELDS

broadcast, _, load = vectors_of(WIDE)


class _ScreenGradient(NamedTuple):
    """The gradients with respect to splats' centres, in pixels, and to their `Footprint`'s extents."""

    centre_x: Lanes
    centre_y: Lanes
    extents_x: Vec3
    extents_y: Vec3


@kernel
def project_backward(
    queue: np.ndarray,
    table: np.ndarray,
    camera: np.ndarray,
    sh_degree: int,
    boxes: np.ndarray,
    cell_starts: np.ndarray,
    pair_splats: np.ndarray,
    d_pairs: np.ndarray,
    d_table: np.ndarray,
    d_pose: np.ndarray,
    d_centres: np.ndarray,
    descent: Descent | None,
) -> None:
    """From `d_pairs`, the gradient of each splat in each of its tiles, fill three outputs. Each task is one chunk.

    `table` (rows, N) has a column for each Gaussian, and `d_pairs` a row for each pair. `camera`, `boxes`,
    `cell_starts` and `pair_splats` are those of the forward pass: see `raster/tiles.py` for the last two.

    - `d_table` has the shape of `table`.
    - `d_pose` (chunks, POSE_FIELDS) is each chunk's part of the packed camera's gradient.
    - `d_centres` (2, N) is the screen-space gradient: that of the splats' centres, in pixels.

    Each is skipped if it has no rows. Given a `descent`, the table is updated by its gradient, in place.
    """
    # Aligned buffers for one chunk. A descent needs only the rows that are drawn.
    rows = len(table) if len(d_table) else drawn_rows(sh_degree)
    gaussians = aligned_empty(rows, PADDED_CHUNK)
    d_gaussians = aligned_empty(rows, PADDED_CHUNK)
    d_chunk_centres = aligned_empty(2, PADDED_CHUNK)
    d_splats = aligned_empty(CHUNK, SPLAT_FIELDS)
    drawn_columns = np.empty(CHUNK // WIDE, np.int64)
    # Buffers with a column for each lane.
    d_fields = aligned_empty(SPLAT_FIELDS, WIDE)  # WIDE rows of `d_splats`, transposed
    powers = np.ones((POWER_ROWS, WIDE), np.float32)  # scratch for the powers of the view direction's x, y and z
    d_pose_lanes = np.empty((POSE_FIELDS, WIDE), np.float32)

    needs_pose = len(d_pose) > 0
    chunk_count = count_chunks(boxes.shape[1])
    for chunk in tasks(queue, chunk_count):
        start = chunk * CHUNK
        count = min(CHUNK, table.shape[1] - start)
        columns = drawn_columns[: _list_drawn_vectors(boxes, start, count, drawn_columns)]
        copy_vectors(table, start, columns, 0, gaussians)
        for column in columns:  # a splat that is not drawn is in no tile, so the other rows are never touched
            d_splats[column : column + WIDE].fill(0)
        if len(d_table):
            d_gaussians.fill(0)
        d_chunk_centres.fill(0)
        d_pose_lanes.fill(0)
        _sum_over_tiles(d_pairs, pair_splats, cell_starts, chunk, chunk_count, d_splats)

        for column in columns:
            is_drawn = load(boxes, (layout.RIGHT, start + column)) > 0
            for field in range(0, SPLAT_FIELDS, WIDE):
                copy_transposed(d_splats, (column, field), d_fields, (field, 0))
            # A Gaussian that is not drawn may hold NaN, which must stay out of the camera's sums. 1 is harmless.
            for row in range(len(gaussians)):
                store(gaussians, (row, column), where(is_drawn, load(gaussians, (row, column)), 1))
                store(d_gaussians, (row, column), broadcast(0))

            projection = project_centres(gaussians, column, camera)
            ellipsoid = load_ellipsoids(gaussians, column)
            footprint = project_ellipsoids(ellipsoid, projection)

            d_screen = _falloff_backward(footprint, d_fields)
            d_jacobian = _ellipsoid_backward(projection, ellipsoid, footprint, d_screen, d_gaussians, column)
            # The derivative of ln(sigmoid(logit)) is 1 / (1 + exp(logit)).
            d_logit = load(d_fields, (layout.D_LOG_OPACITY, 0)) / (1 + exp(load(gaussians, (LOGIT, column))))
            store(d_gaussians, (LOGIT, column), d_logit)

            # The mean acts through its position in the camera's frame, and through the direction that it is seen from.
            pixels_per_unit = (
                camera[layout.FX] * projection.inverse_depth,
                camera[layout.FY] * projection.inverse_depth,
            )
            d_position = _position_backward(projection, pixels_per_unit, d_screen, d_jacobian, d_fields)
            d_colour = load3(d_fields, layout.D_COLOUR, 0)
            d_view_offset = view_colour_backward(gaussians, column, camera, sh_degree, powers, d_colour, d_gaussians)
            d_mean = add(transform(transposed(projection.camera_rotation), d_position), d_view_offset)
            store3(d_gaussians, MEAN, column, d_mean)

            store(d_chunk_centres, (0, column), d_screen.centre_x)
            store(d_chunk_centres, (1, column), d_screen.centre_y)
            if needs_pose:
                _pose_backward(projection, pixels_per_unit, d_position, d_jacobian, d_view_offset, d_pose_lanes)

        if descent is not None:
            descend(table, start, columns, d_gaussians, descent)
        copy_columns(d_gaussians, 0, d_table, start, count)
        copy_columns(d_chunk_centres, 0, d_centres, start, count)
        if needs_pose:
            for field in range(POSE_FIELDS):
                d_pose[chunk, field] = sum_lanes(load(d_pose_lanes, (field, 0)))


@inline
def _list_drawn_vectors(boxes: np.ndarray, start: int, count: int, columns: np.ndarray) -> int:
    """List in `columns` the vectors with a drawn splat, among the `count` splats from `start`. Returns their number."""
    listed = 0
    for column in range(0, count, WIDE):
        columns[listed] = column
        listed += any_lane(load(boxes, (layout.RIGHT, start + column)) > 0)
    return listed


@inline
def _sum_over_tiles(
    d_pairs: np.ndarray,
    pair_splats: np.ndarray,
    cell_starts: np.ndarray,
    chunk: int,
    chunk_count: int,
    d_splats: np.ndarray,
) -> None:
    """Add the gradient of each of the chunk's pairs to its splat's row of `d_splats` (CHUNK, SPLAT_FIELDS).

    They are added in the order of the tiles, so the sums do not depend on the number of threads. Whole vectors are
    read, which run on into the next pair's row, so the columns past GRADIENT_FIELDS hold nothing of use.
    """
    first_splat = chunk * CHUNK
    for cell in range(chunk, len(cell_starts) - 1, chunk_count):
        for pair in range(np.uint64(cell_starts[cell]), np.uint64(cell_starts[cell + 1])):
            row = pair_splats[pair] - first_splat
            for field in range(0, SPLAT_FIELDS, WIDE):
                store(d_splats, (row, field), load(d_splats, (row, field)) + load(d_pairs, (pair, field)))


@inline
def _falloff_backward(footprint: Footprint, d_fields: np.ndarray) -> _ScreenGradient:
    """Turn the moments that blending summed into the gradients of the centre and the extents.

    The moments are sums over pixels of dL/dln(alpha) times d, or d dᵀ. The extents (2, 3) are the Gaussian's three
    scaled axes on the screen, in pixels.

    At an offset d from the centre, ln(alpha) = ln(opacity) - dᵀ C d / 2, where the conic C = [[a, b], [b, c]] is the
    inverse covariance. With first moments m and second moments M, the centre's gradient is therefore C m, and the
    covariance's is C M C / 2. The covariance is E Eᵀ for the extents E, whose gradient is then G E with G = C M C.
    """
    a = footprint.yy * footprint.inverse_determinant
    b = -(footprint.xy * footprint.inverse_determinant)
    c = footprint.xx * footprint.inverse_determinant
    m_x = load(d_fields, (layout.MOMENT_X, 0))
    m_y = load(d_fields, (layout.MOMENT_Y, 0))
    m_yy = load(d_fields, (layout.MOMENT_YY, 0))
    m_xy = load(d_fields, (layout.MOMENT_XY, 0))
    m_xx = load(d_fields, (layout.MOMENT_XX, 0))

    d_centre_x = a * m_x + b * m_y
    d_centre_y = b * m_x + c * m_y
    g_xx = a * (a * m_xx + 2 * b * m_xy) + b * b * m_yy
    g_yy = c * (c * m_yy + 2 * b * m_xy) + b * b * m_xx
    g_xy = a * (b * m_xx + c * m_xy) + b * (b * m_xy + c * m_yy)
    d_extents_x = weighted_sum(g_xx, footprint.extents_x, g_xy, footprint.extents_y)
    d_extents_y = weighted_sum(g_xy, footprint.extents_x, g_yy, footprint.extents_y)
    return _ScreenGradient(d_centre_x, d_centre_y, d_extents_x, d_extents_y)


@inline
def _ellipsoid_backward(
    projection: Projection,
    ellipsoid: Ellipsoid,
    footprint: Footprint,
    d_screen: _ScreenGradient,
    d_gaussians: np.ndarray,
    column: int,
) -> tuple[Vec3, Vec3]:
    """Store the gradients of the log scales and quaternions, and return those of the Jacobian's two rows.

    The Jacobian (2, 3) is that of the centre's pixel with respect to its position in the world.
    """
    # An extent is proportional to its axis's scale, so its derivative by the log scale is the extent itself.
    d_log_scales = add(
        multiply(d_screen.extents_x, footprint.extents_x), multiply(d_screen.extents_y, footprint.extents_y)
    )
    store3(d_gaussians, LOG_SCALE, column, d_log_scales)

    rotation = transposed(ellipsoid.axes)
    d_jacobian_x = transform(rotation, multiply(d_screen.extents_x, ellipsoid.scales))
    d_jacobian_y = transform(rotation, multiply(d_screen.extents_y, ellipsoid.scales))

    # Rotating the Gaussian is the same as rotating the Jacobian's rows the other way. So these cross products sum to
    # the gradient with respect to a small rotation vector, and the quaternion q gets the product (0, 2 sum) q / |q|².
    from_row_x = cross(d_jacobian_x, projection.jacobian_x)
    from_row_y = cross(d_jacobian_y, projection.jacobian_y)
    twice_sum = weighted_sum(broadcast(2), from_row_x, broadcast(2), from_row_y)
    store(d_gaussians, (WXYZ, column), -dot(twice_sum, ellipsoid.scaled_xyz))
    d_xyz = add_scaled(cross(twice_sum, ellipsoid.scaled_xyz), ellipsoid.scaled_w, twice_sum)
    store3(d_gaussians, WXYZ + 1, column, d_xyz)
    return d_jacobian_x, d_jacobian_y


@inline
def _position_backward(
    projection: Projection,
    pixels_per_unit: tuple[Lanes, Lanes],
    d_screen: _ScreenGradient,
    d_jacobian: tuple[Vec3, Vec3],
    d_fields: np.ndarray,
) -> Vec3:
    """The gradient of the centre's position in the camera's frame. `pixels_per_unit` is (fx, fy) / depth.

    The position sets the splat's centre, its depth, and the Jacobian, whose first row is
    fx / depth * (right - clamped_x * forward). Right, down and forward are the rows of the camera's rotation, and
    `projection.x` is the position's x over its depth.
    """
    scale_x, scale_y = pixels_per_unit
    d_jacobian_x, d_jacobian_y = d_jacobian
    _, _, forward = projection.camera_rotation
    inverse_depth = projection.inverse_depth

    # Where x or y was clamped, it has no effect on the Jacobian. Lanes have no ==, so 1e-30 stands for zero.
    excess_x = projection.x - projection.clamped_x
    excess_y = projection.y - projection.clamped_y
    is_unclamped_x = excess_x * excess_x < 1e-30
    is_unclamped_y = excess_y * excess_y < 1e-30
    d_x = scale_x * (d_screen.centre_x - where(is_unclamped_x, dot(d_jacobian_x, forward) * inverse_depth, 0))
    d_y = scale_y * (d_screen.centre_y - where(is_unclamped_y, dot(d_jacobian_y, forward) * inverse_depth, 0))

    # The depth is blended itself, and it also divides x, y and the whole Jacobian.
    d_depth = load(d_fields, (layout.D_DEPTH, 0))
    d_log_jacobian_scale = dot(d_jacobian_x, projection.jacobian_x) + dot(d_jacobian_y, projection.jacobian_y)
    d_z = d_depth - d_x * projection.x - d_y * projection.y - d_log_jacobian_scale * inverse_depth
    return d_x, d_y, d_z


@inline
def _pose_backward(
    projection: Projection,
    pixels_per_unit: tuple[Lanes, Lanes],
    d_position: Vec3,
    d_jacobian: tuple[Vec3, Vec3],
    d_view_offset: Vec3,
    d_pose_lanes: np.ndarray,
) -> None:
    """Add these Gaussians' part of the packed camera's gradient to `d_pose_lanes` (POSE_FIELDS, WIDE).

    Each row of the camera's rotation acts through the position, rotation @ mean + translation, and through the
    Jacobian. The camera's centre acts through the direction that colours are seen from.
    """
    scale_x, scale_y = pixels_per_unit
    d_x, d_y, d_z = d_position
    d_jacobian_x, d_jacobian_y = d_jacobian
    plus = broadcast(1)
    minus = broadcast(-1)

    # The Jacobian's rows subtract multiples of `forward`.
    d_minus_forward = weighted_sum(
        scale_x * projection.clamped_x, d_jacobian_x, scale_y * projection.clamped_y, d_jacobian_y
    )
    d_right = weighted_sum(d_x, projection.mean, scale_x, d_jacobian_x)
    d_down = weighted_sum(d_y, projection.mean, scale_y, d_jacobian_y)
    d_forward = weighted_sum(d_z, projection.mean, minus, d_minus_forward)
    # Each call adds a signed vector to three rows, from column 0. The rotation is packed row by row.
    accumulate3(d_pose_lanes, layout.ROTATION, 0, plus, d_right)
    accumulate3(d_pose_lanes, layout.ROTATION + 3, 0, plus, d_down)
    accumulate3(d_pose_lanes, layout.ROTATION + 6, 0, plus, d_forward)
    accumulate3(d_pose_lanes, layout.TRANSLATION, 0, plus, d_position)
    accumulate3(d_pose_lanes, layout.CAMERA_CENTRE, 0, minus, d_view_offset)
