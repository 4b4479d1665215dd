"""A browser viewer on loopback, which follows a workspace as it trains."""

import contextlib
import io
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from scipy.special import expit

from sparsesplat.commands.mesh import linear_colours, surface
from sparsesplat.commands.scene import Scene
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.gaussians import BASE_COLOURS, LOG_SCALES, LOGIT, MEANS, SH_C0, WXYZS
from sparsesplat.model import Model
from sparsesplat.progress import log
from sparsesplat.settings import MeshSettings
from sparsesplat.viewer.server import LOOPBACK, PrivateServer
from sparsesplat.viewer.unlit import unlit_glb
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.keeping import finished
from sparsesplat.workspace.store import read_start

POLL_SECONDS = 0.5
MESH_FACES = 300_000
ZOOM = 10.0  # the viewer holds covariances as float16, in which those of the local frame would vanish


class Shown(NamedTuple):
    workspace: Workspace  # with the model's cameras
    path: Path
    is_snapshot: bool


def model_to_show(workspace: Workspace) -> Shown | None:
    """The snapshot of a training that is running, else the last finished model."""
    snapshots = workspace.snapshots()
    if snapshots and workspace.has_writer():
        return Shown(workspace, snapshots[0], is_snapshot=True)
    if (holder := finished(workspace)) and (record := holder.record("train")):
        return Shown(holder, holder.root / record.result["model"], is_snapshot=False)
    return None


class Viewer:
    """Everything is shown in the model's local frame. One thread makes all the changes."""

    def __init__(self, source: Workspace | Scene, port: int) -> None:
        with contextlib.redirect_stdout(io.StringIO()):  # its banner is not a result
            self._server = server = PrivateServer(port, "sparsesplat")
        self.url, self._source, self._stopping = f"http://{LOOPBACK}:{server.get_port()}", source, threading.Event()
        self._status = server.gui.add_text("Showing", "Waiting for training to start", disabled=True, multiline=True)
        self._boxes = {
            name: server.gui.add_checkbox(name, name in ("Splat", "Cameras"))
            for name in ("Splat", "Cameras", "Points", "Mesh")
        }
        self._groups = {name: server.scene.add_frame(f"/{name}", show_axes=False) for name in self._boxes}
        self._time = server.gui.add_slider("Time", 0.0, 1.0, 0.005, 0.0, visible=False)
        self._scene: Scene | None = None
        self._shown: dict[str, object] = {}  # what each group was last made from
        self._update()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._server.stop()

    def _follow(self) -> None:
        while not self._stopping.wait(POLL_SECONDS / (10 if self._time.visible else 1)):
            try:
                self._update()
            except (SparsesplatError, OSError) as error:  # a writer may be replacing the files
                log.info("%s", error)

    def _is_new(self, group: str, key: object) -> bool:
        is_new, self._shown[group] = self._shown.get(group) != key, key
        return is_new

    def _update(self) -> None:
        label = ""
        if isinstance(self._source, Scene):
            self._scene = self._source
        elif shown := model_to_show(self._source):
            if self._is_new("file", (shown.path, shown.path.stat().st_mtime_ns)):
                self._scene = Scene.of_workspace(shown.workspace, Model.load(shown.path, torch.device("cpu")))
            label = " (still training)" if shown.is_snapshot else ""
        else:
            label = " (training stopped)"  # its last snapshot is all that there is
        if not (scene := self._scene):
            return
        moment, place = (id(scene), self._time.value), scene.model.frame.origin.tobytes()
        self._time.visible = scene.model.moves
        for name, key, show in (
            ("Cameras", place, self._cameras),
            ("Splat", moment, self._splat),
            ("Points", place, self._points),
            ("Mesh", moment, self._mesh),
        ):
            self._groups[name].visible = self._boxes[name].value
            if self._boxes[name].value and self._is_new(name, key):
                self._status.value = f"Making the {name.lower()}"
                show(scene)
        self._status.value = scene.title + label

    def _splat(self, scene: Scene) -> None:
        table = scene.model.table(self._time.value).numpy()
        axes = Rotation.from_quat(table[WXYZS].T, scalar_first=True).as_matrix() * np.exp(table[LOG_SCALES].T)[:, None]
        colours = np.clip(0.5 + SH_C0 * table[BASE_COLOURS].T, 0, 1)
        self._server.scene.add_gaussian_splats(
            "/Splat/all", ZOOM * table[MEANS].T, ZOOM**2 * axes @ axes.mT, colours, expit(table[LOGIT])[:, None]
        )

    def _cameras(self, scene: Scene) -> None:
        cameras, server = [scene.model.frame.local_camera(camera) for camera in scene.training.values()], self._server
        first, down = cameras[len(cameras) // 2], np.mean([camera.rotation[1] for camera in cameras], axis=0)
        server.scene.set_up_direction(-down)
        server.initial_camera.position = ZOOM * (first.centre - 0.15 * first.rotation[2])
        server.initial_camera.look_at, server.initial_camera.up = ZOOM * (first.centre + first.rotation[2]), -down
        server.initial_camera.fov = 2 * np.arctan(first.height / 2 / first.fy)
        for number, camera in enumerate(
            [] if isinstance(scene.source, Path) else cameras[: 1 if scene.model.moves else None]
        ):
            wxyz = Rotation.from_matrix(camera.rotation.T).as_quat(scalar_first=True)
            shape = 2 * np.arctan(camera.height / 2 / camera.fy), camera.width / camera.height
            server.scene.add_camera_frustum(
                f"/Cameras/{number}",
                *shape,
                scale=0.02 * ZOOM,
                thickness=2,
                thickness_units="screen",
                color=(21, 101, 192),
                wxyz=wxyz,
                position=ZOOM * camera.centre,
            )

    def _points(self, scene: Scene) -> None:
        cloud = read_start(scene.workspace, upsampled=bool(scene.result("upsample"))).cloud
        self._server.scene.add_point_cloud(
            "/Points/all",
            ZOOM * cloud.points,
            cloud.colours,
            point_size=ZOOM * float(np.median(cloud.spacings)),
            precision="float32",
        )

    def _mesh(self, scene: Scene) -> None:
        mesh = surface(scene, MeshSettings(faces=MESH_FACES), self._time.value)
        self._server.scene.add_glb("/Mesh/all", unlit_glb(mesh, linear_colours(mesh)), scale=ZOOM)
