"""A splat opened for the commands that only read it, with the cameras that give it a point of view.

`Scene` is a workspace's model of still photos. Its subclasses hold all that differs for another program's file and
for a clip, so that the commands need not ask which they have. Cameras here are in the world's frame.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from sparsesplat.commands.placement import file_rotation
from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.geometry.camera import Camera, LocalFrame, View
from sparsesplat.geometry.camera_paths import fly_through, ring_of_cameras
from sparsesplat.geometry.gaussians import LOG_SCALES, MEANS
from sparsesplat.geometry.rotations import rotate_table
from sparsesplat.model import Model
from sparsesplat.raster.matte import matte
from sparsesplat.settings import SpzAxes
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.start import read_start, training_views
from sparsesplat.workspace.views import holds_clip, read_cameras, read_entries, read_views

PROBE_PIXELS = 48  # the side of the depth map whose middle half gives the distance to what a camera looks at

# A splat file has no cameras, so it is seen through copies of this one, on a ring round it.
FILE_CAMERA = Camera(width=960, height=720, fx=900, fy=900, cx=480, cy=360, cam_from_world=np.eye(4))
FILE_BACKGROUND = 0.0, 0.0, 0.0
FILE_RADIUS_PERCENTILE = 90  # of the Gaussians' extents from the middle, so that strays do not count
FILE_DISTANCE_IN_RADII = 3  # from the middle to those cameras; the radius is that percentile
MAX_LOG_SCALE = 30  # a damaged scale must not overflow

# A clip has one viewpoint, so its camera path is a small circle round that.
CIRCLE_RADIUS = 0.08  # as a fraction of the distance to the tissue
CIRCLE_ANGLES = np.arange(6) * 1.047  # in radians, 60 degrees apart


@dataclass(frozen=True)
class Scene:
    """A trained model with its cameras."""

    title: str  # the name of the input folder or file
    model: Model
    training: dict[str, Camera]  # the training photos' cameras, by each photo's name
    is_level: bool  # the world's +y is known to point down
    source: Workspace | None  # None for a splat file

    # Whether `eval` scores masked pixels as black, as endoscopy papers do, and does not leave them out.
    scores_hidden_pixels: ClassVar[bool] = False

    @property
    def workspace(self) -> Workspace:
        if self.source is None:
            raise UsageError(
                f"{self.title} has no photos or splits. Give --cameras, or leave the file out to use a workspace."
            )
        return self.source

    def result(self, stage: str) -> dict[str, Any]:
        """What a stage recorded; empty if it has not run."""
        record = self.workspace.record(stage)
        return record.result if record else {}

    def names(self, part: Literal["train", "test"]) -> list[str]:
        """The photos in one part of the split."""
        if names := self.result("densify")[part]:
            return list(names)
        raise SparsesplatError(
            "No photos are held out. Train with --views N or --holdout K to keep some back, or score new ones with "
            "eval --photos DIR."
        )

    def cameras(self, names: list[str] | None = None) -> dict[str, Camera]:
        """The cameras of these photos, or of all."""
        names = names or list(read_entries(self.workspace))
        return dict(zip(names, read_cameras(self.workspace, names), strict=True))

    def viewpoints(self) -> list[Camera]:
        """A camera for each place from which training photos were taken."""
        return list(self.training.values())

    def matte(self, table: np.ndarray) -> np.ndarray:
        """A table of the model's Gaussians with no harmonics, in the colours that the photos show."""
        return matte(table, list(map(self.model.local_frame.camera_to_local, self.viewpoints())))

    def held_out_views(self) -> list[View]:
        return read_views(self.workspace, self.names("test"))

    def surface_views(self, time: float | None) -> list[View]:
        """The views, in the local frame, that a mesh at `time` is to follow and take its colours from."""
        return training_views(self.workspace, read_start(self.workspace, upsampled=False))

    def times(self, time: float | None, sequence: bool = False) -> list[float | None]:
        """The moments that --time and --sequence ask for: each from 0 to 1, or None if there is no particular one."""
        if time is not None or sequence:
            raise UsageError("This scene does not move, so it has no --time and no --sequence.")
        return [None]

    def distance(self, camera: Camera) -> float:
        """From a camera to what it looks at, in the world's units."""
        margin = PROBE_PIXELS // 4
        depths = self.model.depths(camera.resized(PROBE_PIXELS, PROBE_PIXELS))
        middle = depths[margin:-margin, margin:-margin]
        if not np.isfinite(middle).any():
            return self.model.local_frame.scale  # the scene lies about one local unit from the cameras
        return float(np.nanmedian(middle))

    def camera_path(self, time: float | None = None) -> list[Camera]:
        """A smooth loop that stays near the photos' viewpoints, with a camera for each frame of video."""
        waypoints = self._waypoints(time)
        return fly_through(waypoints, np.array([self.distance(camera) for camera in waypoints]))

    def default_cameras(self, time: float | None) -> dict[str, Camera]:
        """What `render` draws when it is given no cameras, by each frame's name."""
        return {f"{number:05d}": camera for number, camera in enumerate(self.camera_path(time))}

    def _waypoints(self, time: float | None) -> list[Camera]:
        """The cameras from which `camera_path` makes its loop."""
        return list(self.training.values())


