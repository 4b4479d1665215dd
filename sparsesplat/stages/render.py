"""Pictures and video of a splat."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat.compute.threads import each
from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.files import replacing
from sparsesplat.formats.discover import PHOTO_SUFFIXES, Source, discover, read_frames
from sparsesplat.formats.photos import write_png
from sparsesplat.formats.posed import named, read_transforms
from sparsesplat.formats.video import write_video
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.flight import FPS
from sparsesplat.model import Model
from sparsesplat.progress import log, track
from sparsesplat.quality.coverage import Coverage
from sparsesplat.settings import MAX_RENDER_PIXELS, RenderSettings
from sparsesplat.stages.scene import Scene
from sparsesplat.stages.workspace import IMAGES, Workspace


def render(scene: Scene, output: Path, settings: RenderSettings) -> dict[str, Any]:
    model, shots = scene.model, _shots(scene, settings)
    frames = track("Rendering", (model.render(camera).pixels() for camera in shots.values()), len(shots))
    wants_maps = settings.depth or settings.normals or settings.unseen
    if output.suffix.lower() == ".mp4":
        if wants_maps:
            raise UsageError("--depth, --normals and --unseen write a file for each frame. Give -o a folder.")
        if len(sizes := {(camera.width, camera.height) for camera in shots.values()}) > 1:
            raise SparsesplatError("These cameras differ in size, so they cannot share a video. Give -o a folder.")
        write_video(output, frames, sizes.pop(), FPS)
        return {"frames": len(shots), "output": str(output)}
    _check_not_photos(output, scene)
    list(each(lambda pair: _write(output / f"{pair[0]}.png", pair[1]), zip(shots, frames, strict=True)))
    if wants_maps:
        coverage = Coverage(model, scene.cameras(scene.names("train"))) if settings.unseen else None
        for name, camera in track("Rendering maps", shots.items(), len(shots)):
            for pattern, values in _maps(model, camera, coverage, settings):
                _write(output / pattern.replace("*", name), values)
    return {"frames": len(shots), "output": str(output)}


def _maps(
    model: Model, camera: Camera, coverage: Coverage | None, settings: RenderSettings
) -> Iterator[tuple[str, np.ndarray]]:
    sight = model.sight(camera)
    if settings.depth:
        yield "depth/*.npy", np.nan_to_num(sight.depth * np.float32(model.frame.scale))
    if settings.normals:  # in the axes of normal maps: x right, y up, z towards the viewer
        yield "normals/*.png", np.nan_to_num(127.5 * sight.normals() * [1, -1, -1] + 128).astype(np.uint8)
    if coverage:
        yield "unseen/*.png", (coverage.counts(sight) == 0) * np.uint8(255)


def _write(path: Path, values: np.ndarray) -> None:
    with replacing(path) as draft:
        (np.save if path.suffix == ".npy" else write_png)(draft, values)


def _shots(scene: Scene, settings: RenderSettings) -> dict[str, Camera]:
    (time,) = scene.times(settings.time)
    if settings.cameras:
        shots = _read_cameras(settings.cameras, next(iter(scene.training.values())))
    elif settings.split:
        shots = scene.cameras(scene.names(settings.split))
    elif scene.model.moves and time is None:
        shots = scene.cameras()
    else:
        shots = {f"{number:05d}": camera for number, camera in enumerate(scene.flight(time))}
    return shots if time is None else {name: replace(camera, time=time) for name, camera in shots.items()}


def _check_not_photos(output: Path, scene: Scene) -> None:
    if not isinstance(scene.source, Workspace) or not (record := scene.source.record("sfm")):
        return
    source = Path(record.settings["source"])
    inputs = discover(source, record.settings.get("images")).files() if source.exists() else []
    folders = {scene.source.root / IMAGES, *(path.parent for path in inputs if path.suffix.lower() in PHOTO_SUFFIXES)}
    if {folder.resolve() for folder in (output, output / "depth")} & {folder.resolve() for folder in folders}:
        raise SparsesplatError(
            f"{output} holds the scene's photos, which the renders would replace. Choose another folder."
        )


def _read_cameras(path: Path, usual: Camera) -> dict[str, Camera]:
    shots = named(
        read_transforms(Source("transforms", path.parent, (path,), path.parent), path, (usual.width, usual.height))
    )
    times = [frame.get("time") for frame in read_frames(path)[1]]
    if not all(time is None or (isinstance(time, int | float) and 0 <= time <= 1) for time in times):
        raise SparsesplatError(f'Each "time" in {path} must be a number from 0 to 1.')
    if max(shot.lens.width * shot.lens.height for shot in shots) > MAX_RENDER_PIXELS:
        raise SparsesplatError(f"{path} has a camera of over {MAX_RENDER_PIXELS // 10**6} megapixels. Reduce its size.")
    if any(any(shot.lens.params[4:]) or "FISHEYE" in shot.lens.model for shot in shots):
        log.info("The cameras in %s have lens distortion. The renders have none.", path)
    return {shot.name: shot.lens.pinhole(shot.cam_from_world, time) for shot, time in zip(shots, times, strict=True)}
