"""Reading a clip in the layout of EndoNeRF (Wang et al., MICCAI 2022).

A clip is a surgical video, as frames: one fixed camera films deforming tissue. Beside the folder `images` are `masks`
or `gt_masks`, in which tools are white, and either `depth` or `images_right`, the frames of a stereo endoscope's right
camera. The files of all these folders pair up by their order.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.depths import load_depth, without_outliers
from sparsesplat.formats.discover import CLIP_FOLDERS, Source
from sparsesplat.formats.listing import list_photos
from sparsesplat.formats.photos import load_mask, with_alpha
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.shots import Shot
from sparsesplat.progress import log, with_progress
from sparsesplat.sfm.alignment import align_layers

SAME_POSE_ATOL = 1e-6  # for each entry of cam_from_world
MIN_TISSUE_FRACTION = 0.05  # of the clip's pixels; masks that leave less are probably inverted

ClipFiles = dict[str, list[Path]]  # a file for each frame, by the name of their folder


def is_clip(source: Source, shots: list[Shot]) -> bool:
    """Whether the input is in LLFF's format, has masks, and gives every shot the same pose."""
    if source.kind != "llff":
        return False
    has_masks = (source.root / "gt_masks").is_dir() or (source.root / "masks").is_dir()
    first_pose = shots[0].cam_from_world
    return has_masks and all(np.allclose(shot.cam_from_world, first_pose, atol=SAME_POSE_ATOL) for shot in shots)


def clip_views(source: Source, shots: list[Shot], pictures: list[np.ndarray], baseline: float, seed: int) -> list[View]:
    """A view for each frame, with a depth map and with the tools transparent.

    `pictures` are the shots' pixels. The camera's axes are the world's, and time runs from 0 to 1. Depth is in the unit
    of the clip's depth maps, or else in that of `baseline`, the distance between the left and right cameras.
    """
    files = _list_files(source, len(shots))
    views = _tissue_views(files, shots, pictures)
    _check_tissue(files, views)
    if "depth" in files:
        return views

    from sparsesplat.sfm.stereo_pairs import with_stereo_depth  # slow to import, and most clips have depth maps

    log.info("Finding depth from images_right, with --baseline %g.", baseline)
    return with_stereo_depth(views, [shot.framing for shot in shots], files["images_right"], baseline, seed)


def _list_files(source: Source, frame_count: int) -> ClipFiles:
    """The files of those folders that the clip has. It is an error if they do not suffice."""
    files = {}
    for name in CLIP_FOLDERS:
        if (source.root / name).is_dir():
            files[name] = list_photos(source.root / name, extra_suffix=".npy")
    if any(len(paths) != frame_count for paths in files.values()):
        counts = ", ".join(f"{name} has {len(paths)}" for name, paths in files.items())
        raise SparsesplatError(
            f"{source.root} has {frame_count} readable frames, but {counts}. "
            "They pair up by order, so each needs one file for each frame."
        )
    if "depth" not in files and "images_right" not in files:
        raise SparsesplatError(f"{source.root} has neither depth nor images_right. A fixed camera needs one of them.")
    return files


def _tool_mask_files(files: ClipFiles) -> list[Path]:
    return files.get("gt_masks") or files["masks"]


def _tissue_views(files: ClipFiles, shots: list[Shot], pictures: list[np.ndarray]) -> list[View]:
    """Views that are opaque only on tissue. They have depth there if the clip has depth maps."""
    height, width = pictures[0].shape[:2]
    camera = shots[0].lens.pinhole(cam_from_world=np.eye(4)).resized(width, height)
    framings = [shot.framing for shot in shots]
    tool_masks = align_layers(_tool_mask_files(files), load_mask, framings, pictures)
    # Where a clip has both kinds of mask, a row that is all white in `masks` is the surgical robot's status bar.
    overlay_files = files.get("masks", []) if "gt_masks" in files else []
    overlay_masks = align_layers(overlay_files, load_mask, framings, pictures)
    depth_maps = align_layers(files.get("depth", []), load_depth, framings, pictures)

    def view_of(frame_idx: int) -> View:
        is_tissue = ~tool_masks[frame_idx].values
        if overlay_masks:
            is_overlay_row = overlay_masks[frame_idx].values.all(axis=1, keepdims=True)
            is_tissue &= ~is_overlay_row
        depth = None
        if "depth" in files:
            unmasked_depth = depth_maps.pop(frame_idx).values  # popped, so that memory holds each map only once
            depth = without_outliers(unmasked_depth * is_tissue)
        timed_camera = replace(camera, time=frame_idx / (len(shots) - 1))
        pixels = with_alpha(pictures[frame_idx], is_tissue * np.uint8(255))
        return View(shots[frame_idx].name, timed_camera, pixels, depth)

    return list(with_progress("Reading masks", parallel_map(view_of, range(len(shots))), len(shots)))


def _check_tissue(files: ClipFiles, views: list[View]) -> None:
    """Raise an error if the masks hide nearly everything, or everything that has a depth."""
    tissue_fraction = np.mean([view.alpha.mean() / 255 for view in views])
    hides_all_depth = "depth" in files and not any(np.any(view.depth) for view in views)
    if tissue_fraction < MIN_TISSUE_FRACTION or hides_all_depth:
        raise SparsesplatError(
            f"The masks in {_tool_mask_files(files)[0].parent} leave no tissue with a depth. "
            "White must mark the tools, and black the tissue: invert them."
        )
