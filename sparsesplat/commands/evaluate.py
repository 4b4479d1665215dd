"""`eval`: scoring a model against photos that it did not train on."""

from pathlib import Path

import numpy as np

from sparsesplat.commands.new_photos import locate_new_photos
from sparsesplat.commands.scene import Scene
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.listing import list_photos
from sparsesplat.formats.photos import load_mask
from sparsesplat.geometry.camera import View, are_cut_out
from sparsesplat.geometry.shots import Framing
from sparsesplat.model import Model
from sparsesplat.progress import with_progress
from sparsesplat.quality.scores import lpips, psnr, ssim
from sparsesplat.results import EvalResult, Scores, ViewScores
from sparsesplat.settings import EvalSettings
from sparsesplat.sfm.alignment import align_layers
from sparsesplat.sfm.intake import match_files_to_photos
from sparsesplat.version import VERSION
from sparsesplat.workspace.staleness import recorded
from sparsesplat.workspace.views import read_framings

POSE_ORIGINS = {
    "given": "given with the dataset",
    "estimated": "estimated from all the photos, the held-out ones included",
    "fitted": "fitted to the scored photos, with the scene frozen",
}


def evaluate(scene: Scene, settings: EvalSettings) -> tuple[list[View], EvalResult]:
    """The views that were scored, which are the held-out ones unless --photos gives others, and their scores."""
    if settings.photos:
        views, framings = locate_new_photos(scene, settings.photos, settings.seed)
    else:
        views = scene.held_out_views()
        framings = read_framings(scene.workspace, scene.names("test"))
    masks = _read_masks(settings.masks, views, framings) if settings.masks else {}
    is_cut_out = are_cut_out(views)
    rows = []
    for view in with_progress("Scoring", views, len(views)):
        shown = _shown_pixels(view, masks.get(view.name), is_cut_out)
        rows.append(_score_view(scene, view, shown, settings.lpips))
    result: EvalResult = {
        **_means(rows),
        "views": rows,
        "split": {"train": scene.names("train"), "test": [view.name for view in views]},
        "poses": POSE_ORIGINS["fitted" if settings.photos else scene.result("sfm")["poses"]],
        "masked": bool(settings.masks) or scene.scores_hidden_pixels,
        "image_size": rows[0]["size"],
        "seed": recorded(scene.workspace, "train").seed,
        "version": VERSION,
    }
    if settings.lpips:
        result["lpips_backbone"] = "vgg16"
    return views, result


def _read_masks(folder: Path, views: list[View], framings: list[Framing]) -> dict[str, np.ndarray]:
    """A (height, width) bool mask for each view that has one, by its name, rotated as its photo was on import.

    True marks the pixels to score.
    """
    photos = [Path(f"{view.name}.png") for view in views]  # only names to match by, and not files
    paths = match_files_to_photos(photos, list_photos(folder, recursive=True), "masks")
    aligned = align_layers(paths, load_mask, framings, [view.pixels for view in views])
    return {views[number].name: mask.values for number, mask in aligned.items()}


def _shown_pixels(view: View, mask: np.ndarray | None, is_cut_out: bool) -> np.ndarray:
    """(height, width) bool: the pixels that neither `mask` nor the photo's own alpha hides.

    In a cut-out, transparent pixels are empty space round the subject, so they count as shown.
    """
    shown = is_cut_out | view.opaque
    if mask is not None:
        shown &= mask
    if not shown.any():
        raise SparsesplatError(f"The mask of {view.name} leaves nothing to score. White marks what counts.")
    return shown


def _score_view(scene: Scene, view: View, shown: np.ndarray, with_lpips: bool) -> ViewScores:
    """One view's scores, on colours in 0..1.

    Pixels outside `shown` (height, width) become white in both pictures and are left out of PSNR, as in the DTU
    benchmark. In a clip (`scores_hidden_pixels`) they become black, and count.
    """
    model = scene.model
    hidden_value = np.float32(0 if scene.scores_hidden_pixels else 1)
    render = np.where(shown[..., None], model.render(view.camera).pixels() / np.float32(255), hidden_value)
    photo = np.where(shown[..., None], view.composited_over(model.background), hidden_value)
    scores = ViewScores(
        name=view.name,
        size=[view.camera.width, view.camera.height],
        psnr=psnr(render, photo) if scene.scores_hidden_pixels else psnr(render[shown], photo[shown]),
        ssim=ssim(render, photo),
    )
    if with_lpips:
        scores["lpips"] = lpips(render, photo)
    if (error := _depth_error(model, view)) is not None:
        scores["depth_error"] = error
    return scores


def _depth_error(model: Model, view: View) -> float | None:
    """The mean absolute difference, in the world's units, where model and view both have a depth; None if nowhere."""
    if view.depth is None:
        return None
    errors = np.abs(model.depths(view.camera) - view.depth)[view.depth > 0]
    return float(np.nanmean(errors)) if np.isfinite(errors).any() else None


def _means(rows: list[ViewScores]) -> Scores:
    """Each score's mean over the views that have it."""
    means = Scores(
        psnr=float(np.mean([row["psnr"] for row in rows])), ssim=float(np.mean([row["ssim"] for row in rows]))
    )
    for score in ("lpips", "depth_error"):
        if values := [row[score] for row in rows if score in row]:
            means[score] = float(np.mean(values))
    return means
