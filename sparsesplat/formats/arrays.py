"""Named arrays in one .npz file. Nothing is ever unpickled."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from sparsesplat.errors import SparsesplatError


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array in a file that one of our stages wrote, by name."""
    try:
        with np.load(path, allow_pickle=False) as file:
            return dict(file)
    except (ValueError, EOFError, TypeError, zipfile.BadZipFile, zlib.error):
        raise SparsesplatError(f"{path} is damaged. Redo the stage that wrote it, with --force.") from None
