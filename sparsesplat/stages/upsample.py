"""More starting points, from densify's."""

from typing import Any

import numpy as np

from sparsesplat.cloud import Cloud, neighbours
from sparsesplat.settings import UpsampleSettings
from sparsesplat.stages.chain import Job
from sparsesplat.stages.store import read_start, write_start
from sparsesplat.upsampling import upsample_points
from sparsesplat.workspace import UPSAMPLED


def build(job: Job, settings: UpsampleSettings) -> dict[str, Any]:
    start = read_start(job.workspace, upsampled=False)
    cloud = start.cloud
    if settings.ratio > 1:
        cloud = cloud[np.sort(np.unique(cloud.points, axis=0, return_index=True)[1])]
        points, colours = upsample_points(
            cloud.points, settings.ratio, settings.method, settings.seed, cloud.colours.astype(float)
        )
        assert colours is not None
        parents = cloud[neighbours(cloud.points, 1, of=points)[1][:, 0]]
        spacings = parents.spacings / np.sqrt(settings.ratio)
        cloud = Cloud(points, colours.round().clip(0, 255).astype(np.uint8), spacings, parents.kinds, parents.rays)
    write_start(job.draft / UPSAMPLED, start._replace(cloud=cloud))
    return {"points": len(cloud), "method": settings.method, "ratio": settings.ratio}
