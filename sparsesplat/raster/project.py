"""The CPU rasteriser's first stage: projecting Gaussians to splats on the screen, WIDE of them at a time.

`raster/layout.py` describes the packed camera, the splats and their boxes, and `raster/ewa.py` the geometry.
"""

import numpy as np

from sparsesplat.compute.jit import inline, kernel, tasks
from sparsesplat.compute.lanes import (
    WIDE,
    Lanes,
    aligned_empty,
    any_lane,
    floor,
    log2,
    maximum,
    minimum,
    sqrt,
    store,
    vectors_of,
    where,
)
from sparsesplat.compute.shuffles import copy_transposed
from sparsesplat.geometry.gaussians import LOGIT, MEAN, SH
from sparsesplat.raster import layout
from sparsesplat.raster.algebra import Vec3, load3
from sparsesplat.raster.chunks import CHUNK, PADDED_CHUNK, copy_columns, copy_vectors, count_chunks
from sparsesplat.raster.ewa import LOG2_E, Footprint, exp, load_ellipsoids, project_centres, project_ellipsoids
from sparsesplat.raster.harmonics import POWER_ROWS, drawn_rows, view_colour
from sparsesplat.raster.layout import BLOCK, FAR, LOG2_MIN_ALPHA, NEAR, SPLAT_FIELDS

broadcast, lane_indices, load = vectors_of(WIDE)

# From the centre of a block of BLOCK x BLOCK pixels to its corner, and to its farthest pixel's centre, in px².
SQUARED_TO_BLOCK_CORNER = BLOCK**2 / 2
SQUARED_TO_FARTHEST_PIXEL = (BLOCK - 1) ** 2 / 2


