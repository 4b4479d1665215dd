"""The current model's surface as a mesh file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from trimesh import Trimesh

from sparsesplat.commands.scene import Scene, file_axes, numbered
from sparsesplat.files import replacing
from sparsesplat.formats.splats.gltf import linear
from sparsesplat.geometry.camera import View
from sparsesplat.settings import MeshSettings
from sparsesplat.surface.mesh import extract
from sparsesplat.workspace.guard import Guard
from sparsesplat.workspace.store import read_start, training_views


def surface(scene: Scene, settings: MeshSettings, time: float | None) -> Trimesh:
    """In the local frame."""
    model, camera = scene.model, replace(next(iter(scene.training.values())), time=time)
    if model.moves:
        views = [View("", model.frame.local_camera(camera), model.render(camera).pixels())]
    else:
        views = training_views(scene.workspace, read_start(scene.workspace, upsampled=False))
    return extract(model.table(time).cpu().numpy(), views, settings)


def linear_colours(mesh: Trimesh) -> np.ndarray:
    """(vertices, 3) from 0 to 1: a mesh's sRGB colours in linear light, as glTF takes them."""
    return linear(np.array(mesh.visual.vertex_colors)[:, :3] / 255)  # type: ignore[union-attr]


def mesh(scene: Scene, output: Path, settings: MeshSettings, guard: Guard) -> dict[str, Any]:
    times = scene.times(settings.time, settings.sequence)
    paths = numbered(output, len(times))
    guard.check(paths)
    frame, turn, offset = scene.placement(settings.upright)
    turn = file_axes(output, scene.is_level or settings.upright) @ turn
    file_type = output.suffix.lower().removeprefix(".")
    if file_type == "glb" and not settings.upright:  # the other formats have no up axis
        scene.warn_if_tilted(output)
    for path, time in zip(paths, times, strict=True):
        with replacing(path) as draft:
            found = surface(scene, settings, time)
            found.vertices = frame.world(found.vertices) @ turn.T
            if file_type == "glb":
                found.visual.vertex_colors = (255 * linear_colours(found)).round().astype(np.uint8)  # type: ignore[union-attr]
            found.export(draft, file_type)
    counts = {"vertices": len(found.vertices), "faces": len(found.faces), "files": len(times)}
    return {"output": str(paths[0]), **counts, "offset": offset.tolist()}
