"""A clip in EndoNeRF's layout: one fixed camera, tool masks, and depth maps or a right eye."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from sparsesplat.compute.threads import each
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.depths import load_depth, without_strays
from sparsesplat.formats.discover import CLIP_FOLDERS, Source
from sparsesplat.formats.layers import same_shape
from sparsesplat.formats.listing import list_photos
from sparsesplat.formats.photos import load_mask, read_header, read_photo, with_alpha
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.survey import Framing, Shot
from sparsesplat.progress import log, track
from sparsesplat.sfm.alignment import align

LEAST_TISSUE = 0.05  # of the clip's pixels
STEREO_CELLS, SHIFTS = 20_000, (2, 0.3)  # disparity is searched from this many pixels to this share of the width


def is_clip(source: Source, shots: list[Shot]) -> bool:
    still = all(np.allclose(shot.cam_from_world, shots[0].cam_from_world, atol=1e-6) for shot in shots)
    return source.kind == "llff" and still and any((source.root / name).is_dir() for name in ("gt_masks", "masks"))


def clip_views(source: Source, shots: list[Shot], pictures: list[np.ndarray], baseline: float, seed: int) -> list[View]:
    """Tools become transparent. The camera's axes are the world's, and time runs from 0 to 1."""
    files = {
        name: list_photos(source.root / name, also=".npy") for name in CLIP_FOLDERS if (source.root / name).is_dir()
    }
    if any(len(paths) != len(shots) for paths in files.values()):
        counts = ", ".join(f"{name} has {len(paths)}" for name, paths in files.items())
        raise SparsesplatError(
            f"{source.root} has {len(shots)} readable frames, but {counts}. "
            "They pair up by order, so each needs one file for each frame."
        )
    if "depth" not in files and "images_right" not in files:
        raise SparsesplatError(f"{source.root} has neither depth nor images_right. A fixed camera needs one of them.")
    lens, size = shots[0].lens, pictures[0].shape[1::-1]
    camera = lens.pinhole(np.eye(4)).resized(*size)
    tools = files.get("gt_masks") or files["masks"]
    framings = [shot.framing for shot in shots]
    tool_masks = align(tools, load_mask, framings, pictures)
    overlays = align(files.get("masks", []), load_mask, framings, pictures) if "gt_masks" in files else {}
    depths = align(files.get("depth", []), load_depth, framings, pictures)

    def view_at(n: int) -> View:
        tissue = ~tool_masks[n].values
        if overlays:  # whole rows that `masks` adds are the robot's on-screen overlay
            tissue &= ~overlays[n].values.all(1, keepdims=True)
        depth = without_strays(depths.pop(n).values * tissue) if "depth" in files else None
        return View(
            shots[n].name,
            replace(camera, time=n / (len(shots) - 1)),
            with_alpha(pictures[n], tissue * np.uint8(255)),
            depth,
        )

    views = list(track("Reading masks", each(view_at, range(len(shots))), len(shots)))
    shown = np.mean([view.alpha.mean() / 255 for view in views])
    if shown < LEAST_TISSUE or ("depth" in files and not any(np.any(view.depth) for view in views)):
        raise SparsesplatError(
            f"The masks in {tools[0].parent} leave no tissue with a depth. "
            "White must mark the tools, and black the tissue: invert them."
        )
    if "depth" in files:
        return views
    log.info("Finding depth from images_right, with --baseline %g.", baseline)
    rng = np.random.default_rng(seed)
    right_eyes = (
        _read_right_eye(path, framing, size) for path, framing in zip(files["images_right"], framings, strict=True)
    )
    return [
        replace(view, depth=_stereo_depth(view, pixels, baseline, rng))
        for view, pixels in zip(views, right_eyes, strict=True)
    ]


def _read_right_eye(path: Path, left: Framing, size: tuple[int, int]) -> np.ndarray:
    """(height, width, 3) uint8 at the working `size`, turned upright if the left eye's picture is."""
    header = read_header(path)
    width, height = header.upright_size if left.upright else header.size
    if not same_shape((width, height), left.size):
        left_width, left_height = left.size
        raise SparsesplatError(
            f"{path} is {width}x{height}, but the left eye's frame is {left_width}x{left_height}, which is another "
            "shape. Give the two halves of one rectified stereo pair."
        )
    return read_photo(path, size, left.upright)[..., :3]


def _stereo_depth(left: View, pixels: np.ndarray, baseline: float, rng: np.random.Generator) -> np.ndarray:
    from sparsesplat.stereo.depth import estimate_depths
    from sparsesplat.stereo.pairs import Search

    camera, size = left.camera, (left.camera.width, left.camera.height)
    greens = [np.ascontiguousarray(picture[..., 1]) for picture in (left.pixels, pixels)]
    rise = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(*greens, None)[..., 1][left.alpha > 127]
    other = replace(camera, cy=camera.cy + (np.median(rise) if len(rise) else 0))  # rectification is seldom exact
    right = View("", other.placed(np.eye(3), np.array([baseline, 0, 0])), pixels)
    limits = SHIFTS[0] / (camera.fx * baseline), SHIFTS[1] * camera.width / (camera.fx * baseline)
    searches = [Search(np.empty((0, 3)), limits, [n], [n]) for n in (1, 0)]
    found = estimate_depths([left, right], searches, max(1, np.sqrt(left.alpha.size / STEREO_CELLS)), rng)[0]
    depth = cv2.resize(found.trusted / found.inverse, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return without_strays(depth * (left.alpha > 127))
