"""Finding the cameras of photos that the workspace has never seen, for `eval --photos`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.commands.scene import Scene
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.listing import list_photos
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.shots import Framing, Lens, Shot
from sparsesplat.progress import list_names, log
from sparsesplat.sfm.intake import read_pictures, unposed_shots
from sparsesplat.sfm.locate import locate
from sparsesplat.workspace.staleness import recorded
from sparsesplat.workspace.views import read_lenses, read_views


def locate_new_photos(scene: Scene, folder: Path, seed: int) -> tuple[list[View], list[Framing]]:
    """A view, in the world's frame, for every photo in `folder`, and which way up each was read from its file.

    The scene stays as it is.
    """
    shots, pictures = _read_like_training_photos(scene, folder)
    training = read_views(scene.workspace, scene.names("train"))
    lenses = set(read_lenses(scene.workspace, scene.names("train")))
    shots = [replace(shot, lens=_known_lens(shot.lens, lenses)) for shot in shots]
    _warn_of_training_photos(shots, pictures, training)

    def draw(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        """The model's colours (height, width, 3) uint8, and its depths (height, width) in the world's units."""
        return scene.model.render(camera).pixels(), scene.model.depths(camera)

    with Colmap() as colmap:
        views = locate(colmap, training, draw, shots, pictures, seed)
    return views, [shot.framing for shot in shots]


def _read_like_training_photos(scene: Scene, folder: Path) -> tuple[list[Shot], list[np.ndarray]]:
    """The folder's shots and their uint8 pictures, reduced and converted to sRGB only as `sfm` did its own."""
    given = unposed_shots(list_photos(folder))
    if not given:
        raise SparsesplatError(f"{folder} has no photos. --photos takes a folder of photos of the same scene.")
    settings = recorded(scene.workspace, "sfm")
    to_srgb = scene.result("sfm")["colours"] == "sRGB"
    shots, pictures = read_pictures(given, settings.downscale, to_srgb, settings.max_side)
    if unread := sorted({shot.name for shot in given} - {shot.name for shot in shots}):
        raise SparsesplatError(f"Cannot read {list_names(unread)} in {folder}. Replace or remove them.")
    return shots, pictures


def _known_lens(guess: Lens, lenses: set[Lens]) -> Lens:
    """The one of `lenses` with `guess`'s device and size, if just one. Else `guess`, with its focal length to fit."""
    same = [
        lens for lens in lenses if (lens.width, lens.height, lens.group) == (guess.width, guess.height, guess.group)
    ]
    return same[0] if len(same) == 1 else replace(guess, focal_known=False)


def _warn_of_training_photos(shots: list[Shot], pictures: list[np.ndarray], training: list[View]) -> None:
    names = {view.name for view in training}
    contents = {view.pixels.tobytes() for view in training}
    repeated = [
        shot.name
        for shot, picture in zip(shots, pictures, strict=True)
        if shot.name in names or picture.tobytes() in contents
    ]
    if repeated:
        log.warning("%s may be training photos, whose scores say nothing about new views.", list_names(repeated))
