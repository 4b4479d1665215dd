"""Denser, more even point clouds, with two small networks: PU-EVA and MPU."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsesplat.compute.device import using
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.clouds import check_writable, cleaned, read_cloud, write_cloud
from sparsesplat.geometry.nearby import neighbours
from sparsesplat.settings import MAX_POINTS, UpsampleSettings
from sparsesplat.upsampling.eva import Eva
from sparsesplat.upsampling.mpu import Mpu
from sparsesplat.upsampling.weights import SHIPPED, load

NETWORKS: dict[str, type[Eva] | type[Mpu]] = {"eva": Eva, "mpu": Mpu}


def upsample_points(points: np.ndarray, settings: UpsampleSettings, network: Eva | Mpu | None = None) -> np.ndarray:
    """round(ratio x N) points on the surface of N distinct ones. By default the network is the one that ships."""
    count = round(settings.ratio * len(points))
    if count > MAX_POINTS:
        raise SparsesplatError(f"That would make {count:,} points, and the limit is {MAX_POINTS:,}. Lower --ratio.")
    if count == len(points):
        return points
    network = network or load(NETWORKS[settings.method](), SHIPPED / f"{settings.method}.npz")
    if len(points) < (fewest := network.sizes.features.neighbours):
        raise SparsesplatError(f"{len(points)} distinct points show no surface. Give a cloud of at least {fewest}.")
    with using("cpu"):
        return _in_the_span(network.upsample(points, count, np.random.default_rng(settings.seed)), points)


def _in_the_span(new: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A cloud on one plane or one line stays on it."""
    offsets = points - points[0]
    variances, axes = np.linalg.eigh(offsets.T @ offsets)
    across = axes[:, variances < 1e-12 * variances[-1]]
    return new - (new - points[0]) @ across @ across.T if across.size else new


def carried(points: np.ndarray, new: np.ndarray, *values: np.ndarray | None) -> list[Any]:
    """Each of `values`, such as colours, at the new points: a blend of the three nearest old ones."""
    if new is points or all(each is None for each in values):
        return list(values)
    distances, nearest = neighbours(points, 3, of=new)
    weights = np.square((distances[:, :1] + 1e-300) / (distances + 1e-300), dtype=float).astype(np.float32)
    weights /= weights.sum(1, keepdims=True)

    def blend(old: np.ndarray) -> np.ndarray:
        mixed = np.einsum("nk,nk...->n...", weights, old[nearest])
        return (mixed if old.dtype.kind == "f" else mixed.round()).astype(old.dtype)

    return [None if old is None else blend(old) for old in values]


def upsample_file(source: Path, target: Path, settings: UpsampleSettings) -> dict[str, Any]:
    start = time.perf_counter()
    check_writable(target)
    cloud = cleaned(read_cloud(source))
    points = upsample_points(cloud.points, settings)
    colours, intensity = carried(cloud.points, points, cloud.colours, cloud.intensity)
    write_cloud(target, replace(cloud, points=points, colours=colours, intensity=intensity))
    seconds = round(time.perf_counter() - start, 3)
    return {"points": len(points), "seconds": seconds, "method": settings.method, "output": str(target)}
