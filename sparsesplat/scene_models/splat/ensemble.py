"""Several splats, each trained from its own run of stereo, and drawn together. Their guesses then average out."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import LOGIT
from sparsesplat.raster import Picture
from sparsesplat.scene_models.few_view import Splats
from sparsesplat.training.plan import Plan
from sparsesplat.training.trainer import SceneModel

SOLID = 1.2  # many thin layers hide less than one dense one


class Ensemble(SceneModel):
    coarse_share, shake, ssim_stride = Splats.coarse_share, Splats.shake, Splats.ssim_stride

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        self._count = int(cloud.copies.max()) + 1
        own = replace(plan, steps=-(-plan.steps // self._count))
        self._members = {str(n): Splats(cloud[cloud.copies == n], own) for n in range(self._count)}

    def draw(self, camera: Camera, step: int, **choices: Any) -> Picture:
        return self._members[str(step % self._count)].draw(camera, step // self._count, **choices)

    def learn(self, step: int) -> None:
        self._members[str(step % self._count)].learn(step // self._count)

    def arrays(self) -> dict[str, Any]:
        table = np.concatenate([member.arrays()["table"] for member in self._members.values()], 1)
        table[LOGIT] = logit(expit(table[LOGIT]) * SOLID / self._count)
        return {"kind": "splat", "table": table}
