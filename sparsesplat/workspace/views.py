"""What `sfm` stores for the later stages: undistorted photos, their cameras in the world's frame, and features."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.formats.arrays import read_arrays
from sparsesplat.formats.depths import read_depth
from sparsesplat.formats.photos import read_photo, write_png
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.shots import Framing, Lens, Tracks
from sparsesplat.workspace import CAMERAS, DEPTHS, IMAGES, TRACKS, Workspace


class Entry(TypedDict):
    """What cameras.json says of one photo."""

    camera: dict[str, Any]  # the undistorted `Camera`
    depth: bool  # whether it has a depth map
    role: str | None  # "train", "test" or "unused", where the dataset lists a split
    lens: dict[str, Any]  # the original `Lens`
    # Version 0.2.0 wrote none of these.
    exposure: NotRequired[float | None]  # by its EXIF tags: seconds x ISO / f-number squared
    framing: NotRequired[dict[str, Any]]  # its `Framing`
    file: NotRequired[str]  # its path inside the input


def write_views(root: Path, views: list[View], extra_fields: list[dict[str, Any]], tracks: Tracks) -> None:
    """Store the views and the features' tracks under `root`. `extra_fields` has the rest of each view's `Entry`."""

    def write(view: View) -> None:
        write_png(root / IMAGES / f"{view.name}.png", view.pixels)
        if view.depth is not None:
            (root / DEPTHS).mkdir(exist_ok=True)
            np.save(root / DEPTHS / f"{view.name}.npy", view.depth)

    (root / IMAGES).mkdir()
    list(parallel_map(write, views))
    entries = {
        view.name: {"camera": view.camera.to_json(), "depth": view.depth is not None} | extra
        for view, extra in zip(views, extra_fields, strict=True)
    }
    (root / CAMERAS).write_text(json.dumps(entries, indent=1))
    np.savez(root / TRACKS, **vars(tracks))


def read_tracks(workspace: Workspace) -> Tracks:
    """What `sfm` triangulated from all the photos; nothing if the poses were given."""
    return Tracks(**read_arrays(workspace.root / TRACKS))


def read_entries(workspace: Workspace) -> dict[str, Entry]:
    """By the photos' names. A clip's frames are in the order of time, and other photos in that of their names."""
    return json.loads((workspace.root / CAMERAS).read_bytes())


def holds_clip(entries: dict[str, Entry]) -> bool:
    """Whether the photos are the frames of one fixed camera, each with its time."""
    return any(entry["camera"]["time"] is not None for entry in entries.values())


def read_cameras(workspace: Workspace, names: list[str]) -> list[Camera]:
    entries = read_entries(workspace)
    return [Camera.from_json(entries[name]["camera"]) for name in names]


def read_lenses(workspace: Workspace, names: list[str]) -> list[Lens]:
    """The lenses of the photos as they were taken, before undistortion."""
    entries = read_entries(workspace)
    stored = [entries[name]["lens"] for name in names]
    return [replace(Lens(**fields), params=tuple(fields["params"])) for fields in stored]


def read_framings(workspace: Workspace, names: list[str]) -> list[Framing]:
    """How each photo was rotated on import. One with no record of that is taken to have been upright."""
    entries = read_entries(workspace)
    framings = []
    for name in names:
        camera = entries[name]["camera"]
        fields = entries[name].get("framing", {"size": (camera["width"], camera["height"])})
        framings.append(replace(Framing(**fields), size=tuple(fields["size"])))
    return framings


def read_views(workspace: Workspace, names: list[str], with_depth: bool = False) -> list[View]:
    """The named photos. `with_depth` adds the user's depth maps where there are any, in whatever unit those have."""
    entries = read_entries(workspace)

    def read(name: str) -> View:
        camera = Camera.from_json(entries[name]["camera"])
        depth = None
        if with_depth and entries[name]["depth"]:
            depth = read_depth(workspace.root / DEPTHS / f"{name}.npy", (camera.width, camera.height))
        return View(name, camera, read_photo(workspace.root / IMAGES / f"{name}.png"), depth)

    return list(parallel_map(read, names))
