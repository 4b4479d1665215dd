"""Comparing and ordering file names as people do."""

import re
import unicodedata
from collections import Counter
from pathlib import Path

_SPACE = re.compile(r"\s")
_DIGITS = re.compile(r"([0-9]+)")
_TIMESTAMP = re.compile(r"([0-9]+)\.([0-9]+)")
_TIMESTAMP_DECIMALS = 18  # fractions of a second are padded to this many digits, so that they compare as integers


def comparable(name: str) -> str:
    """A text that is equal for names that differ only in case, or that look the same.

    macOS stores é as an e and an accent, and puts a narrow space in its screenshots' names.
    """
    return _SPACE.sub(" ", unicodedata.normalize("NFC", name).casefold())


def with_forward_slashes(written: object) -> str:
    """A path from a dataset, which may have been written on Windows, and in damaged JSON need not be a string."""
    return str(written).replace("\\", "/")


def as_stored(path: Path) -> Path:
    """The path with each part spelled as on the disk. A part with no match, or with several, stays as it is."""
    if path == path.parent or path.exists():
        return path
    parent = as_stored(path.parent)
    same_place = parent / path.name
    if same_place.exists() or not parent.is_dir():
        return same_place
    wanted = comparable(path.name)
    matches = [entry for entry in parent.iterdir() if comparable(entry.name) == wanted]
    return matches[0] if len(matches) == 1 else same_place


def natural_key(path: Path) -> list[list[str | int]]:
    """A sort key that orders numbers by value: 2.png before 10.png, and the timestamp 0.25.png before 0.5.png."""
    stem = path.stem
    timestamp = _TIMESTAMP.fullmatch(stem)
    if timestamp:
        seconds, fraction = timestamp.groups()
        stem = f"{seconds}.{fraction.ljust(_TIMESTAMP_DECIMALS, '0')}"
    return [_text_and_numbers(part) for part in (*path.parent.parts, stem)]


def _text_and_numbers(name: str) -> list[str | int]:
    """Texts and numbers in turn, starting with a text, so that like is compared with like: "2b" gives "", 2, "b"."""
    return [int(piece) if _DIGITS.fullmatch(piece) else piece for piece in _DIGITS.split(name)]


def unique_names(paths: list[Path]) -> list[str]:
    """Each file's stem, with a number added where two would collide on a file system that ignores case."""
    counts = Counter(comparable(path.stem) for path in paths)
    taken = {stem for stem, count in counts.items() if count == 1}  # these keep their names, whatever comes first
    names = []
    for path in paths:
        name = path.stem
        is_shared = counts[comparable(path.stem)] > 1
        number = 1
        while is_shared and comparable(name) in taken:
            number += 1
            name = f"{path.stem}-{number}"
        taken.add(comparable(name))
        names.append(name)
    return names
