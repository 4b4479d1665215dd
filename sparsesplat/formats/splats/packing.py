"""What the compact splat formats share: quantised numbers, opacities and quaternions, and fields of bits."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from sparsesplat.geometry.gaussians import LOGIT, MEANS
from sparsesplat.geometry.neighbours import spatial_order
from sparsesplat.progress import log

# The opacities that the bytes 0 and 255 stand for, since 0 and 1 have no finite logit.
MIN_OPACITY = 1e-6
MAX_OPACITY = 1 - 1e-4

# The 32 bits of a quaternion in SPZ and compressed PLY: the largest component's index, then the other three.
QUATERNION_BITS = (2, 10, 10, 10)
SMALLEST_RANGE = 1e-30  # the least for a divisor max - min, which is 0 if all the values are equal
GAUSSIANS_PER_LEAF = 64  # of the k-d tree in `in_space_order`


def quantise(fractions: np.ndarray, highest: int = 255, dtype: type[np.integer] = np.uint8) -> np.ndarray:
    """Values in 0..1 as the nearest integers in 0..highest. Values outside are clamped."""
    return np.clip(np.round(fractions * highest), 0, highest).astype(dtype)


def opacity_bytes(table: np.ndarray) -> np.ndarray:
    """(N,) uint8: 255 times each Gaussian's opacity."""
    return quantise(expit(table[LOGIT]))


def logits_from_bytes(stored: np.ndarray) -> np.ndarray:
    """The inverse of `opacity_bytes`: the table's row (N,) of logits."""
    return logit(np.clip(stored / 255, MIN_OPACITY, MAX_OPACITY))


def logits_from_opacities(path: Path, opacities: np.ndarray) -> np.ndarray:
    """Logits (N,) of opacities that may lie above 1, as they do where PlayCanvas's decimation has merged Gaussians.

    Those are held at 1. Enlarging such Gaussians to make up for it spoils more of the picture than it restores.
    `path` is their file, which is only named in the log.
    """
    merged = np.count_nonzero(opacities > 1)
    if merged:
        log.info("%d Gaussians of %s have an opacity above 1, and are held at 1.", merged, path.name)
    return logit(opacities.clip(0, 1))


def in_space_order(table: np.ndarray) -> np.ndarray:
    """The same Gaussians with neighbours next to each other, which narrows local ranges and helps compression."""
    return table[:, spatial_order(table[MEANS].T, GAUSSIANS_PER_LEAF)]


def xyzw_from_wxyz(wxyz: np.ndarray) -> np.ndarray:
    """Quaternions (4, N), with the scalar part moved from first to last."""
    return np.roll(wxyz, -1, axis=0)


def wxyz_from_xyzw(xyzw: np.ndarray) -> np.ndarray:
    """Quaternions (4, N), with the scalar part moved from last to first."""
    return np.roll(xyzw, 1, axis=0)


def to_smallest_three(quaternions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The "smallest three" encoding of unit quaternions (4, N): the largest component's index (N,), and the others.

    q and -q are the same rotation, so the largest can be made positive, and then follows from the unit length. The
    others (3, N) lie within 1 / sqrt(2) of zero, and are returned scaled to fill -1..1.
    """
    largest_idx = np.abs(quaternions).argmax(axis=0)
    largest = np.take_along_axis(quaternions, largest_idx[None], axis=0)
    with_positive_largest = quaternions * np.sign(largest)
    is_other = np.arange(4) != largest_idx[:, None]  # (N, 4)
    others = with_positive_largest.T[is_other].reshape(-1, 3).T
    return largest_idx, others * np.sqrt(2)


def from_smallest_three(largest_idx: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The inverse of `to_smallest_three`: unit quaternions (4, N)."""
    is_largest = np.arange(4) == largest_idx[:, None]  # (N, 4)
    others_squared = np.square(others).sum(axis=0) / 2  # without their factor of sqrt(2)
    quaternions = np.empty((len(largest_idx), 4))
    quaternions[is_largest] = np.sqrt(np.maximum(1 - others_squared, 0))
    quaternions[~is_largest] = others.T.ravel() / np.sqrt(2)
    return quaternions.T


def pack_bits(fields: Iterable[np.ndarray], widths: tuple[int, ...]) -> np.ndarray:
    """Words (N,) uint32 from fields of whole numbers, each (N,) and `widths` bits wide, highest bits first."""
    shifted = [field.astype(np.uint32) << shift for field, shift in zip(fields, _shifts(widths), strict=True)]
    return np.bitwise_or.reduce(shifted)


def unpack_bits(words: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:
    """The inverse of `pack_bits`: the fields, as (len(widths), N)."""
    fields = []
    for width, shift in zip(widths, _shifts(widths), strict=True):
        mask = (1 << width) - 1
        fields.append((words >> shift) & mask)
    return np.array(fields)


def _shifts(widths: tuple[int, ...]) -> list[int]:
    """How many bits lie below each field."""
    return [sum(widths[index + 1 :]) for index in range(len(widths))]
