"""Photos, a video or a posed dataset, to undistorted views with cameras."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.commands.job import Job
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import Source, discover
from sparsesplat.formats.listing import RAW_SUFFIXES, list_photos, sort_out
from sparsesplat.formats.names import natural_key
from sparsesplat.formats.posed import polycam, read_dataset
from sparsesplat.formats.posed.original_frame import read_original_frame
from sparsesplat.formats.posed.unread import unread_pose_files
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.cloud import track_colours
from sparsesplat.geometry.survey import Shot, Tracks
from sparsesplat.progress import listed, log
from sparsesplat.settings import BASELINE, MAX_PHOTOS, SfmSettings
from sparsesplat.sfm.clip import clip_views, is_clip
from sparsesplat.sfm.intake import companions, distinct, share_a_profile, take_in, unposed
from sparsesplat.sfm.matching import shot_of
from sparsesplat.sfm.undistort import Undistorter
from sparsesplat.workspace import SPARSE
from sparsesplat.workspace.views import write_views


def build(job: Job, settings: SfmSettings) -> dict[str, Any]:
    source, tracks = discover(settings.source, settings.images), Tracks()
    with Colmap(job.workspace.log_file("sfm"), job.import_later) as colmap:
        given = _given(source, settings, colmap)
        original_frame = read_original_frame(source)
        # Scores against a dataset are taken on its stored values, and with one profile its cameras agree already.
        as_stored = bool(source.poses) and share_a_profile(given)
        if as_stored:
            log.info("The dataset's pictures share one colour profile, so their values are used as stored.")
        shots, pictures = take_in(given, settings.downscale, to_srgb=not as_stored)
        _check_count(len(shots), f"Only {len(shots)} of the {len(given)} in {source.photo_folder} can be read")
        devices = {shot.name: shot.lens.group for shot in shots}
        if is_clip(source, shots):
            views = clip_views(source, shots, pictures, settings.baseline or BASELINE, settings.seed)
        else:
            shots, views, tracks = _still_views(colmap, shots, pictures, bool(source.poses), settings.seed)
        if source.kind == "polycam":
            views = polycam.without_artefacts(source, shots, views)
        colmap(
            "models.write", job.draft / SPARSE, [shot_of(view) for view in views], tracks, track_colours(tracks, views)
        )
    notes = [
        {
            "role": shot.role,
            "lens": asdict(replace(shot.lens, group=devices[shot.name])),
            "exposure": shot.exposure,
            "framing": asdict(shot.framing),
            "file": _path_in(source, shot.path),
        }
        for shot in shots
    ]
    write_views(job.draft, views, notes, tracks)
    return {
        "photos": len(given),
        "placed": len(views),
        "left_out": sorted({shot.name for shot in given} - {view.name for view in views}),
        "poses": "given" if source.poses else "estimated",
        "colours": "as stored" if as_stored else "sRGB",
        "points": len(tracks.points),
        "depth_maps": sum(view.depth is not None for view in views),
        "original_frame": original_frame,
    }


def _path_in(source: Source, path: Path) -> str:
    """From the input's folder, so that it says nothing of where that lies."""
    is_inside = source.kind != "video" and path.is_relative_to(source.root)
    return path.relative_to(source.root).as_posix() if is_inside else path.name


def _given(source: Source, settings: SfmSettings, colmap: Colmap) -> list[Shot]:
    if source.kind == "video":
        from sparsesplat.sfm.keyframes import extract_keyframes

        shots = unposed(extract_keyframes(source.photo_folder, colmap.scratch, settings.frames))
    else:
        shots = read_dataset(source, colmap) if source.poses else _photos(source)
    _check_count(len(shots), f"{source.photo_folder} has {len(shots)}")
    if is_clip(source, shots):  # its frames are in the order of their numbers, as `list_photos` gives their masks
        shots = sorted(shots, key=lambda shot: natural_key(shot.path))
    paths = [shot.path for shot in shots]
    if settings.masks:
        masks = companions(paths, list_photos(settings.masks, deep=True), "masks")
        shots = [replace(shot, mask=mask, mask_hides_white=False) for shot, mask in zip(shots, masks, strict=True)]
    elif any(shot.mask for shot in shots) and (bare := [shot.name for shot in shots if not shot.mask]):
        log.warning("There are no masks for %s.", listed(bare))
    if settings.depths:
        depths = companions(paths, list_photos(settings.depths, deep=True, also=".npy"), "depth maps")
        shots = [replace(shot, depth=depth) for shot, depth in zip(shots, depths, strict=True)]
    return shots


def _still_views(
    colmap: Colmap, shots: list[Shot], pictures: list[np.ndarray], posed: bool, seed: int
) -> tuple[list[Shot], list[View], Tracks]:
    kept, tracks = distinct(shots, pictures), Tracks()
    _check_count(len(kept), "These are all the same picture, so there is no parallax")
    shots, by_name = [shots[n] for n in kept], {shots[n].name: pictures[n] for n in kept}
    if not posed:
        from sparsesplat.sfm.reconstruct import RESHOOT, reconstruct  # slow, and posed data has no need of it

        if guessed := [shot.name for shot in shots if not shot.lens.focal_known]:
            log.info("The focal length is estimated for %s, since no EXIF tag gives it.", listed(guessed, 4))
        shots, tracks = reconstruct(colmap, shots, list(by_name.values()), seed)
        if lost := sorted(set(by_name) - {shot.name for shot in shots}):
            log.warning(
                "Could not place %s: too little of their view is shared with the rest. %s", listed(lost), RESHOOT
            )
    undistorter = Undistorter(colmap)
    views = [undistorter.view(shot, by_name.pop(shot.name)) for shot in shots]
    return shots, views, undistorter.tracks(tracks, shots, views) if len(tracks.points) else tracks


def _photos(source: Source) -> list[Shot]:
    paths, derived = sort_out(source.photo_folder)
    raw = [path.name for path in sorted(source.photo_folder.iterdir()) if path.suffix.lower() in RAW_SUFFIXES]
    if raw and len(paths) < 2:
        raise SparsesplatError(
            f"{source.photo_folder} has camera RAW files ({listed(raw, 3)}). Export them as JPEG or TIFF."
        )
    if raw:
        log.info("Ignored the camera RAW files %s; only developed photos are used.", listed(raw, 3))
    if derived:
        log.warning(
            "Left out %s, which by their names are masks, maps or thumbnails, and not photos. "
            "Masks and depth maps are given with --masks and --depths.",
            listed([_path_in(source, path) for path in derived], 4),
        )
    if pose_files := unread_pose_files(source.root):
        log.warning(
            "The poses in %s are not used, so the cameras are found afresh, in another frame and scale. To use them, "
            "put them in %s as a COLMAP model or a transforms.json.",
            listed([_path_in(source, path) for path in pose_files], 4),
            source.root,
        )
    return sorted(unposed(paths), key=lambda shot: shot.name)


def _check_count(count: int, found: str) -> None:
    if count < 2:
        raise SparsesplatError(f"At least 2 photos, from different places, are needed. {found}.")
    if count > MAX_PHOTOS:
        raise SparsesplatError(f"At most {MAX_PHOTOS} photos can be used. {found}: choose fewer.")
