"""A virtual range scanner, after MPU's (Wang et al. 2019). Its scans have the occlusions and rings of real ones."""

from typing import NamedTuple

import numpy as np
import point_cloud_utils as pcu
from numpy.random import Generator
from trimesh import Trimesh


class Scanner(NamedTuple):
    """A grid of rays, evenly spaced in azimuth and elevation, that looks along x with z up. Angles are in radians."""

    origin: np.ndarray  # (3,) in the mesh's coordinates
    columns: int
    rows: int
    column_step: float  # in azimuth
    row_step: float  # in elevation; a LiDAR's is larger than its column step, which makes rings
    pitch: float = 0  # the elevation of the grid's middle


class Sampling(NamedTuple):
    """A sparse cloud, and a dense sample of the same surface."""

    sparse: np.ndarray  # (N, 3)
    dense: np.ndarray  # (M, 3)
    normals: np.ndarray  # (M, 3) unit normals at the dense points


def scan(rng: Generator, mesh: Trimesh, scanner: Scanner, extra_per_ray: int) -> Sampling:
    """Cast rays at the mesh, and return their first hits in its coordinates.

    The sparse points are the grid's hits. The dense ones add those of `extra_per_ray` times as many random rays.
    """
    grid = np.indices((scanner.columns, scanner.rows)).reshape(2, -1).T  # (rays, 2): column and row
    last_cell = [scanner.columns - 1, scanner.rows - 1]
    between = rng.uniform(0, last_cell, (extra_per_ray * len(grid), 2))
    columns, rows = np.vstack([grid, between]).T

    azimuths = (columns - scanner.columns / 2) * scanner.column_step
    elevations = (rows - scanner.rows / 2) * scanner.row_step + scanner.pitch
    directions = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)])
    origins = np.tile(scanner.origin, (len(directions), 1)).astype(float)
    # The directions are not unit vectors, and each range is a multiple of its direction.
    faces, _, ranges = pcu.ray_mesh_intersection(np.array(mesh.vertices), np.array(mesh.faces), origins, directions)

    hits = np.flatnonzero(np.isfinite(ranges) & (faces >= 0))
    points = scanner.origin + directions[hits] * ranges[hits, None]
    is_grid_ray = hits < len(grid)
    return Sampling(sparse=points[is_grid_ray], dense=points, normals=mesh.face_normals[faces[hits]])
