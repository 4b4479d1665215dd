"""A COLMAP binary model, checked record by record: COLMAP's own reader trusts every count and can hang on a bad one.

The layout is that of https://colmap.github.io/format.html. Keypoints are skipped, so a large model is read at once.
"""

import os
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from sparsesplat.colmap.camera_models import MODEL_NAMES, PARAMETER_COUNTS
from sparsesplat.errors import SparsesplatError

T = TypeVar("T")

_COUNT = "<Q"
_IMAGE_HEAD = "<I7dI"  # the id, the pose and the camera's id
_POSE_BYTES = 56
_KEYPOINT_BYTES = 24
_SENSOR_BYTES = 8
_DATA_ID_BYTES = 16
_LONGEST_NAME = 4096


class _Reader:
    """Never moves past the end of its file, and raises EOFError instead."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = os.fstat(file.fileno()).st_size

    @property
    def left(self) -> int:
        return self.size - self._file.tell()

    def unpack(self, layout: str) -> tuple[Any, ...]:
        if struct.calcsize(layout) > self.left:
            raise EOFError
        return struct.unpack(layout, self._file.read(struct.calcsize(layout)))

    def skip(self, length: int) -> None:
        if length > self.left:
            raise EOFError
        self._file.seek(length, os.SEEK_CUR)

    def name(self) -> str:
        start = self._file.tell()
        name, terminator, _ = self._file.read(_LONGEST_NAME).partition(b"\0")
        if not terminator:
            raise EOFError
        if not name:
            raise ValueError("has an image with no name")
        self._file.seek(start + len(name) + 1)
        return name.decode(errors="replace")


def copy_cameras(folder: Path, copy: Path) -> dict[int, str]:
    """Write the model into `copy`, without its keypoints and points. Returns each image's name, by its id."""
    for name, check in (("cameras.bin", _camera), ("rigs.bin", _rig), ("frames.bin", _frame)):
        if (folder / name).is_file():
            _records(folder / name, check)
            shutil.copyfile(folder / name, copy / name)
    images = _records(folder / "images.bin", _image)
    none = struct.pack(_COUNT, 0)
    names = {}
    with (copy / "images.bin").open("wb") as file:
        file.write(struct.pack(_COUNT, len(images)))
        for (image_id, *fields), name in images:
            names[image_id] = name
            file.write(struct.pack(_IMAGE_HEAD, image_id, *fields) + f"{image_id}\0".encode() + none)
    (copy / "points3D.bin").write_bytes(none)
    return names


def _records(path: Path, read_record: Callable[[_Reader], T]) -> list[T]:
    with path.open("rb") as file:
        reader = _Reader(file)
        promised = f"count of {path.stem}"
        try:
            (count,) = reader.unpack(_COUNT)
            promised = f"{count:,} {path.stem} that it announces"
            if count > reader.left:
                raise EOFError
            records = [read_record(reader) for _ in range(count)]
            if not reader.left:
                return records
            problem = f"is oversized: {reader.left:,} more bytes follow the {promised}"
        except EOFError:
            problem = f"is cut off or damaged: its {reader.size:,} bytes cannot hold the {promised}"
        except ValueError as error:
            problem = str(error)
    raise SparsesplatError(f"{path.parent} is not a whole COLMAP model. {path.name} {problem}. Export it again.")


def _camera(reader: _Reader) -> None:
    camera_id, model, width, height = reader.unpack("<IiQQ")
    if model not in MODEL_NAMES:
        raise ValueError(f"gives camera {camera_id} the model number {model}, which COLMAP does not know")
    if not width or not height:
        raise ValueError(f"gives camera {camera_id} no size")
    reader.unpack(f"<{PARAMETER_COUNTS[MODEL_NAMES[model]]}d")


def _image(reader: _Reader) -> tuple[tuple[Any, ...], str]:
    head = reader.unpack(_IMAGE_HEAD)
    name = reader.name()
    (keypoints,) = reader.unpack(_COUNT)
    reader.skip(keypoints * _KEYPOINT_BYTES)
    return head, name


def _rig(reader: _Reader) -> None:
    _, sensors = reader.unpack("<II")
    if sensors:
        reader.skip(_SENSOR_BYTES)  # the reference, which has no pose
    for _ in range(sensors - 1):
        reader.skip(_SENSOR_BYTES)
        (has_pose,) = reader.unpack("<?")
        reader.skip(_POSE_BYTES if has_pose else 0)


def _frame(reader: _Reader) -> None:
    *_, data_ids = reader.unpack("<II7dI")
    reader.skip(data_ids * _DATA_ID_BYTES)
