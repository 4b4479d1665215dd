"""Other programs' splat files, to and from a table of Gaussians. Each codec works in its file's own axes."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import zstandard

from sparsesplat.errors import SparsesplatError
from sparsesplat.files import replacing
from sparsesplat.formats.splats import antimatter, gltf, ply, sog, spz
from sparsesplat.geometry.gaussians import LOGIT, WXYZS, drawable, row_count, sh_degree
from sparsesplat.progress import log

READERS = {".ply": ply.read, ".splat": antimatter.read, ".spz": spz.read, ".sog": sog.read, ".glb": gltf.read}
WRITERS: dict[str, Callable[[Path, np.ndarray], None]] = {
    ".compressed.ply": ply.write_compressed,
    ".ply": ply.write,
    ".splat": antimatter.write,
    ".spz": spz.write,
    ".sog": sog.write,
    ".glb": gltf.write,
}
_DAMAGE = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, EOFError, OSError, RuntimeError
_DAMAGE += zlib.error, zipfile.BadZipFile, zstandard.ZstdError  # type: ignore[assignment]


def read_splat(path: Path) -> np.ndarray:
    if not path.is_file() or path.suffix.lower() not in READERS:
        raise SparsesplatError(f"{path} is missing, or not a splat file. Give one of {', '.join(READERS)}.")
    try:
        with np.errstate(all="ignore"):
            table = READERS[path.suffix.lower()](path).astype(np.float32) * 1  # quietens signalling NaNs
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0].rstrip(".")
        raise SparsesplatError(f"{path} is not a readable splat: {cause}. Export it again.") from None
    if sh_degree(table) > 3:
        log.warning("%s has harmonics of degree %d. Those past 3 are dropped.", path.name, sh_degree(table))
    table = table[: row_count(3)]
    table[LOGIT] = table[LOGIT].clip(-20, 20)  # some programs write a whole opacity as infinity
    if broken := np.sum(~(np.isfinite(table).all(0) & table[WXYZS].any(0))):
        log.warning("Dropped %d Gaussians of %s with NaN or infinite values, or no rotation.", broken, path.name)
    if not (kept := drawable(table)).any():
        raise SparsesplatError(f"{path} holds no Gaussians that can be drawn. Export it again.")
    return table[:, kept]


def write_splat(path: Path, table: np.ndarray) -> None:
    table = table.copy()
    table[WXYZS] /= np.linalg.norm(table[WXYZS].astype(float), axis=0)
    with replacing(path) as draft:
        next(write for suffix, write in WRITERS.items() if path.name.lower().endswith(suffix))(draft, table)
