"""What an input is and which files belong to it. Nothing heavy is imported, so that it is instant."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.json_files import JsonObject, read_json
from sparsesplat.formats.listing import classify_pictures, list_photos, pictures_in, pictures_under
from sparsesplat.formats.names import as_stored, comparable, with_forward_slashes
from sparsesplat.formats.polycam_layout import alignment_file, camera_folder, keyframe_photo_folder, list_keyframes

VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mts", ".3gp", ".mpg", ".wmv"}

# An endoscopic clip is laid out as LLFF, with a folder of tool masks and one of depth maps or right-eye pictures.
_CLIP_MASK_FOLDERS = ("gt_masks", "masks")
_CLIP_DEPTH_FOLDERS = ("depth", "images_right")
CLIP_FOLDERS = (*_CLIP_MASK_FOLDERS, *_CLIP_DEPTH_FOLDERS)

# A COLMAP model is a folder with a file for each part. Its points are not used.
_MODEL_SUFFIXES = (".bin", ".txt")
_MODEL_PARTS = ("cameras", "images", "rigs", "frames")
_EXPORTED_MODEL_FOLDERS = ("colmap", "colmap/0", "colmap_text", "colmap_sparse/0", "model", "0")


class FrameFiles(NamedTuple):
    """The files of one entry of a transforms.json's "frames". Each is None unless it exists."""

    photo: Path | None
    mask: Path | None  # in which black hides
    depth: Path | None
    dynamic_mask: Path | None  # instant-ngp's, in which white hides


@dataclass(frozen=True)
class Source:
    """An input: its kind, and where its parts are."""

    kind: Literal["photos", "video", "transforms", "colmap", "llff", "polycam"]
    root: Path  # the folder that was given, or that holds the file that was given
    poses: tuple[Path, ...]  # JSON files, COLMAP model folders, poses_bounds.npy or Polycam's folder of cameras
    photo_folder: Path  # for a video, the video's file

    def files(self) -> list[Path]:
        """Every file whose content shapes the result. Workspaces hold a digest of this list, so its order is fixed."""
        if self.kind == "video":
            return [self.photo_folder]
        if self.kind == "transforms":
            return self._transforms_files()
        if self.kind == "colmap":
            return self._colmap_files()
        if self.kind == "polycam":
            return self._polycam_files()
        if self.kind == "llff":
            return self._llff_files()
        return classify_pictures(self.photo_folder).photos

    def _transforms_files(self) -> list[Path]:
        files = list(self.poses)
        for json_path in self.poses:
            content, frames = read_frames(json_path)
            for frame in frames:
                files += [file for file in self.frame_files(json_path, content, frame) if file]
        return files

    def _colmap_files(self) -> list[Path]:
        files = []
        for folder in self.poses:
            found = sorted(filter(Path.is_file, folder.iterdir()))
            if folder in (self.root, self.photo_folder):  # these hold other files too, so pick out the model's
                found = [file for file in found if file.stem in _MODEL_PARTS and file.suffix in _MODEL_SUFFIXES]
            files += found
        return files + pictures_under(self.photo_folder)

    def _polycam_files(self) -> list[Path]:
        files: list[Path] = []
        for keyframe in list_keyframes(self.photo_folder):
            files.extend(keyframe)
        files.append(alignment_file(self.photo_folder))
        return [file for file in files if file.is_file()]

    def _llff_files(self) -> list[Path]:
        """A clip's pictures are in the order of their numbers, and a still scene's are sorted as text."""
        folders = [self.photo_folder, *(self.root / name for name in CLIP_FOLDERS)]
        present = {folder.name for folder in folders if folder.is_dir()}
        is_clip = present.intersection(_CLIP_MASK_FOLDERS) and present.intersection(_CLIP_DEPTH_FOLDERS)
        files = list(self.poses)
        for folder in folders:
            extra_suffix = "" if folder == self.photo_folder else ".npy"  # masks and depth maps may be arrays
            if is_clip:
                files += list_photos(folder, extra_suffix=extra_suffix)
            else:
                files += classify_pictures(folder, extra_suffix).photos
        return files

    def frame_files(self, json_path: Path, content: JsonObject, frame: JsonObject) -> FrameFiles:
        """The files of one frame of a transforms.json: under nerfstudio's keys, or else by instant-ngp's rules.

        `content` is the whole of the file at `json_path`, and `frame` is one entry of its "frames".
        """

        def named_by(key: str, is_photo: bool = False) -> Path | None:
            return self.resolve(json_path.parent, frame[key], is_photo) if frame.get(key) else None

        photo = named_by("file_path", is_photo=True)
        mask = named_by("mask_path")
        depth = named_by("depth_file_path")
        if not depth and content.get("enable_depth_loading", True):
            depth = named_by("depth_path")
        if mask or not photo:
            return FrameFiles(photo, mask, depth, None)
        # instant-ngp does not list its masks, but finds them by the photo's name.
        written = json_path.parent / with_forward_slashes(frame["file_path"])
        alpha = _first_file(written.parent / f"{written.name}.alpha{photo.suffix}")
        dynamic_name = f"dynamic_mask_{photo.stem}.png"
        dynamic_mask = _first_file(photo.parent / dynamic_name, written.parent / dynamic_name)
        return FrameFiles(photo, alpha, depth, dynamic_mask)

    def resolve(self, folder: Path, written: str, is_photo: bool = True) -> Path | None:
        """The file that a dataset means by `written`, a path from its JSON that is relative to `folder`, or None.

        That is the file as written, or else the only one that differs from it in case, accents' encoding or
        suffix. A photo is also looked for in `photo_folder`.
        """
        relative = PurePosixPath(with_forward_slashes(written))
        places = [folder / relative]
        if is_photo and self.photo_folder != self.root:
            in_photo_folder = [self.photo_folder / relative, self.photo_folder / relative.name]
            # A folder of another name, such as images_4, stands in for the one that is written.
            is_substitute = self.photo_folder.name != "images"
            places = in_photo_folder + places if is_substitute else places + in_photo_folder
        exact = _first_file(*places)
        if exact:
            return exact
        for place in places:
            alike = _pictures_named_like(place)
            if len(alike) == 1:
                return alike[0]
        return _first_file(*map(as_stored, places))


