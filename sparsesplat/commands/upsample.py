"""More starting points, from densify's."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparsesplat.commands.job import Job
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.clouds import distinct
from sparsesplat.geometry.nearby import neighbours
from sparsesplat.settings import UpsampleSettings
from sparsesplat.upsampling import carried, upsample_points
from sparsesplat.workspace import UPSAMPLED
from sparsesplat.workspace.store import read_start, write_start


def build(job: Job, settings: UpsampleSettings) -> dict[str, Any]:
    start = read_start(job.workspace, upsampled=False)
    cloud = start.cloud
    if start.is_clip:
        raise SparsesplatError(
            "A clip's points are a lattice with one for every second pixel, and cannot be upsampled."
        )
    if settings.ratio > 1:
        cloud = cloud[distinct(cloud.points)]
        points = upsample_points(cloud.points, settings)
        (colours,) = carried(cloud.points, points, cloud.colours)
        parents = cloud[neighbours(cloud.points, 1, of=points)[1][:, 0]]
        cloud = replace(parents, points=points, colours=colours, spacings=parents.spacings / np.sqrt(settings.ratio))
    write_start(job.draft / UPSAMPLED, start._replace(cloud=cloud))
    return {"points": len(cloud), "method": settings.method, "ratio": settings.ratio}
