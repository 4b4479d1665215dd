"""Point cloud upsampling: a denser, more even cloud of the same surface, from one of two small networks.

Both networks, PU-EVA (`eva.py`) and MPU (`mpu.py`), take the same steps:

1. `patches.py` gives each point a patch of its neighbours, with axes and a scale.
2. `features.py` turns each patch into a feature vector and a better normal.
3. `cells.py` scatters new points on the tangent plane round each point, and the network moves them onto the surface.
4. `candidates.py` collects these candidates, of which there are too many, and `selection.py` keeps an even subset.
"""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from sparsesplat.compute.device import using
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.clouds import check_writable, clean_cloud, read_cloud, write_cloud
from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.settings import MAX_POINTS, UpsampleSettings
from sparsesplat.upsampling.eva import Eva
from sparsesplat.upsampling.mpu import Mpu
from sparsesplat.upsampling.weights import load_weights, shipped_weights

NETWORKS: dict[str, type[Eva] | type[Mpu]] = {"eva": Eva, "mpu": Mpu}

_FLAT_VARIANCE_RATIO = 1e-12  # a cloud is flat along an axis that has less than this times its largest variance
_INTERPOLATION_NEIGHBOURS = 3  # old points that give a new point its colour
_TINY_DISTANCE = 1e-300  # avoids 0 / 0 where a new point coincides with an old one

Attribute = TypeVar("Attribute", bound=np.ndarray | None)


def upsample_points(points: np.ndarray, settings: UpsampleSettings, network: Eva | Mpu | None = None) -> np.ndarray:
    """Return (round(ratio x N), 3) points on the surface that (N, 3) distinct `points` sample, in their coordinates.

    Without a `network`, the one that `settings.method` names is used, with its shipped weights.
    If the ratio adds no point, `points` itself is returned.
    """
    count = round(settings.ratio * len(points))
    if count > MAX_POINTS:
        raise SparsesplatError(f"That would make {count:,} points, and the limit is {MAX_POINTS:,}. Lower --ratio.")
    if count == len(points):
        return points

    if network is None:
        network = load_weights(NETWORKS[settings.method](), shipped_weights(settings.method))
    patch_size = network.sizes.features.patch_size
    if len(points) < patch_size:
        raise SparsesplatError(
            f"{len(points)} distinct points are too few to upsample. Give a cloud of at least {patch_size}."
        )
    with using("cpu"):
        new_points = network.upsample(points, count, np.random.default_rng(settings.seed))
        return _project_onto_span(new_points, points)


def _project_onto_span(new_points: np.ndarray, points: np.ndarray) -> np.ndarray:
    """If all `points` lie on one plane or one line, project `new_points` onto it. Otherwise return them unchanged."""
    offsets = points - points[0]
    variances, axes = np.linalg.eigh(offsets.T @ offsets)  # axes in columns, by ascending variance
    flat_axes = axes[:, variances < _FLAT_VARIANCE_RATIO * variances[-1]]  # (3, 1) for a plane, (3, 2) for a line
    if flat_axes.size == 0:
        return new_points
    return new_points - (new_points - points[0]) @ flat_axes @ flat_axes.T


def interpolate_attributes(points: np.ndarray, new_points: np.ndarray, *attributes: Attribute) -> list[Attribute]:
    """Interpolate attributes such as colours from (N, 3) `points` to (M, 3) `new_points`.

    Each (N, ...) attribute becomes (M, ...) of the same dtype, and None stays None. A new point takes the mean of the
    nearest old ones, weighted by inverse squared distance.
    """
    if new_points is points or all(values is None for values in attributes):
        return list(attributes)
    distances, nearest = nearest_neighbours(points, _INTERPOLATION_NEIGHBOURS, queries=new_points)  # each (M, K)
    # Dividing by the least distance keeps the weights within 0 to 1 in any unit of length.
    least_distances = distances[:, :1]
    closeness = (least_distances + _TINY_DISTANCE) / (distances + _TINY_DISTANCE)
    weights = np.square(closeness, out=closeness).astype(np.float32)
    weights /= weights.sum(1, keepdims=True)

    def interpolate(values: Attribute) -> Attribute:
        if values is None:
            return values
        means = np.einsum("mk,mk...->m...", weights, values[nearest])
        if values.dtype.kind != "f":
            means = means.round()
        return cast(Attribute, means.astype(values.dtype))

    return [interpolate(values) for values in attributes]


def upsample_file(source: Path, target: Path, settings: UpsampleSettings) -> dict[str, Any]:
    """Upsample the cloud file `source` into `target`, with its colour and intensity. Returns what `--json` prints."""
    start = time.perf_counter()
    check_writable(target)
    cloud = clean_cloud(read_cloud(source))
    points = upsample_points(cloud.points, settings)
    colours, intensity = interpolate_attributes(cloud.points, points, cloud.colours, cloud.intensity)
    write_cloud(target, replace(cloud, points=points, colours=colours, intensity=intensity))
    seconds = round(time.perf_counter() - start, 3)
    return {"points": len(points), "seconds": seconds, "method": settings.method, "output": str(target)}
