"""`render`: pictures and video of a splat."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from sparsesplat.commands.scene import Scene
from sparsesplat.compute.threads import parallel_map
from sparsesplat.errors import SparsesplatError, UsageError
from sparsesplat.files import move_into_place, writing_into
from sparsesplat.formats.discover import Source, read_frames
from sparsesplat.formats.photos import write_png
from sparsesplat.formats.posed import read_transforms, with_unique_names
from sparsesplat.formats.video import write_video
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.camera_paths import FPS
from sparsesplat.model import Model
from sparsesplat.progress import log, with_progress
from sparsesplat.quality.coverage import Coverage
from sparsesplat.results import RenderResult
from sparsesplat.settings import MAX_RENDER_PIXELS, RenderSettings
from sparsesplat.workspace.guard import Guard

# For each option that asks for a map: its path in the output folder, where {} is the frame's name.
MAP_FILES = {"depth": "depth/{}.npy", "normals": "normals/{}.png", "unseen": "unseen/{}.png"}


def render(scene: Scene, output: Path, settings: RenderSettings, guard: Guard) -> RenderResult:
    """Write a video if `output` ends in .mp4, and otherwise a folder of pictures."""
    cameras, input_files = _cameras(scene, settings)
    maps = [option for option in MAP_FILES if getattr(settings, option)]
    if output.suffix.lower() == ".mp4":
        if maps:
            raise UsageError("--depth, --normals and --unseen write a file for each frame. Give -o a folder.")
        guard.check([output])
        _write_video(scene.model, cameras, output)
    else:
        patterns = ["{}.png", *(MAP_FILES[option] for option in maps)]
        guard.check((output / pattern.format(name) for name in cameras for pattern in patterns), also=input_files)
        _write_files(output, chain(_pictures(scene.model, cameras), _maps(scene, cameras, maps)))
    return {"frames": len(cameras), "output": str(output)}


def _write_video(model: Model, cameras: dict[str, Camera], output: Path) -> None:
    sizes = {(camera.width, camera.height) for camera in cameras.values()}
    if len(sizes) > 1:
        raise SparsesplatError("These cameras differ in size, so they cannot share a video. Give -o a folder.")
    write_video(output, (pixels for _, pixels in _pictures(model, cameras)), sizes.pop(), FPS)


def _write_files(folder: Path, files: Iterator[tuple[str, np.ndarray]]) -> None:
    """Write pictures and arrays, each given with its path relative to `folder`. A file appears only once whole."""
    with writing_into(folder, folder) as drafts:

        def write(file: tuple[str, np.ndarray]) -> None:
            name, values = file
            draft = drafts / name
            draft.parent.mkdir(exist_ok=True)
            if draft.suffix == ".npy":
                np.save(draft, values)
            else:
                write_png(draft, values)
            move_into_place(draft, folder / name)

        list(parallel_map(write, files))


def _pictures(model: Model, cameras: dict[str, Camera]) -> Iterator[tuple[str, np.ndarray]]:
    """Each frame's file name, and its pixels (height, width, 3) uint8."""
    for name, camera in with_progress("Rendering", cameras.items(), len(cameras)):
        yield f"{name}.png", model.render(camera).pixels()


def _maps(scene: Scene, cameras: dict[str, Camera], maps: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The path and content of each frame's `maps`, which are keys of `MAP_FILES`.

    Depth is (height, width) float32 in the world's units, and 0 where there is no surface. The unseen map is
    (height, width) uint8, and 255 where no training photo saw the scene.
    """
    if not maps:
        return
    model = scene.model
    coverage = Coverage(model, scene.cameras(scene.names("train"))) if "unseen" in maps else None
    for name, camera in with_progress("Rendering maps", cameras.items(), len(cameras)):
        surface = model.surface_depth(camera) if "depth" in maps or "normals" in maps else None
        if surface and "depth" in maps:
            yield MAP_FILES["depth"].format(name), np.nan_to_num(surface.depth * np.float32(model.local_frame.scale))
        if surface and "normals" in maps:
            yield MAP_FILES["normals"].format(name), _normal_map(surface.normals())
        if coverage:
            is_unseen = coverage.unseen(camera, surface)
            yield MAP_FILES["unseen"].format(name), is_unseen * np.uint8(255)


def _normal_map(normals: np.ndarray) -> np.ndarray:
    """Bytes with x right, y up and z towards the viewer, from unit normals (height, width, 3) in the camera's axes."""
    flipped = normals * [1, -1, -1]
    # -1..1 becomes 0..255, with a half added for rounding. NaN, where there is no surface, becomes black.
    return np.nan_to_num(127.5 * flipped + 128).astype(np.uint8)


def _cameras(scene: Scene, settings: RenderSettings) -> tuple[dict[str, Camera], list[Path]]:
    """The camera of each frame, by name; and the photos, masks and depth maps that a cameras file names."""
    (time,) = scene.times(settings.time)
    input_files = []
    if settings.cameras:
        folder = settings.cameras.parent
        source = Source(kind="transforms", root=folder, poses=(settings.cameras,), photo_folder=folder)
        first_camera = next(iter(scene.training.values()))
        cameras = _read_cameras(source, settings.cameras, first_camera)
        input_files = source.files()
    elif settings.split:
        cameras = scene.cameras(scene.names(settings.split))
    else:
        cameras = scene.default_cameras(time)
    if time is not None:
        cameras = {name: replace(camera, time=time) for name, camera in cameras.items()}
    return cameras, input_files


def _read_cameras(source: Source, path: Path, fallback: Camera) -> dict[str, Camera]:
    """The cameras of a transforms.json, by their photos' stems. One that states no size takes that of `fallback`."""
    shots = with_unique_names(read_transforms(source, path, (fallback.width, fallback.height)))
    _, frames = read_frames(path)
    times = [frame.get("time") for frame in frames]
    if not all(time is None or (isinstance(time, int | float) and 0 <= time <= 1) for time in times):
        raise SparsesplatError(f'Each "time" in {path} must be a number from 0 to 1.')
    if max(shot.lens.width * shot.lens.height for shot in shots) > MAX_RENDER_PIXELS:
        raise SparsesplatError(f"{path} has a camera of over {MAX_RENDER_PIXELS // 10**6} megapixels. Reduce its size.")
    if any(shot.lens.is_distorted for shot in shots):
        log.info("The cameras in %s have lens distortion. The renders have none.", path)
    return {shot.name: shot.lens.pinhole(shot.cam_from_world, time) for shot, time in zip(shots, times, strict=True)}
