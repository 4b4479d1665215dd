"""`sfm`: photos, a video or a posed dataset, to undistorted views with cameras.

A *shot* is a photo's files, lens and pose, and a *picture* its pixels, (height, width, 3 or 4) uint8. A *view* is the
undistorted picture with a pinhole camera. A *clip* is a video of moving tissue from a fixed camera.
"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat.colmap import Colmap, models
from sparsesplat.commands.job import Job
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import Source, discover
from sparsesplat.formats.listing import RAW_SUFFIXES, classify_pictures, list_photos
from sparsesplat.formats.names import natural_key
from sparsesplat.formats.photos import with_alpha
from sparsesplat.formats.posed import polycam, read_dataset
from sparsesplat.formats.posed.original_frame import read_original_frame
from sparsesplat.formats.posed.unread import unread_pose_files
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.cloud import track_colours
from sparsesplat.geometry.shots import Shot, Tracks, pinhole_shot
from sparsesplat.progress import list_names, log
from sparsesplat.settings import BASELINE, MAX_PHOTOS, SfmSettings
from sparsesplat.sfm.clip import clip_views, is_clip
from sparsesplat.sfm.duplicates import distinct_shots
from sparsesplat.sfm.intake import (
    NAMES_IN_A_NOTE,
    have_one_profile,
    match_files_to_photos,
    read_pictures,
    unposed_shots,
)
from sparsesplat.sfm.undistort import Undistorter
from sparsesplat.workspace import SPARSE
from sparsesplat.workspace.views import write_views

MIN_PHOTOS = 2
RAW_NAMES_IN_A_NOTE = 3  # the most RAW files that one message names


def build(job: Job, settings: SfmSettings) -> dict[str, Any]:
    """Write the views, their cameras and a COLMAP model of them to the folder `job.draft`.

    Returns the fields of a `results.SfmResult`, all but the time taken.
    """
    source = discover(settings.source, settings.images)
    with Colmap(job.workspace.log_file("sfm"), job.import_later) as colmap:
        given = _list_shots(source, settings, colmap)
        is_a_clip = is_clip(source, given)
        if is_a_clip:  # sort its frames by number, which is the order in which `list_photos` gives their masks
            given = sorted(given, key=lambda shot: natural_key(shot.path))
        given = _with_masks_and_depths(given, settings)
        original_frame = read_original_frame(source)  # the dataset's transform to its poses' frame, if any
        as_stored = _keeps_stored_colours(source, given)

        shots, pictures = read_pictures(given, settings.downscale, to_srgb=not as_stored, max_side=settings.max_side)
        _check_count(len(shots), f"Only {len(shots)} of the {len(given)} in {source.photo_folder} can be read")
        # A lens's group names the device that took the photo, until calibration renames it.
        devices = {shot.name: shot.lens.group for shot in shots}
        if is_a_clip:
            stereo_baseline = settings.baseline or BASELINE
            views = clip_views(source, shots, pictures, stereo_baseline, settings.seed)
            tracks = Tracks()
        else:
            shots, views, tracks = _still_views(colmap, source, shots, pictures, settings.seed)
        if source.kind == "polycam":
            views = polycam.without_artefacts(source, shots, views)
        pinhole_shots = [pinhole_shot(view) for view in views]
        point_colours = track_colours(tracks, views)
        colmap(models.write, job.draft / SPARSE, pinhole_shots, tracks, point_colours)  # runs in COLMAP's process

    photo_records = [_photo_record(shot, devices[shot.name], source) for shot in shots]
    write_views(job.draft, views, photo_records, tracks)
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


def _list_shots(source: Source, settings: SfmSettings, colmap: Colmap) -> list[Shot]:
    """A shot for each of a video's keyframes, a dataset's posed pictures or a folder's photos."""
    if source.kind == "video":
        from sparsesplat.sfm.keyframes import extract_keyframes  # only a video needs ffmpeg

        shots = unposed_shots(extract_keyframes(source.photo_folder, colmap.scratch, settings.frames))
    elif source.poses:
        shots = read_dataset(source, colmap)
    else:
        shots = _folder_shots(source)
    _check_count(len(shots), f"{source.photo_folder} has {len(shots)}")
    return shots


