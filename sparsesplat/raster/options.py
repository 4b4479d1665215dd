"""How a picture is to be drawn, on either back end."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Options(NamedTuple):
    sh_degree: int = 3  # higher bands are left out
    background: tuple[float, float, float] = (0, 0, 0)
    keep: Tensor | None = None  # (N,) bool: draw only these Gaussians
    with_depth: bool = False  # without it, depth is zero
    reach: float = math.inf  # the CPU may skip a splat's tails past this many deviations
    on_screen_gradient: Callable[[Tensor], None] | None = None  # is given each centre's gradient (2, N), in pixels
