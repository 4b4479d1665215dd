"""`mesh`: a model's surface as a file."""

from pathlib import Path

import numpy as np
from trimesh import Trimesh

from sparsesplat.commands.placement import numbered_paths, place
from sparsesplat.commands.scene import Scene
from sparsesplat.files import replacing
from sparsesplat.formats.srgb import srgb_to_linear
from sparsesplat.results import MeshResult
from sparsesplat.settings import MeshSettings
from sparsesplat.surface.mesh import extract_mesh
from sparsesplat.workspace.guard import Guard


def mesh(scene: Scene, output: Path, settings: MeshSettings, guard: Guard) -> MeshResult:
    """Write one file or, with `settings.sequence`, one per frame of a clip. The suffix of `output` sets the format.

    `guard` may refuse the paths. The result names the first file, and counts the vertices and faces of the last.
    """
    times = scene.times(settings.time, settings.sequence)
    paths = numbered_paths(output, len(times))
    guard.check(paths)
    placement = place(scene.model.local_frame, scene.training.values(), scene.is_level, settings.upright)
    file_type = output.suffix.lower().removeprefix(".")
    if file_type == "glb":  # the other formats have no up axis
        placement.warn_if_tilted(output)
    for path, time in zip(paths, times, strict=True):
        with replacing(path) as draft:  # first, so that a place that cannot be written to is found before the work
            surface = scene_surface(scene, settings, time)
            file_from_world = placement.rotation_for(output)
            surface.vertices = placement.local_frame.to_world(surface.vertices) @ file_from_world.T
            if file_type == "glb":
                colours = (255 * linear_colours(surface)).round().astype(np.uint8)
                surface.visual.vertex_colors = colours  # type: ignore[union-attr]
            surface.export(draft, file_type)
    return MeshResult(
        output=str(paths[0]),
        vertices=len(surface.vertices),
        faces=len(surface.faces),
        files=len(paths),
        offset=placement.offset.tolist(),
    )


def scene_surface(scene: Scene, settings: MeshSettings, time: float | None) -> Trimesh:
    """The surface at `time` (0 to 1 over a clip), in the local frame, with sRGB vertex colours."""
    return extract_mesh(scene.model.table(time).cpu().numpy(), scene.surface_views(time), settings)


def linear_colours(surface: Trimesh) -> np.ndarray:
    """(vertices, 3) from 0 to 1: a mesh's sRGB colours in linear light, as glTF takes them."""
    return srgb_to_linear(np.array(surface.visual.vertex_colors)[:, :3] / 255)  # type: ignore[union-attr]
