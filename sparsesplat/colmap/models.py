"""COLMAP's models (cameras, posed images and points) to and from our own types, and to and from their files."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparsesplat.colmap import binary_model, text_model
from sparsesplat.colmap.binding import pycolmap
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.shots import Lens, Shot, Tracks

FIRST_ID = 1  # COLMAP counts from 1: an image's id is its shot's index plus this


class PosedImage(NamedTuple):
    """An image that a model has placed."""

    name: str  # its file's path, as the model gives it
    lens: Lens
    cam_from_world: np.ndarray  # (4, 4)


def to_camera(lens: Lens, camera_id: int = FIRST_ID) -> pycolmap.Camera:
    return pycolmap.Camera(
        camera_id=camera_id,
        model=lens.model,
        width=lens.width,
        height=lens.height,
        params=lens.params,
        has_prior_focal_length=lens.focal_known,
    )


def to_lens(camera: pycolmap.Camera) -> Lens:
    """The camera's id becomes the lens's group, so that separate cameras stay separate."""
    return Lens(
        camera.model_name,
        camera.width,
        camera.height,
        tuple(camera.params.tolist()),
        group=str(camera.camera_id),
        focal_known=camera.has_prior_focal_length,
    )


def to_matrix(pose: pycolmap.Rigid3d) -> np.ndarray:
    """A rigid transform as (4, 4)."""
    return np.vstack([pose.matrix(), [0, 0, 0, 1]])


def camera_ids(shots: list[Shot]) -> dict[Lens, int]:
    """An id for each distinct lens, in the order of their first use."""
    distinct_lenses = dict.fromkeys(shot.lens for shot in shots)
    return {lens: camera_id for camera_id, lens in enumerate(distinct_lenses, FIRST_ID)}


def to_reconstruction(shots: list[Shot], tracks: Tracks, colours: np.ndarray | None = None) -> pycolmap.Reconstruction:
    """A model of the posed shots and their tracks. The points' `colours` are (P, 3) uint8, or else black."""
    model = pycolmap.Reconstruction()
    camera_id_of = camera_ids(shots)
    for lens, camera_id in camera_id_of.items():
        model.add_camera_with_trivial_rig(to_camera(lens, camera_id))

    # Each observation becomes a keypoint of its image.
    keypoint_idx = np.empty(len(tracks.view_idx), int)
    for shot_idx, shot in enumerate(shots):
        observations = np.flatnonzero(tracks.view_idx == shot_idx)
        keypoint_idx[observations] = np.arange(len(observations))
        keypoints = tracks.pixels[observations]
        image = pycolmap.Image(shot.path.name, keypoints, camera_id_of[shot.lens], shot_idx + FIRST_ID)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(shot.cam_from_world[:3]))

    point_tracks = [pycolmap.Track() for _ in tracks.points]
    image_ids = tracks.view_idx + FIRST_ID
    for point, image_id, keypoint in zip(
        tracks.point_idx.tolist(), image_ids.tolist(), keypoint_idx.tolist(), strict=True
    ):
        point_tracks[point].add_element(image_id, keypoint)
    if colours is None:
        colours = np.zeros(tracks.points.shape, np.uint8)
    for position, point_track, colour in zip(tracks.points, point_tracks, colours, strict=True):
        model.add_point3D(position, point_track, colour)
    return model


def from_reconstruction(model: pycolmap.Reconstruction, shots: list[Shot]) -> tuple[list[Shot], Tracks]:
    """The shots that the model placed, with its poses and lenses, and the model's tracks.

    The model's image ids count through `shots` from FIRST_ID. The tracks' `view_idx` indexes the returned shots.
    """
    placed = []
    point_ids = []
    view_idx = []
    pixels = []
    for placed_idx, image_id in enumerate(sorted(model.reg_image_ids())):
        image = model.image(image_id)
        shot = shots[image_id - FIRST_ID]
        placed.append(replace(shot, lens=to_lens(image.camera), cam_from_world=to_matrix(image.cam_from_world())))
        for keypoint in image.get_observation_points2D():
            point_ids.append(keypoint.point3D_id)
            view_idx.append(placed_idx)
            pixels.append(keypoint.xy.tolist())
    distinct_ids, point_idx = np.unique(np.array(point_ids, int), return_inverse=True)
    points = np.array([model.point3D(point_id).xyz for point_id in distinct_ids]).reshape(-1, 3)
    return placed, Tracks(points, point_idx, np.array(view_idx, int), np.array(pixels).reshape(-1, 2))


def write(folder: Path, shots: list[Shot], tracks: Tracks, colours: np.ndarray) -> None:
    """Write a binary model into `folder`, which must not exist yet. The points' `colours` are (P, 3) uint8."""
    model = to_reconstruction(shots, tracks, colours)
    model.update_point_3d_errors()
    folder.mkdir(parents=True)
    model.write_binary(folder)


def read(folder: Path, scratch: Path) -> list[PosedImage]:
    """The placed images of the model in `folder`. Binary files win over text, as in COLMAP.

    pycolmap reads a copy, made under the folder `scratch`, that has been checked for damage and has no 3-D points.
    """
    copy_folder = Path(tempfile.mkdtemp(dir=scratch))
    if (folder / "images.bin").is_file() and (folder / "cameras.bin").is_file():
        name_of_id = binary_model.copy_cameras(folder, copy_folder)
    elif (folder / "images.txt").is_file() and (folder / "cameras.txt").is_file():
        name_of_id = text_model.copy_cameras(folder, copy_folder)
    else:
        missing = "cameras.bin" if (folder / "images.bin").is_file() else "cameras.txt"
        raise SparsesplatError(f"{folder} is not a whole COLMAP model: it has no {missing}. Export it again.")
    try:
        model = pycolmap.Reconstruction(copy_folder)
        images = [model.image(image_id) for image_id in model.reg_image_ids()]
        return [
            PosedImage(name_of_id[image.image_id], to_lens(image.camera), to_matrix(image.cam_from_world()))
            for image in images
        ]
    except (ValueError, RuntimeError, LookupError) as error:
        raise SparsesplatError(
            f"{folder} is not a whole COLMAP model: its files do not agree with each other ({str(error).strip()}). "
            "Export it again, or if its images or cameras were edited, delete its rigs and frames files."
        ) from None
