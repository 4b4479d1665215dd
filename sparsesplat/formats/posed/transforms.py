"""transforms.json, as nerfstudio, instant-ngp and the Blender scenes of NeRF write it.

Its "frames" list has an entry for each picture, with a "file_path" relative to the JSON and a "transform_matrix": 4x4,
from camera to world, for a camera whose axes are right, up and back. The lens is given at the top level or in each
frame. Where both have a field, the frame's counts.
"""

import math
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import FrameFiles, Source, read_frames
from sparsesplat.formats.json_files import JsonObject
from sparsesplat.formats.layers import Size
from sparsesplat.formats.names import comparable, with_forward_slashes
from sparsesplat.formats.photos import read_header
from sparsesplat.formats.posed.checks import FROM_OPENGL, checked_lens, reading_fields, rigid_inverse
from sparsesplat.geometry.shots import Lens, Shot
from sparsesplat.progress import list_names, log

_PERSPECTIVE_MODELS = {"OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"}
_DISTORTION_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2")  # also the order of "distortion_params", unlike OpenCV's
# What nerfstudio did to COLMAP's world before it began to record it: (x, y, z) became (y, x, -z).
_UNRECORDED_TRANSFORM = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]


def read_transforms(source: Source, path: Path, usual_size: Size | None = None) -> list[Shot]:
    """A shot, not yet named, for every frame, whether or not its picture exists.

    A frame with no stated size takes its picture's, or else `usual_size`.
    """
    content, frames = read_frames(path)
    shots = []
    renamed = []  # pictures found under another name than the written one
    missing_depths = []
    for number, frame in enumerate(frames):
        written_path = with_forward_slashes(frame.get("file_path", f"{number:05d}"))
        where = f"{path}, frame {written_path}"  # for error messages
        files = source.frame_files(path, content, frame)
        with reading_fields(where):
            fields = content | frame
            size = _size(fields, files.photo, usual_size)
            lens = checked_lens(_lens(fields, size, where), where)
            # (3, 4). Negating two columns turns the camera's axes to right, down and forward.
            world_from_cam = np.array(frame["transform_matrix"], float)[:3] * FROM_OPENGL
            cam_from_world = rigid_inverse(world_from_cam, where)
        shot = Shot("", files.photo or path.parent / written_path, lens, cam_from_world)
        shots.append(_with_mask_and_depth(shot, frame, files, path.parent))
        if files.photo and PurePosixPath(written_path).name not in (files.photo.name, files.photo.stem):
            renamed.append(f"{files.photo.name} for {written_path}")
        if frame.get("depth_path") and not files.depth and content.get("enable_depth_loading", True):
            missing_depths.append(str(frame["depth_path"]))
    if renamed:
        log.info("Some pictures are not named as %s says. Using %s.", path.name, list_names(renamed, 3))
    if missing_depths:  # only a warning, since instant-ngp allows it
        log.warning("%s names depth maps that are missing: %s.", path.name, list_names(missing_depths, 3))
    with reading_fields(str(path)):
        roles = _roles(source, path, content, shots)
    return [replace(shot, role=role) for shot, role in zip(shots, roles, strict=True)]


def _with_mask_and_depth(shot: Shot, frame: JsonObject, files: FrameFiles, folder: Path) -> Shot:
    """The shot with its frame's mask and depth map.

    A missing one that nerfstudio would need keeps its written path, so that its reader reports it.
    """

    def written_path(key: str) -> Path | None:
        return folder / str(frame[key]) if frame.get(key) else None

    shot = replace(shot, depth=files.depth or written_path("depth_file_path"))
    if files.dynamic_mask:
        return replace(shot, mask=files.dynamic_mask, mask_hides_white=True)
    return replace(shot, mask=files.mask or written_path("mask_path"))


