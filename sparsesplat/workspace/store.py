"""Reading and writing what the stages hand to each other."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparsesplat.compute.threads import each
from sparsesplat.formats.arrays import read_arrays
from sparsesplat.formats.depths import read_depth, with_fitted_depth
from sparsesplat.formats.photos import read_photo, write_png
from sparsesplat.geometry.camera import Camera, Frame, View
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.survey import Tracks
from sparsesplat.stereo.exposure import exposed
from sparsesplat.workspace import CAMERAS, DEPTHS, IMAGES, POINTS, TRACKS, UPSAMPLED, Workspace
from sparsesplat.workspace.split import Split


def write_views(root: Path, views: list[View], notes: list[dict[str, Any]], tracks: Tracks) -> None:
    """`notes` are kept beside each view's camera."""

    def write(view: View) -> None:
        write_png(root / IMAGES / f"{view.name}.png", view.pixels)
        if view.depth is not None:
            (root / DEPTHS).mkdir(exist_ok=True)
            np.save(root / DEPTHS / f"{view.name}.npy", view.depth)

    (root / IMAGES).mkdir()
    list(each(write, views))
    entries = {
        view.name: {"camera": view.camera.to_json(), "depth": view.depth is not None} | note
        for view, note in zip(views, notes, strict=True)
    }
    (root / CAMERAS).write_text(json.dumps(entries, indent=1))
    np.savez(root / TRACKS, **vars(tracks))


def read_tracks(workspace: Workspace) -> Tracks:
    """What `sfm` triangulated from all the photos; nothing if the poses were given."""
    return Tracks(**read_arrays(workspace.root / TRACKS))


def read_entries(workspace: Workspace) -> dict[str, dict[str, Any]]:
    return json.loads((workspace.root / CAMERAS).read_bytes())


def read_cameras(workspace: Workspace, names: list[str]) -> list[Camera]:
    entries = read_entries(workspace)
    return [Camera.from_json(entries[name]["camera"]) for name in names]


def read_views(workspace: Workspace, names: list[str], with_depth: bool = False) -> list[View]:
    entries = read_entries(workspace)

    def read(name: str) -> View:
        camera, path = Camera.from_json(entries[name]["camera"]), workspace.root / DEPTHS / f"{name}.npy"
        depth = read_depth(path, (camera.width, camera.height)) if with_depth and entries[name]["depth"] else None
        return View(name, camera, read_photo(workspace.root / IMAGES / f"{name}.png"), depth)

    return list(each(read, names))


class Start(NamedTuple):
    """All that training starts from, beside the photos."""

    cloud: Cloud  # in the local frame
    frame: Frame
    split: Split
    gains: np.ndarray  # (training photos, 3): their exposure corrections
    depth_fits: np.ndarray = np.empty((0, 3))  # (training photos, 3), if supplied depth is to be used
    paths: np.ndarray = np.empty(0)  # of a clip's tissue; see `deform.sheet.follow`

    @property
    def is_clip(self) -> bool:
        return bool(self.paths.size)


def write_start(path: Path, start: Start) -> None:
    split: dict[str, Any] = {part: np.array(names, str) for part, names in start.split._asdict().items()}
    np.savez(
        path,
        allow_pickle=False,
        **vars(start.cloud) | vars(start.frame) | split | dict(list(start._asdict().items())[3:]),
    )


def read_start(workspace: Workspace, upsampled: bool) -> Start:
    arrays = read_arrays(workspace.root / (UPSAMPLED if upsampled else POINTS))
    cloud = Cloud(*(arrays[field.name] for field in fields(Cloud)))
    frame = Frame(arrays["origin"], float(arrays["scale"]))
    split = Split(arrays["train"].tolist(), arrays["test"].tolist())
    return Start(cloud, frame, split, *(arrays[name] for name in Start._fields[3:]))


def training_views(workspace: Workspace, start: Start) -> list[View]:
    """As the model is to match them: in the local frame, evenly exposed, and with their depth if that is used."""
    views = read_views(workspace, start.split.train, with_depth=bool(len(start.depth_fits)))
    for number, view in enumerate(views):
        view = with_fitted_depth(view, start.depth_fits[number]) if len(start.depth_fits) else view
        views[number] = replace(exposed(view, start.gains[number]), camera=start.frame.local_camera(view.camera))
    return views
