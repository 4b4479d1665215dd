"""Upsampling, on meshes that training never saw, scored as Grad-PU (He et al. 2023) and its successors score it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import point_cloud_utils as pcu
import torch
import trimesh
from common import row

from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.settings import UpsampleSettings
from sparsesplat.upsampling import NETWORKS, upsample_points
from sparsesplat.upsampling.thinning import even_subset

INPUT_POINTS = 2048
EVEN_OVERSAMPLING = 20  # an even sample is thinned from this many times as many random points
SCORE_FACTOR = 1000  # the papers print their scores times this
TRUTH_SEED = 1
INPUT_SEED = 2
NOISE_SEED = 3

METHODS = ("eva", "mpu", "midpoints")
ZEROED = ", weights zeroed"  # after a network's name: what its fixed geometry achieves with nothing learned


class Case(NamedTuple):
    """A kind of input, and the methods that are scored on it."""

    ratio: int
    is_even: bool = True
    noise: float = 0  # standard deviation, where the mesh has a radius of 1
    methods: tuple[str, ...] = METHODS


CASES = {
    "4x": Case(ratio=4, methods=(*METHODS, "eva" + ZEROED, "mpu" + ZEROED)),
    "16x": Case(ratio=16),
    "4x, random input": Case(ratio=4, is_even=False),
    "4x, noise 0.01": Case(ratio=4, noise=0.01),
}


def upsampling(data: Path, work: Path) -> None:
    """Print each method's mean scores over the test meshes, for every case."""
    row("case", "method", "CD", "HD", "P2F")
    meshes = []
    for path in sorted((data / "meshes" / "test").glob("*.off")):
        mesh = trimesh.load_mesh(path)
        meshes.append(trimesh.Trimesh(_normalised(np.asarray(mesh.vertices)), mesh.faces))

    for name, case in CASES.items():
        scores = {method: [] for method in case.methods}
        for mesh in meshes:
            truth = _normalised(_sample(mesh, INPUT_POINTS * case.ratio, is_even=True, seed=TRUTH_SEED))
            sparse = _sample(mesh, INPUT_POINTS, case.is_even, seed=INPUT_SEED)
            sparse = sparse + np.random.default_rng(NOISE_SEED).normal(0, case.noise, sparse.shape)
            for method in case.methods:
                scores[method].append(_score(_upsample(sparse, case.ratio, method), truth, mesh))
        for method, by_mesh in scores.items():
            row(name, method, *SCORE_FACTOR * np.mean(by_mesh, axis=0))


def _normalised(points: np.ndarray) -> np.ndarray:
    """Centre (N, 3) points on their mean, and scale them to a radius of 1."""
    centred = points - points.mean(0)
    return centred / np.linalg.norm(centred, axis=1).max()


def _sample(mesh: trimesh.Trimesh, count: int, is_even: bool, seed: int) -> np.ndarray:
    """Return (count, 3) points of the mesh's surface, evenly spread or at random."""
    drawn = count * EVEN_OVERSAMPLING if is_even else count
    return even_subset(np.asarray(mesh.sample(drawn, seed=seed)), count)


def _upsample(points: np.ndarray, ratio: int, method: str) -> np.ndarray:
    """Upsample (N, 3) points with a network, or with the baseline: an even subset of the midpoints to neighbours."""
    if method == "midpoints":
        _, nearest = nearest_neighbours(points, 2 * ratio, queries=points)
        midpoints = (points[:, None] + points[nearest]) / 2
        return even_subset(midpoints.reshape(-1, 3), ratio * len(points))

    network = None
    if method.endswith(ZEROED):
        method = method.removesuffix(ZEROED)
        network = NETWORKS[method]()
        for parameter in network.parameters():
            torch.nn.init.zeros_(parameter)
    return upsample_points(points, UpsampleSettings(ratio=ratio, method=method), network)


def _score(points: np.ndarray, truth: np.ndarray, mesh: trimesh.Trimesh) -> tuple[float, float, float]:
    """Return the Chamfer (CD), Hausdorff (HD) and mean point-to-surface (P2F) distances of upsampled points.

    As in the papers, the first two use squared distances between separately normalised clouds, and add both directions.
    """
    normalised = _normalised(points)
    to_truth = nearest_neighbours(truth, 1, queries=normalised)[0] ** 2
    from_truth = nearest_neighbours(normalised, 1, queries=truth)[0] ** 2
    to_surface, _, _ = pcu.closest_points_on_mesh(points, np.array(mesh.vertices), np.array(mesh.faces))
    chamfer = to_truth.mean() + from_truth.mean()
    hausdorff = to_truth.max() + from_truth.max()
    return chamfer, hausdorff, to_surface.mean()
