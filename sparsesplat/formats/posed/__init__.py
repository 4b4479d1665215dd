"""Posed datasets: transforms.json (nerfstudio, instant-ngp, Blender), COLMAP, LLFF and Polycam."""

from dataclasses import replace

from sparsesplat.colmap import Colmap
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import Source
from sparsesplat.formats.names import unique_names
from sparsesplat.formats.posed.colmap import read_colmap
from sparsesplat.formats.posed.llff import read_llff
from sparsesplat.formats.posed.polycam import read_polycam
from sparsesplat.formats.posed.transforms import read_transforms
from sparsesplat.geometry.shots import Shot
from sparsesplat.progress import list_names, log


def read_dataset(source: Source, colmap: Colmap) -> list[Shot]:
    """The dataset's shots (a photo's path, lens and pose) whose pictures exist, sorted by name.

    The poses keep the dataset's world and units.
    """
    shots = _read_shots(source, colmap)
    present = [shot for shot in shots if shot.path.is_file()]
    missing = [shot.path.name for shot in shots if not shot.path.is_file()]
    if missing and not present:
        raise SparsesplatError(
            f"None of the pictures that {source.poses[0]} names ({list_names(missing, most=3)}) is in "
            f"{source.photo_folder}. Give the folder that holds both the poses and the pictures, and name the "
            "pictures' folder with --images."
        )
    if missing:
        log.warning(
            "Left out %d of %d cameras, whose pictures are missing: %s.", len(missing), len(shots), list_names(missing)
        )
    return sorted(with_unique_names(present), key=lambda shot: shot.name)


def _read_shots(source: Source, colmap: Colmap) -> list[Shot]:
    """Every camera that the dataset lists. Their names are empty, since a name depends on all the others."""
    if source.kind == "llff":
        return read_llff(source)
    if source.kind == "colmap":
        return read_colmap(source, colmap)
    if source.kind == "polycam":
        return read_polycam(source)
    shots = []
    for path in source.poses:
        shots += read_transforms(source, path)
    return shots


def with_unique_names(shots: list[Shot]) -> list[Shot]:
    """The shots, each named by its picture's stem, with a number added where two would have the same name."""
    names = unique_names([shot.path for shot in shots])
    return [replace(shot, name=name) for shot, name in zip(shots, names, strict=True)]
