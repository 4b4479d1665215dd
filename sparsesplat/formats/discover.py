"""What an input is and which files belong to it, judged from names alone so that it is instant."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from sparsesplat.errors import SparsesplatError

PHOTO_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".heic", ".heif", ".avif"}
RAW_SUFFIXES = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"}
VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mts", ".3gp", ".mpg", ".wmv"}
CLIP_FOLDERS = "gt_masks", "masks", "depth", "images_right"
WORKSPACE_MARKER = "workspace.json"
_NOT_PHOTOS = re.compile(r"(gt_)?masks?(_\d+)?|depths?(_\d+)?|__MACOSX|@eaDir")


@dataclass(frozen=True)
class Source:
    kind: str  # "photos", "video", "transforms", "colmap" or "llff"
    root: Path
    poses: tuple[Path, ...]  # JSON files, COLMAP model folders or poses_bounds.npy
    photo_folder: Path  # or the video

    def files(self) -> list[Path]:
        """Every file whose content shapes the result."""
        if self.kind == "video":
            return [self.photo_folder]
        if self.kind == "transforms":
            frames = [(path, frame) for path in self.poses for frame in read_frames(path)[1]]
            keys = "file_path", "mask_path", "depth_file_path"
            named = [
                self.resolve(path, frame[key], key == "file_path")
                for path, frame in frames
                for key in keys
                if key in frame
            ]
            return [*self.poses, *filter(None, named)]
        poses = [file for path in self.poses for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
        beside = [
            file for name in CLIP_FOLDERS if self.kind == "llff" for file in list_photos(self.root / name, also=".npy")
        ]
        return [*filter(Path.is_file, poses), *list_photos(self.photo_folder, deep=self.kind == "colmap"), *beside]

    def resolve(self, listing: Path, written: str, is_photo: bool = True) -> Path | None:
        """The file that a dataset means by a name: as written, else the lone one that differs in case or suffix."""
        relative = PurePosixPath(str(written).replace("\\", "/"))
        places = [listing.parent / relative]
        if is_photo and self.photo_folder != self.root:
            elsewhere = [self.photo_folder / relative, self.photo_folder / relative.name]
            places = [*places, *elsewhere] if self.photo_folder.name == "images" else [*elsewhere, *places]
        for path in filter(Path.is_file, places):
            return path
        for path in places:
            names = {path.name.casefold(), path.stem.casefold()}
            alike = [p for p in _photos_in(path.parent) if p.name.casefold() in names or p.stem.casefold() in names]
            if len(alike) == 1:
                return alike[0]
        return None


def discover(path: Path, images: str | None = None) -> Source:
    if not path.exists():
        raise SparsesplatError(f"{path} does not exist. Give a folder of photos, a video or a posed dataset.")
    if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
        return Source("video", path.parent, (), path)
    if path.is_file() and path.suffix.lower() != ".json":
        raise SparsesplatError(
            f"{path} is a single file. Give a folder with at least 2 photos of the scene, or a video."
        )
    root = path.parent if path.is_file() else path
    folder = _photo_folder(root, images)
    if path.is_file() or (root / "transforms.json").is_file():
        return Source("transforms", root, (path if path.is_file() else root / "transforms.json",), folder)
    if (root / "transforms_train.json").is_file():
        return Source(
            "transforms",
            root,
            tuple(filter(Path.is_file, (root / f"transforms_{part}.json" for part in ("train", "test")))),
            folder,
        )
    places = [
        place for name in ("sparse", "colmap/sparse") for place in (root / name, *sorted((root / name).glob("*")))
    ]
    if models := [place for place in places if (place / "images.bin").is_file() or (place / "images.txt").is_file()]:
        return Source("colmap", root, tuple(models), folder)
    if (root / "poses_bounds.npy").is_file():
        return Source("llff", root, (root / "poses_bounds.npy",), folder)
    return Source("photos", root, (), root if images is None and len(_photos_in(root)) > 1 else folder)


def _photo_folder(root: Path, images: str | None) -> Path:
    if images is not None:
        if not (root / images).is_dir():
            raise SparsesplatError(f"{root / images} is not a folder. --images names one inside {root}.")
        return root / images
    reduced = sorted((int(p.name[7:]), p) for p in root.glob("images_*") if p.name[7:].isdecimal())
    return next((p for p in (root / "images", *(p for _, p in reduced)) if list_photos(p)), root)


def _photos_in(folder: Path, also: str = "") -> list[Path]:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    suffixes = (PHOTO_SUFFIXES | {also}) - {""}
    return [p for p in entries if p.suffix.lower() in suffixes and not p.name.startswith(".") and not p.is_dir()]


def list_photos(folder: Path, deep: bool = False, also: str = "") -> list[Path]:
    """A folder's photos, and files whose suffix is `also`. Subfolders count if it has none itself, or if `deep`."""
    if (found := _photos_in(folder, also)) and not deep:
        return found
    found = []
    for parent, children, _ in os.walk(folder):
        children[:] = sorted(
            name
            for name in children
            if not (
                name.startswith(".") or _NOT_PHOTOS.fullmatch(name) or Path(parent, name, WORKSPACE_MARKER).exists()
            )
        )
        found += _photos_in(Path(parent), also)
    return found


def unique_names(paths: list[Path]) -> list[str]:
    """Each file's stem, with a number added where two would collide on a file system that ignores case."""
    counts, names = Counter(path.stem.casefold() for path in paths), []
    taken = {stem for stem, count in counts.items() if count == 1}
    for path in paths:
        name, number = path.stem, 1
        while counts[path.stem.casefold()] > 1 and name.casefold() in taken:
            number += 1
            name = f"{path.stem}-{number}"
        taken.add(name.casefold())
        names.append(name)
    return names


def read_frames(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A transforms.json, and its frames."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise SparsesplatError(f"{path} is not valid JSON ({error}). Export it again.") from None
    frames = content.get("frames") if isinstance(content, dict) else None
    if not isinstance(frames, list) or not frames or not all(isinstance(frame, dict) for frame in frames):
        raise SparsesplatError(f'{path} has no list of "frames". Give a nerfstudio or instant-ngp transforms.json.')
    return content, frames
