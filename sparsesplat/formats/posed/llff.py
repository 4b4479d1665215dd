"""The poses_bounds.npy of LLFF (Local Light Field Fusion, Mildenhall et al. 2019).

It has a row of 17 numbers for each picture: a 3x5 matrix, row by row, and then the near and far depths, which are not
used. The matrix's columns are the camera's down, right and back axes in the world, its centre, and its height, width
and focal length in pixels. The rows carry no names, and follow the pictures sorted as text.
"""

import numpy as np

from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import Source
from sparsesplat.formats.listing import classify_pictures
from sparsesplat.formats.posed.checks import checked_lens, rigid_inverse
from sparsesplat.geometry.shots import Lens, Shot


def read_llff(source: Source) -> list[Shot]:
    """A shot, not yet named, for each picture. Its lens has no distortion, and a centred principal point."""
    (path,) = source.poses
    photos = classify_pictures(source.photo_folder).photos
    try:
        rows = np.load(path, allow_pickle=False).astype(float)
        matrices = rows[:, : 3 * 5].reshape(len(rows), 3, 5)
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
        lens = Lens("PINHOLE", round(width), round(height), (focal, focal, width / 2, height / 2))
        world_from_cam = np.column_stack([right, down, -back, centre])
        shots.append(Shot("", photo, checked_lens(lens, where), rigid_inverse(world_from_cam, where)))
    return shots
