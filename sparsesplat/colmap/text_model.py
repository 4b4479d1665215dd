"""A COLMAP text model, as people and other programs save it, rewritten as COLMAP's strict reader wants it.

That reader refuses a byte-order mark and tabs, needs exactly two lines for each image, and cuts names at a space.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sparsesplat.colmap.camera_models import model_names, parameter_count
from sparsesplat.errors import SparsesplatError

_NUMBERS_ONLY = re.compile(r"[-+.0-9eE\s]+")
_NOT_WHOLE = re.compile(r"-?\d*\.\d*[1-9]\d*([eE]-\d+)?")  # a number with a fractional part
_CAMERA_FIELDS = "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]"
_IMAGE_FIELDS = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
_FIELDS_BEFORE_NAME = 9
_FIELDS_PER_KEYPOINT = 3  # X Y POINT3D_ID
_POINT_ID_FIELD = 2  # among a keypoint's fields, from 0
_QUOTED_CHARACTERS = 60  # of a bad line, in its error


class _Line(NamedTuple):
    """A line of a file. It parses its words, so that an error can say where they stand."""

    path: Path
    number: int  # from 1
    text: str

    def error(self, problem: str) -> SparsesplatError:
        start = self.text[:_QUOTED_CHARACTERS]
        if len(self.text) > _QUOTED_CHARACTERS:
            start += "..."
        return SparsesplatError(
            f'{self.path}, line {self.number} ("{start}"): {problem}. Correct it, or export the model again.'
        )

    def whole_number(self, word: str) -> int:
        if not (word.isascii() and word.isdigit()):
            raise self.error(f"{word} is not a whole number")
        return int(word)

    def numbers(self, words: list[str]) -> list[float]:
        try:
            values = [float(word.replace("\N{MINUS SIGN}", "-")) for word in words]
        except ValueError:
            raise self.error("numbers must have a decimal point, and only spaces between them") from None
        if not all(map(math.isfinite, values)):
            raise self.error("a number is not finite")
        return values


def copy_cameras(folder: Path, copy: Path) -> dict[int, str]:
    """Write `folder`'s model into the folder `copy`, without keypoints and points. Returns each image's name by id.

    In the copy, images are named by their ids, so that no name can trouble COLMAP.
    """
    camera_lines = _read_cameras(folder / "cameras.txt")
    image_lines, names = _read_images(folder / "images.txt", set(camera_lines))
    files = {"cameras.txt": list(camera_lines.values()), "images.txt": image_lines, "points3D.txt": []}
    for name in ("rigs.txt", "frames.txt"):
        if (folder / name).is_file():
            files[name] = [" ".join(line.text.split()) for line in _lines(folder / name)]
    for name, lines in files.items():
        (copy / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return names


def _lines(path: Path) -> Iterator[_Line]:
    """The file's lines that are neither blank nor a comment."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(map(str.strip, file), 1):
                if text and not text.startswith("#"):
                    yield _Line(path, number, text)
    except UnicodeError:
        raise SparsesplatError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _read_cameras(path: Path) -> dict[int, str]:
    """The line to write for each camera, by its id."""
    cameras = {}
    for line in _lines(path):
        try:
            id_word, model, width, height, *params = line.text.split()
        except ValueError:
            raise line.error(f"a camera needs {_CAMERA_FIELDS}") from None
        camera_id = line.whole_number(id_word)
        model = model.upper()
        if model not in model_names().values():
            raise line.error(f"COLMAP has no camera model called {model}")
        if len(params) != parameter_count(model):
            raise line.error(f"the {model} model has {parameter_count(model)} parameters, not {len(params)}")
        if camera_id in cameras:
            raise line.error(f"there is already a camera {camera_id}")
        size = [round(side) for side in line.numbers([width, height])]
        cameras[camera_id] = _joined(camera_id, model, *size, *line.numbers(params))
    return cameras


def _read_images(path: Path, camera_ids: set[int]) -> tuple[list[str], dict[int, str]]:
    """The lines to write, and the images' names by id.

    An image's line of keypoints may be absent, so such lines are recognised by their content and not by their place.
    """
    lines = []
    names = {}
    for line in _lines(path):
        has_only_numbers = _NUMBERS_ONLY.fullmatch(line.text)
        if has_only_numbers and len(line.text.split()) % _FIELDS_PER_KEYPOINT == 0:
            if _is_nameless_image(line):
                raise line.error("the image has no name, so the file may be cut off")
            continue
        words = line.text.split(maxsplit=_FIELDS_BEFORE_NAME)
        is_too_short = len(words) <= _FIELDS_BEFORE_NAME
        is_cut_off_keypoints = has_only_numbers and " " in words[-1]  # several numbers stand where the name would
        if is_too_short or is_cut_off_keypoints:
            raise line.error(f"this is neither {_IMAGE_FIELDS} nor a whole line of keypoints")
        image_id_word, *pose, camera_id_word, name = words
        image_id = line.whole_number(image_id_word)
        camera_id = line.whole_number(camera_id_word)
        if image_id in names:
            raise line.error(f"there is already an image {image_id}")
        if camera_id not in camera_ids:
            raise line.error(f"cameras.txt has no camera {camera_id}")
        names[image_id] = name.strip('"')
        name_in_copy = image_id
        lines.append(_joined(image_id, *line.numbers(pose), camera_id, name_in_copy))
        lines.append("")  # no keypoints
    return lines, names


def _is_nameless_image(line: _Line) -> bool:
    """Whether a line of numbers is an image that lacks its name, and not keypoints.

    Such an image has nine numbers, as three keypoints do. But in keypoints, every third is a point's id, and so whole.
    """
    words = line.text.split(maxsplit=_FIELDS_BEFORE_NAME)
    point_ids = words[_POINT_ID_FIELD::_FIELDS_PER_KEYPOINT]
    return len(words) <= _FIELDS_BEFORE_NAME and any(_NOT_WHOLE.fullmatch(word) for word in point_ids)


def _joined(*fields: str | float) -> str:
    return " ".join(map(str, fields))
