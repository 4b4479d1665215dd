"""What an input is and which files belong to it. Nothing heavy is imported, so that it is instant."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.listing import list_photos, pictures_in, pictures_under, sort_out
from sparsesplat.formats.names import as_stored, comparable
from sparsesplat.formats.polycam_layout import alignment_file, camera_folder, keyframe_photo_folder, list_keyframes

VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mts", ".3gp", ".mpg", ".wmv"}
CLIP_FOLDERS = "gt_masks", "masks", "depth", "images_right"
_MODEL_SUFFIXES = ".bin", ".txt"
_MODEL_PARTS = "cameras", "images", "rigs", "frames"
_EXPORTED_MODEL_FOLDERS = "colmap", "colmap/0", "colmap_text", "colmap_sparse/0", "model", "0"


class FrameFiles(NamedTuple):
    """The files of one frame of a transforms.json that exist."""

    photo: Path | None
    mask: Path | None
    depth: Path | None
    dynamic_mask: Path | None  # instant-ngp's, in which white hides


@dataclass(frozen=True)
class Source:
    kind: Literal["photos", "video", "transforms", "colmap", "llff", "polycam"]
    root: Path
    poses: tuple[Path, ...]  # JSON files, COLMAP model folders, poses_bounds.npy or Polycam's folder of cameras
    photo_folder: Path  # or the video

    def files(self) -> list[Path]:
        """Every file whose content shapes the result. Workspaces hold a digest of this list, so its order is fixed."""
        if self.kind == "video":
            return [self.photo_folder]
        if self.kind == "transforms":
            return [*self.poses, *(file for listing in self.poses for file in self._listed_files(listing))]
        if self.kind == "colmap":
            models = [file for folder in self.poses for file in self._model_files(folder)]
            return [*models, *pictures_under(self.photo_folder)]
        if self.kind == "polycam":
            named = [file for keyframe in list_keyframes(self.photo_folder) for file in keyframe]
            return [file for file in (*named, alignment_file(self.photo_folder)) if file.is_file()]
        if self.kind == "llff":
            return [*self.poses, *self._llff_pictures()]
        return sort_out(self.photo_folder)[0]

    def _listed_files(self, listing: Path) -> list[Path]:
        content, frames = read_frames(listing)
        return [file for frame in frames for file in self.frame_files(listing, content, frame) if file]

    def _model_files(self, folder: Path) -> list[Path]:
        files = sorted(filter(Path.is_file, folder.iterdir()))
        if folder in (self.root, self.photo_folder):  # which hold other things too
            return [file for file in files if file.stem in _MODEL_PARTS and file.suffix in _MODEL_SUFFIXES]
        return files

    def _llff_pictures(self) -> list[Path]:
        folders = [self.photo_folder, *(self.root / name for name in CLIP_FOLDERS)]
        present = {folder.name for folder in folders if folder.is_dir()}
        is_clip = present & {"gt_masks", "masks"} and present & {"depth", "images_right"}
        found = []
        for folder in folders:
            also = "" if folder == self.photo_folder else ".npy"
            found += list_photos(folder, also=also) if is_clip else sort_out(folder, also)[0]
        return found

    def frame_files(self, listing: Path, content: dict[str, Any], frame: dict[str, Any]) -> FrameFiles:
        """Under nerfstudio's names, or else under instant-ngp's."""

        def named_by(key: str) -> Path | None:
            return self.resolve(listing, frame[key], is_photo=key == "file_path") if frame.get(key) else None

        photo = named_by("file_path")
        mask = named_by("mask_path")
        depth = named_by("depth_file_path")
        if not depth and content.get("enable_depth_loading", True):
            depth = named_by("depth_path")
        if mask or not photo:
            return FrameFiles(photo, mask, depth, None)
        written = listing.parent / _relative(frame["file_path"])
        alpha = _first_file(written.parent / f"{written.name}.alpha{photo.suffix}")
        dynamic_name = f"dynamic_mask_{photo.stem}.png"
        dynamic_mask = _first_file(photo.parent / dynamic_name, written.parent / dynamic_name)
        return FrameFiles(photo, alpha, depth, dynamic_mask)

    def resolve(self, listing: Path, written: str, is_photo: bool = True) -> Path | None:
        """The file that a dataset means by a name: as written, else the lone one that differs in spelling or suffix."""
        relative = _relative(written)
        places = [listing.parent / relative]
        if is_photo and self.photo_folder != self.root:
            elsewhere = [self.photo_folder / relative, self.photo_folder / relative.name]
            places = [*places, *elsewhere] if self.photo_folder.name == "images" else [*elsewhere, *places]
        if exact := _first_file(*places):
            return exact
        for path in places:
            names = {comparable(path.name), comparable(path.stem)}
            pictures = pictures_in(as_stored(path.parent))
            alike = [file for file in pictures if comparable(file.name) in names or comparable(file.stem) in names]
            if len(alike) == 1:
                return alike[0]
        return _first_file(*map(as_stored, places))


def _relative(written: object) -> PurePosixPath:
    return PurePosixPath(str(written).replace("\\", "/"))


def _first_file(*paths: Path) -> Path | None:
    return next(filter(Path.is_file, paths), None)


def discover(path: Path, images: str | None = None) -> Source:
    """`images` names the folder of pictures inside a dataset."""
    if not path.exists():
        raise SparsesplatError(f"{path} does not exist. Give a folder of photos, a video or a posed dataset.")
    if path.is_dir():
        return _discover_folder(path, images)
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return Source("video", path.parent, (), path)
    if path.suffix.lower() == ".json":
        return Source("transforms", path.parent, (path,), _photo_folder(path.parent, images))
    raise SparsesplatError(f"{path} is a single file. Give a folder with at least 2 photos of the scene, or a video.")


def _discover_folder(root: Path, images: str | None) -> Source:
    folder = _photo_folder(root, images)
    if (root / "transforms.json").is_file():
        return Source("transforms", root, (root / "transforms.json",), folder)
    if (root / "transforms_train.json").is_file():
        parts = root / "transforms_train.json", root / "transforms_test.json"
        return Source("transforms", root, tuple(filter(Path.is_file, parts)), folder)
    if models := _sparse_models(root):
        return Source("colmap", root, models, folder)
    if (root / "poses_bounds.npy").is_file():
        return Source("llff", root, (root / "poses_bounds.npy",), folder)
    if keyframe_photos := (folder if images else keyframe_photo_folder(root)):
        if cameras := camera_folder(keyframe_photos):
            return Source("polycam", root, (cameras,), keyframe_photos)
        folder = keyframe_photos
    if models := _exported_models(root, folder):
        return Source("colmap", root, models, folder)
    if images is None and len(pictures_in(root)) > 1:
        folder = root
    return Source("photos", root, (), folder)


def _sparse_models(root: Path) -> tuple[Path, ...]:
    """The COLMAP models in the folders where its mapper writes them."""
    places = []
    for name in ("sparse", "colmap/sparse"):
        places += [root / name, *sorted((root / name).glob("*"))]
    return tuple(place for place in places if _has_part(place, "images"))


def _exported_models(root: Path, photo_folder: Path) -> tuple[Path, ...]:
    """Those that lie beside the photos or near them. Here an images.txt alone is only a list of pictures."""
    places = dict.fromkeys([root, photo_folder, *(root / name for name in _EXPORTED_MODEL_FOLDERS)])
    return tuple(place for place in places if _has_part(place, "images") and _has_part(place, "cameras"))


def _has_part(folder: Path, part: str) -> bool:
    return any((folder / f"{part}{suffix}").is_file() for suffix in _MODEL_SUFFIXES)


def _photo_folder(root: Path, images: str | None) -> Path:
    if images is not None:
        folder = as_stored(root / images)
        if not folder.is_dir():
            raise SparsesplatError(f"{folder} is not a folder. --images names one inside {root}.")
        return folder
    factors = {folder: folder.name.removeprefix("images_") for folder in sorted(root.glob("images_*"))}
    reduced = sorted((folder for folder in factors if factors[folder].isdecimal()), key=lambda f: int(factors[f]))
    return next((folder for folder in (root / "images", *reduced) if list_photos(folder)), root)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except UnicodeError:
        raise SparsesplatError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SparsesplatError(f"{path} is not valid JSON ({error}). Correct it, or export it again.") from None


def read_frames(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A transforms.json, and its frames."""
    content = read_json(path)
    frames = content.get("frames") if isinstance(content, dict) else None
    if not isinstance(frames, list) or not frames or not all(isinstance(frame, dict) for frame in frames):
        raise SparsesplatError(f'{path} has no list of "frames". Give a nerfstudio or instant-ngp transforms.json.')
    return content, frames
