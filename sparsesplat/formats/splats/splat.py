"""What a splat file holds."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Splat:
    table: np.ndarray  # see `sparsesplat.geometry.gaussians`
    antialiased: bool = False  # trained as in Mip-Splatting: the screen-space blur must not add to a Gaussian's weight
    states_axes: bool = False  # the file said what its axes are, so the table has been turned into PLY's
