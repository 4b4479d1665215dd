"""One step of front-to-back alpha compositing, which the forward and backward passes of blending both take.

A pixel's colour is the sum over splats of colour * alpha * T, where the transmittance T is the product of 1 - alpha
over the splats in front (Kerbl et al. 2023, equation 3). `raster/blocks.py` describes the `state` and its blocks.
"""

from typing import NamedTuple

import numpy as np

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import WIDE, Lanes, absolute, exp2, minimum, store, vectors_of, where
from sparsesplat.compute.shuffles import repeat_to_16
from sparsesplat.raster import layout
from sparsesplat.raster.blocks import PIXEL_X, PIXEL_Y, TRANSMITTANCE, load_block
from sparsesplat.raster.layout import LOG2_MIN_ALPHA, MAX_ALPHA, MIN_TRANSMITTANCE, SPLAT_FIELDS

_load_register = vectors_of(WIDE).load
_load_splat_row = vectors_of(SPLAT_FIELDS).load


class Splat(NamedTuple):
    """The fields of one splat that blending needs. `raster/layout.py` defines them."""

    centre_x: float
    centre_y: float
    falloff_xx: float
    falloff_xy: float
    falloff_yy: float
    log2_opacity: float
    red: float
    green: float
    blue: float
    depth: float


class Contribution(NamedTuple):
    """What one splat does to the 16 pixels of one block."""

    dx: Lanes  # the pixel's offset from the splat's centre. All rows have the same dx, so only WIDE lanes are kept
    dy: Lanes
    alpha: Lanes
    weight: Lanes  # of the splat's colour in the pixel: alpha * T, or 0 if the pixel is finished
    is_unfinished: Lanes  # a mask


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
    """Evaluate a splat on a block, and lower the block's transmittance by it.

    As in gsplat, a pixel whose transmittance would fall to MIN_TRANSMITTANCE is finished, and takes neither this splat
    nor any later one. It is marked by negating its transmittance, whose size the background still needs.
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
