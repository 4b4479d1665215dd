"""Making `Matches` from pictures with SIFT, and verifying those of any matcher."""

import tempfile
from pathlib import Path

import numpy as np

from sparsesplat.colmap import Colmap, sift, verification
from sparsesplat.colmap.database import image_name
from sparsesplat.compute.threads import parallel_map
from sparsesplat.formats.photos import write_png
from sparsesplat.geometry.matches import Matches, Pair
from sparsesplat.geometry.shots import Shot

NEIGHBOURS = 8  # the photos that each is matched with, when there are too many for all pairs


def match_sift(
    colmap: Colmap,
    shots: list[Shot],
    pictures: list[np.ndarray],
    effort: str,
    seed: int,
    pairs: list[Pair] | None = None,
) -> Matches:
    """Verified SIFT matches between `pictures`, each (height, width, 3 or 4) uint8 at the size of its shot's lens.

    `effort` is "light", "usual", "hard" (for wide baselines) or "paper" (EAP-GS's settings). `pairs` index `shots`.
    Without them, each photo is matched with those that look most like it and the next in order, or with all if few.
    """
    folder = Path(tempfile.mkdtemp(dir=colmap.scratch))

    def write_picture(shot_idx: int) -> None:
        write_png(folder / image_name(shot_idx), pictures[shot_idx][..., :3])

    list(parallel_map(write_picture, range(len(shots))))
    return colmap(sift.find_matches, folder, shots, pairs, NEIGHBOURS, effort, seed)


def verified(colmap: Colmap, shots: list[Shot], matches: Matches, seed: int) -> Matches:
    """The matches without their outliers. If their matcher has verified them, they stay as they are."""
    return matches if matches.verified else colmap(verification.verify, shots, matches, seed)
