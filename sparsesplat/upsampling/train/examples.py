"""Sparse clouds with the dense truth behind them: even, random and noisy samples, virtual scans and contours."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import point_cloud_utils as pcu
from numpy.random import Generator
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from trimesh import Trimesh

from sparsesplat.upsampling.patches import Patches, find_patches
from sparsesplat.upsampling.thinning import farthest_points
from sparsesplat.upsampling.train.shapes import log_uniform, outline, shape, street

_DENSITY = 32  # true points for each sparse one
_POOL = 120  # examples in hand
_BATCH = 4


@dataclass(frozen=True, eq=False)
class Example:
    patches: Patches
    truth: KDTree  # kept, since it is asked at every step
    normals: np.ndarray  # of the true points
    disc: float  # each true point stands for a disc this many patch scales in radius

    def feet(self, points: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest place on the true surface to each point, and the normal there."""
        nearest = self.truth.query(points, eps=0.2)[1]
        samples, normals = self.truth.data[nearest], self.normals[nearest]
        along = points - samples
        along -= normals * np.einsum("nc,nc->n", along, normals)[:, None]
        kept = np.minimum(1, self.disc * scales / (np.linalg.norm(along, axis=1) + 1e-12))
        return samples + along * kept[:, None], normals


def batches(rng: Generator, meshes: list[Trimesh], size: int) -> Iterator[list[Example]]:
    """From a pool in which a new example replaces the oldest every few steps. `size` is that of a patch."""
    pool = [example(rng, meshes, size) for _ in range(_BATCH)]
    while True:
        if len(pool) < _POOL or rng.random() < 0.12:
            pool = [*pool[1 - _POOL :], example(rng, meshes, size)]
        yield [pool[number] for number in rng.choice(len(pool), _BATCH, replace=False)]


def example(rng: Generator, meshes: list[Trimesh], size: int) -> Example:
    kind = rng.choice(["even", "random", "scan", "rings", "contour"], p=[0.5, 0.26, 0.06, 0.13, 0.05])
    count = round(log_uniform(rng, 1000, 3000))
    if kind == "contour":
        count //= 20
        truth = outline(rng, _DENSITY * count)
        normals = np.tile([0.0, 0, 1], (len(truth), 1))
        sparse = truth[::_DENSITY] if rng.random() < 0.6 else rng.choice(truth, count, replace=False)
    elif kind == "scan":
        mesh = shape(rng, meshes)
        mesh.vertices = Rotation.random(rng=rng).apply(np.array(mesh.vertices)) + np.array([2, 0, 0])
        sparse, truth, normals = scan(rng, mesh, np.zeros(3), 0, 1 / rng.uniform(56, 79), 64, 64)
    elif kind == "rings":
        step, aspect = log_uniform(rng, 0.003, 0.006), log_uniform(rng, 1, 5)
        origin = np.array([0, 0, rng.uniform(1.2, 2.5)])
        sparse, truth, normals = scan(rng, street(rng, meshes), origin, rng.uniform(-0.2, 0), step, 120, 22, aspect)
    else:
        truth, normals = sample(rng, shape(rng, meshes), _DENSITY * count)
        choice = truth[: count * rng.choice([3, 12, 12]) if kind == "even" else count]
        sparse = choice[farthest_points(choice, count, np.ones(len(choice)), np.zeros(len(choice)))]
    if len(sparse) < 2 * size:
        return example(rng, meshes, size)
    if kind in ("rings", "scan") and rng.random() < 0.5:  # strays, which must not grow into surfaces
        strays = rng.choice(sparse, 12) + rng.normal(0, 0.1 * sparse.std(axis=0).mean(), (12, 3))
        sparse, truth = np.vstack([sparse, strays]), np.vstack([truth, strays])
        normals = np.vstack([normals, rng.choice(normals, 12)])
    tree = KDTree(truth, balanced_tree=False, compact_nodes=False)
    if kind == "rings":
        rays = sparse - origin
        sparse = sparse + rays / np.linalg.norm(rays, axis=1)[:, None] * rng.normal(
            0, rng.uniform(0, 0.015), (len(rays), 1)
        )
    elif rng.random() < 0.3:
        scale = np.median(tree.query(sparse[:50], [_DENSITY])[0]) * np.sqrt(np.pi)  # the side of a point's square
        sparse = sparse + rng.normal(0, rng.uniform(0.02, 0.4) * scale, sparse.shape) * [1, 1, kind != "contour"]
    return Example(find_patches(sparse, size), tree, normals, 0.0 if kind == "contour" else 0.09)


def sample(rng: Generator, mesh: Trimesh, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Random points of the surface, and their normals."""
    points, faces = mesh.sample(count, return_index=True, seed=int(rng.integers(2**31)))
    return np.asarray(points), mesh.face_normals[faces]


def scan(
    rng: Generator,
    mesh: Trimesh,
    origin: np.ndarray,
    pitch: float,
    step: float,
    columns: int,
    rows: int,
    aspect: float = 1,
) -> tuple[np.ndarray, ...]:
    """MPU's virtual scanner, looking along x: the first hits of a grid of rays, then of many rays with their normals.

    Columns are `step` radians apart and rows `aspect` times that, which makes a LiDAR's rings.
    """
    grid = np.indices((columns, rows)).reshape(2, -1).T
    cells = np.vstack([grid, rng.uniform(0, [columns - 1, rows - 1], (_DENSITY * len(grid), 2))])
    azimuths, elevations = ((cells - [columns / 2, rows / 2]) * [step, step * aspect] + [0, pitch]).T
    rays = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)])
    faces, _, ranges = pcu.ray_mesh_intersection(
        np.array(mesh.vertices), np.array(mesh.faces), np.tile(origin, (len(rays), 1)).astype(float), rays
    )
    hit = np.flatnonzero(np.isfinite(ranges) & (faces >= 0))
    points = origin + rays[hit] * ranges[hit, None]
    return points[hit < len(grid)], points, mesh.face_normals[faces[hit]]
