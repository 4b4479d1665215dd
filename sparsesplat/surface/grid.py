"""A sparse grid round the surface, and marching cubes on it.

Space is contracted beyond the cameras, so that far surfaces get coarse cells, as their pixels are.
"""

import itertools

import numpy as np
from skimage.measure import marching_cubes

from sparsesplat.errors import SparsesplatError
from sparsesplat.settings import MAX_GRID_SAMPLES

BLOCK = 6  # cells along a side
MARGIN = 1.5  # cells kept round each point of the surface
EVEN = 0.6  # the radius, in the local frame, within which all cells are alike
_BITS = 21  # of a packed coordinate


def _pack(cells: np.ndarray) -> np.ndarray:
    return (cells.astype(np.int64) + (1 << _BITS - 1)) @ (1 << _BITS * np.arange(3))


def _unpack(keys: np.ndarray) -> np.ndarray:
    return (keys[:, None] >> _BITS * np.arange(3) & (1 << _BITS) - 1) - (1 << _BITS - 1)


class Grid:
    def __init__(self, surfaces: list[np.ndarray], cell: float) -> None:
        """Blocks of cells, `cell` wide near the origin, round each of the points (N, 3) in `surfaces`."""
        self._cell, keys = cell, [np.empty(0, np.int64)]
        for points in surfaces:
            radii = np.maximum(np.linalg.norm(points, axis=1, keepdims=True) / EVEN, 1)
            places = points * ((1 + np.log(radii)) / radii / cell)
            corners = itertools.product((-MARGIN, MARGIN), repeat=3)
            keys.append(np.unique([_pack((places + corner) // BLOCK) for corner in corners]))
        self._corners = _unpack(np.unique(np.concatenate(keys))) * BLOCK
        if len(self._corners) * (BLOCK + 1) ** 3 > MAX_GRID_SAMPLES:
            raise SparsesplatError("A grid this fine would not fit in memory. Lower --resolution.")

    def _expanded(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        radii = np.maximum(np.sqrt(np.einsum("nc,nc->n", places, places)) * (self._cell / EVEN), 1)
        sizes = self._cell * np.exp(radii - 1)
        return places * (sizes / radii)[:, None], sizes

    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """Every block's corners of cells (N, 3), and the size of the cells there (N,)."""
        inside = np.indices((BLOCK + 1,) * 3, np.float32).reshape(3, -1).T
        return self._expanded((self._corners.astype(np.float32)[:, None] + inside).reshape(-1, 3))

    def zero_level(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Vertices, the cells' size at each, and faces that look to the positive side. NaN marks the unknown."""
        volume = distances.reshape(-1, BLOCK + 1, BLOCK + 1, BLOCK + 1)
        crossed = np.flatnonzero((volume > 0).any((1, 2, 3)) & (volume < 0).any((1, 2, 3)))
        vertices, faces, count = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], 0
        for start in range(0, len(crossed), 64):  # few at a time, since the library's vertices are float32
            blocks = crossed[start : start + 64]
            stack, known = volume[blocks], ~np.isnan(volume[blocks])
            for _ in range(3):
                known = np.moveaxis(known[:, 1:] & known[:, :-1], 1, 3)
            # The library names cells by their far corners.
            cells = np.pad(known, [(0, 0), *[(1, 0)] * 3]).reshape(-1, BLOCK + 1, BLOCK + 1)
            stack = np.where(stack > 0, np.maximum(stack, 1e-3), np.minimum(np.nan_to_num(stack), -1e-3))
            try:
                places, triangles, _, _ = marching_cubes(stack.reshape(cells.shape), 0, mask=cells, method="lorensen")
            except RuntimeError:  # no known cell is crossed
                continue
            block, rest = np.divmod(places[:, 0].astype(float), BLOCK + 1)
            vertices.append(self._corners[blocks[block.astype(int)]] + np.c_[rest, places[:, 1:]])
            faces.append(triangles + count)
            count += len(places)
        places = np.concatenate(vertices)
        # Blocks share the vertices on their sides. A vertex is known by the middle of its edge.
        _, first, merged = np.unique(_pack(np.floor(places) + np.ceil(places)), return_index=True, return_inverse=True)
        triangles = merged[np.concatenate(faces)]
        return *self._expanded(places[first]), triangles[(triangles != np.roll(triangles, 1, 1)).all(1)]
