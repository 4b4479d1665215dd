"""Reading the user's pictures at their working size, with their masks, and leaving out those that cannot be read."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.cicp import ColourSpace
from sparsesplat.formats.depths import load_depth
from sparsesplat.formats.layers import Layer, Size, same_shape
from sparsesplat.formats.names import comparable
from sparsesplat.formats.photos import (
    Header,
    UnreadablePhoto,
    load_mask,
    read_header,
    read_photo,
    with_alpha,
    working_size,
)
from sparsesplat.formats.posed import with_unique_names
from sparsesplat.geometry.shots import Framing, Lens, Shot
from sparsesplat.progress import list_names, log, with_progress
from sparsesplat.sfm.alignment import align_layers

GUESSED_FOCAL = 0.85  # as a fraction of the longer side: that of a phone's main camera
SMALLEST_SIDE_PX = 32
PHOTOS_IN_FLIGHT = 4  # decoded at once, each at its full size in memory
NAMES_IN_A_NOTE = 4  # the most that a log message lists
NO_LENS = Lens("", 0, 0, ())  # marks a shot that has no camera yet


def unposed_shots(paths: list[Path]) -> list[Shot]:
    """A shot for each photo, with a unique name and no camera."""
    return with_unique_names([Shot("", path, NO_LENS) for path in paths])


def have_one_profile(shots: list[Shot]) -> bool:
    """Whether all the pictures that can be read have one and the same colour profile, and that is not HDR."""
    profiles = set()
    for shot in shots:
        with suppress(UnreadablePhoto):
            profiles.add(read_header(shot.path).profile)
    if any(isinstance(profile, ColourSpace) and profile.is_hdr for profile in profiles):
        return False
    return len(profiles) == 1 and None not in profiles


def read_pictures(
    shots: list[Shot], downscale: float | None, to_srgb: bool, max_side: int | None = None
) -> tuple[list[Shot], list[np.ndarray]]:
    """The shots that can be read, and their pictures: (height, width, 3) uint8, or 4 channels with any mask as alpha.

    Pictures are reduced by `downscale`, or else to `max_side` pixels. Shots with `NO_LENS` are set upright, and get
    a first guess at their lens. `to_srgb` converts each picture from its own colour profile.
    """

    def try_to_read(shot: Shot) -> tuple[Shot, np.ndarray] | UnreadablePhoto:
        try:
            return _read(shot, downscale, max_side, to_srgb)
        except UnreadablePhoto as error:
            return error

    readable = []
    pictures = []
    for outcome in with_progress(
        "Reading photos", parallel_map(try_to_read, shots, max_pending=PHOTOS_IN_FLIGHT), len(shots)
    ):
        if isinstance(outcome, UnreadablePhoto):
            log.warning("Left out: %s", outcome)
            continue
        shot, picture = outcome
        readable.append(shot)
        pictures.append(picture)
    _report_resizing(readable, pictures, was_asked_for=bool(downscale))
    return _with_depth_orientations(readable, pictures), _masked(readable, pictures)


def without_masks(shots: list[Shot], pictures: list[np.ndarray]) -> list[np.ndarray]:
    """The `pictures` that `read_pictures` gave, read again in sRGB wherever a mask has hidden part of them."""

    def read(shot_idx: int) -> np.ndarray:
        shot, picture = shots[shot_idx], pictures[shot_idx]
        height, width = picture.shape[:2]
        return read_photo(shot.path, (width, height), shot.framing.upright, True) if shot.mask else picture

    return list(parallel_map(read, range(len(shots)), max_pending=PHOTOS_IN_FLIGHT))


def _read(shot: Shot, downscale: float | None, max_side: int | None, to_srgb: bool) -> tuple[Shot, np.ndarray]:
    """The shot with what its file's header says of it, and its picture at the working size."""
    header = read_header(shot.path)
    framing = _choose_framing(shot, header)
    size = working_size(framing.size, downscale, max_side)
    if min(size) < SMALLEST_SIDE_PX:
        width, height = size
        raise UnreadablePhoto(f"{shot.path} would be only {width}x{height} pixels; {SMALLEST_SIDE_PX} is the least.")
    picture = read_photo(shot.path, size, framing.upright, to_srgb)
    if shot.lens == NO_LENS:
        if header.is_panorama:
            raise UnreadablePhoto(
                f"{shot.path} is a 360-degree or fisheye picture, which needs a posed dataset with its lens."
            )
        shot = replace(shot, lens=_initial_lens(header, size))
    return replace(shot, exposure=header.exposure, framing=framing), picture


