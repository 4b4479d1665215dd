"""Matching photos by COLMAP's SIFT (Lowe, IJCV 2004), with geometric verification."""

from __future__ import annotations

import itertools
import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparsesplat.colmap.binding import pycolmap
from sparsesplat.colmap.database import image_name, read_matches, temporary_database
from sparsesplat.colmap.models import FIRST_ID
from sparsesplat.colmap.verification import MAX_ERROR_PX, verification_options
from sparsesplat.geometry.matches import Matches, Pair, count_distinctive_matches
from sparsesplat.geometry.shots import Shot
from sparsesplat.progress import report_progress

LARGE_PHOTO_PIXELS = 500_000  # larger photos have enough features without being doubled in size first
SMALL_PHOTO_PIXELS = 150_000  # likewise, where fewer features will do
MAX_EXTRACTION_THREADS = 8  # each thread holds a whole scale pyramid in memory
# Work is handed to COLMAP in batches, between which progress is reported.
PHOTOS_PER_THREAD = 4
PAIRS_PER_THREAD = 32

# For choosing which pairs to match.
NEXT_IN_ORDER = 2  # each photo is matched with this many that follow it, since those are often taken nearby
RETRIEVAL_FEATURES = 384  # photos are compared by this many of their largest features


@dataclass(frozen=True)
class _Effort:
    """How hard to look for matches."""

    max_features: int  # in each photo
    peak_threshold: float | None  # the least contrast of a feature; None is COLMAP's default
    # Affine shapes and domain-size pooling (Dong and Soatto, CVPR 2015) are slow, but bridge wider baselines.
    wide_baseline: bool
    max_doubled_pixels: float = LARGE_PHOTO_PIXELS  # photos with more are not doubled in size first
    guided_matching: bool = False  # match again along the epipolar lines
    max_error_px: float = MAX_ERROR_PX  # RANSAC's inlier threshold in geometric verification
    neighbours_factor: int = 1  # multiplies the number of similar photos that each is matched with


EFFORTS = {
    # Enough to tell stereo where to look, when the cameras are known and there are several.
    "light": _Effort(
        max_features=1500, peak_threshold=0.0025, wide_baseline=False, max_doubled_pixels=SMALL_PHOTO_PIXELS
    ),
    # Few photos need every match they can get, so faint features count too.
    "usual": _Effort(max_features=4096, peak_threshold=0.0025, wide_baseline=False),
    "hard": _Effort(max_features=8192, peak_threshold=0.001, wide_baseline=True, neighbours_factor=2),
    # As EAP-GS (Dai and Xing, CVPR 2025) runs COLMAP.
    "paper": _Effort(
        max_features=32768,
        peak_threshold=None,
        wide_baseline=True,
        max_doubled_pixels=math.inf,
        guided_matching=True,
        max_error_px=4.0,
    ),
}


def find_matches(
    folder: Path, shots: list[Shot], pairs: list[Pair] | None, neighbours: int, effort_name: str, seed: int
) -> Matches:
    """Verified matches between the shots, whose pictures are in `folder` under their `database.image_name`.

    `pairs` are indices into `shots`. If it is None, each photo is matched with the `neighbours` photos that look most
    like it and with the next ones in order, or with all others if there are few. `effort_name` is a key of `EFFORTS`.
    """
    effort = EFFORTS[effort_name]
    with temporary_database(shots) as database_path:
        _extract_features(database_path, folder, shots, effort)
        if pairs is None and len(shots) > neighbours + NEXT_IN_ORDER:
            pairs = _similar_pairs(database_path, neighbours * effort.neighbours_factor)
        if pairs is None:
            pairs = list(itertools.combinations(range(len(shots)), 2))
        _match_pairs(database_path, pairs, effort, seed)
        return read_matches(database_path)


def _thread_count() -> int:
    """The number of threads to use. This runs in a child process, whose environment `Colmap` has set."""
    return int(os.environ["OMP_NUM_THREADS"])


