"""LLFF's poses_bounds.npy, whose rows carry no names and follow the pictures sorted as text."""

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import Source
from sparsesplat.formats.listing import sort_out
from sparsesplat.formats.posed.checks import checked, rigid_inverse
from sparsesplat.geometry.survey import Lens, Shot


def read_llff(source: Source) -> list[Shot]:
    (path,) = source.poses
    photos, _ = sort_out(source.photo_folder)
    try:
        rows = np.load(path, allow_pickle=False).astype(float)
        matrices = rows[:, :15].reshape(len(rows), 3, 5)
    except (ValueError, IndexError, EOFError, AttributeError, MemoryError):
        raise SparsesplatError(f"{path} is not an LLFF array of 17 numbers for each picture.") from None
    if len(rows) != len(photos):
        raise SparsesplatError(
            f"{path} has {len(rows)} poses but {source.photo_folder} has {len(photos)} pictures. LLFF pairs them by "
            "order, so restore the missing pictures, or give the picture folder itself to find the poses afresh."
        )
    shots = []
    for photo, matrix in zip(photos, matrices, strict=True):
        where = f"{path}, picture {photo.name}"
        down, right, back, centre, intrinsics = matrix.T
        height, width, focal = np.nan_to_num(intrinsics).tolist()
        lens = checked(Lens("PINHOLE", round(width), round(height), (focal, focal, width / 2, height / 2)), where)
        shots.append(Shot("", photo, lens, rigid_inverse(np.c_[right, down, -back, centre], where)))
    return shots
