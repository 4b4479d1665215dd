"""One HTML file that shows how good the model is, and where it is guessing."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sparsesplat.commands import advice
from sparsesplat.commands.scene import Scene
from sparsesplat.compute.threads import each
from sparsesplat.geometry.camera import Camera, View, are_cut_out
from sparsesplat.geometry.gaussians import MEANS
from sparsesplat.geometry.turning import levelling
from sparsesplat.model import Model
from sparsesplat.pages import write_page
from sparsesplat.quality import consistency
from sparsesplat.quality.consistency import DepthCheck, Evidence, Photo
from sparsesplat.quality.coverage import Coverage
from sparsesplat.quality.scores import psnr
from sparsesplat.stereo.exposure import exposed
from sparsesplat.version import VERSION
from sparsesplat.workspace import LOSSES
from sparsesplat.workspace.start import read_start
from sparsesplat.workspace.views import read_views

SIDE = 400  # pixels of a picture
SCORED_VIEWS = 6  # the most that are shown
TRAINING_VIEWS = 3
CHECKED_PHOTOS = 24  # the most whose depth is checked
TINTS = {
    Evidence.ONE_VIEWPOINT: (255, 190, 0),
    Evidence.BLANK: (0, 110, 255),
    Evidence.MISMATCHED: (255, 30, 0),
    Evidence.UNSEEN: (190, 0, 220),
}
STRIPE = 4  # pixels; stripes keep a tint visible on a surface of its own colour
STRIPE_OPACITIES = 0.3, 0.65
EMPTY_GREY = 128


def write_report(
    output: Path, scene: Scene, views: list[View] | None = None, scores: dict[str, Any] | None = None
) -> None:
    """Write the page for the scored `views`, or else for some that were trained on."""
    model = scene.model
    train = scene.result("train")
    checked = _some(list(scene.training), CHECKED_PHOTOS)
    examples = _as_trained(scene, _some(checked, TRAINING_VIEWS))
    is_clip = examples[0].camera.time is not None
    cut_out = are_cut_out(examples)
    check = None if model.moves else _check(scene, checked)
    shown = _some(views, SCORED_VIEWS) if views else examples
    known = {view["name"]: view["psnr"] for view in scores["views"]} if scores else {}
    losses = np.load((scene.workspace.root / train["model"]).with_name(LOSSES))
    means = [float(part.mean()) for part in np.array_split(losses, max(min(len(losses) // 6, 100), 1)) if len(part)]
    stages = {stage: scene.result(stage) for stage in ("sfm", "densify", "upsample", "train")}
    misfit = advice.about_fit(scene, examples)
    write_page(
        output,
        "report.html",
        title=scene.title,
        train=train,
        sfm=stages["sfm"],
        photos=len(scene.training),
        checked=len(checked),
        scores=scores,
        is_clip=is_clip,
        tints={evidence.name: tint for evidence, tint in TINTS.items()},
        coverage=[(view.name, _tinted(model, check, view, cut_out)) for view in examples],
        confirmed=check.shares()[Evidence.CONFIRMED] if check else None,
        misfit=misfit,
        advice=advice.about_depth(scene, check) if check and not is_clip and not misfit else [],
        views=[_compared(model, view, known.get(view.name), cut_out) for view in shown],
        losses=means,
        curve=np.c_[np.linspace(0, 1, len(means)), 1 - np.array(means) / max(means, default=1)].round(3).tolist(),
        times={stage: result["seconds"] for stage, result in stages.items() if result},
        version=VERSION,
        **_layout(scene, views or []),
    )


def _as_trained(scene: Scene, names: list[str]) -> list[View]:
    """These training photos, with their exposure evened as it was for training."""
    start = read_start(scene.workspace, upsampled=False)
    gains = dict(zip(start.split.train, start.gains, strict=True))
    return [exposed(view, gains[view.name]) for view in read_views(scene.workspace, names)]


def _check(scene: Scene, names: list[str]) -> DepthCheck:
    def reduced(view: View) -> Photo:
        return Photo.of(view, scene.model.sight(view.camera.within(consistency.SIDE)))

    return DepthCheck(dict(zip(names, each(reduced, read_views(scene.workspace, names)), strict=True)))


def _some(items: list[Any], count: int) -> list[Any]:
    return [items[n] for n in np.unique(np.linspace(0, len(items) - 1, count).round().astype(int))]


def _jpeg(pixels: np.ndarray, camera: Camera) -> bytes:
    small = cv2.resize(pixels.astype(np.uint8), (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", small[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()


def _heat(values: np.ndarray, colours: int) -> np.ndarray:
    return cv2.applyColorMap((255 * np.nan_to_num(values).clip(0, 1)).astype(np.uint8), colours)[..., ::-1]


def _compared(model: Model, view: View, score: float | None, cut_out: bool) -> dict[str, Any]:
    picture = model.render(view.camera, with_depth=True)
    counted = cut_out | (view.alpha > 127)
    photo = view.over(model.background)
    ours = picture.pixels() / np.float32(255)
    nearness = (picture.alpha / picture.depth).where(picture.alpha > 0.5, np.nan).cpu().numpy()
    solid = np.isfinite(nearness)
    far, near = np.percentile(nearness[solid], [2, 98]) if solid.any() else (0, 1)
    depth = _heat((nearness - far) / (near - far + 1e-30), cv2.COLORMAP_TURBO)
    error = _heat(4 * np.abs(ours - photo).mean(2) * counted, cv2.COLORMAP_HOT)
    pictures = {
        "Photo": 255 * photo,
        "Render": 255 * ours,
        "Error; white is a quarter of the range or more": error,
        "Depth; red is near, and grey is empty": np.where(solid[..., None], depth, np.uint8(EMPTY_GREY)),
    }
    return {
        "name": view.name,
        "psnr": psnr(ours[counted], photo[counted]) if score is None else score,
        "pictures": {caption: _jpeg(pixels, view.camera.within(SIDE)) for caption, pixels in pictures.items()},
    }


def _tinted(model: Model, check: DepthCheck | None, view: View, cut_out: bool) -> bytes:
    """A wider view from where a training photo was taken, striped where the model is guessing."""
    camera = view.camera
    wider = camera.padded(camera.width // 6, camera.height // 6).within(SIDE)
    sight = model.sight(wider.within(SIDE // 2))
    evidence = check.around(view.name, sight) if check else Coverage(model, {}).counts(sight)
    untinted = np.zeros(evidence.shape, bool)
    if camera.time is not None:  # a fixed camera can say only what it saw
        untinted = evidence != Evidence.UNSEEN
    elif cut_out:  # the space round it is known to be empty
        untinted = np.isnan(sight.depth) & (evidence == Evidence.UNSEEN)
    evidence = np.where(untinted, Evidence.CONFIRMED, evidence).astype(np.uint8)
    evidence = cv2.resize(evidence, (wider.width, wider.height), interpolation=cv2.INTER_NEAREST_EXACT)
    opacity = np.take(STRIPE_OPACITIES, np.indices(evidence.shape).sum(0) // STRIPE % 2)[..., None]
    pixels = model.render(wider).pixels()
    for kind, tint in TINTS.items():
        at = evidence == kind
        pixels[at] = (1 - opacity[at]) * pixels[at] + opacity[at] * tint
    return _jpeg(pixels, wider)


def _layout(scene: Scene, scored: list[View]) -> dict[str, Any]:
    """The training and scored cameras, and some of the Gaussians, from above and within -1..1."""
    cameras = [(name, True, camera) for name, camera in scene.training.items()]
    cameras += [(view.name, False, view.camera) for view in scored]
    plan = levelling(np.array([camera.rotation for camera in scene.training.values()]))[[0, 2]].T * [1, -1]
    means = scene.model.table()[MEANS].T.cpu().numpy()
    points = means[:: len(means) // 2000 + 1] @ plan
    centres = scene.model.frame.local(np.array([camera.centre for _, _, camera in cameras])) @ plan
    half_width = 1.3 * max(np.abs(centres).max(), 0.5)
    marks = [
        (name, trains, at.round(3), (at + 0.12 * camera.rotation[2] @ plan).round(3))
        for (name, trains, camera), at in zip(cameras, centres / half_width, strict=True)
    ]
    return {"points": (points / half_width).round(3).tolist(), "cameras": marks}
