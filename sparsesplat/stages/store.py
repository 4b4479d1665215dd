"""Reading and writing what the stages hand to each other."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparsesplat.camera import Camera, Frame, View
from sparsesplat.cloud import Cloud
from sparsesplat.compute.threads import each
from sparsesplat.formats.arrays import read_arrays
from sparsesplat.formats.photos import read_photo, write_png
from sparsesplat.split import Split
from sparsesplat.survey import Tracks
from sparsesplat.workspace import CAMERAS, IMAGES, POINTS, TRACKS, UPSAMPLED, Workspace


def write_views(root: Path, views: list[View], notes: list[dict[str, Any]], tracks: Tracks) -> None:
    """`notes` are kept beside each view's camera."""
    (root / IMAGES).mkdir()
    list(each(lambda view: write_png(root / IMAGES / f"{view.name}.png", view.pixels), views))
    entries = {view.name: {"camera": view.camera.to_json()} | note for view, note in zip(views, notes, strict=True)}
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


def read_views(workspace: Workspace, names: list[str]) -> list[View]:
    pictures = each(lambda name: read_photo(workspace.root / IMAGES / f"{name}.png"), names)
    return [View(*parts) for parts in zip(names, read_cameras(workspace, names), pictures, strict=True)]


class Start(NamedTuple):
    """All that training starts from, beside the photos."""

    cloud: Cloud  # in the local frame
    frame: Frame
    split: Split
    gains: np.ndarray  # (training photos, 3): their exposure corrections


def write_start(path: Path, start: Start) -> None:
    split = {part: np.array(names, str) for part, names in start.split._asdict().items()}
    np.savez(path, **vars(start.cloud), **vars(start.frame), **split, gains=start.gains)


def read_start(workspace: Workspace, upsampled: bool) -> Start:
    arrays = read_arrays(workspace.root / (UPSAMPLED if upsampled else POINTS))
    cloud, frame = (
        Cloud(*(arrays[field.name] for field in fields(Cloud))),
        Frame(arrays["origin"], float(arrays["scale"])),
    )
    return Start(cloud, frame, Split(arrays["train"].tolist(), arrays["test"].tolist()), arrays["gains"])
