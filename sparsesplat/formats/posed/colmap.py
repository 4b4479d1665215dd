"""A COLMAP model, paired with its pictures. `sparsesplat.colmap` parses its files."""

from pathlib import Path

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.formats.discover import Source
from sparsesplat.formats.listing import classify_pictures
from sparsesplat.formats.posed.checks import checked_lens, rigid_inverse
from sparsesplat.geometry.camera import camera_centre
from sparsesplat.geometry.shots import Shot
from sparsesplat.progress import list_names, log


def read_colmap(source: Source, colmap: Colmap) -> list[Shot]:
    """A shot (a photo with its lens and pose) for each image of the source's model with the most images.

    The shots are sorted by the images' names. Their own names are left empty.
    """
    model_folders = source.poses
    models = {folder: colmap.read_model(folder) for folder in model_folders}
    folder = max(models, key=lambda folder: len(models[folder]))
    if len(models) > 1:
        log.warning(
            "Of %d COLMAP models, using %s: it places the most photos. Move it away to use another.",
            len(models),
            folder,
        )
    shots = []
    for name, lens, cam_from_world in sorted(models[folder], key=lambda image: image.name):
        where = f"{folder}, image {name}"  # for error messages
        picture = source.resolve(source.photo_folder, name) or source.photo_folder / name
        shots.append(Shot("", picture, checked_lens(lens, where), _checked_pose(cam_from_world, where)))
    _report_unplaced(source.photo_folder, shots, folder)
    return shots


def _checked_pose(cam_from_world: np.ndarray, where: str) -> np.ndarray:
    """The same pose (4, 4), if it is finite and rigid. The check, `rigid_inverse`, takes its inverse (3, 4)."""
    axes = cam_from_world[:3, :3].T
    world_from_cam = np.column_stack([axes, camera_centre(cam_from_world)])
    return rigid_inverse(world_from_cam, where)


def _report_unplaced(photo_folder: Path, shots: list[Shot], model_folder: Path) -> None:
    """Warn of the photos in `photo_folder` that have no pose in the model."""
    placed = {shot.path for shot in shots}
    unplaced = [photo.name for photo in classify_pictures(photo_folder).photos if photo not in placed]
    if unplaced:
        log.warning("Left out %s, for which the COLMAP model in %s has no pose.", list_names(unplaced), model_folder)
