"""Posed datasets: transforms.json (nerfstudio, instant-ngp, Blender), LLFF and COLMAP."""

import math
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import Source, list_photos, read_frames, unique_names
from sparsesplat.formats.photos import read_header
from sparsesplat.geometry.survey import Lens, Shot
from sparsesplat.progress import listed, log

_PERSPECTIVE = {"OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"}


def read_dataset(source: Source, colmap: Colmap) -> list[Shot]:
    """The dataset's shots whose pictures exist, sorted by name."""
    if source.kind == "llff":
        shots = _read_llff(source)
    elif source.kind == "colmap":
        shots = _read_colmap(source, colmap)
    else:
        shots = [shot for path in source.poses for shot in read_transforms(source, path)]
    if missing := [shot.path.name for shot in shots if not shot.path.is_file()]:
        log.warning(
            "Left out %d of %d cameras, whose pictures are missing: %s.", len(missing), len(shots), listed(missing)
        )
    return sorted(named([shot for shot in shots if shot.path.is_file()]), key=lambda shot: shot.name)


def named(shots: list[Shot]) -> list[Shot]:
    return [replace(shot, name=name) for shot, name in zip(shots, unique_names([s.path for s in shots]), strict=True)]


def _rigid(world_from_cam: np.ndarray, where: str) -> np.ndarray:
    """The inverse of a pose (3, 4) whose columns are right, down, forward and the centre."""
    if not np.isfinite(world_from_cam).all():
        raise SparsesplatError(f"{where}: the pose is not finite. Remove that frame, or export the poses again.")
    left, stretch, right = np.linalg.svd(world_from_cam[:, :3])
    if stretch[2] <= 0.98 * stretch[0] or np.linalg.det(left @ right) < 0:
        raise SparsesplatError(f"{where}: the pose is mirrored or sheared. Export the poses again as rigid transforms.")
    pose = np.eye(4)
    pose[:3, :3] = (left @ right).T
    pose[:3, 3] = -pose[:3, :3] @ world_from_cam[:, 3]
    return pose


def _checked(lens: Lens, where: str) -> Lens:
    if not (np.isfinite(lens.params).all() and min(lens.width, lens.height, *lens.params[:2]) > 0):
        raise SparsesplatError(f"{where}: the size and focal length must be positive numbers.")
    return lens


def read_transforms(source: Source, path: Path, usual_size: tuple[int, int] | None = None) -> list[Shot]:
    """Every frame. One with no stated size takes its picture's, or else `usual_size`."""
    content, frames = read_frames(path)
    shots, loose = [], []
    for number, frame in enumerate(frames):
        written = str(frame.get("file_path", f"{number:05d}")).replace("\\", "/")
        where, picture = f"{path}, frame {written}", source.resolve(path, written)
        try:
            fields = content | frame
            if "w" in fields and "h" in fields:
                size = round(float(fields["w"])), round(float(fields["h"]))
            else:
                size = read_header(picture).size if picture else usual_size or (1, 1)
            lens = _checked(_transforms_lens(fields, size, where), where)
            pose = _rigid(np.array(frame["transform_matrix"], float)[:3] * [1, -1, -1, 1], where)
            role = path.stem.removeprefix("transforms_") if len(source.poses) > 1 else _role(content, written)
        except KeyError as error:
            raise SparsesplatError(f"{where}: {error} is missing.") from None
        except (TypeError, ValueError, IndexError, ArithmeticError) as error:
            raise SparsesplatError(f"{where}: a value has the wrong form ({error}).") from None
        mask, depth = (
            source.resolve(path, frame[key], is_photo=False) or path.parent / str(frame[key]) if key in frame else None
            for key in ("mask_path", "depth_file_path")
        )
        shots.append(Shot("", picture or path.parent / written, lens, pose, mask, depth, role))
        if picture and PurePosixPath(written).name not in (picture.name, picture.stem):
            loose.append(f"{picture.name} for {written}")
    if loose:
        log.info("Some pictures are not named as %s says. Using %s.", path.name, listed(loose, 3))
    return shots


