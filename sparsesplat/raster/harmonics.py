"""View-dependent colour from spherical harmonics, as in 3D Gaussian splatting (Kerbl et al. 2023), and its gradient.

The colour is 0.5 plus the sum of each basis function times its RGB coefficient. Every basis function is a polynomial in
the unit direction (x, y, z) from the camera to the Gaussian, so one loop over all their terms evaluates any degree.

The functions work on WIDE Gaussians at once: those from `column` on in `gaussians`, a table as in
`geometry/gaussians.py`. `camera` is packed as in `raster/layout.py`. `powers` (POWER_ROWS, WIDE) is scratch space that
starts filled with ones. Its row `3 * n + axis` holds that component of the direction to the power n.
A name that starts with `d_` is the loss's gradient with respect to the rest of the name.
"""

import numpy as np

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import WIDE, Lanes, sqrt, vectors_of
from sparsesplat.geometry.gaussians import MEAN, SH, SH_C0, SH_TERMS, row_count
from sparsesplat.raster.algebra import (
    Vec3,
    accumulate3,
    add_scaled,
    broadcast3,
    dot,
    load3,
    multiply,
    store3,
    weighted_sum,
)
from sparsesplat.raster.layout import CAMERA_CENTRE

broadcast, _, load = vectors_of(WIDE)

MAX_DEGREE = 3
POWER_ROWS = 3 * (MAX_DEGREE + 1)
COLOUR_OFFSET = 0.5  # coefficients of zero give mid-grey

# Each term above degree 0 is factor * x**a * y**b * z**c, and belongs to one coefficient's basis function.
_coefficients, _factors, *_exponents = SH_TERMS.T
TERM_ROW = SH + 3 * _coefficients.astype(np.int64)  # the coefficient's first row in the table
TERM_FACTOR = _factors.astype(np.float32)
TERM_EXPONENTS = np.stack(_exponents, axis=1).astype(np.int64)  # a, b and c
# By degree, how many terms to evaluate. The terms are in order, and degree d ends before coefficient (d + 1)**2.
TERMS_UP_TO_DEGREE = np.array([np.sum(_coefficients < (degree + 1) ** 2) for degree in range(MAX_DEGREE + 1)])

drawn_rows = inline(row_count)  # how many of a table's rows a degree needs


@inline
def _prepare_direction(mean: Vec3, camera: np.ndarray, powers: np.ndarray) -> tuple[Vec3, Lanes]:
    """Return the unit direction from the camera to `mean` and 1 / distance, and fill `powers` for that direction."""
    offset = add_scaled(mean, broadcast(-1), broadcast3(camera, CAMERA_CENTRE))
    inverse_distance = 1 / sqrt(dot(offset, offset) + 1e-20)
    direction = multiply(offset, (inverse_distance, inverse_distance, inverse_distance))
    for exponent in range(1, MAX_DEGREE + 1):
        previous_power = load3(powers, 3 * (exponent - 1), 0)
        store3(powers, 3 * exponent, 0, multiply(previous_power, direction))
    return direction, inverse_distance


@inline
def _term_powers(powers: np.ndarray, term: int, lowered_by: int) -> Vec3:
    """The term's x**a, y**b and z**c. With `lowered_by` 1, for derivatives, each exponent is 1 less, but at least 0."""
    a = max(TERM_EXPONENTS[term, 0] - lowered_by, 0)
    b = max(TERM_EXPONENTS[term, 1] - lowered_by, 0)
    c = max(TERM_EXPONENTS[term, 2] - lowered_by, 0)
    return load(powers, (3 * a, 0)), load(powers, (3 * b + 1, 0)), load(powers, (3 * c + 2, 0))


@inline
def view_colour(
    gaussians: np.ndarray, column: int, mean: Vec3, camera: np.ndarray, sh_degree: int, powers: np.ndarray
) -> Vec3:
    """The red, green and blue that the camera sees of the Gaussians centred at `mean`. They may be negative."""
    grey = (broadcast(COLOUR_OFFSET), broadcast(COLOUR_OFFSET), broadcast(COLOUR_OFFSET))
    colour = add_scaled(grey, broadcast(SH_C0), load3(gaussians, SH, column))
    if sh_degree > 0:
        _prepare_direction(mean, camera, powers)
        for term in range(TERMS_UP_TO_DEGREE[sh_degree]):
            x_power, y_power, z_power = _term_powers(powers, term, 0)
            term_value = x_power * y_power * z_power * TERM_FACTOR[term]
            colour = add_scaled(colour, term_value, load3(gaussians, TERM_ROW[term], column))
    return colour


@inline
def view_colour_backward(
    gaussians: np.ndarray,
    column: int,
    camera: np.ndarray,
    sh_degree: int,
    powers: np.ndarray,
    d_colour: Vec3,
    d_gaussians: np.ndarray,
) -> Vec3:
    """From the colour's gradient, add the coefficients' gradients to `d_gaussians`, which is laid out as `gaussians`.

    Returns the gradient with respect to the offset from the camera's centre to the Gaussian's, in the world.
    """
    accumulate3(d_gaussians, SH, column, broadcast(SH_C0), d_colour)
    zero = (broadcast(0), broadcast(0), broadcast(0))
    if sh_degree == 0:
        return zero

    direction, inverse_distance = _prepare_direction(load3(gaussians, MEAN, column), camera, powers)
    d_direction = zero
    for term in range(TERMS_UP_TO_DEGREE[sh_degree]):
        x_power, y_power, z_power = _term_powers(powers, term, 0)
        x_lowered, y_lowered, z_lowered = _term_powers(powers, term, 1)
        term_value = x_power * y_power * z_power * TERM_FACTOR[term]
        accumulate3(d_gaussians, TERM_ROW[term], column, term_value, d_colour)

        d_monomial = dot(load3(gaussians, TERM_ROW[term], column), d_colour) * TERM_FACTOR[term]
        monomial_derivatives = (
            x_lowered * y_power * z_power * TERM_EXPONENTS[term, 0],
            x_power * y_lowered * z_power * TERM_EXPONENTS[term, 1],
            x_power * y_power * z_lowered * TERM_EXPONENTS[term, 2],
        )
        d_direction = add_scaled(d_direction, d_monomial, monomial_derivatives)
    # Through the normalisation: remove the part along the direction, and divide by the distance.
    return weighted_sum(inverse_distance, d_direction, -(inverse_distance * dot(d_direction, direction)), direction)
