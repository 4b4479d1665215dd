"""One HTML file that shows how good the model is, and where it is guessing."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.gaussians import MEANS
from sparsesplat.geometry.turning import levelling
from sparsesplat.model import Model
from sparsesplat.pages import write_page
from sparsesplat.quality.coverage import Coverage
from sparsesplat.quality.scores import psnr
from sparsesplat.stages.scene import Scene
from sparsesplat.stages.store import read_views
from sparsesplat.stages.workspace import LOSSES
from sparsesplat.version import VERSION

SIDE, VIEWS = 400, 6  # pixels of a picture, and how many views are shown
TINTS = (230, 0, 160), (255, 190, 0)  # for what no photo saw, and what one did


def write_report(
    output: Path, scene: Scene, views: list[View] | None = None, scores: dict[str, Any] | None = None
) -> None:
    """Of the scored `views`, or else of some that were trained on."""
    model, train, coverage = scene.model, scene.result("train"), Coverage(scene.model, scene.training)
    views = _some(views, VIEWS) if views else read_views(scene.workspace, _some(list(scene.training), 3))
    known = {view["name"]: view["psnr"] for view in scores["views"]} if scores else {}
    losses = np.load((scene.workspace.root / train["model"]).with_name(LOSSES))
    means = [float(part.mean()) for part in np.array_split(losses, max(min(len(losses) // 6, 100), 1)) if len(part)]
    stages = {stage: scene.result(stage) for stage in ("sfm", "densify", "upsample", "train")}
    write_page(
        output,
        "report.html",
        title=scene.title,
        train=train,
        photos=len(scene.training),
        scores=scores,
        moves=model.moves,
        tints=TINTS,
        coverage=[(name, _covered(model, coverage, scene.training[name])) for name in _some(list(scene.training), 3)],
        advice=coverage.advice(),
        views=[_compared(model, view, known.get(view.name)) for view in views],
        losses=means,
        curve=np.c_[np.linspace(0, 1, len(means)), 1 - np.array(means) / max(means, default=1)].round(3).tolist(),
        times={stage: result["seconds"] for stage, result in stages.items() if result},
        version=VERSION,
        **_layout(scene, {view.name: view.camera for view in views}),
    )


def _some(items: list[Any], count: int) -> list[Any]:
    return [items[n] for n in np.unique(np.linspace(0, len(items) - 1, count).round().astype(int))]


def _jpeg(pixels: np.ndarray, camera: Camera) -> bytes:
    small = cv2.resize(pixels.astype(np.uint8), (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", small[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()


def _heat(values: np.ndarray, colours: int) -> np.ndarray:
    return cv2.applyColorMap((255 * np.nan_to_num(values).clip(0, 1)).astype(np.uint8), colours)[..., ::-1]


def _compared(model: Model, view: View, score: float | None) -> dict[str, Any]:
    small, picture = view.camera.within(SIDE), model.render(view.camera, with_depth=True)
    shown, photo, ours = view.alpha > 127, view.over(model.background), picture.pixels() / np.float32(255)
    nearness = (picture.alpha / picture.depth).where(picture.alpha > 0.5, np.nan).cpu().numpy()
    far, near = np.percentile(np.nan_to_num(nearness), [2, 98])
    pictures = {
        "Photo": 255 * photo,
        "Render": 255 * ours,
        "Error; white is a quarter of the range": _heat(4 * np.abs(ours - photo).mean(2) * shown, cv2.COLORMAP_HOT),
        "Depth; red is near": _heat((nearness - far) / (near - far + 1e-30), cv2.COLORMAP_TURBO),
    }
    return {
        "name": view.name,
        "psnr": score or psnr(ours[shown], photo[shown]),
        "pictures": {caption: _jpeg(pixels, small) for caption, pixels in pictures.items()},
    }


def _covered(model: Model, coverage: Coverage, camera: Camera) -> bytes:
    wider = camera.padded(camera.width // 6, camera.height // 6).within(SIDE)
    pixels = model.render(wider).pixels()
    counts = coverage.counts(model.sight(wider.within(SIDE // 2))) * (1 + model.moves)
    counts = cv2.resize(counts.astype(np.uint8), (wider.width, wider.height), interpolation=cv2.INTER_NEAREST_EXACT)
    for count, tint in enumerate(TINTS):
        pixels[counts == count] = (pixels[counts == count] + np.array(tint)) // 2
    return _jpeg(pixels, wider)


def _layout(scene: Scene, shown: dict[str, Camera]) -> dict[str, Any]:
    """The cameras and some of the Gaussians from above, within -1..1."""
    cameras, frame = scene.cameras() | shown, scene.model.frame
    plan = levelling(np.array([camera.rotation for camera in scene.training.values()]))[[0, 2]].T * [1, -1]
    means = scene.model.table()[MEANS].T.cpu().numpy()
    points = means[:: len(means) // 2000 + 1] @ plan
    centres = frame.local(np.array([c.centre for c in cameras.values()])) @ plan
    reach, held_out = 1.3 * max(np.abs(centres).max(), 0.5), {*scene.result("densify")["test"], *shown}
    marks = [
        (name, name in scene.training, (at / reach).round(3), (at / reach + 0.12 * camera.rotation[2] @ plan).round(3))
        for (name, camera), at in zip(cameras.items(), centres, strict=True)
        if name in scene.training or name in held_out
    ]
    return {"points": (points / reach).round(3).tolist(), "cameras": marks}