def _extract_features(database_path: Path, folder: Path, shots: list[Shot], effort: _Effort) -> None:
    """Add every photo's keypoints and descriptors to the database."""
    options = pycolmap.FeatureExtractionOptions(num_threads=min(_thread_count(), MAX_EXTRACTION_THREADS))
    options.sift.max_num_features = effort.max_features
    options.sift.estimate_affine_shape = effort.wide_baseline
    options.sift.domain_size_pooling = effort.wide_baseline
    if effort.peak_threshold is not None:
        options.sift.peak_threshold = effort.peak_threshold
    # Octave -1 doubles the photo. On a large one that takes three quarters of the time, and finds small features
    # that `max_features` then drops.
    are_large = min(shot.lens.width * shot.lens.height for shot in shots) > effort.max_doubled_pixels
    options.sift.first_octave = 0 if are_large else -1

    names = [image_name(shot_idx) for shot_idx in range(len(shots))]
    batch_size = PHOTOS_PER_THREAD * _thread_count()
    for start in range(0, len(names), batch_size):
        report_progress("Finding features", start, len(names))
        batch = names[start : start + batch_size]
        pycolmap.extract_features(database_path, folder, batch, extraction_options=options, device="cpu")
    report_progress("Finding features", len(names), len(names))


def _similar_pairs(database_path: Path, neighbours: int) -> list[Pair]:
    """The pairs of `choose_pairs`, with two photos as similar as the number of their large features that match."""
    with pycolmap.Database.open(database_path) as database:
        photo_count = database.num_images()
        descriptors = [_largest_features(database, photo + FIRST_ID) for photo in range(photo_count)]
    match_counts = np.zeros((photo_count, photo_count))
    for earlier, later in itertools.combinations(range(photo_count), 2):
        match_counts[earlier, later] = count_distinctive_matches(descriptors[later], descriptors[earlier])
    return choose_pairs(match_counts + match_counts.T, neighbours)


def choose_pairs(similarities: np.ndarray, neighbours: int) -> list[Pair]:
    """Pair each photo with the next ones in order, and with the `neighbours` others that are most similar to it.

    `similarities` is (N, N) and symmetric. Similar photos that are far apart in order close the loops of a walk.
    """
    photo_count = len(similarities)
    pairs = set()
    for photo in range(photo_count):
        following = range(photo + 1, min(photo + 1 + NEXT_IN_ORDER, photo_count))
        ranking = np.argsort(-similarities[photo], kind="stable")
        most_similar = ranking[ranking != photo][:neighbours].tolist()
        for other in [*following, *most_similar]:
            pairs.add((min(photo, other), max(photo, other)))
    return sorted(pairs)


def _largest_features(database: pycolmap.Database, image_id: int) -> np.ndarray:
    """(N, 128): the descriptors of an image's largest features, scaled to unit length."""
    affine_shapes = database.read_keypoints(image_id)[:, 2:]  # a 2x2 matrix follows each keypoint's x and y
    squared_sizes = np.square(affine_shapes).sum(axis=1)
    largest = np.argsort(-squared_sizes)[:RETRIEVAL_FEATURES]
    descriptors = database.read_descriptors(image_id).data[largest].astype(np.float32)
    lengths = np.linalg.norm(descriptors, axis=1, keepdims=True)
    return descriptors / np.maximum(lengths, 1)  # they were bytes, so only one of all zeros is shorter than 1


def _match_pairs(database_path: Path, pairs: list[Pair], effort: _Effort, seed: int) -> None:
    """Add the pairs' matches and two-view geometries to the database."""
    pairs_file = database_path.with_name("pairs.txt")
    matching = pycolmap.FeatureMatchingOptions(num_threads=_thread_count(), guided_matching=effort.guided_matching)
    pairing = pycolmap.ImportedPairingOptions(match_list_path=pairs_file)
    verification = verification_options(seed, effort.max_error_px)
    batch_size = PAIRS_PER_THREAD * _thread_count()
    for start in range(0, len(pairs), batch_size):
        report_progress("Matching", start, len(pairs))
        batch = pairs[start : start + batch_size]
        pairs_file.write_text("".join(f"{image_name(first)} {image_name(second)}\n" for first, second in batch))
        pycolmap.match_image_pairs(database_path, matching, pairing, verification, device="cpu")
    report_progress("Matching", len(pairs), len(pairs))
