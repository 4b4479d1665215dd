"""Which files in a folder are photos, judged from names alone so that it is instant."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from sparsesplat.formats.names import comparable, natural_key

PHOTO_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".heic", ".heif", ".avif"}
RAW_SUFFIXES = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"}
WORKSPACE_MARKER = "workspace.json"  # the file that makes a folder a workspace

# Hidden folders, masks, depth maps, and what macOS's archives and Synology's drives leave behind.
_NEVER_SEARCHED = re.compile(r"\..*|(gt_)?masks?(_\d+)?|depths?(_\d+)?|__MACOSX|@eaDir")
# What capture apps and networks call the pictures that they derive from a photo.
_DERIVED = r"(?:mask|alpha|matte|depth|disparity|conf|confidence|normal|seg|segmentation|semantic|thumb|thumbnail)s?"
# Folders such as "masks", "mono_depth", "normal maps" and "depths_4".
_DERIVED_FOLDER = re.compile(rf"(?:(?:gt|mono|sensor|dynamic)[-_ ]?)?{_DERIVED}(?:[-_ ]?(?:maps?|images?))?(?:_\d+)?")
# Whole words in a file's name, as in "07_mask" and "07.color".
_DERIVED_WORD = re.compile(rf"(?<![a-z])(?:dynamic_)?{_DERIVED}(?![a-z])")
_COLOUR_WORD = re.compile(r"(?<![a-z])(?:colou?r|rgb|image|img|frame)(?![a-z])")
_SEPARATORS = re.compile(r"[-_. ]+")


class Pictures(NamedTuple):
    """A folder's pictures. Both lists are sorted as text, which is how LLFF and the papers' code sort."""

    photos: list[Path]
    derived: list[Path]  # masks, depth maps, thumbnails and the like


def pictures_in(folder: Path, extra_suffix: str = "") -> list[Path]:
    """The pictures directly in a folder, and files whose suffix is `extra_suffix`, sorted as text."""
    if not folder.is_dir():
        return []
    suffixes = PHOTO_SUFFIXES | {extra_suffix} if extra_suffix else PHOTO_SUFFIXES
    with os.scandir(folder) as entries:
        files = [folder / entry.name for entry in entries if not entry.name.startswith(".") and not entry.is_dir()]
    return sorted(file for file in files if file.suffix.lower() in suffixes)


def pictures_under(folder: Path, extra_suffix: str = "") -> list[Path]:
    """`pictures_in` for a folder and then its subfolders, except for workspaces and folders of masks or depth."""
    found = []
    for parent, children, _ in os.walk(folder):
        # Changing the list in place tells os.walk which subfolders to enter, and in what order.
        children[:] = sorted(name for name in children if is_searched(Path(parent, name)))
        found += pictures_in(Path(parent), extra_suffix)
    return found


def is_searched(folder: Path) -> bool:
    """Whether a subfolder may hold photos: it can be read, and is neither a workspace nor one of `_NEVER_SEARCHED`."""
    if _NEVER_SEARCHED.fullmatch(folder.name) or not os.access(folder, os.R_OK | os.X_OK):
        return False
    return not (folder / WORKSPACE_MARKER).exists()


def classify_pictures(folder: Path, extra_suffix: str = "") -> Pictures:
    """A folder's photos, and the pictures that were only derived from them. Subfolders count if it has none itself."""
    pictures = pictures_in(folder, extra_suffix) or pictures_under(folder, extra_suffix)
    derived = _named_after_a_photo(pictures)
    derived |= {path for path in pictures if _is_in_derived_folder(path.relative_to(folder))}
    photos = [path for path in pictures if path not in derived]
    if not photos:  # then a name such as "normal" describes the scene
        return Pictures(pictures, [])
    return Pictures(photos, sorted(derived))


def _named_after_a_photo(pictures: list[Path]) -> set[Path]:
    """The pictures such as a_mask.png that have an a.jpg beside them. Without one, mask_1.jpg is a photo of a mask."""
    candidates = {path for path in pictures if _DERIVED_WORD.search(comparable(path.stem))}
    subjects = set()  # the folder and `_subject` of each photo
    for path in pictures:
        if path not in candidates:
            subjects.add((path.parent, _subject(path.stem)))
            subjects.add((path.parent, _subject(path.name)))  # for a map called a.jpg.mask.png
    derived = {path for path in candidates if (path.parent, _subject(path.stem)) in subjects}
    everything = set(pictures)
    colmap_masks = {path for path in pictures if path.with_suffix("") in everything}  # a.jpg.png, for a.jpg
    return derived | colmap_masks


def _is_in_derived_folder(relative_path: Path) -> bool:
    return any(_DERIVED_FOLDER.fullmatch(comparable(name)) for name in relative_path.parent.parts)


def _subject(name: str) -> str:
    """What a photo's name has in common with its maps' names: "07" for frame-07.color and for frame-07.depth."""
    name = _DERIVED_WORD.sub("", comparable(name))
    name = _COLOUR_WORD.sub("", name)
    return _SEPARATORS.sub(" ", name).strip()


def list_photos(folder: Path, recursive: bool = False, extra_suffix: str = "") -> list[Path]:
    """A folder's photos, or if `recursive` every picture under it, in natural order: 2.jpg before 10.jpg."""
    found = pictures_under(folder, extra_suffix) if recursive else classify_pictures(folder, extra_suffix).photos
    return sorted(found, key=natural_key)
