"""Turning a scene: which way is down, and Gaussians with their harmonics."""

import numpy as np
from scipy.spatial.transform import Rotation

from sparsesplat.geometry.gaussians import MEANS, SH, SH_TERMS, WXYZS

FLIP_X, FLIP_Z = np.diag([1.0, -1, -1]), np.diag([-1.0, -1, 1])  # half turns about those axes


def levelling(rotations: np.ndarray) -> np.ndarray:
    """For cameras' rotations (N, 3, 3): the turn that makes down +y, and their mean heading +z.

    People hold a camera level, so down is square to its right axis, though they often tilt it.
    """
    rights, downs, forwards = rotations.transpose(1, 0, 2)
    down = np.linalg.solve(rights.T @ rights / len(rights) + 0.01 * np.eye(3), downs.mean(0))
    heading = forwards.mean(0) + 0.01 * forwards[0]
    return Rotation.align_vectors([[0, 1, 0], [0, 0, 1]], [down, heading], [np.inf, 1])[0].as_matrix()


def _harmonics(directions: np.ndarray) -> np.ndarray:
    """(N, 15): those above degree 0."""
    terms = SH_TERMS[:, 1] * np.prod(directions[:, None] ** SH_TERMS[:, 2:], axis=2)
    return terms @ (SH_TERMS[:, :1] == np.arange(1, 16))


def turned_table(table: np.ndarray, turn: np.ndarray) -> np.ndarray:
    if np.array_equal(turn, np.eye(3)):
        return table
    table, (w, x, y, z) = table.copy(), Rotation.from_matrix(turn).as_quat(scalar_first=True)
    table[MEANS] = turn @ table[MEANS]
    table[WXYZS] = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]]) @ table[WXYZS]
    directions, count = Rotation.random(40, rng=0).apply([0, 0, 1]), (len(table) - SH) // 3 - 1
    mixing = np.linalg.lstsq(_harmonics(directions @ turn.T), _harmonics(directions))[0][:count, :count]
    table[SH + 3 :] = (mixing @ table[SH + 3 :].reshape(count, 3 * table.shape[1])).reshape(-1, table.shape[1])
    return table
