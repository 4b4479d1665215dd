"""COLMAP's models to and from our own types. Image and camera ids are positions in a list of shots, plus one."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from sparsesplat.colmap import binary_model, text_model
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.survey import Lens, Shot, Tracks


def to_camera(lens: Lens, camera_id: int = 1) -> Any:
    return pycolmap.Camera(
        camera_id=camera_id,
        model=lens.model,
        width=lens.width,
        height=lens.height,
        params=lens.params,
        has_prior_focal_length=lens.focal_known,
    )


def to_lens(camera: Any) -> Lens:
    params, group = tuple(camera.params.tolist()), str(camera.camera_id)
    return Lens(camera.model_name, camera.width, camera.height, params, group, camera.has_prior_focal_length)


def pose_of(image: Any) -> np.ndarray:
    return np.vstack([image.cam_from_world().matrix(), [0, 0, 0, 1]])


def camera_ids(shots: list[Shot]) -> dict[Lens, int]:
    return {lens: number for number, lens in enumerate(dict.fromkeys(shot.lens for shot in shots), 1)}


def build(shots: list[Shot], tracks: Tracks, colours: np.ndarray | None = None) -> Any:
    model, cameras = pycolmap.Reconstruction(), camera_ids(shots)
    for lens, number in cameras.items():
        model.add_camera_with_trivial_rig(to_camera(lens, number))
    keypoint = np.empty(len(tracks.view_idx), int)
    for view, shot in enumerate(shots):
        own = np.flatnonzero(tracks.view_idx == view)
        keypoint[own] = np.arange(len(own))
        image = pycolmap.Image(shot.path.name, tracks.pixels[own], cameras[shot.lens], view + 1)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(shot.cam_from_world[:3]))
    sightings = [pycolmap.Track() for _ in tracks.points]
    for point, view, index in zip(tracks.point_idx.tolist(), tracks.view_idx.tolist(), keypoint.tolist(), strict=True):
        sightings[point].add_element(view + 1, index)
    colours = np.zeros(tracks.points.shape, np.uint8) if colours is None else colours
    for point in zip(tracks.points, sightings, colours, strict=True):
        model.add_point3D(*point)
    return model


def unpack(model: Any, shots: list[Shot]) -> tuple[list[Shot], Tracks]:
    """The shots that the model placed, with its poses and lenses, and its tracks."""
    images = [model.image(number) for number in sorted(model.reg_image_ids())]
    placed = [replace(shots[i.image_id - 1], lens=to_lens(i.camera), cam_from_world=pose_of(i)) for i in images]
    seen = [
        (point.point3D_id, view, *point.xy) for view, i in enumerate(images) for point in i.get_observation_points2D()
    ]
    table = np.array(seen).reshape(-1, 4)
    ids, point_idx = np.unique(table[:, 0].astype(int), return_inverse=True)
    points = np.array([model.point3D(number).xyz for number in ids]).reshape(-1, 3)
    return placed, Tracks(points, point_idx, table[:, 1].astype(int), table[:, 2:])


def write(folder: Path, shots: list[Shot], tracks: Tracks, colours: np.ndarray) -> None:
    model = build(shots, tracks, colours)
    model.update_point_3d_errors()
    folder.mkdir(parents=True)
    model.write_binary(folder)


def read(folder: Path, scratch: Path) -> list[tuple[str, Lens, np.ndarray]]:
    """Each placed image's name, lens and cam_from_world (4, 4). Binary files win over text, as in COLMAP."""
    copy = Path(tempfile.mkdtemp(dir=scratch))
    if (folder / "images.bin").is_file() and (folder / "cameras.bin").is_file():
        names = binary_model.copy_cameras(folder, copy)
    elif (folder / "images.txt").is_file() and (folder / "cameras.txt").is_file():
        names = text_model.copy_cameras(folder, copy)
    else:
        missing = "cameras.bin" if (folder / "images.bin").is_file() else "cameras.txt"
        raise SparsesplatError(f"{folder} is not a whole COLMAP model: it has no {missing}. Export it again.")
    try:
        model = pycolmap.Reconstruction(copy)
        images = [model.image(number) for number in model.reg_image_ids()]
        return [(names[image.image_id], to_lens(image.camera), pose_of(image)) for image in images]
    except (ValueError, RuntimeError, LookupError) as error:
        raise SparsesplatError(
            f"{folder} is not a whole COLMAP model: its files do not agree with each other ({str(error).strip()}). "
            "Export it again, or if its images or cameras were edited, delete its rigs and frames files."
        ) from None
