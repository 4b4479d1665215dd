"""What a splat file holds, the limits on what is read, and helpers that the formats share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparsesplat.formats.columns import check_count
from sparsesplat.geometry.gaussians import BASE_COLOURS, SH_C0, row_count, sh_degree
from sparsesplat.progress import log
from sparsesplat.settings import MAX_GAUSSIANS

MAX_SH_DEGREE = 3  # of the spherical harmonics that can be drawn
MAX_STORED_SH_DEGREE = 4  # of those that files may hold

SMALLEST_SCALE = 1e-30  # stands in for a stored scale of 0, which has no logarithm


@dataclass(frozen=True, eq=False)
class Splat:
    """A file's Gaussians, and what it says about how to draw them."""

    table: np.ndarray  # (rows, N): see `sparsesplat.geometry.gaussians`
    antialiased: bool = False  # trained as in Mip-Splatting: the screen-space blur must not add to a Gaussian's weight
    states_axes: bool = False  # the file said what its axes are, so the table is now in PLY's: right, down, forward


def stack_table(
    *, means: np.ndarray, log_scales: np.ndarray, wxyz: np.ndarray, logits: np.ndarray, harmonics: list[np.ndarray]
) -> np.ndarray:
    """A table from means (3, N), log scales (3, N), quaternions (4, N) and the logits of opacities (N,).

    `harmonics` are arrays (rows, N) that stack to the remaining rows: red, green and blue for each coefficient, from
    degree 0 up.
    """
    return np.vstack([means, log_scales, wxyz, logits, *harmonics])


def base_rgb(table: np.ndarray) -> np.ndarray:
    """(3, N): the colours without their view-dependent part. They lie mostly, but not always, in 0..1."""
    return 0.5 + SH_C0 * table[BASE_COLOURS]


def base_harmonics(rgb: np.ndarray) -> np.ndarray:
    """The inverse of `base_rgb`: the coefficients (3, N) of degree 0 that give these colours."""
    return (rgb - 0.5) / SH_C0


def check_gaussian_count(path: Path, count: int) -> None:
    """Refuse the count that a file claims, before memory is spent on it, if it is negative or over the limit."""
    if count < 0:
        raise ValueError(f"it claims {count:,} Gaussians")
    check_count(path, count, MAX_GAUSSIANS)


def without_extra_harmonics(path: Path, table: np.ndarray) -> np.ndarray:
    """The table's rows up to `MAX_SH_DEGREE`, with a warning if it has more."""
    degree = sh_degree(table)
    if degree > MAX_SH_DEGREE:
        log.warning("%s has harmonics of degree %d. Those past %d are dropped.", path.name, degree, MAX_SH_DEGREE)
    return table[: row_count(MAX_SH_DEGREE)]
