"""A splat opened for the commands that only read it: a workspace's current model, or another program's file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.geometry.camera import Camera, Frame
from sparsesplat.geometry.flight import fly_through, ring
from sparsesplat.geometry.gaussians import LOG_SCALES, MEANS
from sparsesplat.geometry.turning import FLIP_X, FLIP_Z, levelling, turned_table
from sparsesplat.model import Model
from sparsesplat.progress import log
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.store import read_cameras, read_entries

FILE_LENS = Camera(960, 720, 900, 900, 480, 360, np.eye(4))
FILE_BACKGROUND = 0.0, 0.0, 0.0
COMPRESSED_PLY = ".compressed.ply"
NOTICEABLE_TILT_DEGREES = 30


@dataclass(frozen=True)
class Scene:
    title: str
    model: Model
    training: dict[str, Camera]  # for a file, cameras all round it
    is_level: bool  # down is +y already
    source: Workspace | Path

    @classmethod
    def of_workspace(cls, workspace: Workspace, model: Model) -> "Scene":
        sfm, densify = workspace.record("sfm"), workspace.record("densify")
        assert sfm and densify
        path, names = Path(sfm.settings["source"]), densify.result["train"]
        cameras = dict(zip(names, read_cameras(workspace, names), strict=True))
        return cls(path.resolve().name, model, cameras, sfm.result["poses"] == "estimated", workspace)

    @classmethod
    def of_file(cls, path: Path, device: torch.device, spz_axes: str) -> "Scene":
        from sparsesplat.formats.splats import load_splat

        splat = load_splat(path)
        table = splat.table if splat.states_axes else turned_table(splat.table, file_axes(path, True, spz_axes))
        origin = np.median(table[MEANS].astype(float), axis=1)
        reach = np.linalg.norm(table[MEANS].T - origin, axis=1) + np.exp(table[LOG_SCALES].max(0).clip(max=30))
        frame = Frame(origin, 3 * float(np.percentile(reach, 90)))
        table[MEANS] = frame.local(table[MEANS].T).T
        table[LOG_SCALES] -= np.log(frame.scale)
        cameras = {f"{n}": frame.world_camera(camera) for n, camera in enumerate(ring(FILE_LENS))}
        model = Model({"kind": "splat", "table": table}, frame, FILE_BACKGROUND, device, splat.antialiased)
        return cls(path.name, model, cameras, True, path)

    @property
    def workspace(self) -> Workspace:
        if isinstance(self.source, Path):
            raise UsageError(
                f"{self.source} has no photos or splits. Give --cameras, or leave the file out to use a workspace."
            )
        return self.source

    def result(self, stage: str) -> dict[str, Any]:
        record = self.workspace.record(stage)
        return record.result if record else {}

    def names(self, part: str) -> list[str]:
        """The photos in "train" or "test"."""
        if names := self.result("densify")[part]:
            return list(names)
        raise SparsesplatError(
            "No photos are held out. Train with --views N or --holdout K to keep some back, or score new ones with "
            "eval --photos DIR."
        )

    def cameras(self, names: list[str] | None = None) -> dict[str, Camera]:
        """Of these photos, or of all."""
        names = names or list(read_entries(self.workspace))
        return dict(zip(names, read_cameras(self.workspace, names), strict=True))

    def times(self, time: float | None, sequence: bool = False) -> list[float | None]:
        """The moments that the options ask for."""
        if (time is not None or sequence) and not self.model.moves:
            raise UsageError("This scene does not move, so it has no --time and no --sequence.")
        return [camera.time for camera in self.cameras().values()] if sequence else [time]

    def distance(self, camera: Camera) -> float:
        """To what a camera looks at."""
        if isinstance(self.source, Path):
            return self.model.frame.scale
        depths = self.model.depths(camera.resized(48, 48))[12:-12, 12:-12]
        return float(np.nanmedian(depths)) if np.isfinite(depths).any() else self.model.frame.scale

    def flight(self, time: float | None = None) -> list[Camera]:
        cameras = list(self.training.values())
        if cameras[0].time is not None:  # a clip has one viewpoint, so the path circles it
            distance = self.distance(still := replace(cameras[0], time=time))
            around = [
                (0.08 * distance * np.cos(angle), 0.08 * distance * np.sin(angle), 0) for angle in np.arange(6) * 1.047
            ]
            cameras = [still.looking(np.array(centre), np.array([0, 0, distance])) for centre in around]
        return fly_through(cameras, np.array([self.distance(camera) for camera in cameras]))

    def warn_if_tilted(self, output: Path) -> None:
        """Given poses fix the written frame, so say when viewers will not take its up for theirs."""
        if self.is_level:
            return
        down = self._levelling()[1]
        viewers_down = [0, -1, 0] if output.suffix.lower() == ".glb" else [0, 1, 0]
        tilt = np.degrees(np.arccos(np.clip(down @ viewers_down, -1, 1)))
        if tilt > NOTICEABLE_TILT_DEGREES:
            log.warning(
                "%s keeps the frame of the given cameras, so viewers will show it tilted by about %.0f degrees. "
                "Add --upright to level it.",
                output.name,
                tilt,
            )

    def _levelling(self) -> np.ndarray:
        """(3, 3): the rotation from the world to a frame in which down, as the cameras were held, is +y."""
        return levelling(np.array([camera.rotation for camera in self.training.values()]))

    def placement(self, upright: bool) -> tuple[Frame, np.ndarray, np.ndarray]:
        """For writing: where the local frame goes, the turn that follows, and what is subtracted to suit float32."""
        frame = self.model.frame
        if upright:
            turn = np.eye(3) if self.is_level else self._levelling()
            return replace(frame, origin=np.zeros(3)), turn, np.zeros(3)
        offset = frame.offset()
        return replace(frame, origin=frame.origin - offset), np.eye(3), offset


def file_axes(path: Path, is_level: bool, spz_axes: str = "ply") -> np.ndarray:
    """The half turn, if any, between our axes and a file's. Only a level scene has an up to give to glTF."""
    if path.suffix.lower() == ".spz" and spz_axes == "rub":
        return FLIP_X
    return FLIP_Z if path.suffix.lower() == ".glb" and is_level else np.eye(3)


def numbered(path: Path, count: int) -> list[Path]:
    """The names of the files of a sequence. A single file keeps its name."""
    if count == 1:
        return [path]
    suffix = path.name[-len(COMPRESSED_PLY) :] if path.name.lower().endswith(COMPRESSED_PLY) else path.suffix
    return [path.with_name(f"{path.name.removesuffix(suffix)}-{number:05d}{suffix}") for number in range(count)]
