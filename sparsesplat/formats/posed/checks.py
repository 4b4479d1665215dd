"""Checking a dataset's cameras as they are read. `where` names the file and the picture, for the message."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.shots import Lens

# Multiplies the columns of a pose (3, 4), to change the camera's axes from right, up, back to right, down, forward.
FROM_OPENGL = np.array([1, -1, -1, 1])
MIN_AXIS_RATIO = 0.98  # of a pose's shortest axis to its longest. Below this it is sheared, and not just rounded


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
    """cam_from_world (4, 4), for a pose (3, 4) whose columns are right, down, forward and the camera's centre.

    The axes are replaced by the nearest rotation, which removes rounding and any uniform scale.
    """
    if not np.isfinite(world_from_cam).all():
        raise SparsesplatError(f"{where}: the pose is not finite. Remove that frame, or export the poses again.")
    axes = world_from_cam[:, :3]
    centre = world_from_cam[:, 3]
    u, singular_values, vt = np.linalg.svd(axes)
    rotation = u @ vt
    is_sheared = singular_values.min() <= MIN_AXIS_RATIO * singular_values.max()
    if is_sheared or np.linalg.det(rotation) < 0:
        raise SparsesplatError(f"{where}: the pose is mirrored or sheared. Export the poses again as rigid transforms.")
    cam_from_world = np.eye(4)
    cam_from_world[:3, :3] = rotation.T
    cam_from_world[:3, 3] = -cam_from_world[:3, :3] @ centre
    return cam_from_world


def checked_lens(lens: Lens, where: str) -> Lens:
    """The same lens, if its numbers are usable. Its parameters must start with fx and fy."""
    focal_lengths = lens.params[:2]
    if not np.isfinite(lens.params).all() or min(lens.width, lens.height, *focal_lengths) <= 0:
        raise SparsesplatError(f"{where}: the size and focal length must be positive numbers.")
    return lens
