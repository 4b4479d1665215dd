"""A sparse voxel grid round a surface, and marching cubes (Lorensen and Cline 1987) on it.

The grid consists of cubic blocks of cells, which exist only near the surface. Space is contracted: near the local
frame's origin all cells are alike, and further out they grow in proportion to their distance, as a pixel's footprint
does. "Grid coordinates" count cells in that contracted space, so the cells' corners are the whole numbers.
"""

import itertools

import numpy as np
from skimage.measure import marching_cubes

from sparsesplat.errors import SparsesplatError
from sparsesplat.settings import MAX_GRID_SAMPLES

BLOCK_CELLS = 6  # along a side
BLOCK_SAMPLES = BLOCK_CELLS + 1  # along a side: the cells' corners. Neighbouring blocks both hold those between them
MARGIN_CELLS = 1.5  # kept on every side of each point of the surface
UNIFORM_RADIUS = 0.6  # in local units: space is not contracted within this distance of the origin
BLOCKS_PER_BATCH = 64  # few, since scikit-image's vertices are float32 and lose precision in a tall stack
# Signed distances are kept this far from 0, so that no vertex falls on a cell's corner, where its edge is ambiguous.
MIN_DISTANCE = 1e-3

# Three whole coordinates are packed into one int64 key, since finding unique numbers is far faster than unique rows.
KEY_BITS = 21  # for each coordinate
KEY_OFFSET = 2 ** (KEY_BITS - 1)  # makes the coordinates positive
KEY_SHIFTS = KEY_BITS * np.arange(3)


