"""Rotating a whole scene: finding which way is down, and rotating Gaussians with their spherical harmonics."""

import numpy as np
from scipy.spatial.transform import Rotation

from sparsesplat.geometry.gaussians import HIGHER_SH, MEANS, SH_TERMS, WXYZS

FLIP_X = np.diag([1.0, -1, -1])  # 180 degrees about x
FLIP_Z = np.diag([-1.0, -1, 1])  # 180 degrees about z

DOWN_REGULARISATION = 0.01  # lets the cameras' own down axes decide when their right axes are all parallel
FIRST_CAMERA_WEIGHT = 0.01  # decides the heading when the cameras stand in a ring, and their mean direction is zero
HIGHER_HARMONIC_COUNT = 15  # of degrees 1 to 3
FITTED_DIRECTIONS = 40  # comfortably more than the harmonics that are fitted to them


def down_direction(rotations: np.ndarray) -> np.ndarray:
    """(3,): a unit vector that points down in the world, if the photos were taken with their rows about level.

    `rotations` (N, 3, 3) are world-to-camera, so their rows are each camera's right, down and forward axes. People
    often tilt a camera up or down, but seldom roll it, so down is the direction that is most nearly perpendicular to
    all the cameras' right axes.
    """
    rights, downs, _ = rotations.transpose(1, 0, 2)
    # One step of inverse iteration, from the mean down axis towards the least eigenvector of this matrix.
    right_moments = rights.T @ rights / len(rights)
    down = np.linalg.solve(right_moments + DOWN_REGULARISATION * np.eye(3), downs.mean(0))
    return down / (np.linalg.norm(down) or 1)


def levelling_rotation(rotations: np.ndarray) -> np.ndarray:
    """(3, 3): the rotation of the world that makes down +y, and the mean heading of the cameras' `rotations` +z."""
    down = down_direction(rotations)
    forwards = rotations[:, 2]
    heading = forwards.mean(0) + FIRST_CAMERA_WEIGHT * forwards[0]
    # The infinite weight aligns down exactly, and leaves only the rotation about it to the heading.
    rotation, *_ = Rotation.align_vectors([[0, 1, 0], [0, 0, 1]], [down, heading], weights=[np.inf, 1])
    return rotation.as_matrix()


def rotate_table(table: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """A table of Gaussians (rows, N) after a `rotation` (3, 3) about the origin.

    From a camera that is rotated likewise, it looks as before. It is a copy, unless the rotation is the identity.
    """
    if np.array_equal(rotation, np.eye(3)):
        return table
    table = table.copy()
    table[MEANS] = rotation @ table[MEANS]
    table[WXYZS] = _quaternion_product_matrix(rotation) @ table[WXYZS]

    gaussian_count = table.shape[1]
    coefficient_count = len(table[HIGHER_SH]) // 3
    mixing = _harmonics_rotation(rotation)[:coefficient_count, :coefficient_count]
    coefficients = table[HIGHER_SH].reshape(coefficient_count, 3 * gaussian_count)
    table[HIGHER_SH] = (mixing @ coefficients).reshape(-1, gaussian_count)
    return table


def _quaternion_product_matrix(rotation: np.ndarray) -> np.ndarray:
    """(4, 4): multiplies a wxyz quaternion from the left by that of `rotation` (3, 3)."""
    w, x, y, z = Rotation.from_matrix(rotation).as_quat(scalar_first=True)
    return np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])


def _harmonics_rotation(rotation: np.ndarray) -> np.ndarray:
    """(15, 15): takes a colour's coefficients of degrees 1 to 3 to those of the rotated colour.

    A rotation mixes the harmonics of each degree linearly, so a least-squares fit at a few directions is exact.
    """
    directions = Rotation.random(FITTED_DIRECTIONS, rng=0).apply([0, 0, 1])
    mixing, *_ = np.linalg.lstsq(_harmonics(directions @ rotation.T), _harmonics(directions))
    return mixing


def _harmonics(directions: np.ndarray) -> np.ndarray:
    """(N, 15): the harmonics of degrees 1 to 3 at unit directions (N, 3)."""
    # Each row of SH_TERMS is one term of a harmonic's polynomial in x, y and z.
    harmonic_idx = SH_TERMS[:, 0]  # from 1
    factors = SH_TERMS[:, 1]
    powers = SH_TERMS[:, 2:]  # of x, y and z
    terms = factors * np.prod(directions[:, None] ** powers, axis=2)  # (N, terms)
    is_term_of = harmonic_idx[:, None] == np.arange(1, HIGHER_HARMONIC_COUNT + 1)  # (terms, 15)
    return terms @ is_term_of


def degrees_between(first: np.ndarray, second: np.ndarray) -> float:
    """The angle of the rotation that takes one rotation matrix (3, 3) to another."""
    cosine = (np.sum(first * second) - 1) / 2
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))
