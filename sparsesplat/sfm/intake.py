"""Reading the user's pictures at their working size, and leaving out those that cannot help."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from sparsesplat.compute.threads import each
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.cicp import ColourSpace
from sparsesplat.formats.depths import load_depth
from sparsesplat.formats.layers import same_shape
from sparsesplat.formats.names import comparable
from sparsesplat.formats.photos import UnreadablePhoto, load_mask, read_header, read_photo, with_alpha, working_size
from sparsesplat.formats.posed import named
from sparsesplat.geometry.survey import Framing, Lens, Shot
from sparsesplat.progress import listed, log, track
from sparsesplat.sfm.alignment import align

USUAL_FOCAL = 0.85  # of the longer side: a phone's main camera
SMALLEST_SIDE = 32
NO_LENS = Lens("", 0, 0, ())


def unposed(paths: list[Path]) -> list[Shot]:
    return named([Shot("", path, NO_LENS) for path in paths])


def share_a_profile(shots: list[Shot]) -> bool:
    """Whether all the pictures that can be read have one and the same colour profile, fit to be shown as it is."""
    profiles = set()
    for shot in shots:
        with suppress(UnreadablePhoto):
            profiles.add(read_header(shot.path).profile)
    if any(isinstance(profile, ColourSpace) and profile.is_hdr for profile in profiles):
        return False
    return len(profiles) == 1 and None not in profiles


def take_in(shots: list[Shot], downscale: float | None, to_srgb: bool) -> tuple[list[Shot], list[np.ndarray]]:
    """The shots that can be read, and their pictures. Those with `NO_LENS` are turned upright and get a first guess."""

    def attempt(shot: Shot) -> tuple[Shot, np.ndarray] | UnreadablePhoto:
        try:
            return _read(shot, downscale, to_srgb)
        except UnreadablePhoto as error:
            return error

    read: list[tuple[Shot, np.ndarray]] = []
    reduced = set()
    for outcome in track("Reading photos", each(attempt, shots, most=4), len(shots)):
        if isinstance(outcome, UnreadablePhoto):
            log.warning("Left out: %s", outcome)
            continue
        shot, picture = outcome
        width, height = shot.framing.size
        read.append((shot, picture))
        if picture.shape[:2] != (height, width):
            reduced.add(f"{width}x{height} to {picture.shape[1]}x{picture.shape[0]}")
    if resized := [shot.name for shot, picture in read if picture.shape[1] != shot.lens.width]:
        log.info("Rescaled the cameras of %s to the size of their pictures.", listed(resized, 4))
    if reduced and not downscale:
        log.info("Reduced the photos from %s. --downscale 1 keeps their size.", listed(sorted(reduced), 4))
    shots = [shot for shot, _ in read]
    pictures = [picture for _, picture in read]
    return _with_depth_turns(shots, pictures), _masked(shots, pictures)


def _with_depth_turns(shots: list[Shot], pictures: list[np.ndarray]) -> list[Shot]:
    depths = align([shot.depth for shot in shots], load_depth, [shot.framing for shot in shots], pictures)
    return [replace(shot, depth_turn=depths[n].turn) if n in depths else shot for n, shot in enumerate(shots)]


def _masked(shots: list[Shot], pictures: list[np.ndarray]) -> list[np.ndarray]:
    hiding_white = {shot.mask for shot in shots if shot.mask_hides_white}
    masks = align(
        [shot.mask for shot in shots],
        lambda path: load_mask(path, hides_white=path in hiding_white),
        [shot.framing for shot in shots],
        pictures,
    )
    return [
        with_alpha(picture, masks[n].values * np.uint8(255)) if n in masks else picture
        for n, picture in enumerate(pictures)
    ]


def _read(shot: Shot, downscale: float | None, to_srgb: bool) -> tuple[Shot, np.ndarray]:
    header = read_header(shot.path)
    posed = shot.lens != NO_LENS
    lens_size = shot.lens.width, shot.lens.height
    upright = not posed or not same_shape(header.size, lens_size)  # poses normally refer to the stored pixels
    full = header.upright_size if upright else header.size
    if posed and not same_shape(full, lens_size):
        raise SparsesplatError(
            f"{shot.path} is {full[0]}x{full[1]}, but its camera is {shot.lens.width}x{shot.lens.height}, which is "
            "another shape. Use the pictures that the poses were made for."
        )
    width, height = size = working_size(full, downscale)
    if min(size) < SMALLEST_SIDE:
        raise UnreadablePhoto(f"{shot.path} would be only {width}x{height} pixels; {SMALLEST_SIDE} is the least.")
    picture = read_photo(shot.path, size, upright, to_srgb)
    if not posed and header.is_panorama:
        raise UnreadablePhoto(
            f"{shot.path} is a 360-degree or fisheye picture, which needs a posed dataset with its lens."
        )
    if not posed:
        known = header.focal_over_diagonal
        focal = known * math.hypot(*size) if known else USUAL_FOCAL * max(size)
        shot = replace(
            shot, lens=Lens("SIMPLE_RADIAL", *size, (focal, width / 2, height / 2, 0), header.device, bool(known))
        )
    framing = Framing(full, header.orientation, upright)
    return replace(shot, exposure=header.exposure, framing=framing), picture


def companions(paths: list[Path], files: list[Path], what: str) -> list[Path | None]:
    """For each picture, the file named after its stem or its whole name, such as a mask; the closest folder wins."""
    named: dict[str, list[Path]] = {}
    for file in files:
        named.setdefault(comparable(file.stem), []).append(file)
    found = []
    for path in paths:
        options = named.get(comparable(path.name), []) + named.get(comparable(path.stem), [])
        beside = [file for file in options if comparable(file.parent.name) == comparable(path.parent.name)]
        found.append(next(iter(beside + options), None))
    if not any(found):
        raise SparsesplatError(
            f"None of the {what} is named after a photo. For {paths[0].name}, the name is {paths[0].stem}.png."
        )
    if without := [path.name for path, file in zip(paths, found, strict=True) if not file]:
        log.warning("There are no %s for %s.", what, listed(without))
    return found


def distinct(shots: list[Shot], pictures: list[np.ndarray]) -> list[int]:
    """The positions of the shots that repeat no earlier one in both picture and pose."""
    small = np.array(
        [cv2.resize(p[..., :3], (48, 36), interpolation=cv2.INTER_AREA).ravel() for p in pictures], np.int16
    )
    kept: list[int] = []
    for number, shot in enumerate(shots):
        alike = (kept[n] for n in np.flatnonzero(np.abs(small[kept] - small[number]).max(1) <= 4))
        twin = next((n for n in alike if np.allclose(shots[n].cam_from_world, shot.cam_from_world, 1e-9, 1e-6)), None)
        if twin is None:
            kept.append(number)
        else:
            log.warning("Left out %s, which is the same picture as %s.", shot.path.name, shots[twin].path.name)
    return kept
