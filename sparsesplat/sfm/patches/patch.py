"""A *patch* is a small window of one photo, aligned with another under an affine warp. A *seed* is a guess at one."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Seeds:
    """N guesses at patches."""

    centres: np.ndarray  # (N, 2), in the first photo
    warps: np.ndarray  # (N, 2, 3), from an offset (dx, dy, 1) there to the second photo's pixels

    @staticmethod
    def none() -> "Seeds":
        return Seeds(np.empty((0, 2)), np.empty((0, 2, 3)))

    @property
    def targets(self) -> np.ndarray:
        """(N, 2): where the centres lie in the second photo."""
        return self.warps[:, :, 2]

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(**{name: values[chosen] for name, values in vars(self).items()})

    def __add__(self, other: "Seeds") -> "Seeds":
        return Seeds(np.concatenate([self.centres, other.centres]), np.concatenate([self.warps, other.warps]))

    def reversed(self) -> "Seeds":
        """The same, from the second photo to the first."""
        return Seeds(self.targets, np.dstack([np.linalg.inv(self.warps[:, :, :2]), self.centres]))

    def moved_to(self, centres: np.ndarray) -> "Seeds":
        """The same surfaces, continued to other `centres` (N, 2)."""
        return Seeds(centres, shifted(self.warps, centres - self.centres))


@dataclass(frozen=True, eq=False)
class Patches(Seeds):
    """N patches, each centred on a different cell of the first photo."""

    cells: np.ndarray  # (N,), ascending
    scores: np.ndarray  # (N,); see `windows.align`
    regions: np.ndarray  # (N,): a number that the patches of one connected surface share


def shifted(warps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """`warps` (N, 2, 3), about centres that are moved by `offsets` (N, 2)."""
    shifted = warps.copy()
    shifted[:, :, 2] += warps[:, :, 0] * offsets[:, :1] + warps[:, :, 1] * offsets[:, 1:]
    return shifted


def best_of_each(cells: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each distinct cell, the index of its highest score."""
    best_first = np.argsort(-scores, kind="stable")
    _, first_places = np.unique(cells[best_first], return_index=True)
    return best_first[first_places]