def _roles(source: Source, path: Path, content: JsonObject, shots: list[Shot]) -> list[str | None]:
    """Each shot's part in the dataset's own split: "train", "test" or "unused", or None if there is no split."""
    if len(source.poses) > 1:  # the Blender scenes have transforms_train.json and transforms_test.json
        return [path.stem.removeprefix("transforms_")] * len(shots)

    def listed_under(key: str) -> set[str]:
        """The pictures in one of nerfstudio's lists, as comparable paths."""
        names = content.get(key) or []
        if not isinstance(names, list):
            raise TypeError(f"{key} is not a list")
        files = [source.resolve(path.parent, name) or path.parent / with_forward_slashes(name) for name in names]
        return {comparable(str(file)) for file in files}

    train = listed_under("train_filenames")
    test = listed_under("test_filenames") or listed_under("val_filenames")
    if not train and not test:
        return [None] * len(shots)
    shot_files = [comparable(str(shot.path)) for shot in shots]
    unknown = sorted(Path(file).name for file in (train | test) - set(shot_files))
    if unknown:
        log.warning("The split in %s names pictures that are not among its frames: %s.", path.name, list_names(unknown))
    roles = dict.fromkeys(test, "test") | dict.fromkeys(train, "train")  # a picture in both lists is for training
    unlisted_role = "unused" if train else "train"
    return [roles.get(file, unlisted_role) for file in shot_files]


def _size(fields: JsonObject, photo: Path | None, usual_size: Size | None) -> Size:
    """The width and height, in pixels, that the lens's numbers refer to."""
    if "w" in fields and "h" in fields:
        return round(float(fields["w"])), round(float(fields["h"]))
    if photo:
        return read_header(photo).size
    return usual_size or (1, 1)  # any size will do for a frame that is left out for want of a picture


def _focal_length(fields: JsonObject, axis: str, side_px: int) -> float | None:
    """In pixels, along the axis "x" or "y": as stated, or from the field of view. None if neither is given."""
    if f"fl_{axis}" in fields:
        return float(fields[f"fl_{axis}"])
    field_of_view = fields.get(f"camera_angle_{axis}")  # radians
    if f"{axis}_fov" in fields:
        field_of_view = math.radians(float(fields[f"{axis}_fov"]))
    if field_of_view is None:
        return None
    return side_px / 2 / math.tan(float(field_of_view) / 2)


def _pinhole(fields: JsonObject, size: Size) -> tuple[float, float, float, float]:
    """fx, fy, cx and cy, in pixels. If only one axis has a focal length, the other takes it too."""
    width, height = size
    fx = _focal_length(fields, "x", width)
    fy = _focal_length(fields, "y", height)
    if fx is None and fy is None:
        raise KeyError("fl_x")
    fx = fx or fy or 0  # `checked_lens` refuses a 0
    fy = fy or fx
    cx = float(fields.get("cx", width / 2))
    cy = float(fields.get("cy", height / 2))
    return fx, fy, cx, cy


def _lens(fields: JsonObject, size: Size, where: str) -> Lens:
    """The lens as one of two of COLMAP's models: OPENCV_FISHEYE, or FULL_OPENCV for any perspective one."""
    width, height = size
    pinhole = _pinhole(fields, size)
    distortion = fields.get("distortion_params") or [fields.get(key, 0) for key in _DISTORTION_KEYS]
    k1, k2, k3, k4, p1, p2 = map(float, distortion)
    model = str(fields.get("camera_model") or "OPENCV").strip().upper()
    if fields.get("latlong") or fields.get("equirectangular"):
        model = "EQUIRECTANGULAR"
    if model == "OPENCV_FISHEYE" or fields.get("is_fisheye"):
        return Lens("OPENCV_FISHEYE", width, height, (*pinhole, k1, k2, k3, k4))
    # nerfstudio's k4 is a fourth radial term, whereas OpenCV's k4 to k6 are a denominator's.
    if model not in _PERSPECTIVE_MODELS or k4:
        detail = " with k4" if k4 else ""
        raise SparsesplatError(
            f"{where}: the {model} camera model{detail} is not supported. Undistort the pictures first."
        )
    return Lens("FULL_OPENCV", width, height, (*pinhole, k1, k2, p1, p2, k3, 0, 0, 0))  # OpenCV's k4 to k6 are 0


def read_applied_transform(path: Path) -> np.ndarray | None:
    """(3, 4): from the world in which the poses were found to the one they are saved in. None if they are the same."""
    content, _ = read_frames(path)
    transform = content.get("applied_transform")
    if transform is None and (path.parent / "colmap" / "sparse" / "0").is_dir():
        transform = _UNRECORDED_TRANSFORM
    if transform is None and "applied_scale" not in content:
        return None
    with reading_fields(f"{path}, applied_transform"):
        matrix = np.eye(4) if transform is None else np.array(transform, float)
        scaled = matrix[:3].reshape(3, 4) * float(content.get("applied_scale", 1))  # reshaping checks the shape
        if not np.isfinite(scaled).all():
            raise ValueError("it is not finite")
    return scaled
