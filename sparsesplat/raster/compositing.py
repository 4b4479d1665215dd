"""One step of front-to-back alpha compositing, which the forward and backward passes of blending both take.

A pixel's colour is the sum over splats of colour * alpha * T, where the transmittance T is the product of 1 - alpha
over the splats in front (Kerbl et al. 2023, equation 3). A splat is a Gaussian projected onto the screen.

The `state` is a flat array of one tile's pixels, in blocks of 4 x 4: see `raster/blocks.py`. `Lanes` is a SIMD vector.
"""

from typing import NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import WIDE, Lanes, absolute, exp2, minimum, store, vectors_of, where
from sparsesplat.compute.shuffles import repeat_to_16
from sparsesplat.raster import layout
from sparsesplat.raster.blocks import PIXEL_X, PIXEL_Y, TRANSMITTANCE, load_block
from sparsesplat.raster.layout import LOG2_MIN_ALPHA, MAX_ALPHA, MIN_TRANSMITTANCE, SPLAT_FIELDS

_load_register = vectors_of(WIDE).load  # the WIDE floats that fill one SIMD register
_load_splat_row = vectors_of(SPLAT_FIELDS).load


class Splat(NamedTuple):
    """The fields of one splat that blending needs. At an offset (dx, dy) from its centre, in pixels,

    log2(alpha) = log2_opacity + falloff_xx dx² + falloff_xy dx dy + falloff_yy dy².
    """

    centre_x: float
    centre_y: float
    falloff_xx: float
    falloff_xy: float
    falloff_yy: float
    log2_opacity: float
    red: float
    green: float
    blue: float
    depth: float  # of the centre, along the optical axis


class Contribution(NamedTuple):
    """What one splat does to the 16 pixels of one block."""

    dx: Lanes  # the pixel's offset from the splat's centre. All rows have the same dx, so only WIDE lanes are kept
    dy: Lanes
    alpha: Lanes
    weight: Lanes  # of the splat's colour in the pixel: alpha * T, or 0 if the pixel is finished
    is_unfinished: Lanes  # a mask of the pixels whose transmittance is still above MIN_TRANSMITTANCE


@inline
def gather_splats(splats: np.ndarray, indices: np.ndarray, tile_splats: np.ndarray) -> None:
    """Copy `splats[indices]` to the first rows of `tile_splats`, so that a tile's splats lie together in the cache."""
    for row in range(len(indices)):
        store(tile_splats, (row, 0), _load_splat_row(splats, (indices[row], 0)))


@inline
def read_splat(splats: np.ndarray, row: int) -> Splat:
    return Splat(
        splats[row, layout.CENTRE_X],
        splats[row, layout.CENTRE_Y],
        splats[row, layout.FALLOFF_XX],
        splats[row, layout.FALLOFF_XY],
        splats[row, layout.FALLOFF_YY],
        splats[row, layout.LOG2_OPACITY],
        splats[row, layout.RED],
        splats[row, layout.GREEN],
        splats[row, layout.BLUE],
        splats[row, layout.DEPTH],
    )


@inline
def composite(state: np.ndarray, block: int, splat: Splat) -> Contribution:
    """Evaluate a splat on the block that starts at index `block` of `state`, and multiply its T by 1 - alpha.

    As in gsplat, a pixel whose transmittance would fall to MIN_TRANSMITTANCE is finished, and takes neither this splat
    nor any later one. It is marked by negating its transmittance, whose magnitude weights the background.
    """
    dx = _load_register(state, block + PIXEL_X) - splat.centre_x
    dy = load_block(state, block + PIXEL_Y) - splat.centre_y
    transmittance = load_block(state, block + TRANSMITTANCE)

    terms_without_dy = repeat_to_16(splat.log2_opacity + splat.falloff_xx * dx * dx)
    log2_alpha = terms_without_dy + (repeat_to_16(splat.falloff_xy * dx) + splat.falloff_yy * dy) * dy
    alpha = where(log2_alpha > LOG2_MIN_ALPHA, minimum(exp2(log2_alpha), MAX_ALPHA), 0)

    next_transmittance = transmittance - alpha * transmittance
    is_unfinished = next_transmittance > MIN_TRANSMITTANCE
    store(state, block + TRANSMITTANCE, where(is_unfinished, next_transmittance, -absolute(transmittance)))
    weight = where(is_unfinished, alpha * transmittance, 0)
    return Contribution(dx, dy, alpha, weight, is_unfinished)
