"""The table that holds a set of 3D Gaussians: float32, with a column for each Gaussian and a row for each parameter.

The parameters are those of 3D Gaussian splatting (Kerbl et al. 2023). A Gaussian's covariance is R S^2 R^T, where S
is the diagonal matrix of its scales, and R is the rotation from its own axes to the scene's. Its colour is 0.5 plus a
sum of spherical harmonics (SH) of the direction from the camera to its mean.

A table may be a NumPy array or a tensor. Each parameter is contiguous, which suits SIMD, and a single table needs
only one gradient and one pass of the optimiser.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from sparsesplat.geometry.camera import LocalFrame

if TYPE_CHECKING:  # torch is slow to import
    from torch import Tensor

# The first row of each parameter.
MEAN = 0  # x, y, z
LOG_SCALE = 3  # natural logs of the standard deviations along the Gaussian's three axes
WXYZ = 6  # the rotation, as a quaternion of any length with its real part first
LOGIT = 10  # the opacity, before the sigmoid
SH = 11  # the colour: coefficient k of channel c (red, green, blue) is in row SH + 3 k + c

# All the rows of each parameter.
MEANS = slice(MEAN, MEAN + 3)
LOG_SCALES = slice(LOG_SCALE, LOG_SCALE + 3)
WXYZS = slice(WXYZ, WXYZ + 4)
BASE_COLOURS = slice(SH, SH + 3)  # degree 0, which is the same from every direction
HIGHER_SH = slice(SH + 3, None)  # degrees 1 to 3, as far as the table has them

SH_C0 = 0.28209479177387814  # the harmonic of degree 0: 1 / (2 sqrt(pi))
# The real harmonics of degrees 1 to 3, as polynomials in a unit direction (x, y, z). Each row is one term: the
# coefficient k that it belongs to, its factor, and its powers of x, y and z.
SH_TERMS = np.array([
    # Degree 1
    (1, -0.4886025119, 0, 1, 0),
    (2, 0.4886025119, 0, 0, 1),
    (3, -0.4886025119, 1, 0, 0),
    # Degree 2
    (4, 1.0925484306, 1, 1, 0),
    (5, -1.0925484306, 0, 1, 1),
    (6, 0.9461746958, 0, 0, 2), (6, -0.3153915653, 0, 0, 0),
    (7, -1.0925484306, 1, 0, 1),
    (8, 0.5462742153, 2, 0, 0), (8, -0.5462742153, 0, 2, 0),
    # Degree 3
    (9, -1.7701307698, 2, 1, 0), (9, 0.5900435899, 0, 3, 0),
    (10, 2.8906114426, 1, 1, 1),
    (11, -2.2852289973, 0, 1, 2), (11, 0.4570457995, 0, 1, 0),
    (12, 1.8658816630, 0, 0, 3), (12, -1.1195289978, 0, 0, 1),
    (13, -2.2852289973, 1, 0, 2), (13, 0.4570457995, 1, 0, 0),
    (14, 1.4453057213, 2, 0, 1), (14, -1.4453057213, 0, 2, 1),
    (15, -0.5900435899, 3, 0, 0), (15, 1.7701307698, 1, 2, 0),
])  # fmt: skip

HIGHER_SH_RATE_DIVISOR = 20  # degrees 1 to 3 learn this much more slowly than degree 0, as in Kerbl et al.
MIN_VISIBLE_LOGIT = -math.log(254)  # of the opacity 1/255, below which the rasteriser draws nothing
OPACITY_MARGIN = 1e-6  # opacities stay this far from 0 and 1, so that their logits are finite


def row_count(sh_degree: int) -> int:
    """The number of rows in a table with harmonics up to this degree."""
    return SH + 3 * (sh_degree + 1) ** 2


def sh_degree(table: "np.ndarray | Tensor") -> int:
    """The highest degree of a table's harmonics: the inverse of `row_count`."""
    coefficients = (len(table) - SH) // 3
    return math.isqrt(coefficients) - 1


def make_table(
    means: np.ndarray, scales: np.ndarray, wxyz: np.ndarray, opacities: np.ndarray, colours: np.ndarray, degree: int = 0
) -> np.ndarray:
    """A table from means (N, 3), standard deviations (N, 3), quaternions (N, 4), opacities (N,) and colours (N, 3).

    Opacities and colours are in 0..1. The harmonics of degrees 1 to `degree` are zero.
    """
    table = np.zeros((row_count(degree), len(means)), np.float32)
    table[MEANS] = means.T
    table[LOG_SCALES] = np.log(scales).T
    table[WXYZS] = wxyz.T
    table[LOGIT] = np.log(opacities / (1 - opacities))
    table[BASE_COLOURS] = (colours.T - 0.5) / SH_C0
    return table


def row_learning_rates(
    degree: int, position: float, scale: float, rotation: float, opacity: float, colour: float
) -> np.ndarray:
    """(rows,) float64: a learning rate for each row of a table of this degree, given one for each parameter."""
    rates = np.empty(row_count(degree))
    rates[MEANS] = position
    rates[LOG_SCALES] = scale
    rates[WXYZS] = rotation
    rates[LOGIT] = opacity
    rates[BASE_COLOURS] = colour
    rates[HIGHER_SH] = colour / HIGHER_SH_RATE_DIVISOR
    return rates


def table_in_world(table: np.ndarray, local_frame: LocalFrame) -> np.ndarray:
    """A copy of a table, with its means and scales taken from the local frame to the world."""
    table = table.copy()
    table[MEANS] = local_frame.to_world(table[MEANS].T).T
    table[LOG_SCALES] += np.log(local_frame.scale)
    return table


def rotate_vectors(wxyz: "Tensor", vectors: "Tensor") -> "Tensor":
    """Vectors (3, N) or (3, 1), rotated by unit quaternions (4, N). The result is (3, N).

    For a quaternion with the real part w and the vector part q, v becomes v + w t + q x t, where t = 2 q x v.
    """

    def q_cross(v: "Tensor") -> "Tensor":
        # roll(-1) gives the rows y, z, x, and roll(1) gives z, x, y. Indexing with a list would force a GPU sync.
        return wxyz[1:].roll(-1, 0) * v.roll(1, 0) - wxyz[1:].roll(1, 0) * v.roll(-1, 0)

    t = 2 * q_cross(vectors)
    return vectors + wxyz[0] * t + q_cross(t)


def fainter(logits: "Tensor", factors: "Tensor | float") -> "Tensor":
    """The logits of the opacities times `factors`."""
    return (logits.sigmoid() * factors).logit(eps=OPACITY_MARGIN)


def is_drawable(table: np.ndarray) -> np.ndarray:
    """(N,) bool: which Gaussians are finite, have a quaternion that is not zero, and can change a pixel."""
    is_finite = np.isfinite(table).all(0)
    has_rotation = table[WXYZS].any(0)
    is_visible = table[LOGIT] > MIN_VISIBLE_LOGIT
    return is_finite & has_rotation & is_visible