class Grid:
    """The places at which to sample a signed distance, and the mesh that those samples give."""

    def __init__(self, surfaces: list[np.ndarray], cell_size: float) -> None:
        """Cover each array of local points (N, 3) in `surfaces`. Near the origin, cells are `cell_size` wide."""
        self._cell_size = cell_size
        keys = [np.empty(0, np.int64)]
        for points in surfaces:
            in_grid = self._contracted(points)
            offsets = itertools.product((-MARGIN_CELLS, MARGIN_CELLS), repeat=3)
            # The blocks that hold the corners of a small cube round each point.
            corner_keys = [_pack((in_grid + offset) // BLOCK_CELLS) for offset in offsets]
            keys.append(np.unique(corner_keys))
        block_keys = np.unique(np.concatenate(keys))
        self._block_origins = _unpack(block_keys) * BLOCK_CELLS  # (blocks, 3) grid coordinates
        if len(self._block_origins) * BLOCK_SAMPLES**3 > MAX_GRID_SAMPLES:
            raise SparsesplatError("A grid this fine would not fit in memory. Lower --resolution.")

    def _contracted(self, points: np.ndarray) -> np.ndarray:
        """Local points (N, 3) in grid coordinates. In units of UNIFORM_RADIUS, a radius r > 1 becomes 1 + log r."""
        radii = np.maximum(np.linalg.norm(points, axis=1, keepdims=True) / UNIFORM_RADIUS, 1)
        return points * ((1 + np.log(radii)) / radii / self._cell_size)

    def _expanded(self, in_grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `_contracted`: local points (N, 3), and the cells' radial size (N,) at each."""
        lengths = np.sqrt(np.einsum("nc,nc->n", in_grid, in_grid))
        contracted_radii = np.maximum(lengths * (self._cell_size / UNIFORM_RADIUS), 1)
        cell_sizes = self._cell_size * np.exp(contracted_radii - 1)
        return in_grid * (cell_sizes / contracted_radii)[:, None], cell_sizes

    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """The cells' corners (N, 3) in the local frame, block by block, and the cells' size (N,) at each."""
        in_block = np.indices((BLOCK_SAMPLES,) * 3, np.float32).reshape(3, -1).T
        in_grid = self._block_origins.astype(np.float32)[:, None] + in_block
        return self._expanded(in_grid.reshape(-1, 3))

    def zero_level(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The surface on which the signed `distances` (N,), given at `samples`, are zero. NaN marks the unknown.

        Returns the vertices (V, 3) in the local frame, the cells' size (V,) at each, and the faces (F, 3), whose
        fronts are on the positive side.
        """
        volumes = distances.reshape(-1, BLOCK_SAMPLES, BLOCK_SAMPLES, BLOCK_SAMPLES)
        has_positive = (volumes > 0).any((1, 2, 3))
        has_negative = (volumes < 0).any((1, 2, 3))
        crossed = np.flatnonzero(has_positive & has_negative)  # the blocks that the surface passes through
        all_vertices = [np.empty((0, 3))]
        all_faces = [np.empty((0, 3), np.int64)]
        vertex_count = 0
        for start in range(0, len(crossed), BLOCKS_PER_BATCH):
            batch = crossed[start : start + BLOCKS_PER_BATCH]
            vertices, faces = _march(volumes[batch], self._block_origins[batch])
            all_vertices.append(vertices)
            all_faces.append(faces + vertex_count)
            vertex_count += len(vertices)
        in_grid, faces = _welded(np.concatenate(all_vertices), np.concatenate(all_faces))
        vertices, cell_sizes = self._expanded(in_grid)
        return vertices, cell_sizes, faces


def _march(volumes: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vertices (V, 3) in grid coordinates, and faces (F, 3), for blocks of distances (B, 7, 7, 7) at origins (B, 3).

    The blocks are stacked along their first axis, so that one call of marching cubes does them all.
    """
    stack_shape = -1, BLOCK_SAMPLES, BLOCK_SAMPLES
    # `fmin` also replaces NaN; the mask leaves those cells out.
    nonzero = np.where(volumes > 0, np.maximum(volumes, MIN_DISTANCE), np.fmin(volumes, -MIN_DISTANCE))
    mask = _known_cells(volumes).reshape(stack_shape)
    try:
        in_stack, faces, _, _ = marching_cubes(nonzero.reshape(stack_shape), 0, mask=mask, method="lorensen")
    except RuntimeError:  # the surface crosses no known cell
        return np.empty((0, 3)), np.empty((0, 3), np.int64)
    block_idx, x_in_block = np.divmod(in_stack[:, 0].astype(float), BLOCK_SAMPLES)
    return origins[block_idx.astype(int)] + np.c_[x_in_block, in_stack[:, 1:]], faces


def _known_cells(volumes: np.ndarray) -> np.ndarray:
    """Bool, shaped like `volumes`: the cells whose eight corners all have a distance.

    As scikit-image expects, each cell is marked at its highest corner. So index 0 is false along every axis, which
    also switches off the cells that would join two blocks of a stack.
    """
    known = ~np.isnan(volumes)
    known = known[:, 1:] & known[:, :-1]
    known = known[:, :, 1:] & known[:, :, :-1]
    known = known[:, :, :, 1:] & known[:, :, :, :-1]
    return np.pad(known, [(0, 0), (1, 0), (1, 0), (1, 0)])


def _welded(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge the vertices, in grid coordinates, that two blocks both made, and drop the faces that this collapses."""
    # An edge of the grid has at most one vertex, and the sum of its two ends identifies it.
    edge_keys = _pack(np.floor(vertices) + np.ceil(vertices))
    _, kept, new_idx = np.unique(edge_keys, return_index=True, return_inverse=True)
    faces = new_idx[faces]
    has_three_vertices = (faces != np.roll(faces, 1, axis=1)).all(1)
    return vertices[kept], faces[has_three_vertices]


def _pack(coordinates: np.ndarray) -> np.ndarray:
    """(N,) int64: a key for each row of whole numbers (N, 3)."""
    return (coordinates.astype(np.int64) + KEY_OFFSET) @ 2**KEY_SHIFTS


def _unpack(keys: np.ndarray) -> np.ndarray:
    """(N, 3) int64: the inverse of `_pack`."""
    return (keys[:, None] >> KEY_SHIFTS) % 2**KEY_BITS - KEY_OFFSET
