"""A COLMAP text model, as people and other programs save it, rewritten as COLMAP's strict reader wants it.

That reader refuses a byte-order mark and tabs, needs exactly two lines for each image, and cuts names at a space.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sparsesplat.colmap.camera_models import PARAMETER_COUNTS
from sparsesplat.errors import SparsesplatError

_NUMBERS_ONLY = re.compile(r"[-+.0-9eE\s]+")
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*([eE]-\d+)?")
_CAMERA_FIELDS = "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]"
_IMAGE_FIELDS = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
_FIELDS_BEFORE_NAME = 9
_FIELDS_PER_KEYPOINT = 3
_QUOTED_CHARACTERS = 60


class _Line(NamedTuple):
    path: Path
    number: int
    text: str

    def error(self, problem: str) -> SparsesplatError:
        start = self.text[:_QUOTED_CHARACTERS] + "..." * (len(self.text) > _QUOTED_CHARACTERS)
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
    """Write the model into `copy`, without its keypoints and points. Returns each image's name, by its id."""
    cameras = _cameras(folder / "cameras.txt")
    images, names = _images(folder / "images.txt", set(cameras))
    parts = {"cameras.txt": list(cameras.values()), "images.txt": images, "points3D.txt": []}
    for name in ("rigs.txt", "frames.txt"):
        if (folder / name).is_file():
            parts[name] = [" ".join(line.text.split()) for line in _lines(folder / name)]
    for name, lines in parts.items():
        (copy / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return names


def _lines(path: Path) -> Iterator[_Line]:
    """Those that are neither blank nor a comment."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(map(str.strip, file), 1):
                if text and not text.startswith("#"):
                    yield _Line(path, number, text)
    except UnicodeError:
        raise SparsesplatError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _cameras(path: Path) -> dict[int, str]:
    """Each camera's line, by its id."""
    cameras = {}
    for line in _lines(path):
        try:
            camera_id, model, width, height, *params = line.text.split()
        except ValueError:
            raise line.error(f"a camera needs {_CAMERA_FIELDS}") from None
        number = line.whole_number(camera_id)
        model = model.upper()
        if model not in PARAMETER_COUNTS:
            raise line.error(f"COLMAP has no camera model called {model}")
        if len(params) != PARAMETER_COUNTS[model]:
            raise line.error(f"the {model} model has {PARAMETER_COUNTS[model]} parameters, not {len(params)}")
        if number in cameras:
            raise line.error(f"there is already a camera {number}")
        size = map(round, line.numbers([width, height]))
        cameras[number] = " ".join(map(str, [number, model, *size, *line.numbers(params)]))
    return cameras


def _images(path: Path, camera_ids: set[int]) -> tuple[list[str], dict[int, str]]:
    """The lines to write, and the names by id. A line of keypoints is told by its content, since it may be absent."""
    lines = []
    names = {}
    for line in _lines(path):
        if _NUMBERS_ONLY.fullmatch(line.text) and len(line.text.split()) % _FIELDS_PER_KEYPOINT == 0:
            if _is_nameless_image(line):
                raise line.error("the image has no name, so the file may be cut off")
            continue
        words = line.text.split(maxsplit=_FIELDS_BEFORE_NAME)
        if len(words) <= _FIELDS_BEFORE_NAME or (_NUMBERS_ONLY.fullmatch(line.text) and " " in words[-1]):
            raise line.error(f"this is neither {_IMAGE_FIELDS} nor a whole line of keypoints")
        image_id, *pose, camera_id, name = words
        number = line.whole_number(image_id)
        camera = line.whole_number(camera_id)
        if number in names:
            raise line.error(f"there is already an image {number}")
        if camera not in camera_ids:
            raise line.error(f"cameras.txt has no camera {camera}")
        names[number] = name.strip('"')
        lines += [" ".join(map(str, [number, *line.numbers(pose), camera, number])), ""]
    return lines, names


def _is_nameless_image(line: _Line) -> bool:
    """Every third number of a line of keypoints is a point's id, so it has no fraction."""
    words = line.text.split(maxsplit=_FIELDS_BEFORE_NAME)
    return len(words) <= _FIELDS_BEFORE_NAME and any(map(_FRACTION.fullmatch, words[2::_FIELDS_PER_KEYPOINT]))
