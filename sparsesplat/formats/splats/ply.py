"""Splats in PLY files of either layout, standard or compressed, and the header comments that mark antialiasing."""

from pathlib import Path

from sparsesplat.formats.ply import read_comments, read_ply, write_ply
from sparsesplat.formats.splats import compressed_ply, standard_ply
from sparsesplat.formats.splats.splat import Splat
from sparsesplat.settings import MAX_GAUSSIANS

ANTIALIASED_COMMENT = "SplatRenderMode: mip"  # as the programs Brush and splat-transform write it
# Whether each comment, in lower case, says that the scene is antialiased. The last in a header counts.
RENDER_MODES = {
    ANTIALIASED_COMMENT.lower(): True,
    "splatrendermode: default": False,
    "splatrendermode: 2dgs": False,
    "postshot.anti_aliasing=1": True,
    "postshot.anti_aliasing=0": False,
}


def read(path: Path) -> Splat:
    """The file's Gaussians. It is compressed if it has a PLY element "chunk", whatever the file's name."""
    elements = read_ply(path, MAX_GAUSSIANS)
    is_compressed = "chunk" in elements
    table = compressed_ply.decode(elements) if is_compressed else standard_ply.decode(path, elements["vertex"])
    antialiased = False
    for comment in read_comments(path):
        antialiased = RENDER_MODES.get(comment.lower(), antialiased)
    return Splat(table, antialiased)


def write(path: Path, splat: Splat) -> None:
    write_ply(path, {"vertex": standard_ply.encode(splat.table)}, _comments(splat))


def write_compressed(path: Path, splat: Splat) -> None:
    write_ply(path, compressed_ply.encode(splat.table), _comments(splat))


def _comments(splat: Splat) -> list[str]:
    return [ANTIALIASED_COMMENT] if splat.antialiased else []
