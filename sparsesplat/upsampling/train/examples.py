"""Training examples: sparse clouds, each with a dense sample of its true surface.

A cloud is an even or random sample of a shape, a range scan of one, a LiDAR scan of a street, or a 2-D contour, and may
have noise and outliers. Shapes have a radius of 1, and streets are in metres. A pair of numbers below is a range from
which each example draws. A patch is a point with its nearest neighbours, and its scale is their mean distance.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from trimesh import Trimesh

from sparsesplat.upsampling.patches import Patches, find_patches
from sparsesplat.upsampling.thinning import even_subset
from sparsesplat.upsampling.train.contours import random_contour
from sparsesplat.upsampling.train.distributions import log_uniform
from sparsesplat.upsampling.train.scanner import Sampling, Scanner, scan
from sparsesplat.upsampling.train.shapes import random_shape, random_street

_BATCH_SIZE = 4
_POOL_SIZE = 120  # examples are slow to make, so batches are drawn from a pool of recent ones
_REFRESH_PROBABILITY = 0.12  # that a step replaces the oldest example of a full pool

_KIND_PROBABILITIES = {"even": 0.5, "random": 0.26, "range scan": 0.06, "lidar": 0.13, "contour": 0.05}
_SPARSE_POINTS = (1000, 3000)  # of an even or random sample
_DENSE_PER_SPARSE = 32  # true points for each sparse one
_MIN_POINTS_IN_PATCH_SIZES = 2  # a cloud with fewer points than this many times the patch size is drawn again
# Choices, not a range: an even sample is thinned from this many times its points. 3 leaves it rougher, and 12 is
# listed twice to be twice as likely.
_EVEN_OVERSAMPLING = (3, 12, 12)

_CONTOUR_POINTS_DIVISOR = 20  # a contour has this many times fewer points than a surface
_EVEN_CONTOUR_PROBABILITY = 0.6

_RANGE_SCAN_DISTANCE = 2  # from the scanner to the shape's centre
_RANGE_SCAN_SIDE = 64  # rays
_RANGE_SCAN_RAYS_PER_RADIAN = (56, 79)

_LIDAR_COLUMNS = 120
_LIDAR_RINGS = 22
_LIDAR_COLUMN_STEP = (0.003, 0.006)  # radians
_LIDAR_RING_ASPECT = (1, 5)  # the step between rings over that between columns
_LIDAR_HEIGHT = (1.2, 2.5)  # metres
_LIDAR_PITCH = (-0.2, 0)  # radians
_LIDAR_RANGE_NOISE = (0, 0.015)  # standard deviation in metres

_OUTLIER_PROBABILITY = 0.5  # that a scan has outliers
_OUTLIERS = 12
_OUTLIER_DEVIATION = 0.1  # of an outlier's offset, as a fraction of the whole cloud's standard deviation

_NOISE_PROBABILITY = 0.3  # for every kind but LiDAR, which always has noise
_NOISE_DEVIATION = (0.02, 0.4)  # as a fraction of the sparse points' spacing
_SPACING_PROBES = 50  # sparse points from which that spacing is estimated

_DISC_RADIUS = 0.09  # in patch scales: the piece of tangent plane that a true point stands for
_SEARCH_TOLERANCE = 0.2  # for speed, the true point that is found may be this fraction farther than the nearest
_TINY_LENGTH = 1e-12  # avoids dividing by zero


@dataclass(frozen=True, eq=False)
class Example:
    """A sparse cloud's patches, and the true surface as a small disc round each of M dense points."""

    patches: Patches
    truth: KDTree  # of the (M, 3) dense points
    normals: np.ndarray  # (M, 3) the discs' unit normals
    disc_radius: float  # in patch scales; 0 for a contour, which has no area

    def project(self, points: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest places on the true surface to (n, 3) points, and the (n, 3) normals there.

        `scales` (n,) is the sparse cloud's patch scale near each point, which sets the size of the discs.
        """
        _, nearest = self.truth.query(points, eps=_SEARCH_TOLERANCE)
        centres = self.truth.data[nearest]
        normals = self.normals[nearest]
        offsets = points - centres
        tangential = offsets - normals * np.einsum("nc,nc->n", offsets, normals)[:, None]
        lengths = np.linalg.norm(tangential, axis=1) + _TINY_LENGTH
        fraction_within_disc = np.minimum(1, self.disc_radius * scales / lengths)
        return centres + tangential * fraction_within_disc[:, None], normals


def endless_batches(rng: Generator, meshes: list[Trimesh], patch_size: int) -> Iterator[list[Example]]:
    """Yield batches from a pool of examples, which first grows and is then slowly renewed."""
    pool = [random_example(rng, meshes, patch_size) for _ in range(_BATCH_SIZE)]
    while True:
        if len(pool) < _POOL_SIZE or rng.random() < _REFRESH_PROBABILITY:
            pool.append(random_example(rng, meshes, patch_size))
        if len(pool) > _POOL_SIZE:
            del pool[0]
        yield [pool[index] for index in rng.choice(len(pool), _BATCH_SIZE, replace=False)]


def random_example(rng: Generator, meshes: list[Trimesh], patch_size: int) -> Example:
    """Make an example of a random kind, from a generated shape or from one of `meshes`, which may be empty."""
    kind = rng.choice(list(_KIND_PROBABILITIES), p=list(_KIND_PROBABILITIES.values()))
    count = round(log_uniform(rng, *_SPARSE_POINTS))
    if kind == "contour":
        sampling = _sample_contour(rng, count // _CONTOUR_POINTS_DIVISOR)
    elif kind == "range scan":
        sampling = _scan_shape(rng, meshes)
    elif kind == "lidar":
        sampling, lidar_origin = _scan_street(rng, meshes)
    else:
        sampling = _sample_shape(rng, meshes, count, evenly=kind == "even")
    if len(sampling.sparse) < _MIN_POINTS_IN_PATCH_SIZES * patch_size:
        return random_example(rng, meshes, patch_size)

    if kind in ("lidar", "range scan") and rng.random() < _OUTLIER_PROBABILITY:
        sampling = _add_outliers(rng, sampling)
    truth = KDTree(sampling.dense, balanced_tree=False, compact_nodes=False)
    sparse = sampling.sparse
    if kind == "lidar":
        sparse = _add_range_noise(rng, sparse, lidar_origin)
    elif rng.random() < _NOISE_PROBABILITY:
        sparse = _add_noise(rng, sparse, truth, keep_z=kind == "contour")
    disc_radius = 0.0 if kind == "contour" else _DISC_RADIUS
    return Example(find_patches(sparse, patch_size), truth, sampling.normals, disc_radius)


def _sample_contour(rng: Generator, count: int) -> Sampling:
    """`count` even or random points of a closed curve in the plane z = 0."""
    dense = random_contour(rng, _DENSE_PER_SPARSE * count)
    normals = np.tile([0.0, 0.0, 1.0], (len(dense), 1))
    is_even = rng.random() < _EVEN_CONTOUR_PROBABILITY
    sparse = dense[::_DENSE_PER_SPARSE] if is_even else rng.choice(dense, count, replace=False)
    return Sampling(sparse, dense, normals)


def _sample_shape(rng: Generator, meshes: list[Trimesh], count: int, evenly: bool) -> Sampling:
    """`count` points from all over a shape's surface."""
    mesh = random_shape(rng, meshes)
    seed = int(rng.integers(2**31))
    samples, faces = mesh.sample(_DENSE_PER_SPARSE * count, return_index=True, seed=seed)
    dense = np.asarray(samples)
    oversampling = rng.choice(_EVEN_OVERSAMPLING) if evenly else 1
    sparse = even_subset(dense[: count * oversampling], count)
    return Sampling(sparse, dense, mesh.face_normals[faces])


def _scan_shape(rng: Generator, meshes: list[Trimesh]) -> Sampling:
    """A shape as a depth camera sees it from a random side."""
    mesh = random_shape(rng, meshes)
    rotated = Rotation.random(rng=rng).apply(np.array(mesh.vertices))
    mesh.vertices = rotated + np.array([_RANGE_SCAN_DISTANCE, 0, 0])
    step = 1 / rng.uniform(*_RANGE_SCAN_RAYS_PER_RADIAN)
    scanner = Scanner(np.zeros(3), columns=_RANGE_SCAN_SIDE, rows=_RANGE_SCAN_SIDE, column_step=step, row_step=step)
    return scan(rng, mesh, scanner, _DENSE_PER_SPARSE)


def _scan_street(rng: Generator, meshes: list[Trimesh]) -> tuple[Sampling, np.ndarray]:
    """A street as a car's LiDAR sees it, and that scanner's (3,) position."""
    column_step = log_uniform(rng, *_LIDAR_COLUMN_STEP)
    ring_step = column_step * log_uniform(rng, *_LIDAR_RING_ASPECT)
    origin = np.array([0, 0, rng.uniform(*_LIDAR_HEIGHT)])
    street = random_street(rng, meshes)
    pitch = rng.uniform(*_LIDAR_PITCH)
    scanner = Scanner(origin, _LIDAR_COLUMNS, _LIDAR_RINGS, column_step, ring_step, pitch)
    return scan(rng, street, scanner, _DENSE_PER_SPARSE), origin


def _add_outliers(rng: Generator, sampling: Sampling) -> Sampling:
    """Add isolated points to both clouds, so that the network learns not to grow surfaces from them."""
    deviation = _OUTLIER_DEVIATION * sampling.sparse.std(axis=0).mean()
    outliers = rng.choice(sampling.sparse, _OUTLIERS) + rng.normal(0, deviation, (_OUTLIERS, 3))
    arbitrary_normals = rng.choice(sampling.normals, _OUTLIERS)
    return Sampling(
        sparse=np.vstack([sampling.sparse, outliers]),
        dense=np.vstack([sampling.dense, outliers]),
        normals=np.vstack([sampling.normals, arbitrary_normals]),
    )


def _add_range_noise(rng: Generator, points: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Move each of (N, 3) points a random distance along its ray from the scanner at `origin`."""
    rays = points - origin
    directions = rays / np.linalg.norm(rays, axis=1)[:, None]
    deviation = rng.uniform(*_LIDAR_RANGE_NOISE)
    return points + directions * rng.normal(0, deviation, (len(points), 1))


def _add_noise(rng: Generator, points: np.ndarray, truth: KDTree, keep_z: bool) -> np.ndarray:
    """Add Gaussian noise to (N, 3) sparse points, in proportion to their spacing."""
    # A sparse point's share of the surface is the disc out to its _DENSE_PER_SPARSE-th nearest true point. The spacing
    # is the side of a square of that area.
    disc_radii, _ = truth.query(points[:_SPACING_PROBES], [_DENSE_PER_SPARSE])
    spacing = np.median(disc_radii) * np.sqrt(np.pi)
    deviation = rng.uniform(*_NOISE_DEVIATION) * spacing
    noise = rng.normal(0, deviation, points.shape)
    if keep_z:
        noise[:, 2] = 0
    return points + noise
