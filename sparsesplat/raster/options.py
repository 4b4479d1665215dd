"""How a picture is to be drawn, on either back end."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from sparsesplat.raster.descent import Descent


class Options(NamedTuple):
    """The keyword arguments of `raster.render`. N is the number of Gaussians."""

    sh_degree: int = 3  # spherical harmonics of higher degrees are left out
    background: tuple[float, float, float] = (0, 0, 0)  # RGB, from 0 to 1
    keep: Tensor | None = None  # (N,) bool: draw only these Gaussians
    with_depth: bool = False  # without it, the picture's depth is zero
    cutoff_sigmas: float = math.inf  # to save time, the CPU may skip a splat's tails past this many standard deviations
    cutoff_transmittance: float = 0.0  # and whatever lies behind splats that let no more than this through
    # Called in the backward pass with the screen-space gradient (2, N): that of each splat's centre, in pixels.
    on_screen_gradient: Callable[[Tensor], None] | None = None
    # The CPU's backward pass then updates the table in place, and leaves no gradient on it. A GPU ignores this.
    descent: Descent | None = None
