"""A splat as a file for other programs, or as a page for sharing."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparsesplat.commands.scene import Scene, file_axes, numbered
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.splats import antimatter, write_splat
from sparsesplat.geometry.camera import Frame
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, drawable, placed
from sparsesplat.geometry.turning import turned_table
from sparsesplat.pages import write_page
from sparsesplat.progress import track
from sparsesplat.raster import render_values
from sparsesplat.settings import ExportSettings
from sparsesplat.workspace.guard import Guard

WITNESSES = 24  # cameras that judge which Gaussians matter


def export(scene: Scene, output: Path, settings: ExportSettings, guard: Guard) -> dict[str, Any]:
    times = scene.times(settings.time, settings.sequence)
    paths = numbered(output, len(times))
    guard.check(paths)
    frame, turn, offset = scene.placement(settings.upright)
    is_page = output.suffix.lower() == ".html"
    if not is_page and not settings.upright:
        scene.warn_if_tilted(output)
    for path, time in track("Exporting", zip(paths, times, strict=True), len(times)):
        table = scene.model.table(time).cpu().numpy()
        table = _chosen(scene, table[:, drawable(table)], frame, turn, settings)
        if is_page:
            write_page(
                path, "viewer.html", title=scene.title, gaussians=antimatter.encode(table), scene=_guide(scene, time)
            )
        else:
            axes = file_axes(output, scene.is_level or settings.upright, settings.spz_axes)
            write_splat(path, turned_table(placed(table, frame), axes @ turn), scene.model.antialiased)
    return {"output": str(paths[0]), "files": len(times), "gaussians": table.shape[1], "offset": offset.tolist()}


def _chosen(scene: Scene, table: np.ndarray, frame: Frame, turn: np.ndarray, settings: ExportSettings) -> np.ndarray:
    if box := settings.box():
        centres = frame.world(table[MEANS].T) @ turn.T
        table = table[:, ((centres >= box[:3]) & (centres <= box[3:])).all(1)]
        if not table.shape[1]:
            span = ",".join(f"{x:.4g}" for x in np.percentile(centres, [1, 99], axis=0).ravel())
            raise SparsesplatError(f"No Gaussian lies inside --crop. Most are within {span}.")
    if settings.gaussians and table.shape[1] > settings.gaussians:
        table = table[:, np.sort(np.argsort(-_weights(scene, table))[: settings.gaussians])]
    return table


def _weights(scene: Scene, table: np.ndarray) -> np.ndarray:
    """How much of the pictures each Gaussian makes. Its size counts a little, for what the photos do not show."""
    values, cameras = torch.ones(3, table.shape[1], requires_grad=True), list(scene.training.values())
    for camera in cameras[:: -(-len(cameras) // WITNESSES)]:
        wider = camera.padded(camera.width // 5, camera.height // 5).within(600)
        render_values(torch.from_numpy(table), scene.model.frame.local_camera(wider), values).colour[0].sum().backward()
    assert values.grad is not None
    return values.grad[0].numpy() + 1e-6 * (table[LOG_SCALES].sum(0) + table[LOGIT])


def _guide(scene: Scene, time: float | None) -> dict[str, Any]:
    """For the page, in the local frame: the training camera that it opens at, and the directions that it may take."""
    cameras = list(scene.training.values())
    axes = np.array([camera.rotation for camera in cameras])
    first = replace(cameras[int(np.argmax(axes[:, 2] @ axes[:, 2].mean(0)))], time=time)
    distance, frame = scene.distance(first), scene.model.frame
    pivot = first.centre + distance * first.rotation[2]
    covered = pivot - np.array([camera.centre for camera in (*cameras, *scene.flight(time)[::4])])
    return {
        "axes": first.rotation.tolist(),
        "down": axes[:, 1].mean(0).tolist(),
        "pivot": frame.local(pivot).tolist(),
        "distance": distance / frame.scale,
        "focal": [first.fx / first.width, first.fy / first.height],
        "covered": (covered / np.linalg.norm(covered, axis=1, keepdims=True)).round(4).tolist(),
        "background": list(scene.model.background),
    }
