"""Where Polycam's raw export keeps its files, as described at https://github.com/PolyCam/polyform.

A keyframe's files share a stem. The corrected pictures are undistorted, and go with the optimised cameras. Very long
captures have only the original pictures and ARKit's cameras.
"""

from pathlib import Path
from typing import NamedTuple

from sparsesplat.formats.listing import pictures_in

CORRECTED_IMAGES = "corrected_images"
_CAMERA_FOLDERS = {CORRECTED_IMAGES: "corrected_cameras", "images": "cameras"}  # the better pair first


class Keyframe(NamedTuple):
    """The paths of one picture's files. Only the photo is sure to exist."""

    photo: Path
    camera: Path  # JSON with the intrinsics and the pose
    depth: Path
    confidence: Path  # of each pixel of the depth map


def keyframe_photo_folder(root: Path) -> Path | None:
    """The best folder of pictures, if `root` is an export or its `keyframes` folder, and otherwise None."""
    for parent in (root / "keyframes", root):
        for name in _CAMERA_FOLDERS:
            if camera_folder(parent / name):
                return parent / name
    unposed = root / "keyframes" / "images"  # the app's photo mode exports no cameras
    return unposed if pictures_in(unposed) else None


def camera_folder(photo_folder: Path) -> Path | None:
    """The folder of cameras that goes with these pictures, if they are Polycam's."""
    if photo_folder.name not in _CAMERA_FOLDERS:
        return None
    folder = photo_folder.with_name(_CAMERA_FOLDERS[photo_folder.name])
    if not folder.is_dir():
        return None
    camera = next((keyframe.camera for keyframe in list_keyframes(photo_folder) if keyframe.camera.is_file()), None)
    if camera is None:
        return None
    is_in_export = photo_folder.resolve().parent.name == "keyframes"
    # Other programs also keep a JSON file for each picture in `cameras`, but none has Polycam's key "t_00",
    # the first entry of its pose matrix.
    return folder if is_in_export or b'"t_00"' in camera.read_bytes() else None


def list_keyframes(photo_folder: Path) -> list[Keyframe]:
    """A keyframe for each picture in `images` or `corrected_images`."""
    return [keyframe_of(photo) for photo in pictures_in(photo_folder)]


def keyframe_of(photo: Path) -> Keyframe:
    """The files that belong with a picture in `images` or `corrected_images`."""
    keyframes = photo.parent.parent
    return Keyframe(
        photo=photo,
        camera=keyframes / _CAMERA_FOLDERS[photo.parent.name] / f"{photo.stem}.json",
        depth=keyframes / "depth" / f"{photo.stem}.png",
        confidence=keyframes / "confidence" / f"{photo.stem}.png",
    )


def alignment_file(photo_folder: Path) -> Path:
    """The file that says how the app rotated and shifted its mesh out of the cameras' world."""
    return photo_folder.parent / ".." / "mesh_info.json"
