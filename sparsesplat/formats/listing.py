"""Which files in a folder are photos, judged from names alone so that it is instant."""

import os
import re
from pathlib import Path

from sparsesplat.formats.names import comparable, natural_key

PHOTO_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".heic", ".heif", ".avif"}
RAW_SUFFIXES = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"}
WORKSPACE_MARKER = "workspace.json"

_NEVER_SEARCHED = re.compile(r"\..*|(gt_)?masks?(_\d+)?|depths?(_\d+)?|__MACOSX|@eaDir")
# What capture apps and networks call the pictures that they derive from a photo.
_DERIVED = r"(?:mask|alpha|matte|depth|disparity|conf|confidence|normal|seg|segmentation|semantic|thumb|thumbnail)s?"
_DERIVED_FOLDER = re.compile(rf"(?:(?:gt|mono|sensor|dynamic)[-_ ]?)?{_DERIVED}(?:[-_ ]?(?:maps?|images?))?(?:_\d+)?")
_DERIVED_WORD = re.compile(rf"(?<![a-z])(?:dynamic_)?{_DERIVED}(?![a-z])")
_COLOUR_WORD = re.compile(r"(?<![a-z])(?:colou?r|rgb|image|img|frame)(?![a-z])")
_SEPARATORS = re.compile(r"[-_. ]+")


def pictures_in(folder: Path, also: str = "") -> list[Path]:
    """The pictures directly in a folder, and files whose suffix is `also`, sorted as text."""
    if not folder.is_dir():
        return []
    suffixes = (PHOTO_SUFFIXES | {also}) - {""}
    with os.scandir(folder) as entries:
        files = [folder / entry.name for entry in entries if not entry.name.startswith(".") and not entry.is_dir()]
    return sorted(file for file in files if file.suffix.lower() in suffixes)


def pictures_under(folder: Path, also: str = "") -> list[Path]:
    """The same for a folder and then its subfolders, except for workspaces and folders of masks or depth."""
    found = []
    for parent, children, _ in os.walk(folder):
        children[:] = sorted(name for name in children if is_searched(Path(parent, name)))
        found += pictures_in(Path(parent), also)
    return found


def is_searched(folder: Path) -> bool:
    if _NEVER_SEARCHED.fullmatch(folder.name) or not os.access(folder, os.R_OK | os.X_OK):
        return False
    return not (folder / WORKSPACE_MARKER).exists()


def sort_out(folder: Path, also: str = "") -> tuple[list[Path], list[Path]]:
    """A folder's photos, and the pictures that were only derived from them. Subfolders count if it has none itself.

    Both are sorted as text, which is how LLFF and the papers' code sort.
    """
    pictures = pictures_in(folder, also) or pictures_under(folder, also)
    plain = [path for path in pictures if not _DERIVED_WORD.search(comparable(path.stem))]
    subjects = {(path.parent, _subject(name)) for path in plain for name in (path.stem, path.name)}
    derived = {path for path in set(pictures) - set(plain) if (path.parent, _subject(path.stem)) in subjects}
    everything = set(pictures)
    for path in pictures:
        if path.with_suffix("") in everything:  # COLMAP's mask for a.jpg is a.jpg.png
            derived.add(path)
        subfolders = path.parent.relative_to(folder).parts
        if any(_DERIVED_FOLDER.fullmatch(comparable(name)) for name in subfolders):
            derived.add(path)
    photos = [path for path in pictures if path not in derived]
    if not photos:  # the name of their only folder says what they show
        return pictures, []
    return photos, sorted(derived)


def _subject(name: str) -> str:
    """What a photo's name shares with its maps' names: "07" for frame-07.color and for frame-07.depth."""
    name = _DERIVED_WORD.sub("", comparable(name))
    name = _COLOUR_WORD.sub("", name)
    return _SEPARATORS.sub(" ", name).strip()


def list_photos(folder: Path, deep: bool = False, also: str = "") -> list[Path]:
    """A folder's photos, or if `deep` every picture under it, in the order in which they are numbered."""
    found = pictures_under(folder, also) if deep else sort_out(folder, also)[0]
    return sorted(found, key=natural_key)
