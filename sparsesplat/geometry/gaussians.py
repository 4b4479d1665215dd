"""A set of Gaussians is one float32 table, with a column for each Gaussian and these rows.

Rows suit SIMD, and one table means one gradient and one optimiser pass.
"""

import math
from typing import Any

import numpy as np

MEAN = 0  # x, y, z
LOG_SCALE = 3  # natural logs of the three standard deviations
WXYZ = 6  # a quaternion of any length
LOGIT = 10  # of the opacity
SH = 11  # spherical harmonics: row SH + 3 * coefficient + channel

MEANS, LOG_SCALES, WXYZS, BASE_COLOURS = slice(MEAN, 3), slice(LOG_SCALE, 6), slice(WXYZ, 10), slice(SH, SH + 3)
SH_C0 = 0.28209479177387814
# The real spherical harmonics above degree 0, term by term: coefficient, factor, and the powers of x, y and z.
SH_TERMS = np.array([
    (1, -0.4886025119, 0, 1, 0), (2, 0.4886025119, 0, 0, 1), (3, -0.4886025119, 1, 0, 0),
    (4, 1.0925484306, 1, 1, 0), (5, -1.0925484306, 0, 1, 1), (6, 0.9461746958, 0, 0, 2), (6, -0.3153915653, 0, 0, 0),
    (7, -1.0925484306, 1, 0, 1), (8, 0.5462742153, 2, 0, 0), (8, -0.5462742153, 0, 2, 0),
    (9, -1.7701307698, 2, 1, 0), (9, 0.5900435899, 0, 3, 0), (10, 2.8906114426, 1, 1, 1),
    (11, -2.2852289973, 0, 1, 2), (11, 0.4570457995, 0, 1, 0), (12, 1.8658816630, 0, 0, 3),
    (12, -1.1195289978, 0, 0, 1), (13, -2.2852289973, 1, 0, 2), (13, 0.4570457995, 1, 0, 0),
    (14, 1.4453057213, 2, 0, 1), (14, -1.4453057213, 0, 2, 1),
    (15, -0.5900435899, 3, 0, 0), (15, 1.7701307698, 1, 2, 0),
])  # fmt: skip


def row_count(sh_degree: int) -> int:
    return SH + 3 * (sh_degree + 1) ** 2


def sh_degree(table: Any) -> int:
    return math.isqrt((len(table) - SH) // 3) - 1


def make_table(
    means: np.ndarray, scales: np.ndarray, wxyz: np.ndarray, opacities: np.ndarray, colours: np.ndarray, degree: int = 0
) -> np.ndarray:
    """From arrays with a row for each Gaussian: linear scales, and opacities and colours in 0..1."""
    table = np.zeros((row_count(degree), len(means)), np.float32)
    table[MEANS], table[LOG_SCALES], table[WXYZS] = means.T, np.log(scales).T, wxyz.T
    table[LOGIT], table[BASE_COLOURS] = np.log(opacities / (1 - opacities)), (colours.T - 0.5) / SH_C0
    return table


def row_rates(degree: int, position: float, scale: float, rotation: float, opacity: float, colour: float) -> np.ndarray:
    """A learning rate for each row. Higher harmonics get a twentieth of the colour's, as in 3D Gaussian splatting."""
    return np.repeat(
        [position, scale, rotation, opacity, colour, colour / 20], [3, 3, 4, 1, 3, row_count(degree) - SH - 3]
    )


def placed(table: np.ndarray, frame: Any) -> np.ndarray:
    """From a `Frame`'s local units to its world's."""
    table = table.copy()
    table[MEANS] = frame.world(table[MEANS].T).T
    table[LOG_SCALES] += np.log(frame.scale)
    return table


def turned(wxyz: Any, vectors: Any) -> Any:
    """Vectors (3, N) turned by unit quaternions (4, N). Both are arrays, or both tensors."""

    def cross(b: Any) -> Any:
        return wxyz[[2, 3, 1]] * b[[2, 0, 1]] - wxyz[[3, 1, 2]] * b[[1, 2, 0]]

    twice = 2 * cross(vectors)
    return vectors + wxyz[0] * twice + cross(twice)


def drawable(table: np.ndarray) -> np.ndarray:
    """(N,) bool: finite, with a rotation, and opaque enough to change a pixel."""
    return np.isfinite(table).all(0) & table[WXYZS].any(0) & (table[LOGIT] > -math.log(254))
