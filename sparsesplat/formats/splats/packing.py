"""What the quantised formats share."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, logit

from sparsesplat.formats.columns import check_count
from sparsesplat.geometry.gaussians import LOGIT, MEANS, SH, row_count, sh_degree
from sparsesplat.geometry.nearby import space_order
from sparsesplat.progress import log
from sparsesplat.settings import MAX_GAUSSIANS


def quantised(values: Any, levels: int = 255, kind: Any = np.uint8) -> np.ndarray:
    """From 0..1."""
    return np.clip(np.round(values * levels), 0, levels).astype(kind)


def opacity_bytes(table: np.ndarray) -> np.ndarray:
    return quantised(expit(table[LOGIT]))


def logits(opacity: np.ndarray) -> np.ndarray:
    """From bytes, as one row."""
    return logit(np.clip(opacity / 255, 1e-6, 1 - 1e-4))[None]


def linear_logits(path: Path, opacities: np.ndarray) -> np.ndarray:
    """From linear opacities (N,), which lie above 1 where PlayCanvas's decimation has merged Gaussians.

    Those are held at 1. Growing them instead, to keep their weight, spoils more of the picture than it restores.
    """
    if merged := np.count_nonzero(opacities > 1):
        log.info("%d Gaussians of %s have an opacity above 1, and are held at 1.", merged, path.name)
    return logit(opacities.clip(0, 1))


def checked(path: Path, count: int) -> int:
    if count < 0:
        raise ValueError(f"it claims {count:,} Gaussians")
    check_count(path, count, MAX_GAUSSIANS)
    return count


def up_to_degree_3(path: Path, table: np.ndarray) -> np.ndarray:
    if sh_degree(table) > 3:
        log.warning("%s has harmonics of degree %d. Those past 3 are dropped.", path.name, sh_degree(table))
    return table[: row_count(3)]


def in_space_order(table: np.ndarray) -> np.ndarray:
    """Neighbours follow each other, which narrows a chunk's ranges and helps compression."""
    return table[:, space_order(table[MEANS].T, 64)]


def by_channel(table: np.ndarray) -> np.ndarray:
    """The higher harmonics in PLY's order: all of red's, then green's, then blue's."""
    return table[SH + 3 :].reshape(-1, 3, table.shape[1]).transpose(1, 0, 2).reshape(-1, table.shape[1])


def by_coefficient(rest: np.ndarray) -> np.ndarray:
    return rest.reshape(3, len(rest) // 3, rest.shape[1]).transpose(1, 0, 2).reshape(rest.shape)


def smallest_three(quaternions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For unit ones (4, N): which component is largest, and the others in -1..1 once that one is positive."""
    largest = np.abs(quaternions).argmax(0)
    positive = quaternions * np.sign(np.take_along_axis(quaternions, largest[None], 0))
    return largest, positive.T[np.arange(4) != largest[:, None]].reshape(-1, 3).T * np.sqrt(2)


def whole_four(largest: np.ndarray, others: np.ndarray) -> np.ndarray:
    quaternions, is_largest = np.empty((len(largest), 4)), np.arange(4) == largest[:, None]
    quaternions[is_largest] = np.sqrt(np.maximum(1 - np.square(others).sum(0) / 2, 0))
    quaternions[~is_largest] = others.T.ravel() / np.sqrt(2)
    return quaternions.T


def joined(fields: Any, widths: tuple[int, ...]) -> np.ndarray:
    """Integers into one uint32, the first in the highest bits."""
    return np.bitwise_or.reduce([np.uint32(field) << sum(widths[n + 1 :]) for n, field in enumerate(fields)])


def parted(words: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:
    return np.array([words >> sum(widths[n + 1 :]) & (1 << width) - 1 for n, width in enumerate(widths)])
