"""The relative poses that could explain the patches of two photos.

There is often more than one. A plane has two, and a repeated pattern, a look-alike side or a moving thing adds its own.
Which is right shows only when other photos are considered.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import poselib

from sparsesplat.geometry.rotations import degrees_between
from sparsesplat.sfm.patches.optics import FOCAL, Stereo, rays
from sparsesplat.sfm.patches.patch import Patches

SAMPLED_PATCHES = 300  # for RANSAC
RANSAC_ERROR_PX = 1.0
HALF_QUALITY_ERROR_PX = 0.5
PLANE_ITERATIONS = 100
RANSAC_ITERATIONS = 40, 500  # the least and the most
FIT_TOLERANCE_PX = 2.0  # generous, since the lenses are not yet known well
MOTIONS = 2  # RANSAC is run this many times, each on what the ones before leave unexplained
MIN_PATCHES = 20  # that a hypothesis explains, in each direction
MIN_PLANAR_FRACTION = 0.5  # of a pose's patches; if more lie on a plane, its twin pose is considered too
SAME_ROTATION_DEGREES = 2.0
SAME_DIRECTION_DEGREES = 15.0


@dataclass(frozen=True, eq=False)
class Hypothesis:
    stereo: Stereo  # with a baseline of 1
    forward: Patches  # those that it explains
    backward: Patches

    @property
    def support(self) -> int:
        return len(self.forward) + len(self.backward)

    @cached_property
    def reversed(self) -> "Hypothesis":
        return Hypothesis(self.stereo.reversed(), self.backward, self.forward)

    @cached_property
    def inverse_depths(self) -> np.ndarray:
        """(N,): the baseline divided by each forward patch's depth."""
        return self.stereo.triangulate(self.forward.centres, self.forward.targets).inverse_depths

    @cached_property
    def parallax_degrees(self) -> float:
        """The median over the forward patches."""
        return float(np.median(self.stereo.parallax_degrees(self.forward)))

    def pose_at(self, distance: float) -> np.ndarray:
        """(4, 4): the second camera from the first, with a baseline of this length."""
        pose = self.stereo.second_from_first.copy()
        pose[:3, 3] *= distance
        return pose

    def is_near(self, second_from_first: np.ndarray, rotation_degrees: float, direction_degrees: float) -> bool:
        """Whether a pose (4, 4) has about this rotation and this direction of travel."""
        own = self.stereo.second_from_first
        if degrees_between(own[:3, :3], second_from_first[:3, :3]) > rotation_degrees:
            return False
        translation = second_from_first[:3, 3]
        return bool(own[:3, 3] @ translation >= np.cos(np.radians(direction_degrees)) * np.linalg.norm(translation))


def find_hypotheses(
    first_lens: np.ndarray, second_lens: np.ndarray, forward: Patches, backward: Patches, seed: int
) -> list[Hypothesis]:
    """The distinct poses that explain enough of the patches, with the best supported first."""
    found = []
    unexplained = forward
    for _ in range(MOTIONS):
        for pose in _fit_poses(first_lens, second_lens, _sample(unexplained), seed):
            stereo = Stereo(first_lens, second_lens, pose)
            fits_forward = stereo.fits(forward, FIT_TOLERANCE_PX)
            fits_backward = stereo.reversed().fits(backward, FIT_TOLERANCE_PX)
            found.append(Hypothesis(stereo, forward[fits_forward], backward[fits_backward]))
            unexplained = unexplained[~np.isin(unexplained.cells, found[-1].forward.cells)]

    distinct: list[Hypothesis] = []
    for hypothesis in sorted(found, key=lambda hypothesis: -hypothesis.support):
        pose = hypothesis.stereo.second_from_first
        is_new = not any(other.is_near(pose, SAME_ROTATION_DEGREES, SAME_DIRECTION_DEGREES) for other in distinct)
        if is_new and min(len(hypothesis.forward), len(hypothesis.backward)) >= MIN_PATCHES:
            distinct.append(hypothesis)
    return distinct


def fit_quality(first_lens: np.ndarray, second_lens: np.ndarray, patches: Patches, seed: int) -> float:
    """How well any one pose explains the patches with these lenses, from 0 to 1."""
    sample = _sample(patches)
    poses = _fit_poses(first_lens, second_lens, sample, seed)
    if not poses:
        return 0.0
    errors_px = Stereo(first_lens, second_lens, poses[0]).triangulate(sample.centres, sample.targets).errors_px
    return float(np.mean(1 / (1 + np.square(errors_px / HALF_QUALITY_ERROR_PX))))


def _sample(patches: Patches) -> Patches:
    return patches[:: 1 + len(patches) // SAMPLED_PATCHES]


def _fit_poses(first_lens: np.ndarray, second_lens: np.ndarray, sample: Patches, seed: int) -> list[np.ndarray]:
    """The pose (4, 4) that RANSAC finds, if any, and then those of its main plane."""
    if len(sample) < MIN_PATCHES:
        return []
    # Both photos are resampled to one ideal camera, so that errors are still about in pixels.
    focal = (first_lens[FOCAL] + second_lens[FOCAL]) / 2
    camera = {"model": "SIMPLE_PINHOLE", "width": 0, "height": 0, "params": [focal, 0, 0]}
    first = focal * rays(first_lens, sample.centres)[:, :2]
    second = focal * rays(second_lens, sample.targets)[:, :2]
    least, most = RANSAC_ITERATIONS
    options = {"max_epipolar_error": RANSAC_ERROR_PX, "min_iterations": least, "max_iterations": most, "seed": seed}
    pose, details = poselib.estimate_relative_pose(first, second, camera, camera, options)
    is_inlier = np.array(details["inliers"], bool)
    if is_inlier.sum() < MIN_PATCHES or not np.linalg.norm(pose.t) > 0:
        return []
    twins = _poses_of_plane(first[is_inlier] / focal, second[is_inlier] / focal, FIT_TOLERANCE_PX / focal)
    return [_unit_pose(pose.R, pose.t), *twins]


def _poses_of_plane(first: np.ndarray, second: np.ndarray, tolerance: float) -> list[np.ndarray]:
    """The poses (4, 4) that put the main plane of the matched rays (N, 2) in front of the first camera, if any."""
    homography, is_on_plane = cv2.findHomography(first, second, cv2.RANSAC, tolerance, maxIters=PLANE_ITERATIONS)
    if homography is None or is_on_plane.mean() < MIN_PLANAR_FRACTION:
        return []
    middle_ray = np.append(first[is_on_plane[:, 0] > 0].mean(axis=0), 1)
    _, rotations, translations, normals = cv2.decomposeHomographyMat(homography, np.eye(3))
    return [
        _unit_pose(rotation, translation[:, 0])
        for rotation, translation, normal in zip(rotations, translations, normals, strict=True)
        if middle_ray @ normal[:, 0] > 0 and translation.any()
    ]


def _unit_pose(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3] = rotation
    pose[:3, 3] = translation / np.linalg.norm(translation)
    return pose
