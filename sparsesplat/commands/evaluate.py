"""Scoring the current model against photos that it did not train on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.commands.scene import Scene
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.listing import list_photos
from sparsesplat.formats.photos import read_mask
from sparsesplat.geometry.camera import View, are_cut_out
from sparsesplat.geometry.survey import Lens
from sparsesplat.model import Model
from sparsesplat.progress import listed, log, track
from sparsesplat.quality.scores import lpips, psnr, ssim
from sparsesplat.settings import EvalSettings
from sparsesplat.sfm.intake import companions, take_in, unposed
from sparsesplat.sfm.locate import locate
from sparsesplat.version import VERSION
from sparsesplat.workspace.staleness import recorded
from sparsesplat.workspace.store import read_entries, read_views

POSES = {
    "given": "given with the dataset",
    "estimated": "estimated from all the photos, the held-out ones included",
    "fitted": "fitted to the scored photos, with the scene frozen",
}


def evaluate(scene: Scene, settings: EvalSettings) -> tuple[list[View], dict[str, Any]]:
    if settings.photos:
        views = _new_views(scene, settings.photos, settings.seed)
    else:
        views = read_views(scene.workspace, scene.names("test"), with_depth=scene.model.moves)
    masks: list[Path | None] = [None] * len(views)
    if settings.masks:
        masks = companions(
            [Path(f"{view.name}.png") for view in views], list_photos(settings.masks, deep=True), "masks"
        )
    cut_out, pairs = are_cut_out(views), track("Scoring", zip(views, masks, strict=True), len(views))
    rows = [_scores(scene.model, view, mask, cut_out, settings.lpips) for view, mask in pairs]
    means = {score: [row[score] for row in rows if score in row] for score in ("psnr", "ssim", "lpips", "depth_error")}
    return views, {
        **{score: float(np.mean(values)) for score, values in means.items() if values},
        **({"lpips_backbone": "vgg16"} if settings.lpips else {}),
        "views": rows,
        "split": {"train": scene.names("train"), "test": [view.name for view in views]},
        "poses": POSES["fitted" if settings.photos else scene.result("sfm")["poses"]],
        "masked": bool(settings.masks) or views[0].camera.time is not None,
        "image_size": rows[0]["size"],
        "seed": recorded(scene.workspace, "train").seed,
        "version": VERSION,
    }


def _scores(model: Model, view: View, mask: Path | None, cut_out: bool, with_lpips: bool) -> dict[str, Any]:
    """Hidden pixels are white and left out of PSNR, as on DTU. In a clip they are black and counted, by custom."""
    size, in_clip = [view.camera.width, view.camera.height], view.camera.time is not None
    counted = (cut_out | (view.alpha > 127)) & (read_mask(mask, (size[0], size[1])) if mask else True)
    if not counted.any():
        raise SparsesplatError(f"The mask of {view.name} leaves nothing to score. White marks what counts.")
    pair = model.render(view.camera).pixels() / np.float32(255), view.over(model.background)
    ours, photo = (np.where(counted[..., None], picture, np.float32(not in_clip)) for picture in pair)
    row = {
        "name": view.name,
        "size": size,
        "psnr": psnr(ours, photo) if in_clip else psnr(ours[counted], photo[counted]),
    }
    row |= {"ssim": ssim(ours, photo)} | ({"lpips": lpips(ours, photo)} if with_lpips else {})
    if (
        view.depth is not None
        and np.isfinite(errors := np.abs(model.depths(view.camera) - view.depth)[view.depth > 0]).any()
    ):
        row["depth_error"] = float(np.nanmean(errors))
    return row


def _new_views(scene: Scene, folder: Path, seed: int) -> list[View]:
    given = unposed(list_photos(folder))
    if not given:
        raise SparsesplatError(f"{folder} has no photos. --photos takes a folder of photos of the same scene.")
    shots, pictures = take_in(
        given, recorded(scene.workspace, "sfm").downscale, scene.result("sfm")["colours"] == "sRGB"
    )
    if unread := sorted({shot.name for shot in given} - {shot.name for shot in shots}):
        raise SparsesplatError(f"Cannot read {listed(unread)} in {folder}. Replace or remove them.")
    entries, known = read_entries(scene.workspace), read_views(scene.workspace, scene.names("train"))
    lenses = {Lens(**(lens := entries[view.name]["lens"]) | {"params": tuple(lens["params"])}) for view in known}
    for number, shot in enumerate(shots):  # a photo from the same camera takes the lens that is already known
        same = [
            lens
            for lens in lenses
            if (lens.width, lens.height, lens.group) == (shot.lens.width, shot.lens.height, shot.lens.group)
        ]
        shots[number] = replace(shot, lens=same[0] if len(same) == 1 else replace(shot.lens, focal_known=False))
    trained = {view.pixels.tobytes() for view in known}
    if seen := [
        shot.name
        for shot, picture in zip(shots, pictures, strict=True)
        if picture.tobytes() in trained or shot.name in scene.names("train")
    ]:
        log.warning("%s may be training photos, whose scores say nothing about new views.", listed(seen))
    with Colmap() as colmap:
        return locate(
            colmap,
            known,
            lambda camera: (scene.model.render(camera).pixels(), scene.model.depths(camera)),
            shots,
            pictures,
            seed,
        )
