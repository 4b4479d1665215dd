"""A COLMAP model, paired with its pictures."""

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.formats.discover import Source
from sparsesplat.formats.listing import sort_out
from sparsesplat.formats.posed.checks import checked, rigid_inverse
from sparsesplat.geometry.survey import Shot
from sparsesplat.progress import listed, log


def read_colmap(source: Source, colmap: Colmap) -> list[Shot]:
    models = {folder: colmap.read_model(folder) for folder in source.poses}
    folder = max(models, key=lambda folder: len(models[folder]))
    if len(models) > 1:
        log.warning(
            "Of %d COLMAP models, using %s: it places the most photos. Move it away to use another.",
            len(models),
            folder,
        )
    shots = []
    for name, lens, cam_from_world in sorted(models[folder], key=lambda image: image[0]):
        where = f"{folder}, image {name}"
        picture = source.resolve(source.photo_folder / "-", name) or source.photo_folder / name
        rotation = cam_from_world[:3, :3]
        world_from_cam = np.c_[rotation.T, -rotation.T @ cam_from_world[:3, 3]]
        shots.append(Shot("", picture, checked(lens, where), rigid_inverse(world_from_cam, where)))
    placed = {shot.path for shot in shots}
    photos, _ = sort_out(source.photo_folder)
    if unplaced := [photo.name for photo in photos if photo not in placed]:
        log.warning("Left out %s, for which the COLMAP model in %s has no pose.", listed(unplaced), folder)
    return shots
