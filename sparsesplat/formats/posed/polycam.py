"""Polycam's raw export: ARKit's cameras, in metres with +y up, and LiDAR depth in millimetres.

A keyframe's JSON file has its pinhole in pixels, and in t_00 to t_23 the rows of its pose: from camera to world, for a
camera whose axes are right, up and back. `polycam_layout` says where the files are.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsesplat.formats.depths import read_depth
from sparsesplat.formats.discover import Source
from sparsesplat.formats.json_files import read_json
from sparsesplat.formats.listing import pictures_in
from sparsesplat.formats.polycam_layout import CORRECTED_IMAGES, alignment_file, keyframe_of, list_keyframes
from sparsesplat.formats.posed.checks import FROM_OPENGL, checked_lens, reading_fields, rigid_inverse
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.shots import Lens, Shot
from sparsesplat.progress import list_names, log

MAX_BORDER_FRACTION = 15 / 1024  # the widest black border, over the longer side; nerfstudio crops this much
BLACK_LEVEL = 16  # of 255: a pixel up to this bright is black, to allow for JPEG's noise
BORDER_BLUR_PX = 2  # a black border darkens this many pixels beside it, so they are cropped too


def read_polycam(source: Source) -> list[Shot]:
    """A shot, not yet named, for each keyframe that has a camera, with its depth map if there is one."""
    shots = []
    for keyframe in list_keyframes(source.photo_folder):
        if keyframe.camera.is_file():
            lens, cam_from_world = _read_camera(keyframe.camera)
            depth = keyframe.depth if keyframe.depth.is_file() else None
            shots.append(Shot("", keyframe.photo, lens, cam_from_world, depth=depth))
    # A keyframe with no optimised camera is left out, since ARKit's raw poses drift away from the optimised ones.
    photos = pictures_in(source.photo_folder) + pictures_in(source.photo_folder.with_name("images"))
    unposed = sorted({photo.stem for photo in photos} - {shot.path.stem for shot in shots})
    (camera_folder,) = source.poses
    if unposed:
        log.warning("Left out %s, for want of a picture or a camera in %s.", list_names(unposed), camera_folder)
    log.info("This is a Polycam export. Using its %s and %s.", source.photo_folder.name, camera_folder.name)
    return shots


def _read_camera(path: Path) -> tuple[Lens, np.ndarray]:
    """The lens, and cam_from_world (4, 4)."""
    fields = read_json(path)
    where = str(path)
    with reading_fields(where):
        pinhole = tuple(float(fields[key]) for key in ("fx", "fy", "cx", "cy"))
        lens = Lens("PINHOLE", round(fields["width"]), round(fields["height"]), pinhole)
        world_from_cam = np.empty((3, 4))
        for row, column in np.ndindex(3, 4):
            world_from_cam[row, column] = float(fields[f"t_{row}{column}"])
    return checked_lens(lens, where), rigid_inverse(world_from_cam * FROM_OPENGL, where)


def read_mesh_transform(source: Source) -> np.ndarray | None:
    """(3, 4): from the coordinates of the app's mesh to the cameras' world. None if the export does not say."""
    path = alignment_file(source.photo_folder)
    fields = read_json(path) if path.is_file() else {}
    with reading_fields(str(path)):
        if "alignmentTransform" not in fields:
            return None
        mesh_from_world = np.array(fields["alignmentTransform"], float).reshape(4, 4, order="F")  # column by column
        return np.linalg.inv(mesh_from_world)[:3]


def without_artefacts(source: Source, shots: list[Shot], views: list[View]) -> list[View]:
    """The views without the depths that ARKit doubts, and without the black border that undistortion leaves."""
    views = [_with_confident_depth(shot, view) for shot, view in zip(shots, views, strict=True)]
    if source.photo_folder.name != CORRECTED_IMAGES:
        return views
    border = max(map(_black_border, views))
    if not border:
        return views
    log.info("Cropped %d pixels from each side, since Polycam's corrected pictures have black borders.", border)
    return [_cropped(view, border) for view in views]


def _with_confident_depth(shot: Shot, view: View) -> View:
    """The view with its depth unknown where ARKit's confidence is lowest. A depth map of the user's own is kept."""
    keyframe = keyframe_of(shot.path)
    if view.depth is None or shot.depth != keyframe.depth or not keyframe.confidence.is_file():
        return view
    confidence = read_depth(keyframe.confidence, (view.camera.width, view.camera.height))  # 0, 127 or 255
    return replace(view, depth=view.depth * (confidence > 0))


def _black_border(view: View) -> int:
    """How many pixels to crop from each side, so that no black is left at the edge."""
    is_black = (view.pixels[..., :3].max(axis=2) <= BLACK_LEVEL) & (view.alpha > 0)
    height, width = is_black.shape
    widest = round(MAX_BORDER_FRACTION * max(width, height))
    for border in range(widest):
        inner = is_black[border : height - border, border : width - border]
        top_and_bottom = inner[[0, -1]]
        left_and_right = inner[:, [0, -1]]
        if not top_and_bottom.any() and not left_and_right.any():
            return border + BORDER_BLUR_PX if border else 0
    return widest + BORDER_BLUR_PX


def _cropped(view: View, border: int) -> View:
    """The view without `border` pixels on each side."""
    inner = np.s_[border:-border, border:-border]
    depth = None if view.depth is None else view.depth[inner].copy()
    return View(view.name, view.camera.padded(-border, -border), view.pixels[inner].copy(), depth)
