"""Upsampling, on meshes that training never saw. Scores are times 1000, as in the papers."""

from pathlib import Path

import numpy as np
import point_cloud_utils as pcu
import torch
import trimesh
from common import row

from sparsesplat.geometry.nearby import neighbours
from sparsesplat.settings import UpsampleSettings
from sparsesplat.upsampling import NETWORKS, upsample_points
from sparsesplat.upsampling.thinning import farthest_points

POINTS = 2048
CASES = {"4x": (4, True, 0), "16x": (16, True, 0), "4x, random input": (4, False, 0), "4x, noise 0.01": (4, True, 0.01)}


def _unit(points: np.ndarray) -> np.ndarray:
    return (points - points.mean(0)) / np.linalg.norm(points - points.mean(0), axis=1).max()


def _even(points: np.ndarray, count: int) -> np.ndarray:
    return points[farthest_points(points, count, np.ones(len(points)), np.zeros(len(points)))]


def _upsampled(points: np.ndarray, ratio: int, name: str) -> np.ndarray:
    if name == "midpoints":
        middles = (points[:, None] + points[neighbours(points, 2 * ratio, of=points)[1]]) / 2
        return _even(middles.reshape(-1, 3), ratio * len(points))
    method, _, untrained = name.partition(", ")
    network = NETWORKS[method]() if untrained else None
    for parameter in network.parameters() if network else ():
        torch.nn.init.zeros_(parameter)
    return upsample_points(points, UpsampleSettings(ratio=ratio, method=method), network)


def upsampling(data: Path, work: Path) -> None:
    row("case", "method", "CD", "HD", "P2F")
    meshes = [trimesh.load_mesh(path) for path in sorted((data / "meshes" / "test").glob("*.off"))]
    meshes = [trimesh.Trimesh(_unit(np.asarray(mesh.vertices)), mesh.faces) for mesh in meshes]
    for case, (ratio, is_even, noise) in CASES.items():
        names = ["eva", "mpu", "midpoints"] + ["eva, weights zeroed", "mpu, weights zeroed"] * (case == "4x")
        found = []
        for mesh in meshes:
            truth = _unit(_even(np.asarray(mesh.sample(20 * POINTS * ratio, seed=1)), POINTS * ratio))
            sparse = _even(np.asarray(mesh.sample(POINTS * (20 if is_even else 1), seed=2)), POINTS)
            sparse = sparse + np.random.default_rng(3).normal(0, noise, sparse.shape)
            for dense in (_upsampled(sparse, ratio, name) for name in names):
                there, back = (
                    neighbours(a, 1, of=b)[0] ** 2 for a, b in ((truth, _unit(dense)), (_unit(dense), truth))
                )
                away = pcu.closest_points_on_mesh(dense, np.array(mesh.vertices), np.array(mesh.faces))[0]
                found.append((there.mean() + back.mean(), there.max() + back.max(), away.mean()))
        for name, means in zip(names, 1000 * np.reshape(found, (len(meshes), -1, 3)).mean(0), strict=True):
            row(case, name, *means)
