"""Feature matches between pictures, through COLMAP."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.compute.threads import each
from sparsesplat.formats.photos import write_png
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.survey import Shot, pinhole_lens

NEIGHBOURS = 8  # the photos that each is matched with, when there are too many for all pairs


@dataclass(frozen=True)
class Matches:
    database: Path
    shots: list[Shot]  # with COLMAP's copies as their pictures
    pixels: dict[tuple[int, int], np.ndarray]  # for each pair that shares a view: (matches, 2 photos, 2)


def shot_of(view: View) -> Shot:
    camera = view.camera
    lens = pinhole_lens(camera.width, camera.height, camera.matrix)
    return Shot(view.name, Path(f"{view.name}.png"), lens, camera.cam_from_world)


def match(
    colmap: Colmap,
    shots: list[Shot],
    pictures: list[np.ndarray],
    effort: str,
    seed: int,
    pairs: list[tuple[int, int]] | None = None,
) -> Matches:
    """`effort` is "usual", "hard" (for wide baselines) or "paper" (EAP-GS's settings)."""
    # Numbered copies, because COLMAP's lists cannot hold names with spaces.
    folder = Path(tempfile.mkdtemp(dir=colmap.scratch))
    shots = [replace(shot, path=folder / f"{number:05d}.png") for number, shot in enumerate(shots)]
    list(each(lambda n: write_png(shots[n].path, pictures[n][..., :3]), range(len(shots))))
    database = folder / "features.db"
    return Matches(database, shots, colmap("features.find_matches", database, shots, pairs, NEIGHBOURS, effort, seed))
