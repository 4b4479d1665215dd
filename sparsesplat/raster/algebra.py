"""Three-dimensional algebra for the kernels, on WIDE Gaussians at once.

A `Vec3` is a tuple of its x, y and z. Each of those is a SIMD vector, with a lane for each Gaussian.
WIDE is the number of lanes: 16 on a CPU with AVX-512, and otherwise fewer.
"""

from typing import TypeAlias

import numpy as np

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import WIDE, Lanes, store, vectors_of

Vec3: TypeAlias = tuple[Lanes, Lanes, Lanes]
Mat3: TypeAlias = tuple[Vec3, Vec3, Vec3]  # rows

broadcast, _, load = vectors_of(WIDE)  # one number into every lane; WIDE consecutive floats of an array


@inline
def dot(a: Vec3, b: Vec3) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vec3, b: Vec3) -> Vec3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def add(a: Vec3, b: Vec3) -> Vec3:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def multiply(a: Vec3, b: Vec3) -> Vec3:
    """The product, component by component."""
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def add_scaled(a: Vec3, factor: Lanes, b: Vec3) -> Vec3:
    """a + factor b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline
def weighted_sum(s: Lanes, a: Vec3, t: Lanes, b: Vec3) -> Vec3:
    """s a + t b."""
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inline
def transform(matrix: Mat3, a: Vec3) -> Vec3:
    """matrix @ a."""
    return dot(matrix[0], a), dot(matrix[1], a), dot(matrix[2], a)


@inline
def transposed(m: Mat3) -> Mat3:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@inline
def broadcast3(values: np.ndarray, start: int) -> Vec3:
    """Three consecutive numbers of a flat array, the same in every lane."""
    return broadcast(values[start]), broadcast(values[start + 1]), broadcast(values[start + 2])


@inline
def load3(table: np.ndarray, row: int, column: int) -> Vec3:
    """Three consecutive rows of a table, for the WIDE columns from `column` on."""
    return load(table, (row, column)), load(table, (row + 1, column)), load(table, (row + 2, column))


@inline
def store3(table: np.ndarray, row: int, column: int, a: Vec3) -> None:
    """Write `a` to where `load3` reads."""
    store(table, (row, column), a[0])
    store(table, (row + 1, column), a[1])
    store(table, (row + 2, column), a[2])


@inline
def accumulate3(table: np.ndarray, row: int, column: int, factor: Lanes, a: Vec3) -> None:
    """Add `factor` times `a` to where `load3` reads."""
    store3(table, row, column, add_scaled(load3(table, row, column), factor, a))