class FileScene(Scene):
    """Another program's file. Its "training" cameras are made up, and stand all round it."""

    def viewpoints(self) -> list[Camera]:
        return []

    def distance(self, camera: Camera) -> float:
        return self.model.local_frame.scale


class ClipScene(Scene):
    """A model of a clip, whose frames all come from one fixed camera. The model may be a still one."""

    scores_hidden_pixels = True

    def viewpoints(self) -> list[Camera]:
        return super().viewpoints()[:1]

    def _camera_at(self, time: float | None) -> Camera:
        return replace(self.viewpoints()[0], time=time)

    def _waypoints(self, time: float | None) -> list[Camera]:
        camera = self._camera_at(time)
        distance = self.distance(camera)
        radius = CIRCLE_RADIUS * distance
        target = np.array([0, 0, distance])  # the clip's camera is at the origin, and looks along +z
        centres = [np.array([radius * np.cos(angle), radius * np.sin(angle), 0]) for angle in CIRCLE_ANGLES]
        return [camera.looking_at(centre, target) for centre in centres]


class MovingScene(ClipScene):
    """A model of a clip that changes with time, which runs from 0 at the first frame to 1 at the last."""

    def held_out_views(self) -> list[View]:
        return read_views(self.workspace, self.names("test"), with_depth=True)

    def surface_views(self, time: float | None) -> list[View]:
        """No frame shows the tissue without the surgical tools, so the model's own picture stands in."""
        camera = self._camera_at(time)
        return [View("", self.model.local_frame.camera_to_local(camera), self.model.render(camera).pixels())]

    def times(self, time: float | None, sequence: bool = False) -> list[float | None]:
        return [camera.time for camera in self.cameras().values()] if sequence else [time]

    def default_cameras(self, time: float | None) -> dict[str, Camera]:
        """The cameras of the clip's frames. If a `time` is given, a loop round the scene at that moment instead."""
        return self.cameras() if time is None else super().default_cameras(time)


def workspace_scene(workspace: Workspace, model: Model) -> Scene:
    """The scene of a model that was trained on the workspace's cameras and split."""
    sfm = workspace.record("sfm")
    densify = workspace.record("densify")
    assert sfm and densify
    kind = Scene
    if holds_clip(read_entries(workspace)):
        kind = MovingScene if model.moves else ClipScene
    names = densify.result["train"]
    return kind(
        title=Path(sfm.settings["source"]).resolve().name,
        model=model,
        training=dict(zip(names, read_cameras(workspace, names), strict=True)),
        is_level=sfm.result["poses"] == "estimated",
        source=workspace,
    )


def file_scene(path: Path, device: torch.device, spz_axes: SpzAxes) -> Scene:
    """The scene of a splat file, which is taken to be upright in its format's usual axes."""
    from sparsesplat.formats.splats import load_splat

    splat = load_splat(path)
    table = splat.table
    if not splat.states_axes:
        # This is the rotation for writing. It is a half turn or none, and so is its own inverse.
        table = rotate_table(table, file_rotation(path, is_level=True, spz_axes=spz_axes))
    local_frame = _frame_around(table)
    table[MEANS] = local_frame.to_local(table[MEANS].T).T
    table[LOG_SCALES] -= np.log(local_frame.scale)
    model = Model({"kind": "splat", "table": table}, local_frame, FILE_BACKGROUND, device, splat.antialiased)
    cameras = {
        str(number): local_frame.camera_to_world(camera) for number, camera in enumerate(ring_of_cameras(FILE_CAMERA))
    }
    return FileScene(title=path.name, model=model, training=cameras, is_level=True, source=None)


def _frame_around(table: np.ndarray) -> LocalFrame:
    """A local frame centred on a table of Gaussians, whose unit is a good distance to look at them from."""
    origin = np.median(table[MEANS].astype(float), axis=1)
    largest_scales = np.exp(table[LOG_SCALES].max(0).clip(max=MAX_LOG_SCALE))
    extents = np.linalg.norm(table[MEANS].T - origin, axis=1) + largest_scales
    radius = float(np.percentile(extents, FILE_RADIUS_PERCENTILE))
    return LocalFrame(origin, FILE_DISTANCE_IN_RADII * radius)
