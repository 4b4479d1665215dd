"""The current model's surface as a mesh file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from trimesh import Trimesh

from sparsesplat.files import replacing
from sparsesplat.formats.splats.gltf import linear
from sparsesplat.geometry.camera import View
from sparsesplat.settings import MeshSettings
from sparsesplat.stages.scene import Scene, file_axes, numbered
from sparsesplat.stages.store import read_start, training_views
from sparsesplat.surface.mesh import extract


def surface(scene: Scene, settings: MeshSettings, time: float | None) -> Trimesh:
    """In the local frame."""
    model, camera = scene.model, replace(next(iter(scene.training.values())), time=time)
    if model.moves:
        views = [View("", model.frame.local_camera(camera), model.render(camera).pixels())]
    else:
        views = training_views(scene.workspace, read_start(scene.workspace, upsampled=False))
    return extract(model.table(time).cpu().numpy(), views, settings)


def mesh(scene: Scene, output: Path, settings: MeshSettings) -> dict[str, Any]:
    (frame, turn, offset), times = scene.placement(settings.upright), scene.times(settings.time, settings.sequence)
    turn = file_axes(output, scene.is_level or settings.upright) @ turn
    for number, time in enumerate(times):
        with replacing(numbered(output, number, len(times))) as draft:
            found = surface(scene, settings, time)
            found.vertices = frame.world(found.vertices) @ turn.T
            if output.suffix.lower() == ".glb":
                colours = np.array(found.visual.vertex_colors)[:, :3]  # type: ignore[union-attr]
                found.visual.vertex_colors = (255 * linear(colours / 255)).round().astype(np.uint8)  # type: ignore[union-attr]
            found.export(draft, output.suffix.lower()[1:])
    counts = {"vertices": len(found.vertices), "faces": len(found.faces), "files": len(times)}
    return {"output": str(numbered(output, 0, len(times))), **counts, "offset": offset.tolist()}
