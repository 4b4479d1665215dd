"""transforms.json, as nerfstudio, instant-ngp and the Blender scenes write it."""

import math
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import FrameFiles, Source, read_frames
from sparsesplat.formats.names import comparable
from sparsesplat.formats.photos import read_header
from sparsesplat.formats.posed.checks import FROM_OPENGL, checked, reading_fields, rigid_inverse
from sparsesplat.geometry.survey import Lens, Shot
from sparsesplat.progress import listed, log

_PERSPECTIVE = {"OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"}
# What nerfstudio did to COLMAP's world before it began to record it.
_UNRECORDED_TRANSFORM = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]


def read_transforms(source: Source, path: Path, usual_size: tuple[int, int] | None = None) -> list[Shot]:
    """Every frame. One with no stated size takes its picture's, or else `usual_size`."""
    content, frames = read_frames(path)
    shots = []
    renamed = []
    lost_depths = []
    for number, frame in enumerate(frames):
        written = str(frame.get("file_path", f"{number:05d}")).replace("\\", "/")
        where = f"{path}, frame {written}"
        files = source.frame_files(path, content, frame)
        with reading_fields(where):
            fields = content | frame
            lens = checked(_lens(fields, _size(fields, files.photo, usual_size), where), where)
            pose = rigid_inverse(np.array(frame["transform_matrix"], float)[:3] * FROM_OPENGL, where)
        shot = Shot("", files.photo or path.parent / written, lens, pose)
        shots.append(_with_maps(shot, frame, files, path.parent))
        if files.photo and PurePosixPath(written).name not in (files.photo.name, files.photo.stem):
            renamed.append(f"{files.photo.name} for {written}")
        if frame.get("depth_path") and not files.depth and content.get("enable_depth_loading", True):
            lost_depths.append(str(frame["depth_path"]))
    if renamed:
        log.info("Some pictures are not named as %s says. Using %s.", path.name, listed(renamed, 3))
    if lost_depths:  # which instant-ngp allows
        log.warning("%s names depth maps that are missing: %s.", path.name, listed(lost_depths, 3))
    with reading_fields(str(path)):
        roles = _roles(source, path, content, shots)
    return [replace(shot, role=role) for shot, role in zip(shots, roles, strict=True)]


def _with_maps(shot: Shot, frame: dict[str, Any], files: FrameFiles, folder: Path) -> Shot:
    """A missing map that nerfstudio would need keeps its written path, for its reader to report."""

    def written(key: str) -> Path | None:
        return folder / str(frame[key]) if frame.get(key) else None

    shot = replace(shot, depth=files.depth or written("depth_file_path"))
    if files.dynamic_mask:
        return replace(shot, mask=files.dynamic_mask, mask_hides_white=True)
    return replace(shot, mask=files.mask or written("mask_path"))


def _roles(source: Source, path: Path, content: dict[str, Any], shots: list[Shot]) -> list[str | None]:
    """Each shot's part in the dataset's own split."""
    if len(source.poses) > 1:
        return [path.stem.removeprefix("transforms_")] * len(shots)

    def pictures(key: str) -> set[str]:
        names = content.get(key) or []
        if not isinstance(names, list):
            raise TypeError(f"{key} is not a list")
        files = [source.resolve(path, name) or path.parent / str(name).replace("\\", "/") for name in names]
        return {comparable(str(file)) for file in files}

    train = pictures("train_filenames")
    test = pictures("test_filenames") or pictures("val_filenames")
    if not train and not test:
        return [None] * len(shots)
    framed = [comparable(str(shot.path)) for shot in shots]
    if unknown := sorted(Path(file).name for file in (train | test) - set(framed)):
        log.warning("The split in %s names pictures that are not among its frames: %s.", path.name, listed(unknown))
    roles = dict.fromkeys(test, "test") | dict.fromkeys(train, "train")
    return [roles.get(file, "unused" if train else "train") for file in framed]


def _size(fields: dict[str, Any], photo: Path | None, usual_size: tuple[int, int] | None) -> tuple[int, int]:
    if "w" in fields and "h" in fields:
        return round(float(fields["w"])), round(float(fields["h"]))
    return read_header(photo).size if photo else usual_size or (1, 1)


def _focal(fields: dict[str, Any], axis: str, side_px: int) -> float | None:
    if f"fl_{axis}" in fields:
        return float(fields[f"fl_{axis}"])
    angle = fields.get(f"camera_angle_{axis}")
    if f"{axis}_fov" in fields:
        angle = math.radians(float(fields[f"{axis}_fov"]))
    return None if angle is None else side_px / 2 / math.tan(float(angle) / 2)


def _lens(fields: dict[str, Any], size: tuple[int, int], where: str) -> Lens:
    width, height = size
    fx = _focal(fields, "x", width)
    fy = _focal(fields, "y", height)
    if fx is None and fy is None:
        raise KeyError("fl_x")
    cx = float(fields.get("cx", width / 2))
    cy = float(fields.get("cy", height / 2))
    pinhole = fx or fy or 0, fy or fx or 0, cx, cy
    terms = fields.get("distortion_params") or [fields.get(key, 0) for key in ("k1", "k2", "k3", "k4", "p1", "p2")]
    k1, k2, k3, k4, p1, p2 = map(float, terms)
    model = str(fields.get("camera_model") or "OPENCV").strip().upper()
    if fields.get("latlong") or fields.get("equirectangular"):
        model = "EQUIRECTANGULAR"
    if model == "OPENCV_FISHEYE" or fields.get("is_fisheye"):
        return Lens("OPENCV_FISHEYE", width, height, (*pinhole, k1, k2, k3, k4))
    if model not in _PERSPECTIVE or k4:
        raise SparsesplatError(
            f"{where}: the {model} camera model{' with k4' * bool(k4)} is not supported. Undistort the pictures first."
        )
    return Lens("FULL_OPENCV", width, height, (*pinhole, k1, k2, p1, p2, k3, 0, 0, 0))


def read_applied_transform(path: Path) -> np.ndarray | None:
    """(3, 4): from the world in which the poses were found to the one they are saved in. None if they are the same."""
    content, _ = read_frames(path)
    transform = content.get("applied_transform")
    if transform is None and (path.parent / "colmap" / "sparse" / "0").is_dir():
        transform = _UNRECORDED_TRANSFORM
    if transform is None and "applied_scale" not in content:
        return None
    with reading_fields(f"{path}, applied_transform"):
        matrix = np.array(np.eye(4) if transform is None else transform, float)[:3].reshape(3, 4)
        scaled = matrix * float(content.get("applied_scale", 1))
        if not np.isfinite(scaled).all():
            raise ValueError("it is not finite")
    return scaled
