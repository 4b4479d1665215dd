"""The thresholds and array layouts that the CPU rasteriser's kernels have in common.

A *splat* is a Gaussian once it is projected onto the screen. The screen is divided into square *tiles*, and each tile
into square *blocks* of pixels. A *pair* is one splat in one tile. A name that starts with `d_` is the gradient of the
loss with respect to what follows.
"""

import math
from typing import NamedTuple

import numpy as np

# These thresholds are gsplat's, so that both back ends draw the same picture.
DILATION = 0.3  # px², added to the diagonal of each splat's covariance so that none is much thinner than a pixel
NEAR = 0.01  # only Gaussians whose centre's depth, in the Gaussians' unit, is between NEAR and FAR are drawn
FAR = 1e10
MAX_ALPHA = 0.999  # a splat's alpha is clamped to this
MIN_ALPHA = 1 / 255  # a splat is skipped at the pixels where it is fainter
MIN_TRANSMITTANCE = 1e-4  # a pixel is finished at the splat that would take its transmittance below this
LOG2_MIN_ALPHA = math.log2(MIN_ALPHA)

BLOCK = 4  # pixels along a block's side, so that its 16 pixels are one SIMD vector
TILE = 32  # pixels along a tile's side, so that any set of its 64 blocks is one uint64

# The packed camera is one float32 array. These are the positions at which its fields start.
ROTATION = 0  # 9 values: the rotation of cam_from_world, row by row
TRANSLATION = 9  # 3 values: the translation of cam_from_world
CAMERA_CENTRE = 12  # 3 values, in the world
POSE_FIELDS = 15  # the number of values above, which are the only ones that can receive a gradient
FX = 15  # this and the next five are in pixels
FY = 16
CX = 17
CY = 18
WIDTH = 19
HEIGHT = 20
SQUARED_CUTOFF = 21  # the square of the number of sigmas at which splats are cut off; infinite to draw them whole
CAMERA_FIELDS = 22  # the array's length

# A splat is a row of float32 with these columns. At a pixel (dx, dy) = pixel - centre away, in pixels,
#     log2(alpha) = LOG2_OPACITY + FALLOFF_XX dx² + FALLOFF_XY dx dy + FALLOFF_YY dy².
# It is drawn in the blocks whose centres lie inside its bounding ellipse, where
#     BOUND_XX dx² + BOUND_XY dx dy + BOUND_YY dy² < 1.
CENTRE_X = 0
CENTRE_Y = 1
FALLOFF_XX = 2
FALLOFF_XY = 3
FALLOFF_YY = 4
LOG2_OPACITY = 5
RED = 6
GREEN = 7
BLUE = 8
DEPTH = 9  # of the centre, along the optical axis
BOUND_XX = 10
BOUND_XY = 11
BOUND_YY = 12
SPLAT_FIELDS = 16  # the row's length, padded to a cache line

# A splat's gradient is a row of float32 with these columns, each a sum over pixels. A moment is the sum of
# dL/dln(alpha) times a power of the pixel's offset from the centre: MOMENT_XY has dx dy, for example.
MOMENT_X = 0
MOMENT_Y = 1
MOMENT_XX = 2
MOMENT_XY = 3
MOMENT_YY = 4
D_LOG_OPACITY = 5  # with respect to ln(opacity), although the splat holds log2(opacity)
D_COLOUR = 6  # 3 values
D_DEPTH = 9
GRADIENT_FIELDS = 10

# The splats' bounding boxes are a float32 array (BOX_FIELDS, N) of whole pixels, with these rows.
LEFT = 0
RIGHT = 1  # exclusive. It is 0 for a splat that is not drawn, whose other fields are then undefined
TOP = 2
BOTTOM = 3  # exclusive
BOX_FIELDS = 4

# A picture is a float32 array (PICTURE_PLANES, height, width): red, green and blue, and then depth and alpha.
COLOUR_PLANES = 3
DEPTH_PLANE = 3
ALPHA_PLANE = 4
PICTURE_PLANES = 5


class TileLists(NamedTuple):
    """What is drawn in each tile. Of the P pairs, tile t has those from `tile_starts[t]` up to `tile_starts[t + 1]`.

    The forward pass fills the last two arrays, tile by tile, so that the backward pass can retrace its steps.
    """

    splats: np.ndarray  # (N, SPLAT_FIELDS) float32
    pair_splats: np.ndarray  # (P,) uint32: the row of `splats` for each pair
    tile_starts: np.ndarray  # (tiles + 1,) int64
    depth_order: np.ndarray  # (P,) uint32: each tile's pairs from front to back, as offsets from the tile's start
    drawn_blocks: np.ndarray  # (P,) uint64: for each entry of `depth_order`, a bit for each block that was drawn
