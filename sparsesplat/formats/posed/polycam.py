"""Polycam's raw export: ARKit's cameras, in metres with +y up, and LiDAR depth in millimetres."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsesplat.formats.depths import read_depth
from sparsesplat.formats.discover import Source, read_json
from sparsesplat.formats.listing import pictures_in
from sparsesplat.formats.polycam_layout import CORRECTED_IMAGES, alignment_file, keyframe_of, list_keyframes
from sparsesplat.formats.posed.checks import FROM_OPENGL, checked, reading_fields, rigid_inverse
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.survey import Lens, Shot
from sparsesplat.progress import listed, log

WIDEST_BORDER = 15 / 1024  # of the longer side; nerfstudio always crops this much
BLACK = 16  # of 255, which allows for JPEG's noise
BORDER_BLUR_PX = 2


def read_polycam(source: Source) -> list[Shot]:
    shots = []
    for keyframe in list_keyframes(source.photo_folder):
        if keyframe.camera.is_file():
            depth = keyframe.depth if keyframe.depth.is_file() else None
            shots.append(Shot("", keyframe.photo, *_read_camera(keyframe.camera), depth=depth))
    # ARKit's poses drift away from the optimised ones, so they cannot stand in for a missing one.
    photos = pictures_in(source.photo_folder) + pictures_in(source.photo_folder.with_name("images"))
    if unposed := sorted({photo.stem for photo in photos} - {shot.path.stem for shot in shots}):
        log.warning("Left out %s, for want of a picture or a camera in %s.", listed(unposed), source.poses[0])
    log.info("This is a Polycam export. Using its %s and %s.", source.photo_folder.name, source.poses[0].name)
    return shots


def _read_camera(path: Path) -> tuple[Lens, np.ndarray]:
    """The lens, and cam_from_world (4, 4)."""
    fields = read_json(path)
    where = str(path)
    with reading_fields(where):
        pinhole = tuple(float(fields[key]) for key in ("fx", "fy", "cx", "cy"))
        lens = Lens("PINHOLE", round(fields["width"]), round(fields["height"]), pinhole)
        pose = np.array([[float(fields[f"t_{row}{column}"]) for column in range(4)] for row in range(3)])
    return checked(lens, where), rigid_inverse(pose * FROM_OPENGL, where)


def read_mesh_transform(source: Source) -> np.ndarray | None:
    """(3, 4): from the frame of the app's mesh to the cameras'. None if the export does not say."""
    path = alignment_file(source.photo_folder)
    fields = read_json(path) if path.is_file() else {}
    with reading_fields(str(path)):
        if "alignmentTransform" not in fields:
            return None
        mesh_from_world = np.array(fields["alignmentTransform"], float).reshape(4, 4, order="F")
        return np.linalg.inv(mesh_from_world)[:3]


def without_artefacts(source: Source, shots: list[Shot], views: list[View]) -> list[View]:
    """The views without the depths that ARKit doubts, and without the black border that undistortion leaves."""
    views = list(map(_confident, shots, views))
    if source.photo_folder.name != CORRECTED_IMAGES:
        return views
    border = max(map(_black_border, views))
    if not border:
        return views
    log.info("Cropped %d pixels from each side, since Polycam's corrected pictures have black borders.", border)
    return [_cropped(view, border) for view in views]


def _confident(shot: Shot, view: View) -> View:
    keyframe = keyframe_of(shot.path)
    if view.depth is None or shot.depth != keyframe.depth or not keyframe.confidence.is_file():
        return view
    confidence = read_depth(keyframe.confidence, (view.camera.width, view.camera.height))  # 0, 127 or 255
    return replace(view, depth=view.depth * (confidence > 0))


def _black_border(view: View) -> int:
    """How many pixels to crop from each side, so that no black is left at the edge."""
    is_black = (view.pixels[..., :3].max(axis=2) <= BLACK) & (view.alpha > 0)
    height, width = is_black.shape
    widest = round(WIDEST_BORDER * max(width, height))
    for border in range(widest):
        inner = is_black[border : height - border, border : width - border]
        if not (inner[[0, -1]].any() or inner[:, [0, -1]].any()):
            return border + BORDER_BLUR_PX if border else 0
    return widest + BORDER_BLUR_PX


def _cropped(view: View, border: int) -> View:
    inner = np.s_[border:-border, border:-border]
    depth = None if view.depth is None else view.depth[inner].copy()
    return View(view.name, view.camera.padded(-border, -border), view.pixels[inner].copy(), depth)
