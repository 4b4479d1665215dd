"""SIFT features and their matches, kept in a COLMAP database."""

import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from sparsesplat.colmap.models import camera_ids, to_camera
from sparsesplat.geometry.survey import Shot
from sparsesplat.progress import advance

THREADS = int(os.environ.get("OMP_NUM_THREADS", 1))
LARGE_PIXELS = 500_000
# Few photos need every match they can get, so faint features count too.
USUAL: dict[str, Any] = {"peak_threshold": 0.0025, "max_num_features": 4096}
THOROUGH: dict[str, Any] = {"max_num_features": 32768, "estimate_affine_shape": True, "domain_size_pooling": True}
EFFORTS = {"usual": USUAL, "paper": THOROUGH, "hard": THOROUGH | {"peak_threshold": 0.001, "max_num_features": 8192}}


def find_matches(
    database: Path, shots: list[Shot], pairs: list[tuple[int, int]] | None, neighbours: int, effort: str, seed: int
) -> dict[tuple[int, int], np.ndarray]:
    """For each pair of photos that share a view, their matching pixels (matches, 2 photos, 2)."""
    _extract(database, shots, effort)
    if pairs is None and len(shots) > neighbours + 2:
        pairs = _similar_pairs(database, neighbours * (2 if effort == "hard" else 1))
    _match(database, shots, pairs or list(itertools.combinations(range(len(shots)), 2)), effort, seed)
    return _verified(database)


def _extract(database: Path, shots: list[Shot], effort: str) -> None:
    """Start a database. The shots' pictures are in one folder."""
    cameras = camera_ids(shots)
    with pycolmap.Database.open(database) as store:
        for lens, number in cameras.items():
            camera, rig = to_camera(lens, number), pycolmap.Rig(rig_id=number)
            rig.add_ref_sensor(camera.sensor_id)
            store.write_camera(camera, use_camera_id=True)
            store.write_rig(rig, use_rig_id=True)
        for number, shot in enumerate(shots, 1):
            image = pycolmap.Image(name=shot.path.name, camera_id=cameras[shot.lens], image_id=number)
            frame = pycolmap.Frame(frame_id=number, rig_id=image.camera_id)
            frame.add_data_id(image.data_id)
            store.write_image(image, use_image_id=True)
            store.write_frame(frame, use_frame_id=True)
    # Doubling a large photo takes three quarters of the time, and finds features that the count's limit then drops.
    is_large = effort != "paper" and min(shot.lens.width * shot.lens.height for shot in shots) > LARGE_PIXELS
    sift = EFFORTS[effort] | {"first_octave": 0 if is_large else -1}
    options = {"sift": sift, "num_threads": min(THREADS, 8)}  # each thread holds a whole pyramid
    for start in range(0, len(shots), 4 * THREADS):
        advance("Finding features", start, len(shots))
        names = [shot.path.name for shot in shots[start : start + 4 * THREADS]]
        pycolmap.extract_features(database, shots[0].path.parent, names, extraction_options=options, device="cpu")
    advance("Finding features", len(shots), len(shots))


def _similar_pairs(database: Path, neighbours: int) -> list[tuple[int, int]]:
    """Each photo with the next two by name and with those whose largest features look most like its own."""
    with pycolmap.Database.open(database) as store:
        described = [_largest(store, number) for number in range(1, store.num_images() + 1)]
    votes = np.zeros((len(described), len(described)))
    for a, ours in enumerate(described):
        for b, theirs in enumerate(described[:a]):
            if min(len(ours), len(theirs)) > 1:
                second, best = np.partition(ours @ theirs.T, -2)[:, -2:].T
                votes[a, b] = votes[b, a] = np.sum(1 - best < 0.6 * (1 - second))
    pairs = {(a, b) for a in range(len(votes)) for b in (a + 1, a + 2) if b < len(votes)}
    pairs |= {
        (a, int(b)) for a, row in enumerate(votes) for b in np.argsort(-row, kind="stable")[:neighbours] if a != b
    }
    return sorted({(min(pair), max(pair)) for pair in pairs})


def _largest(store: Any, number: int, count: int = 384) -> np.ndarray:
    shapes = store.read_keypoints(number)[:, 2:]
    descriptors = store.read_descriptors(number).data[np.argsort(-np.square(shapes).sum(1))[:count]].astype(np.float32)
    return descriptors / np.maximum(np.linalg.norm(descriptors, axis=1, keepdims=True), 1)


def _match(database: Path, shots: list[Shot], pairs: list[tuple[int, int]], effort: str, seed: int) -> None:
    listing = database.with_suffix(".pairs")
    options = {"num_threads": THREADS, "guided_matching": effort == "paper"}
    checks = {
        "detect_watermark": False,
        "ransac": {"random_seed": seed, "max_error": 4.0 if effort == "paper" else 2.0},
    }
    for start in range(0, len(pairs), 32 * THREADS):
        advance("Matching", start, len(pairs))
        batch = pairs[start : start + 32 * THREADS]
        listing.write_text("".join(f"{shots[a].path.name} {shots[b].path.name}\n" for a, b in batch))
        pycolmap.match_image_pairs(database, options, {"match_list_path": listing}, checks, device="cpu")
    advance("Matching", len(pairs), len(pairs))


def _verified(database: Path) -> dict[tuple[int, int], np.ndarray]:
    with pycolmap.Database.open(database) as store:
        pixels = {number: store.read_keypoints(number)[:, :2] for number in range(1, store.num_images() + 1)}
        found = {}
        for pair_id, geometry in zip(*store.read_two_view_geometries(), strict=True):
            (a, b), matches = pycolmap.pair_id_to_image_pair(pair_id), geometry.inlier_matches
            if len(matches):
                found[a - 1, b - 1] = np.stack([pixels[a][matches[:, 0]], pixels[b][matches[:, 1]]], 1).astype(float)
    return dict(sorted(found.items()))
