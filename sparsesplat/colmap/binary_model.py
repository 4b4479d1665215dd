"""A COLMAP binary model, checked record by record: COLMAP's own reader trusts every count and can hang on a bad one.

The layout is that of https://colmap.github.io/format.html. Keypoints are skipped, so large models are read quickly.
"""

import os
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from sparsesplat.colmap.camera_models import model_names, parameter_count
from sparsesplat.errors import SparsesplatError

T = TypeVar("T")

# Layouts, in the notation of `struct`.
_COUNT = "<Q"
_CAMERA_HEAD = "<IiQQ"  # the id, the model's number, the width and the height
_IMAGE_HEAD = "<I7dI"  # the id, the pose and the camera's id
_RIG_HEAD = "<II"  # the id and the number of sensors
_FRAME_HEAD = "<II7dI"  # the id, the rig's id, the pose and the number of data ids (one for each image)

_POSE_BYTES = 56  # 7 doubles: a quaternion and a translation
_KEYPOINT_BYTES = 24  # x, y and the id of its 3D point
_SENSOR_BYTES = 8  # its type and its id
_DATA_ID_BYTES = 16  # a sensor, and the id of what it recorded
_MAX_NAME_BYTES = 4096


class _Image(NamedTuple):
    """A record of images.bin, without its keypoints."""

    image_id: int
    pose: list[float]  # cam_from_world: the quaternion wxyz, and the translation
    camera_id: int
    name: str


class _Reader:
    """Reads a binary file's fields in turn. It never moves past the end, and raises EOFError instead."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = os.fstat(file.fileno()).st_size

    @property
    def bytes_left(self) -> int:
        return self.size - self._file.tell()

    def unpack(self, layout: str) -> tuple[Any, ...]:
        if struct.calcsize(layout) > self.bytes_left:
            raise EOFError
        return struct.unpack(layout, self._file.read(struct.calcsize(layout)))

    def skip(self, length: int) -> None:
        if length > self.bytes_left:
            raise EOFError
        self._file.seek(length, os.SEEK_CUR)

    def name(self) -> str:
        """A string that ends with a zero byte."""
        start = self._file.tell()
        name, terminator, _ = self._file.read(_MAX_NAME_BYTES).partition(b"\0")
        if not terminator:
            raise EOFError
        if not name:
            raise ValueError("has an image with no name")
        self._file.seek(start + len(name) + 1)
        return name.decode(errors="replace")


def copy_cameras(folder: Path, copy: Path) -> dict[int, str]:
    """Copy the model in `folder` to the folder `copy`, without keypoints or points. Returns image names by id.

    In the copy, images are named by their ids, so that no name can trouble COLMAP.
    """
    checks = {"cameras.bin": _check_camera, "rigs.bin": _check_rig, "frames.bin": _check_frame}
    for name, check in checks.items():
        if (folder / name).is_file():
            _read_records(folder / name, check)
            shutil.copyfile(folder / name, copy / name)
    images = _read_records(folder / "images.bin", _read_image)
    empty_list = struct.pack(_COUNT, 0)
    with (copy / "images.bin").open("wb") as file:
        file.write(struct.pack(_COUNT, len(images)))
        for image in images:
            file.write(struct.pack(_IMAGE_HEAD, image.image_id, *image.pose, image.camera_id))
            file.write(f"{image.image_id}\0".encode())
            file.write(empty_list)  # of keypoints
    (copy / "points3D.bin").write_bytes(empty_list)
    return {image.image_id: image.name for image in images}


def _read_records(path: Path, read_record: Callable[[_Reader], T]) -> list[T]:
    """The records of a file that holds a count and then exactly that many records.

    At a fault, `read_record` raises a ValueError whose text follows the file's name in the message.
    """
    with path.open("rb") as file:
        reader = _Reader(file)
        expected = f"count of {path.stem}"
        try:
            (count,) = reader.unpack(_COUNT)
            expected = f"{count:,} {path.stem} that it announces"
            if count > reader.bytes_left:  # a record takes at least a byte
                raise EOFError
            records = [read_record(reader) for _ in range(count)]
            if not reader.bytes_left:
                return records
            problem = f"is oversized: {reader.bytes_left:,} more bytes follow the {expected}"
        except EOFError:
            problem = f"is cut off or damaged: its {reader.size:,} bytes cannot hold the {expected}"
        except ValueError as error:
            problem = str(error)
    raise SparsesplatError(f"{path.parent} is not a whole COLMAP model. {path.name} {problem}. Export it again.")


def _check_camera(reader: _Reader) -> None:
    camera_id, model_number, width, height = reader.unpack(_CAMERA_HEAD)
    if model_number not in model_names():
        raise ValueError(f"gives camera {camera_id} the model number {model_number}, which COLMAP does not know")
    if not width or not height:
        raise ValueError(f"gives camera {camera_id} no size")
    count = parameter_count(model_names()[model_number])
    reader.unpack(f"<{count}d")  # only to step over the parameters


def _read_image(reader: _Reader) -> _Image:
    image_id, *pose, camera_id = reader.unpack(_IMAGE_HEAD)
    name = reader.name()
    (keypoint_count,) = reader.unpack(_COUNT)
    reader.skip(keypoint_count * _KEYPOINT_BYTES)
    return _Image(image_id, pose, camera_id, name)


def _check_rig(reader: _Reader) -> None:
    _rig_id, sensor_count = reader.unpack(_RIG_HEAD)
    if sensor_count:
        reader.skip(_SENSOR_BYTES)  # the reference sensor, which has no pose
    for _ in range(sensor_count - 1):
        reader.skip(_SENSOR_BYTES)
        (has_pose,) = reader.unpack("<?")
        if has_pose:
            reader.skip(_POSE_BYTES)


def _check_frame(reader: _Reader) -> None:
    *_, data_id_count = reader.unpack(_FRAME_HEAD)
    reader.skip(data_id_count * _DATA_ID_BYTES)