def _pictures_named_like(path: Path) -> list[Path]:
    """The pictures in the path's folder that have its name, apart from case, the encoding of accents and the suffix."""
    names = {comparable(path.name), comparable(path.stem)}
    pictures = pictures_in(as_stored(path.parent))
    return [file for file in pictures if comparable(file.name) in names or comparable(file.stem) in names]


def _first_file(*paths: Path) -> Path | None:
    return next(filter(Path.is_file, paths), None)


def discover(path: Path, images: str | None = None) -> Source:
    """What a folder, a video or a JSON file is. `images` names the folder of pictures inside a dataset."""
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
    """The first layout that the folder has, or else plain photos."""
    photo_folder = _photo_folder(root, images)
    if (root / "transforms.json").is_file():
        return Source("transforms", root, (root / "transforms.json",), photo_folder)
    if (root / "transforms_train.json").is_file():
        parts = (root / "transforms_train.json", root / "transforms_test.json")
        return Source("transforms", root, tuple(filter(Path.is_file, parts)), photo_folder)

    models = _sparse_models(root)
    if models:
        return Source("colmap", root, models, photo_folder)

    if (root / "poses_bounds.npy").is_file():
        return Source("llff", root, (root / "poses_bounds.npy",), photo_folder)

    keyframe_photos = photo_folder if images else keyframe_photo_folder(root)
    if keyframe_photos:
        cameras = camera_folder(keyframe_photos)
        if cameras:
            return Source("polycam", root, (cameras,), keyframe_photos)
        photo_folder = keyframe_photos  # Polycam's photo mode exports no cameras

    models = _exported_models(root, photo_folder)
    if models:
        return Source("colmap", root, models, photo_folder)

    if images is None and len(pictures_in(root)) > 1:  # a lone picture is taken for a thumbnail
        photo_folder = root
    return Source("photos", root, (), photo_folder)


def _sparse_models(root: Path) -> tuple[Path, ...]:
    """The COLMAP models in the folders where its mapper writes them."""
    places = []
    for name in ("sparse", "colmap/sparse"):
        places += [root / name, *sorted((root / name).glob("*"))]
    return tuple(place for place in places if _has_part(place, "images"))


def _exported_models(root: Path, photo_folder: Path) -> tuple[Path, ...]:
    """The COLMAP models beside the photos or near them. Here an images.txt alone is only a list of pictures."""
    places = dict.fromkeys([root, photo_folder, *(root / name for name in _EXPORTED_MODEL_FOLDERS)])
    return tuple(place for place in places if _has_part(place, "images") and _has_part(place, "cameras"))


def _has_part(folder: Path, part: str) -> bool:
    return any((folder / f"{part}{suffix}").is_file() for suffix in _MODEL_SUFFIXES)


def _photo_folder(root: Path, images: str | None) -> Path:
    """The folder that `images` names. Else the first with photos among images, images_2, images_4 ..., or the root."""
    if images is not None:
        folder = as_stored(root / images)
        if not folder.is_dir():
            raise SparsesplatError(f"{folder} is not a folder. --images names one inside {root}.")
        return folder
    # images_N holds the photos reduced N times, so the largest photos come first.
    reduced = [folder for folder in sorted(root.glob("images_*")) if folder.name.removeprefix("images_").isdecimal()]
    reduced.sort(key=lambda folder: int(folder.name.removeprefix("images_")))
    return next((folder for folder in (root / "images", *reduced) if list_photos(folder)), root)


def read_frames(path: Path) -> tuple[JsonObject, list[JsonObject]]:
    """The whole content of a transforms.json, and its "frames": an entry for each picture."""
    content = read_json(path)
    frames = content.get("frames") if isinstance(content, dict) else None
    if not isinstance(frames, list) or not frames or not all(isinstance(frame, dict) for frame in frames):
        raise SparsesplatError(f'{path} has no list of "frames". Give a nerfstudio or instant-ngp transforms.json.')
    return content, frames
