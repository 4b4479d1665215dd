"""What is believed about the lenses before the photos are consulted, and the ways in which that may be wrong."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sparsesplat.geometry.shots import Lens
from sparsesplat.sfm.patches.optics import CX, CY, DISTORTION, FOCAL, with_scaled_focals

# Standard deviations. The first three are fractions of the focal length.
TAGGED_FOCAL_SPREAD = 0.015  # EXIF rounds it, and focusing changes it
GUESSED_FOCAL_SPREAD = 0.3
CROPPED_CENTRE_SPREAD = 0.1
DISTORTION_SPREAD = 0.1


@dataclass(frozen=True, eq=False)
class Calibration:
    """Each array has a row for each photo."""

    expected: np.ndarray  # (photos, 4): its lens; see `optics`
    spreads: np.ndarray  # (photos, 4): the standard deviation of each of those values, or 0 if it is fixed
    groups: np.ndarray  # (photos,): the index of the first photo that has the same lens

    @classmethod
    def of(cls, lenses: list[Lens], scales: list[float]) -> Self:
        """For SIMPLE_RADIAL lenses whose pictures are resized by `scales`. Only the focal lengths may change."""
        expected = np.array([lens.params for lens in lenses], float)
        expected[:, :DISTORTION] *= np.array(scales)[:, None]
        spreads = np.zeros_like(expected)
        is_tagged = np.array([lens.focal_known for lens in lenses])
        spreads[:, FOCAL] = expected[:, FOCAL] * np.where(is_tagged, TAGGED_FOCAL_SPREAD, GUESSED_FOCAL_SPREAD)
        return cls(expected, spreads, np.array([lenses.index(lens) for lens in lenses]))

    @property
    def is_guessed(self) -> np.ndarray:
        """(photos,): where no tag gives the focal length, or the tag is doubted."""
        return self.spreads[:, FOCAL] > 2 * TAGGED_FOCAL_SPREAD * self.expected[:, FOCAL]

    def distorted(self) -> Self:
        return self._with_spread(np.s_[:, DISTORTION], DISTORTION_SPREAD)

    def mistagged(self) -> Self:
        """An edit has outdated the EXIF focal lengths."""
        return self.guessed_again(~self.is_guessed, factor=1)

    def guessed_again(self, chosen: np.ndarray, factor: float) -> Self:
        """The `chosen` (photos,) focal lengths are only roughly known, and `factor` times what was thought."""
        rescaled = replace(self, expected=with_scaled_focals(self.expected, chosen, factor))
        return rescaled._with_spread(np.s_[chosen, FOCAL], GUESSED_FOCAL_SPREAD * rescaled.expected[chosen, FOCAL])

    def zoomed(self) -> Self:
        """Photos of one size and without tags were taken at different focal lengths."""
        return replace(self, groups=np.where(self.is_guessed, np.arange(len(self.groups)), self.groups))

    def cropped(self) -> Self:
        """All but the commonest lens have their centres elsewhere. Of equals, the largest picture is whole."""
        counts = np.bincount(self.groups)[self.groups]
        commonest = np.lexsort((self.expected[:, CX] * self.expected[:, CY], counts))[-1]
        others = np.flatnonzero(self.groups != self.groups[commonest])
        return self._with_spread(np.s_[others, CX : CY + 1], CROPPED_CENTRE_SPREAD * self.expected[others, FOCAL, None])

    def equals(self, other: "Calibration") -> bool:
        return np.array_equal(self.spreads, other.spreads) and np.array_equal(self.groups, other.groups)

    def _with_spread(self, where: tuple, spread: float | np.ndarray) -> Self:
        spreads = self.spreads.copy()
        spreads[where] = spread
        return replace(self, spreads=spreads)