@kernel
def project(
    queue: np.ndarray,
    table: np.ndarray,
    keep: np.ndarray,
    camera: np.ndarray,
    sh_degree: int,
    splats: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """Project those of the N Gaussians in `table` for which `keep` (N,) is true. Each task is one chunk of them.

    `table` is (rows, N), `camera` is the packed float32 array, and harmonics above `sh_degree` are ignored.
    Fills `splats` (M, SPLAT_FIELDS) and `boxes` (BOX_FIELDS, M), where M is N rounded up to whole vectors. A Gaussian
    that is not drawn gets a box whose RIGHT is 0, and its other values are undefined.
    """
    gaussians = aligned_empty(drawn_rows(sh_degree), PADDED_CHUNK)  # an aligned copy of the chunk
    geometry = gaussians[:SH]
    drawn_columns = np.empty(CHUNK // WIDE, np.int64)  # where each vector with a Gaussian to draw begins
    is_kept = np.zeros(PADDED_CHUNK, np.float32)  # as floats, to be loaded as vectors
    fields = aligned_empty(SPLAT_FIELDS, PADDED_CHUNK)  # the chunk's splats, with a column for each
    powers = np.ones((POWER_ROWS, WIDE), np.float32)  # scratch for powers of the viewing direction's x, y and z
    for chunk in tasks(queue, count_chunks(len(splats))):
        start = chunk * CHUNK
        count = min(CHUNK, table.shape[1] - start)
        copy_columns(table, start, geometry, 0, count)
        for column in range(count):
            is_kept[column] = keep[np.uint64(start + column)]

        drawn_count = 0
        for column in range(0, count, WIDE):
            projection = project_centres(gaussians, column, camera)
            footprint = project_ellipsoids(load_ellipsoids(gaussians, column), projection)
            log2_opacity = -log2(1 + exp(-load(gaussians, (LOGIT, column))))  # of the logit's sigmoid
            # Alpha falls as exp(-sigmas² / 2), and so reaches MIN_ALPHA at this many sigmas, squared.
            visible_squared_sigmas = (log2_opacity - LOG2_MIN_ALPHA) * (2 / LOG2_E)
            squared_sigmas = minimum(camera[layout.SQUARED_CUTOFF], visible_squared_sigmas)

            centre_x = projection.x * camera[layout.FX] + camera[layout.CX]
            centre_y = projection.y * camera[layout.FY] + camera[layout.CY]
            left, right = _pixel_range(centre_x, sqrt(squared_sigmas * footprint.xx), camera[layout.WIDTH])
            top, bottom = _pixel_range(centre_y, sqrt(squared_sigmas * footprint.yy), camera[layout.HEIGHT])

            # Comparisons with NaN are false, so these also drop broken Gaussians.
            is_in_range = (projection.depth > NEAR) & (projection.depth < FAR)
            has_extent = (squared_sigmas > 0) & (footprint.inverse_determinant > 0)
            is_on_screen = (left < right) & (top < bottom)
            # The last vector's spare lanes lie past the end of the chunk.
            is_wanted = (load(is_kept, column) > 0) & (lane_indices() < count - column)
            is_drawn = is_in_range & has_extent & is_on_screen & is_wanted
            store(boxes, (layout.RIGHT, start + column), where(is_drawn, right, 0))
            if not any_lane(is_drawn):
                continue

            drawn_columns[drawn_count] = column
            drawn_count += 1
            is_cut_off = camera[layout.SQUARED_CUTOFF] < np.inf
            bound_xx, bound_xy, bound_yy = _bounding_ellipse(footprint, squared_sigmas, is_cut_off)
            falloff_xx, falloff_xy, falloff_yy = _falloff(footprint)
            store(fields, (layout.CENTRE_X, column), centre_x)
            store(fields, (layout.CENTRE_Y, column), centre_y)
            store(fields, (layout.FALLOFF_XX, column), falloff_xx)
            store(fields, (layout.FALLOFF_XY, column), falloff_xy)
            store(fields, (layout.FALLOFF_YY, column), falloff_yy)
            store(fields, (layout.LOG2_OPACITY, column), log2_opacity)
            store(fields, (layout.DEPTH, column), projection.depth)
            store(fields, (layout.BOUND_XX, column), bound_xx)
            store(fields, (layout.BOUND_XY, column), bound_xy)
            store(fields, (layout.BOUND_YY, column), bound_yy)
            store(boxes, (layout.LEFT, start + column), left)
            store(boxes, (layout.TOP, start + column), top)
            store(boxes, (layout.BOTTOM, start + column), bottom)

        # Most of a table is colours, and only those in view are read.
        copy_vectors(table, start, drawn_columns[:drawn_count], SH, gaussians)
        for column in drawn_columns[:drawn_count]:
            mean = load3(gaussians, MEAN, column)
            red, green, blue = view_colour(gaussians, column, mean, camera, sh_degree, powers)
            store(fields, (layout.RED, column), maximum(red, 0))
            store(fields, (layout.GREEN, column), maximum(green, 0))
            store(fields, (layout.BLUE, column), maximum(blue, 0))
            for field in range(0, SPLAT_FIELDS, WIDE):
                copy_transposed(fields, (field, column), splats, (start + column, field))


@inline
def _pixel_range(centre: Lanes, radius: Lanes, size: float) -> tuple[Lanes, Lanes]:
    """Along an axis of `size` pixels, the first and one past the last whose centres are within `radius` of `centre`."""
    first = maximum(0, floor(centre - radius + 0.5))
    end = minimum(floor(centre + radius + 0.5), size)
    return first, end


@inline
def _falloff(footprint: Footprint) -> Vec3:
    """The factors of dx², dx dy and dy² in log2(alpha): the inverse covariance, times -1/2 and converted to base 2."""
    scale = footprint.inverse_determinant * LOG2_E
    return -0.5 * footprint.yy * scale, footprint.xy * scale, -0.5 * footprint.xx * scale


@inline
def _bounding_ellipse(footprint: Footprint, squared_sigmas: Lanes, is_cut_off: bool) -> Vec3:
    """The factors of dx², dx dy and dy² in a form that is under 1 at the centres of the blocks to be drawn.

    The splat ends at the ellipse with the matrix `squared_sigmas * covariance`. That is grown to the ellipse with the
    matrix `scale * covariance + margin * identity`, which holds the centre of every block that the splat touches. If
    `is_cut_off`, the camera already trades accuracy for speed by ending splats at a fixed number of sigmas, and the
    ellipse is a smaller one that holds most of those centres.
    """
    xx, xy, yy = footprint.xx, footprint.xy, footprint.yy
    if is_cut_off:
        scale = squared_sigmas
        margin = broadcast(SQUARED_TO_BLOCK_CORNER)
    else:
        # For any k > 0, (1 + 1/k) A + (1 + k) B holds the Minkowski sum of the ellipses A and B. Here B is the disc
        # around a block's pixels. The ratio of the two's mean radii is a k that makes the bound tight.
        ratio = sqrt(squared_sigmas / (sqrt(footprint.inverse_determinant) * SQUARED_TO_FARTHEST_PIXEL))
        scale = squared_sigmas * (1 + 1 / ratio)
        margin = SQUARED_TO_FARTHEST_PIXEL * (1 + ratio)
    # The form is the inverse of the grown matrix.
    determinant = scale * scale / footprint.inverse_determinant + margin * (scale * (xx + yy) + margin)
    reciprocal = 1 / determinant
    return (scale * yy + margin) * reciprocal, -2 * scale * xy * reciprocal, (scale * xx + margin) * reciprocal
