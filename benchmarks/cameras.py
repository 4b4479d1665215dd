"""Cameras from photos that are far apart, with no EXIF tags, on a scene that was shot from all round."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
from common import Entry, row
from PIL import Image
from views import worst_relative_rotation

from sparsesplat import api
from sparsesplat.errors import SparsesplatError

STEPS_DEGREES = 35, 50, 65, 80  # between the neighbours of a triple, as seen from the subject
TRIPLES = 5  # for each step
RING_SIZES = 5, 6, 8
RIGHT_DEGREES = 2  # the worst relative rotation of a case that is right, if it has all its photos
WRONG_DEGREES = 5

# The dim copy.
DIM_GAIN = 0.3
DIM_NOISE = 3  # in grey levels
DIM_JPEG_QUALITY = 85


def far_apart(data: Path, work: Path) -> None:
    """Triples and rings of kitchen's photos, as they are and dimmed."""
    scene = data / "scenes" / "kitchen"
    entries = json.loads((scene / "transforms.json").read_text())["frames"]
    angles = _angles_at_subject(entries)
    middles = range(0, len(entries), len(entries) // TRIPLES)
    kinds = {
        f"triples, {step} degrees": [_triple(angles, middle, step) for middle in middles] for step in STEPS_DEGREES
    }
    kinds |= {f"ring of {size}": [_ring(angles, size)] for size in RING_SIZES}

    row("photos", "dim", "cases", "right", "wrong", "photos placed", "worst rotation, degrees", "mean seconds")
    for is_dim in (False, True):
        for kind, cases in kinds.items():
            outcomes = [_attempt(scene, [entries[n] for n in case], work, is_dim) for case in cases]
            placed, errors, seconds = np.transpose(outcomes)
            right = np.sum((placed == len(cases[0])) & (errors < RIGHT_DEGREES))
            wrong = np.sum(errors > WRONG_DEGREES)
            row(kind, is_dim, len(cases), right, wrong, int(placed.sum()), errors.max(), seconds.mean())


def _angles_at_subject(entries: list[Entry]) -> np.ndarray:
    """(N, N) degrees between the cameras, from the point that is nearest to all their optical axes."""
    world_from_camera = np.array([entry["transform_matrix"] for entry in entries])
    centres = world_from_camera[:, :3, 3]
    across_axes = world_from_camera[:, :3, :2].transpose(0, 2, 1)  # the subject has no offset along these
    offsets = np.einsum("nij,nj->ni", across_axes, centres)
    subject, *_ = np.linalg.lstsq(across_axes.reshape(-1, 3), offsets.ravel())
    rays = centres - subject
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return np.degrees(np.arccos(np.clip(rays @ rays.T, -1, 1)))


def _triple(angles: np.ndarray, middle: int, step: float) -> list[int]:
    """A photo, and the two furthest from each other of the six that are nearest to `step` degrees from it."""
    near = np.argsort(np.abs(angles[middle] - step))[:6]
    left, right = np.unravel_index(angles[np.ix_(near, near)].argmax(), (len(near), len(near)))
    return [near[left], middle, near[right]]


def _ring(angles: np.ndarray, size: int) -> list[int]:
    """Photos by farthest-point sampling."""
    chosen = [0]
    for _ in range(size - 1):
        chosen.append(int(angles[:, chosen].min(axis=1).argmax()))
    return chosen


def _attempt(scene: Path, entries: list[Entry], work: Path, is_dim: bool) -> tuple[int, float, float]:
    """The number of photos placed, the worst relative rotation among them in degrees, and the seconds taken."""
    shutil.rmtree(work, ignore_errors=True)
    (work / "in").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for entry in entries:
        source = scene / entry["file_path"]
        if is_dim:
            pixels = rng.normal(DIM_GAIN * np.asarray(Image.open(source).convert("RGB")), DIM_NOISE)
            dim = Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))
            dim.save(work / "in" / f"{source.stem}.jpg", quality=DIM_JPEG_QUALITY)
        else:
            shutil.copy(source, work / "in")
    start = time.perf_counter()
    try:
        left_out = api.sfm(work / "in", workspace=work / "w")["left_out"]
    except SparsesplatError:
        return 0, 0.0, time.perf_counter() - start
    seconds = time.perf_counter() - start
    placed = [entry for entry in entries if Path(entry["file_path"]).stem not in left_out]
    return len(placed), worst_relative_rotation(placed, work / "w"), seconds
