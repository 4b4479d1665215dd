"""Other programs' splat files, to and from a table of Gaussians. Each codec works in its file's own axes."""

import struct
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import zstandard
from PIL import Image

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import replacing
from sparsesplat.formats.splats import antimatter, gltf, packing, ply, sog, spz
from sparsesplat.formats.splats.splat import Splat
from sparsesplat.geometry.gaussians import LOGIT, WXYZS, drawable
from sparsesplat.progress import log

READERS = {".ply": ply.read, ".splat": antimatter.read, ".spz": spz.read, ".sog": sog.read, ".glb": gltf.read}
WRITERS: dict[str, Callable[[Path, Splat], None]] = {
    ".compressed.ply": ply.write_compressed,
    ".ply": ply.write,
    ".splat": antimatter.write,
    ".spz": spz.write,
    ".sog": sog.write,
    ".glb": gltf.write,
}
NO_ANTIALIASING_MARK = (".splat", ".glb")
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, EOFError, OSError, RuntimeError),
    *(struct.error, zlib.error, zipfile.BadZipFile, zstandard.ZstdError, Image.DecompressionBombError),
)


def read_splat(path: Path) -> np.ndarray:
    """Only the table of `load_splat`."""
    return load_splat(path).table


def load_splat(path: Path) -> Splat:
    """A file's drawable Gaussians, as float32 with harmonics up to degree 3, and what the file says of them."""
    if not path.is_file() or path.suffix.lower() not in READERS:
        raise SparsesplatError(f"{path} is missing, or not a splat file. Give one of {', '.join(READERS)}.")
    try:
        with np.errstate(all="ignore"):
            splat = READERS[path.suffix.lower()](path)
            table = splat.table.astype(np.float32) * 1  # quietens signalling NaNs
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0].rstrip(".")
        raise SparsesplatError(f"{path} is not a readable splat: {cause}. Export it again.") from None
    table = packing.up_to_degree_3(path, table)
    table[LOGIT] = table[LOGIT].clip(-20, 20)  # some programs write a whole opacity as infinity
    if broken := np.sum(~(np.isfinite(table).all(0) & table[WXYZS].any(0))):
        log.warning("Dropped %d Gaussians of %s with NaN or infinite values, or no rotation.", broken, path.name)
    if not (kept := drawable(table)).any():
        raise SparsesplatError(f"{path} holds no Gaussians that can be drawn. Export it again.")
    return replace(splat, table=table[:, kept])


def write_splat(path: Path, table: np.ndarray, antialiased: bool = False) -> None:
    suffix = next(suffix for suffix in WRITERS if path.name.lower().endswith(suffix))
    if antialiased and suffix in NO_ANTIALIASING_MARK:
        log.warning(
            "%s files cannot say that a scene is antialiased, so its fine details will look too thick. "
            "PLY, SPZ and SOG can.",
            suffix,
        )
    table = table.copy()
    table[WXYZS] /= np.linalg.norm(table[WXYZS].astype(float), axis=0)
    with replacing(path) as draft:
        WRITERS[suffix](draft, Splat(table, antialiased))
