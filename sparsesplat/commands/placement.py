"""How a scene lies in the files that `export` and `mesh` write, and what those files are called."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sparsesplat.geometry.camera import Camera, LocalFrame
from sparsesplat.geometry.rotations import FLIP_X, FLIP_Z, levelling_rotation
from sparsesplat.progress import log
from sparsesplat.settings import SpzAxes

COMPRESSED_PLY = ".compressed.ply"
NOTICEABLE_TILT_DEGREES = 30


@dataclass(frozen=True)
class Placement:
    """A point of the model lies at `rotation @ local_frame.to_world(point)` in the *written frame*.

    Some formats then take a half turn to their own axes, which `rotation_for` includes.
    """

    local_frame: LocalFrame  # the model's, with its origin moved to centre the scene or to take off `offset`
    rotation: np.ndarray  # (3, 3): levels the scene for --upright, and is otherwise the identity
    offset: np.ndarray  # (3,): what has been taken off the world's coordinates, so that float32 can hold them
    down: np.ndarray | None  # (3,): a unit vector in the written frame; None if the scene is level, with down as +y

    def rotation_for(self, output: Path, spz_axes: SpzAxes = "ply") -> np.ndarray:
        """(3, 3): `rotation`, followed by the turn to the axes of the output's format."""
        return file_rotation(output, self.down is None, spz_axes) @ self.rotation

    def warn_if_tilted(self, output: Path) -> None:
        """Warn if the scene will look tilted in viewers, as it may when it keeps the frame of the user's own poses."""
        if self.down is None:
            return
        viewers_down = [0, -1, 0] if output.suffix.lower() == ".glb" else [0, 1, 0]  # glTF has +y up
        tilt = np.degrees(np.arccos(np.clip(self.down @ viewers_down, -1, 1)))
        if tilt > NOTICEABLE_TILT_DEGREES:
            log.warning(
                "%s keeps the frame of the given cameras, so viewers will show it tilted by about %.0f degrees. "
                "Add --upright to level it.",
                output.name,
                tilt,
            )


def place(local_frame: LocalFrame, cameras: Iterable[Camera], is_level: bool, upright: bool) -> Placement:
    """Keep the world's frame or, if `upright`, centre the scene and level it by how its `cameras` were held.

    `is_level` says that down is +y in the world already.
    """
    level_from_world = np.eye(3) if is_level else levelling_rotation(np.array([camera.rotation for camera in cameras]))
    if upright:
        return Placement(replace(local_frame, origin=np.zeros(3)), level_from_world, offset=np.zeros(3), down=None)
    offset = local_frame.float32_offset()
    down = None if is_level else level_from_world.T @ [0, 1, 0]
    return Placement(replace(local_frame, origin=local_frame.origin - offset), np.eye(3), offset, down)


def file_rotation(path: Path, is_level: bool, spz_axes: SpzAxes) -> np.ndarray:
    """(3, 3): the half turn, if any, between our axes (x right, y down, z forward) and a file's.

    "rub" is right, up, back. glTF has +y up, but a scene that is not level keeps its axes there.
    """
    suffix = path.suffix.lower()
    if suffix == ".spz" and spz_axes == "rub":
        return FLIP_X
    if suffix == ".glb" and is_level:
        return FLIP_Z
    return np.eye(3)


def numbered_paths(path: Path, count: int) -> list[Path]:
    """The names of the files of a sequence: a.ply gives a-00000.ply and so on. A single file keeps its name."""
    if count == 1:
        return [path]
    suffix = path.name[-len(COMPRESSED_PLY) :] if path.name.lower().endswith(COMPRESSED_PLY) else path.suffix
    stem = path.name.removesuffix(suffix)
    return [path.with_name(f"{stem}-{number:05d}{suffix}") for number in range(count)]
