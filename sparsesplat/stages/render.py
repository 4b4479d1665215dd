"""Pictures and video of the current model."""

from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat.camera import Camera
from sparsesplat.errors import SparsesplatError
from sparsesplat.files import replacing
from sparsesplat.flight import FPS, fly_through
from sparsesplat.formats.discover import Source
from sparsesplat.formats.photos import write_png
from sparsesplat.formats.posed import named, read_transforms
from sparsesplat.formats.video import write_video
from sparsesplat.model import Model
from sparsesplat.progress import log, track
from sparsesplat.settings import MAX_RENDER_PIXELS
from sparsesplat.stages.scene import Scene
from sparsesplat.workspace import IMAGES


def render(scene: Scene, output: Path, split: str | None, cameras: Path | None) -> dict[str, Any]:
    if cameras:
        shots = _read_cameras(cameras, scene.cameras("train")[0])
    elif split:
        shots = dict(zip(scene.names(split), scene.cameras(split), strict=True))
    else:
        shots = {f"{number:05d}": camera for number, camera in enumerate(_flight(scene.model, scene.cameras("train")))}
    frames = track("Rendering", (scene.model.render(camera).pixels() for camera in shots.values()), len(shots))
    if output.suffix.lower() == ".mp4":
        if len(sizes := {(camera.width, camera.height) for camera in shots.values()}) > 1:
            raise SparsesplatError("These cameras differ in size, so they cannot share a video. Give -o a folder.")
        write_video(output, frames, sizes.pop(), FPS)
    else:
        _check_not_photos(output, scene)
        for name, pixels in zip(shots, frames, strict=True):
            with replacing(output / f"{name}.png") as draft:
                write_png(draft, pixels)
    return {"frames": len(shots), "output": str(output)}


def _check_not_photos(output: Path, scene: Scene) -> None:
    if output.resolve() in {folder.resolve() for folder in (scene.workspace.root / IMAGES, *scene.photo_folders())}:
        raise SparsesplatError(
            f"{output} holds the scene's photos, which the renders would replace. Choose another folder."
        )


def _flight(model: Model, cameras: list[Camera]) -> list[Camera]:
    def distance(camera: Camera) -> float:
        depths = model.depths(camera.resized(48, 48))[12:-12, 12:-12]
        return float(np.nanmedian(depths)) if np.isfinite(depths).any() else model.frame.scale

    return fly_through(cameras, np.array([distance(camera) for camera in cameras]))


def _read_cameras(path: Path, usual: Camera) -> dict[str, Camera]:
    shots = named(
        read_transforms(Source("transforms", path.parent, (path,), path.parent), path, (usual.width, usual.height))
    )
    if max(shot.lens.width * shot.lens.height for shot in shots) > MAX_RENDER_PIXELS:
        raise SparsesplatError(f"{path} has a camera of over {MAX_RENDER_PIXELS // 10**6} megapixels. Reduce its size.")
    if any(any(shot.lens.params[4:]) or "FISHEYE" in shot.lens.model for shot in shots):
        log.info("The cameras in %s have lens distortion. The renders have none.", path)
    return {
        shot.name: Camera(shot.lens.width, shot.lens.height, *shot.lens.params[:4], shot.cam_from_world)
        for shot in shots
    }
