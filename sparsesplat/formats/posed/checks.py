"""Checking a dataset's cameras as they enter. `where` names the file and the frame, for the message."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.survey import Lens

FROM_OPENGL = np.array([1, -1, -1, 1])  # times a pose's columns: from right, up, back to right, down, forward
LEAST_AXIS_RATIO = 0.98  # of a pose's shortest axis to its longest


@contextmanager
def reading_fields(where: str) -> Iterator[None]:
    """Report a JSON field that is missing or of the wrong type."""
    try:
        yield
    except KeyError as error:
        raise SparsesplatError(f"{where}: {error} is missing. Add it, or export the poses again.") from None
    except (TypeError, ValueError, IndexError, ArithmeticError) as error:
        raise SparsesplatError(f"{where}: a value has the wrong form ({error}). Correct it.") from None


def rigid_inverse(world_from_cam: np.ndarray, where: str) -> np.ndarray:
    """cam_from_world (4, 4), for a pose (3, 4) whose columns are right, down, forward and the centre."""
    if not np.isfinite(world_from_cam).all():
        raise SparsesplatError(f"{where}: the pose is not finite. Remove that frame, or export the poses again.")
    left, stretch, right = np.linalg.svd(world_from_cam[:, :3])
    rotation = left @ right
    if stretch.min() <= LEAST_AXIS_RATIO * stretch.max() or np.linalg.det(rotation) < 0:
        raise SparsesplatError(f"{where}: the pose is mirrored or sheared. Export the poses again as rigid transforms.")
    cam_from_world = np.eye(4)
    cam_from_world[:3, :3] = rotation.T
    cam_from_world[:3, 3] = -cam_from_world[:3, :3] @ world_from_cam[:, 3]
    return cam_from_world


def checked(lens: Lens, where: str) -> Lens:
    if not (np.isfinite(lens.params).all() and min(lens.width, lens.height, *lens.params[:2]) > 0):
        raise SparsesplatError(f"{where}: the size and focal length must be positive numbers.")
    return lens
