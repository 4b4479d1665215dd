"""Other programs' splat files, to and from a table of Gaussians. The file's suffix chooses the format.

A table is (rows, N), with a column for each Gaussian and the rows that `sparsesplat.geometry.gaussians` names. It is in
the file's own axes and units, unless `Splat.states_axes` says otherwise.

Each format's reader reports damage by raising an ordinary exception. The text of a ValueError is a clause that follows
"is not a readable splat:".
"""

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
from sparsesplat.formats.columns import short_cause
from sparsesplat.formats.splats import antimatter, gltf, ply, sog, spz
from sparsesplat.formats.splats.splat import Splat, without_extra_harmonics
from sparsesplat.geometry.gaussians import LOGIT, WXYZS, is_drawable
from sparsesplat.progress import log

READERS: dict[str, Callable[[Path], Splat]] = {
    ".ply": ply.read,  # compressed or not
    ".splat": antimatter.read,
    ".spz": spz.read,
    ".sog": sog.read,
    ".glb": gltf.read,
}
WRITERS: dict[str, Callable[[Path, Splat], None]] = {
    ".compressed.ply": ply.write_compressed,  # before .ply, since the first match counts
    ".ply": ply.write,
    ".splat": antimatter.write,
    ".spz": spz.write,
    ".sog": sog.write,
    ".glb": gltf.write,
}
NO_ANTIALIASING_MARK = (".splat", ".glb")  # the formats that cannot record `Splat.antialiased`
MAX_LOGIT = 20  # stands in for the infinity that some programs write for an opacity of 1

# What a reader, or a library below it, may raise on a damaged file.
_DAMAGE_ERRORS = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, EOFError, OSError, RuntimeError),
    *(struct.error, zlib.error, zipfile.BadZipFile, zstandard.ZstdError, Image.DecompressionBombError),
)


def load_splat(path: Path) -> Splat:
    """A file's drawable Gaussians, as float32 with harmonics up to degree 3, and what the file says of them."""
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in READERS:
        raise SparsesplatError(f"{path} is missing, or not a splat file. Give one of {', '.join(READERS)}.")
    try:
        with np.errstate(all="ignore"):
            splat = READERS[suffix](path)
            # Multiplying makes signalling NaNs quiet, so that later arithmetic on them raises no warning.
            table = splat.table.astype(np.float32) * 1
    except _DAMAGE_ERRORS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else short_cause(error)
        raise SparsesplatError(f"{path} is not a readable splat: {cause}. Export it again.") from None
    table = without_extra_harmonics(path, table)
    table[LOGIT] = table[LOGIT].clip(-MAX_LOGIT, MAX_LOGIT)
    return replace(splat, table=_only_drawable(path, table))


def _only_drawable(path: Path, table: np.ndarray) -> np.ndarray:
    """Drop the broken Gaussians, with a warning. Silently drop those that are too faint to change a pixel."""
    is_sound = np.isfinite(table).all(axis=0) & table[WXYZS].any(axis=0)
    broken = np.count_nonzero(~is_sound)
    if broken:
        log.warning("Dropped %d Gaussians of %s with NaN or infinite values, or no rotation.", broken, path.name)
    kept = is_drawable(table)
    if not kept.any():
        raise SparsesplatError(f"{path} holds no Gaussians that can be drawn. Export it again.")
    return table[:, kept]


def write_splat(path: Path, table: np.ndarray, antialiased: bool = False) -> None:
    """Write a table, in the axes that it has, to a path that ends in one of `WRITERS`. A failure leaves no file."""
    suffix = next(suffix for suffix in WRITERS if path.name.lower().endswith(suffix))
    if antialiased and suffix in NO_ANTIALIASING_MARK:
        log.warning(
            "%s files cannot say that a scene is antialiased, so its fine details will look too thick. "
            "PLY, SPZ and SOG can.",
            suffix,
        )
    table = table.copy()
    table[WXYZS] /= np.linalg.norm(table[WXYZS].astype(float), axis=0)  # every writer counts on unit quaternions
    with replacing(path) as draft:
        WRITERS[suffix](draft, Splat(table, antialiased))
