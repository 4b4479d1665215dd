"""The geometry of patches between two cameras.

A *lens* here is an array (4,) of f, cx, cy and k: COLMAP's SIMPLE_RADIAL model. A *ray* is (x, y, 1) in camera
coordinates. A patch's *inverse depth* is along its ray in the first photo, so that the far distance is simply 0.
Where a function takes a lens and N points, it takes N lenses (N, 4) as well.
"""

from typing import NamedTuple

import numpy as np

from sparsesplat.sfm.patches.patch import Patches, Seeds

FOCAL, CX, CY, DISTORTION = range(4)
UNDISTORTION_ITERATIONS = 3  # of Newton's method
MIN_SLOPE = 0.2  # of distorted against true radius; beyond it the model folds over
MIN_DEPTH_RATIO = 1e-3  # a point is behind the second camera if its depth there is under this much of that in the first
MIN_FITTING_FRACTION = 0.5  # of a region's patches; where fewer fit, they only cross the epipolar lines by chance
TINY = 1e-12


def rays(lens: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(N, 3): the rays through `pixels` (N, 2)."""
    distorted = (pixels - lens[..., CX : CY + 1]) / lens[..., FOCAL, None]
    bending = lens[..., DISTORTION] * _squared_lengths(distorted)
    gain = np.ones(len(pixels))  # solves gain + bending * gain**3 = 1
    for _ in range(UNDISTORTION_ITERATIONS if bending.any() else 0):
        bent = bending * gain * gain
        gain -= (gain + bent * gain - 1) / np.maximum(1 + 3 * bent, MIN_SLOPE)
    return np.column_stack([distorted * gain[:, None], np.ones(len(pixels))])


def project(lens: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(N, 2): the pixels of `points` (N, 3) in camera coordinates. Those behind the camera land far outside."""
    flat = points[:, :2] / np.maximum(points[:, 2:], MIN_DEPTH_RATIO)
    gain = lens[..., FOCAL] * np.maximum(1 + lens[..., DISTORTION] * _squared_lengths(flat), MIN_SLOPE)
    return flat * gain[:, None] + lens[..., CX : CY + 1]


def with_scaled_focals(lenses: np.ndarray, chosen: np.ndarray, factor: float) -> np.ndarray:
    """The `lenses` (N, 4), with the focal lengths of those `chosen` (N,) multiplied by `factor`."""
    scaled = lenses.copy()
    scaled[chosen, FOCAL] *= factor
    return scaled


class Triangulated(NamedTuple):
    """Each array is (N,)."""

    inverse_depths: np.ndarray  # never negative
    errors_px: np.ndarray  # from each target to the nearest pixel that its centre can be seen at
    sensitivities: np.ndarray  # about how many radians the target moves for each unit of inverse depth


class Stereo(NamedTuple):
    """Two cameras."""

    first_lens: np.ndarray
    second_lens: np.ndarray
    second_from_first: np.ndarray  # (4, 4)

    def reversed(self) -> "Stereo":
        return Stereo(self.second_lens, self.first_lens, np.linalg.inv(self.second_from_first))

    def transfer(self, pixels: np.ndarray, inverse_depths: np.ndarray) -> np.ndarray:
        """(N, 2): where the first camera's `pixels` (N, 2) appear in the second, at these inverse depths (N,)."""
        return self._project(self._turned_rays(pixels), inverse_depths)

    def triangulate(self, first_pixels: np.ndarray, second_pixels: np.ndarray) -> Triangulated:
        """The points at matched pixels, each (N, 2)."""
        turned = self._turned_rays(first_pixels)
        seen = rays(self.second_lens, second_pixels)[:, :2]
        translation = self.second_from_first[:3, 3]
        # The point is seen on its ray where `offsets + inverse depth * slopes` vanishes.
        offsets = turned[:, :2] - seen * turned[:, 2:]
        slopes = translation[:2] - seen * translation[2]
        squared_slopes = _squared_lengths(slopes) + TINY
        inverse_depths = np.maximum(-np.einsum("ni,ni->n", offsets, slopes) / squared_slopes, 0)
        errors_px = np.sqrt(_squared_lengths(self._project(turned, inverse_depths) - second_pixels))
        return Triangulated(inverse_depths, errors_px, np.sqrt(squared_slopes))

    def fits(self, patches: Patches, tolerance_px: float) -> np.ndarray:
        """(N,): which patches these cameras explain, along with most of their region."""
        errors_px = self.triangulate(patches.centres, patches.targets).errors_px
        is_near = errors_px < tolerance_px * error_scales(patches)
        near_counts = np.bincount(patches.regions, weights=is_near)[patches.regions]
        return is_near & (near_counts >= MIN_FITTING_FRACTION * np.bincount(patches.regions)[patches.regions])

    def parallax_degrees(self, patches: Seeds) -> np.ndarray:
        """(N,): the angle between the two rays to each patch."""
        turned = self._turned_rays(patches.centres)
        seen = rays(self.second_lens, patches.targets)
        return np.degrees(np.arctan2(np.linalg.norm(np.cross(turned, seen), axis=1), np.sum(turned * seen, axis=1)))

    def _turned_rays(self, pixels: np.ndarray) -> np.ndarray:
        return rays(self.first_lens, pixels) @ self.second_from_first[:3, :3].T

    def _project(self, turned_rays: np.ndarray, inverse_depths: np.ndarray) -> np.ndarray:
        return project(self.second_lens, turned_rays + inverse_depths[:, None] * self.second_from_first[:3, 3])


def error_scales(patches: Seeds) -> np.ndarray:
    """(N,): how much larger than usual each target's error is. Both photos add to it, the first through the warp."""
    squared_magnifications = np.square(patches.warps[:, :, :2]).sum(axis=(1, 2)) / 2
    return np.sqrt((1 + squared_magnifications) / 2)


def _squared_lengths(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, 0] ** 2 + vectors[:, 1] ** 2