def _role(content: dict[str, Any], written: str) -> str | None:
    lists = {key: content.get(f"{key}_filenames") for key in ("train", "test", "val")}
    if not any(lists.values()):
        return None
    for role, names in (("train", lists["train"]), ("test", lists["test"] or lists["val"])):
        if PurePosixPath(written) in {PurePosixPath(name.replace("\\", "/")) for name in map(str, names or [])}:
            return role
    return "unused" if lists["train"] else "train"


def _transforms_lens(fields: dict[str, Any], size: tuple[int, int], where: str) -> Lens:
    def focal(axis: str, side: int) -> float | None:
        if f"fl_{axis}" in fields:
            return float(fields[f"fl_{axis}"])
        angle = (
            math.radians(float(fields[f"{axis}_fov"]))
            if f"{axis}_fov" in fields
            else fields.get(f"camera_angle_{axis}")
        )
        return None if angle is None else side / 2 / math.tan(float(angle) / 2)

    fx, fy = focal("x", size[0]), focal("y", size[1])
    if fx is None and fy is None:
        raise KeyError("fl_x")
    pinhole = (fx or fy or 0, fy or fx or 0, float(fields.get("cx", size[0] / 2)), float(fields.get("cy", size[1] / 2)))
    terms = fields.get("distortion_params") or [fields.get(key, 0) for key in ("k1", "k2", "k3", "k4", "p1", "p2")]
    k1, k2, k3, k4, p1, p2 = map(float, terms)
    model = (
        "EQUIRECTANGULAR"
        if fields.get("latlong") or fields.get("equirectangular")
        else fields.get("camera_model", "OPENCV")
    )
    if model == "OPENCV_FISHEYE" or fields.get("is_fisheye"):
        return Lens("OPENCV_FISHEYE", *size, (*pinhole, k1, k2, k3, k4))
    if model not in _PERSPECTIVE or k4:
        raise SparsesplatError(
            f"{where}: the {model} camera model{' with k4' * bool(k4)} is not supported. Undistort the pictures first."
        )
    return Lens("FULL_OPENCV", *size, (*pinhole, k1, k2, p1, p2, k3, 0, 0, 0))


def _read_llff(source: Source) -> list[Shot]:
    path, photos = source.poses[0], list_photos(source.photo_folder)
    try:
        rows = np.load(path, allow_pickle=False).astype(float)
        matrices = rows[:, :15].reshape(len(rows), 3, 5)
    except (ValueError, IndexError, EOFError, AttributeError, MemoryError):
        raise SparsesplatError(f"{path} is not an LLFF array of 17 numbers for each picture.") from None
    if len(rows) != len(photos):
        raise SparsesplatError(
            f"{path} has {len(rows)} poses but {source.photo_folder} has {len(photos)} pictures. LLFF pairs them by "
            "order, so restore the missing pictures, or give the picture folder itself to find the poses afresh."
        )
    shots = []
    for photo, matrix in zip(photos, matrices, strict=True):
        where, (height, width, focal) = f"{path}, picture {photo.name}", np.nan_to_num(matrix[:, 4]).tolist()
        lens = _checked(Lens("PINHOLE", round(width), round(height), (focal, focal, width / 2, height / 2)), where)
        shots.append(Shot("", photo, lens, _rigid(matrix[:, [1, 0, 2, 3]] * [1, 1, -1, 1], where)))
    return shots


def _read_colmap(source: Source, colmap: Colmap) -> list[Shot]:
    models = {folder: colmap("models.read", folder) for folder in source.poses}
    folder = max(models, key=lambda folder: len(models[folder]))
    if len(models) > 1:
        log.warning(
            "Of %d COLMAP models, using %s: it places the most photos. Move it away to use another.",
            len(models),
            folder,
        )
    shots = []
    for name, lens, pose in sorted(models[folder], key=lambda image: image[0]):
        where, picture = f"{folder}, image {name}", source.resolve(source.photo_folder / "-", name)
        world_from_cam = np.c_[pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3]]
        shots.append(
            Shot("", picture or source.photo_folder / name, _checked(lens, where), _rigid(world_from_cam, where))
        )
    return shots
