"""`upsample` in a workspace: more starting points, from densify's."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparsesplat.commands.job import Job
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.clouds import distinct_indices
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.settings import UpsampleSettings
from sparsesplat.upsampling import interpolate_attributes, upsample_points
from sparsesplat.workspace import UPSAMPLED
from sparsesplat.workspace.start import read_start, write_start


def build(job: Job, settings: UpsampleSettings) -> dict[str, Any]:
    """Write the start that `train` will use. With a ratio of 1 it is densify's own."""
    start = read_start(job.workspace, upsampled=False)
    if start.is_clip:
        raise SparsesplatError(
            "A clip's points are a lattice with one for every second pixel, and cannot be upsampled."
        )
    cloud = _upsampled(start.cloud, settings) if settings.ratio > 1 else start.cloud
    write_start(job.draft / UPSAMPLED, replace(start, cloud=cloud))
    return {"points": len(cloud), "method": settings.method, "ratio": settings.ratio}


def _upsampled(cloud: Cloud, settings: UpsampleSettings) -> Cloud:
    """Colours are interpolated. A new point takes all else from the nearest old one, and stands for less surface."""
    cloud = cloud[distinct_indices(cloud.points)]
    points = upsample_points(cloud.points, settings)
    (colours,) = interpolate_attributes(cloud.points, points, cloud.colours)
    _, nearest = nearest_neighbours(cloud.points, 1, queries=points)
    parents = cloud[nearest[:, 0]]
    return replace(parents, points=points, colours=colours, spacings=parents.spacings / np.sqrt(settings.ratio))