def _folder_shots(source: Source) -> list[Shot]:
    """The photos of a folder that has no poses, sorted by name. Files that it passes over are reported."""
    paths, non_photos = classify_pictures(source.photo_folder)
    raw = [path.name for path in sorted(source.photo_folder.iterdir()) if path.suffix.lower() in RAW_SUFFIXES]
    if raw:
        raw_names = list_names(raw, RAW_NAMES_IN_A_NOTE)
        if len(paths) < MIN_PHOTOS:
            raise SparsesplatError(
                f"{source.photo_folder} has camera RAW files ({raw_names}). Export them as JPEG or TIFF."
            )
        log.info("Ignored the camera RAW files %s; only developed photos are used.", raw_names)
    if non_photos:
        log.warning(
            "Left out %s, which by their names are masks, maps or thumbnails, and not photos. "
            "Masks and depth maps are given with --masks and --depths.",
            list_names([_relative_path(source, path) for path in non_photos], NAMES_IN_A_NOTE),
        )
    pose_files = unread_pose_files(source.root)
    if pose_files:
        log.warning(
            "The poses in %s are not used, so the cameras are found afresh, in another frame and scale. To use them, "
            "put them in %s as a COLMAP model or a transforms.json.",
            list_names([_relative_path(source, path) for path in pose_files], NAMES_IN_A_NOTE),
            source.root,
        )
    return sorted(unposed_shots(paths), key=lambda shot: shot.name)


def _with_masks_and_depths(shots: list[Shot], settings: SfmSettings) -> list[Shot]:
    """The shots with the files of `--masks` and `--depths`, which replace any that their dataset names."""
    paths = [shot.path for shot in shots]
    if settings.masks:
        masks = match_files_to_photos(paths, list_photos(settings.masks, recursive=True), "masks")
        shots = [replace(shot, mask=mask, mask_hides_white=False) for shot, mask in zip(shots, masks, strict=True)]
    else:
        unmasked = [shot.name for shot in shots if not shot.mask]
        if 0 < len(unmasked) < len(shots):
            log.warning("There are no masks for %s.", list_names(unmasked))
    if settings.depths:
        depths = match_files_to_photos(
            paths, list_photos(settings.depths, recursive=True, extra_suffix=".npy"), "depth maps"
        )
        shots = [replace(shot, depth=depth) for shot, depth in zip(shots, depths, strict=True)]
    return shots


def _keeps_stored_colours(source: Source, shots: list[Shot]) -> bool:
    """Whether to skip the conversion to sRGB.

    Scores against a dataset are taken on its stored values. If its pictures share one ICC profile, they agree already.
    """
    if not source.poses or not have_one_profile(shots):
        return False
    log.info("The dataset's pictures share one colour profile, so their values are used as stored.")
    return True


def _still_views(
    colmap: Colmap, source: Source, shots: list[Shot], pictures: list[np.ndarray], seed: int
) -> tuple[list[Shot], list[View], Tracks]:
    """For a still scene: the shots that have or get a camera, their undistorted views, and tracks in those views.

    There are no tracks if the poses were given.
    """
    kept = distinct_shots(shots, pictures)
    _check_count(len(kept), "These are all the same picture, so there is no parallax")
    shots = [shots[shot_idx] for shot_idx in kept]
    pictures = [pictures[shot_idx] for shot_idx in kept]
    picture_of = {shot.name: picture for shot, picture in zip(shots, pictures, strict=True)}
    tracks = Tracks()
    if not source.poses:
        from sparsesplat.sfm.reconstruct import reconstruct  # slow, and posed data has no need of it

        placement = reconstruct(colmap, shots, pictures, source.kind == "video", seed)
        shots, tracks = placement.shots, placement.tracks
        for name, mark in placement.marks.items():
            picture_of[name] = with_alpha(picture_of[name], ~mark * np.uint8(255))
        if placement.marks:
            marked = list_names(sorted(placement.marks), NAMES_IN_A_NOTE)
            log.warning("Hid what is fixed to the frame of %s, such as a watermark or a date.", marked)
    undistorter = Undistorter(colmap)
    views = [undistorter.view(shot, picture_of[shot.name]) for shot in shots]
    if len(tracks.points):
        tracks = undistorter.undistorted_tracks(tracks, shots, views)
    return shots, views, tracks


def _photo_record(shot: Shot, device: str, source: Source) -> dict[str, Any]:
    """What a view's `workspace.views.Entry` records of the photo that it was made from."""
    return {
        "role": shot.role,
        "lens": asdict(replace(shot.lens, group=device)),
        "exposure": shot.exposure,
        "framing": asdict(shot.framing),
        "file": _relative_path(source, shot.path),
    }


def _relative_path(source: Source, path: Path) -> str:
    """The path from the input's folder, or else the bare name, so that it says nothing of where the input lies."""
    is_inside = source.kind != "video" and path.is_relative_to(source.root)
    return path.relative_to(source.root).as_posix() if is_inside else path.name


def _check_count(count: int, explanation: str) -> None:
    """Raise an error if `count` photos are too few or too many. `explanation` tells the user why that is the count."""
    if count < MIN_PHOTOS:
        raise SparsesplatError(f"At least {MIN_PHOTOS} photos, from different places, are needed. {explanation}.")
    if count > MAX_PHOTOS:
        raise SparsesplatError(f"At most {MAX_PHOTOS} photos can be used. {explanation}: choose fewer.")