def _choose_framing(shot: Shot, header: Header) -> Framing:
    """Which way up to use a photo. Poses normally refer to the stored pixels, so those are tried first."""
    upright = Framing(header.upright_size, header.orientation, upright=True)
    if shot.lens == NO_LENS:
        return upright
    lens_size = (shot.lens.width, shot.lens.height)
    if same_shape(header.size, lens_size):
        return Framing(header.size, header.orientation, upright=False)
    if same_shape(header.upright_size, lens_size):
        return upright
    width, height = header.upright_size
    raise SparsesplatError(
        f"{shot.path} is {width}x{height}, but its camera is {shot.lens.width}x{shot.lens.height}, which is "
        "another shape. Use the pictures that the poses were made for."
    )


def _initial_lens(header: Header, size: Size) -> Lens:
    """A centred lens without distortion for a picture of this size. Its focal length is from EXIF, or else a guess."""
    width, height = size
    if header.focal_over_diagonal:
        focal_px = header.focal_over_diagonal * math.hypot(width, height)
    else:
        focal_px = GUESSED_FOCAL * max(width, height)
    params = (focal_px, width / 2, height / 2, 0)  # f, cx, cy and the radial distortion
    return Lens("SIMPLE_RADIAL", width, height, params, header.device, focal_known=bool(header.focal_over_diagonal))


def _report_resizing(shots: list[Shot], pictures: list[np.ndarray], was_asked_for: bool) -> None:
    """Tell of pictures whose size is not their lens's, and of reductions that the user did not ask for."""
    rescaled_cameras = []
    reductions = set()
    for shot, picture in zip(shots, pictures, strict=True):
        height, width = picture.shape[:2]
        full_width, full_height = shot.framing.size
        if width != shot.lens.width:
            rescaled_cameras.append(shot.name)
        if (width, height) != (full_width, full_height):
            reductions.add(f"{full_width}x{full_height} to {width}x{height}")
    if rescaled_cameras:
        log.info(
            "Rescaled the cameras of %s to the size of their pictures.", list_names(rescaled_cameras, NAMES_IN_A_NOTE)
        )
    if reductions and not was_asked_for:
        sizes = list_names(sorted(reductions), NAMES_IN_A_NOTE)
        log.info("Reduced the photos from %s. --downscale 1 keeps their size.", sizes)


def _with_depth_orientations(shots: list[Shot], pictures: list[np.ndarray]) -> list[Shot]:
    """The shots, each noting which way up its depth map lies. The maps are read again when they are undistorted."""
    depth_maps = align_layers([shot.depth for shot in shots], load_depth, [shot.framing for shot in shots], pictures)
    oriented = list(shots)
    for shot_idx, depth_map in depth_maps.items():
        oriented[shot_idx] = replace(shots[shot_idx], depth_orientation=depth_map.orientation)
    return oriented


def _masked(shots: list[Shot], pictures: list[np.ndarray]) -> list[np.ndarray]:
    """The pictures, transparent wherever their shots' masks hide them."""
    hiding_white = {shot.mask for shot in shots if shot.mask_hides_white}

    def load(path: Path) -> Layer:
        return load_mask(path, hides_white=path in hiding_white)

    masks = align_layers([shot.mask for shot in shots], load, [shot.framing for shot in shots], pictures)
    masked = list(pictures)
    for shot_idx, mask in masks.items():
        masked[shot_idx] = with_alpha(pictures[shot_idx], mask.values * np.uint8(255))
    return masked


def match_files_to_photos(paths: list[Path], files: list[Path], what: str) -> list[Path | None]:
    """For each photo in `paths`, the one of `files` that belongs to it, or None. `what` names the files in messages.

    The companion of a.jpg is called a.jpg.png or a.png, with any suffix. One in a folder named like the photo's wins.
    """
    files_by_stem = defaultdict(list)
    for file in files:
        files_by_stem[comparable(file.stem)].append(file)
    found: list[Path | None] = []
    for path in paths:
        candidates = files_by_stem[comparable(path.name)] + files_by_stem[comparable(path.stem)]
        in_like_folder = [file for file in candidates if comparable(file.parent.name) == comparable(path.parent.name)]
        best = in_like_folder or candidates
        found.append(best[0] if best else None)
    if not any(found):
        raise SparsesplatError(
            f"None of the {what} is named after a photo. For {paths[0].name}, the name is {paths[0].stem}.png."
        )
    without = [path.name for path, file in zip(paths, found, strict=True) if not file]
    if without:
        log.warning("There are no %s for %s.", what, list_names(without))
    return found
