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
from sparsesplat.geometry.survey import Shot
from sparsesplat.progress import listed, log


def read_dataset(source: Source, colmap: Colmap) -> list[Shot]:
    """The dataset's shots whose pictures exist, sorted by name."""
    if source.kind == "llff":
        shots = read_llff(source)
    elif source.kind == "colmap":
        shots = read_colmap(source, colmap)
    elif source.kind == "polycam":
        shots = read_polycam(source)
    else:
        shots = [shot for path in source.poses for shot in read_transforms(source, path)]
    present = [shot for shot in shots if shot.path.is_file()]
    missing = [shot.path.name for shot in shots if not shot.path.is_file()]
    if missing and not present:
        raise SparsesplatError(
            f"None of the pictures that {source.poses[0]} names ({listed(missing, 3)}) is in {source.photo_folder}. "
            "Give the folder that holds both the poses and the pictures, and name the pictures' folder with --images."
        )
    if missing:
        log.warning(
            "Left out %d of %d cameras, whose pictures are missing: %s.", len(missing), len(shots), listed(missing)
        )
    return sorted(named(present), key=lambda shot: shot.name)


def named(shots: list[Shot]) -> list[Shot]:
    names = unique_names([shot.path for shot in shots])
    return [replace(shot, name=name) for shot, name in zip(shots, names, strict=True)]
