"""Three-dimensional algebra for the kernels. Vectors are tuples of three lanes, and matrices tuples of three rows."""

from typing import Any

import numpy as np

from sparsesplat.compute.jit import inline
from sparsesplat.compute.lanes import WIDE, Lanes, store, vectors_of

spread, _, load = vectors_of(WIDE)


@inline
def dot(a: Any, b: Any) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Any, b: Any) -> Any:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def mix(s: Lanes, a: Any, t: Lanes, b: Any) -> Any:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inline
def times(a: Any, b: Any) -> Any:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def apply(matrix: Any, a: Any) -> Any:
    return dot(matrix[0], a), dot(matrix[1], a), dot(matrix[2], a)


@inline
def transposed(m: Any) -> Any:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@inline
def load3(block: np.ndarray, row: int, i: int) -> Any:
    return load(block, (row, i)), load(block, (row + 1, i)), load(block, (row + 2, i))


@inline
def store3(block: np.ndarray, row: int, i: int, a: Any) -> None:
    store(block, (row, i), a[0])
    store(block, (row + 1, i), a[1])
    store(block, (row + 2, i), a[2])


@inline
def add3(block: np.ndarray, row: int, i: int, factor: Lanes, a: Any) -> None:
    store3(block, row, i, mix(spread(1), load3(block, row, i), factor, a))
