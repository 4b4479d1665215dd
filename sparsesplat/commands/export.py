"""`export`: a splat as a file for other programs, or as a page for sharing."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparsesplat.commands.placement import Placement, numbered_paths, place
from sparsesplat.commands.scene import Scene
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.splats import antimatter, write_splat
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, is_drawable, table_in_world
from sparsesplat.geometry.rotations import rotate_table
from sparsesplat.pages import write_page
from sparsesplat.progress import log, with_progress
from sparsesplat.raster import visible_areas
from sparsesplat.results import ExportResult
from sparsesplat.settings import Box, ExportSettings
from sparsesplat.workspace.guard import Guard

MATTE_SUFFIXES = ".splat", ".html"  # these hold no harmonics
CROP_HINT_PERCENTILES = 1, 99  # of the centres, for the box that is suggested when --crop leaves nothing

# For --gaussians, a Gaussian's importance is judged in training views with a wider field and fewer pixels.
MAX_IMPORTANCE_VIEWS = 24
IMPORTANCE_MARGIN_DIVISOR = 5  # each side gains a fifth of the picture
IMPORTANCE_SIDE_PIXELS = 600
TIE_BREAK_WEIGHT = 1e-6  # on log volume plus opacity logit, which rank the Gaussians that no view shows

# A page's camera stays near the directions of the training cameras, and of a fly-through between them.
FLY_THROUGH_STRIDE = 4  # frames between those that are used
DIRECTION_DECIMALS = 4


def export(scene: Scene, output: Path, settings: ExportSettings, guard: Guard) -> ExportResult:
    """Write one file, or one for each frame of a clip. The suffix of `output` sets the format.

    `guard` refuses paths that would overwrite an input.
    """
    times = scene.times(settings.time, settings.sequence)
    paths = numbered_paths(output, len(times))
    guard.check(paths)
    placement = place(scene.model.local_frame, scene.training.values(), scene.is_level, settings.upright)
    is_page = output.suffix.lower() == ".html"
    if not is_page:
        placement.warn_if_tilted(output)
    elif scene.model.antialiased:
        log.warning("The page has no antialiasing, so this splat's smallest Gaussians will look too opaque.")
    for path, time in with_progress("Exporting", zip(paths, times, strict=True), len(times)):
        table = _chosen_gaussians(scene, time, placement, settings)
        if output.suffix.lower() in MATTE_SUFFIXES:
            table = scene.matte(table)
        if is_page:
            guide = _page_guide(scene, time)
            write_page(path, "viewer.html", title=scene.title, gaussians=antimatter.encode(table), scene=guide)
        else:
            in_world = table_in_world(table, placement.local_frame)
            in_file = rotate_table(in_world, placement.rotation_for(output, settings.spz_axes))
            write_splat(path, in_file, scene.model.antialiased)
    return ExportResult(
        output=str(paths[0]), files=len(paths), gaussians=table.shape[1], offset=placement.offset.tolist()
    )


def _chosen_gaussians(scene: Scene, time: float | None, placement: Placement, settings: ExportSettings) -> np.ndarray:
    """The table (rows, N), in the local frame, of the drawable Gaussians that --crop and --gaussians leave."""
    table = scene.model.table(time).cpu().numpy()
    table = table[:, is_drawable(table)]
    if box := settings.box():
        table = _cropped(table, box, placement)
    if settings.gaussians and table.shape[1] > settings.gaussians:
        most_important = np.argsort(-_importance(scene, table))[: settings.gaussians]
        table = table[:, np.sort(most_important)]
    return table


def _cropped(table: np.ndarray, box: Box, placement: Placement) -> np.ndarray:
    """The Gaussians whose centres lie in `box`, which is in exported coordinates before any format's flip of axes."""
    centres = placement.local_frame.to_world(table[MEANS].T) @ placement.rotation.T
    is_inside = ((centres >= box.lowest) & (centres <= box.highest)).all(1)
    if not is_inside.any():
        corners = np.percentile(centres, CROP_HINT_PERCENTILES, axis=0)
        hint = ",".join(f"{coordinate:.4g}" for coordinate in corners.ravel())
        raise SparsesplatError(f"No Gaussian lies inside --crop. Most are within {hint}.")
    return table[:, is_inside]


def _importance(scene: Scene, table: np.ndarray) -> np.ndarray:
    """(N,): each Gaussian's blending weight, summed over the pixels of some training views."""
    weights = torch.zeros(table.shape[1])
    cameras = list(scene.training.values())
    for camera in cameras[:: math.ceil(len(cameras) / MAX_IMPORTANCE_VIEWS)]:
        wider = camera.padded(camera.width // IMPORTANCE_MARGIN_DIVISOR, camera.height // IMPORTANCE_MARGIN_DIVISOR)
        local_camera = scene.model.local_frame.camera_to_local(wider.reduced_to(IMPORTANCE_SIDE_PIXELS))
        weights += visible_areas(torch.from_numpy(table), local_camera)
    log_volumes = table[LOG_SCALES].sum(0)
    return weights.numpy() + TIE_BREAK_WEIGHT * (log_volumes + table[LOGIT])


def _page_guide(scene: Scene, time: float | None) -> dict[str, Any]:
    """The first camera and the limits of its orbit, in the local frame. `pages/viewer.js` describes each key.

    The page opens at the training camera nearest to the mean heading, and orbits the point that this looks at.
    """
    cameras = list(scene.training.values())
    _, downs, forwards = np.array([camera.rotation for camera in cameras]).transpose(1, 0, 2)  # each (N, 3)
    central = int(np.argmax(forwards @ forwards.mean(0)))
    first = replace(cameras[central], time=time)
    distance = scene.distance(first)
    pivot = first.centre + distance * forwards[central]
    covering = [*cameras, *scene.camera_path(time)[::FLY_THROUGH_STRIDE]]
    rays = pivot - np.array([camera.centre for camera in covering])
    directions = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    return {
        "axes": first.rotation.tolist(),
        "down": downs.mean(0).tolist(),
        "pivot": scene.model.local_frame.to_local(pivot).tolist(),
        "distance": distance / scene.model.local_frame.scale,
        "focal": [first.fx / first.width, first.fy / first.height],
        "covered": directions.round(DIRECTION_DECIMALS).tolist(),
        "background": list(scene.model.background),
    }
