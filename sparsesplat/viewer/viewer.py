"""The viewer's controls, and the thread that keeps its layers up to date.

A *layer* is one thing that can be shown, such as the splat or the cameras. A *snapshot* is a model saved in mid-run.
"""

import contextlib
import io
import threading
from pathlib import Path
from typing import NamedTuple

import torch

from sparsesplat.commands.scene import Scene, workspace_scene
from sparsesplat.errors import SparsesplatError
from sparsesplat.model import Model
from sparsesplat.progress import log
from sparsesplat.viewer.layers import LAYERS
from sparsesplat.viewer.server import LOOPBACK, PrivateServer
from sparsesplat.workspace import Workspace
from sparsesplat.workspace.keeping import finished

POLL_SECONDS = 0.5
CLIP_POLL_SECONDS = 0.05  # for a scene that moves, so that the picture keeps up with the time slider
TIME_STEP = 0.005  # of the time slider, which runs from 0 to 1


class ModelFile(NamedTuple):
    workspace: Workspace  # the one that holds the cameras that the model was trained with
    path: Path
    is_snapshot: bool


def model_to_show(workspace: Workspace) -> ModelFile | None:
    """The snapshot of a training that is running, else the last finished model."""
    snapshots = workspace.snapshots()
    if snapshots and workspace.has_writer():
        return ModelFile(workspace, snapshots[0], is_snapshot=True)
    if trained := finished(workspace):
        return ModelFile(trained.workspace, trained.model_file, is_snapshot=False)
    return None


class Viewer:
    """Serves one scene, or whatever a workspace has to show. One thread polls, and makes all the changes."""

    def __init__(self, source: Workspace | Scene, port: int) -> None:
        with contextlib.redirect_stdout(io.StringIO()):  # viser's banner is not a result
            self._server = PrivateServer(port, "sparsesplat")
        self.url = f"http://{LOOPBACK}:{self._server.get_port()}"
        self._workspace = source if isinstance(source, Workspace) else None
        self._scene = source if isinstance(source, Scene) else None
        self._shown: dict[str, object] = {}  # the version last shown, by layer name, and under "file" the model's

        gui = self._server.gui
        self._status = gui.add_text("Showing", "Waiting for training to start", disabled=True, multiline=True)
        self._boxes = {name: gui.add_checkbox(name, layer.is_on_at_first) for name, layer in LAYERS.items()}
        self._time_slider = gui.add_slider("Time", min=0.0, max=1.0, step=TIME_STEP, initial_value=0.0, visible=False)
        # The parent node of each layer in viser's scene tree. Hiding it hides the layer.
        self._groups = {name: self._server.scene.add_frame(f"/{name}", show_axes=False) for name in LAYERS}

        self._update()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._poll_until_stopped, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._server.stop()

    def _poll_until_stopped(self) -> None:
        while not self._stopping.wait(CLIP_POLL_SECONDS if self._time_slider.visible else POLL_SECONDS):
            try:
                self._update()
            except (SparsesplatError, OSError) as error:  # another command may be replacing the files
                log.info("%s", error)

    def _update(self) -> None:
        remark = self._load_newest(self._workspace) if self._workspace else ""
        if self._scene:
            self._draw_layers(self._scene)
            self._status.value = self._scene.title + remark

    def _load_newest(self, workspace: Workspace) -> str:
        """Load the model to show, if it has changed. Returns what to say after the scene's title."""
        file = model_to_show(workspace)
        if file is None:
            return " (training stopped)"  # its last snapshot is all that there is
        version = file.path, file.path.stat().st_mtime_ns
        if version != self._shown.get("file"):
            self._scene = workspace_scene(file.workspace, Model.load(file.path, torch.device("cpu")))
            self._shown["file"] = version  # only now, so that a load which met a writer is tried again
        return " (still training)" if file.is_snapshot else ""

    def _draw_layers(self, scene: Scene) -> None:
        """Draw each layer that is switched on, unless it was last drawn from the same things."""
        self._time_slider.visible = scene.model.moves
        time = self._time_slider.value
        model_version = self._shown.get("file"), time
        # Each set of photos has its own local frame, so the origin tells when the photos have changed.
        capture_version = scene.model.local_frame.origin.tobytes()
        for name, layer in LAYERS.items():
            is_on = self._boxes[name].value
            self._groups[name].visible = is_on
            version = model_version if layer.follows_model else capture_version
            if is_on and version != self._shown.get(name):
                self._shown[name] = version  # first, since a layer that cannot be made would fail at every poll
                self._status.value = f"Making the {name.lower()}"
                layer.draw(self._server, scene, time)
