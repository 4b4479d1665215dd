"""Plain splats on EAP-GS's schedule (Dai and Xing, CVPR 2025, supplement). Other lengths stretch it."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, drawable, make_table, row_rates
from sparsesplat.raster import Picture, render
from sparsesplat.training.adam import Adam
from sparsesplat.training.density import Pull, refine
from sparsesplat.training.plan import Plan
from sparsesplat.training.trainer import SceneModel

MIN_PULL, MIN_OPACITY = 2e-4, 0.005


class PaperSplats(SceneModel):
    length, rounds, scale_rate = 5000, range(2200, 4401, 200), 0.005

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        centres = np.array([view.camera.centre for view in plan.views])
        self._extent = 1.1 * float(np.linalg.norm(centres - centres.mean(0), axis=1).max())
        scales, wxyz = cloud.spacings[:, None].repeat(3, 1), np.tile([1.0, 0, 0, 0], (len(cloud), 1))
        table = make_table(cloud.points, scales, wxyz, np.full(len(cloud), 0.1), cloud.colours / 255, degree=3)
        self._adam, self._pull, self._plan = Adam(plan.tensor(table)), Pull(), plan
        self._pace, self._rounds = self.length / max(plan.steps, 1), plan.stretched(self.rounds, self.length)

    def _table(self, camera: Camera) -> Tensor:
        return self._adam.values

    def draw(self, camera: Camera, step: int, **choices: Any) -> Picture:
        watch = partial(self._pull.add, camera) if step < max(self._rounds, default=0) else None
        degree = int((step + 1) * self._pace) // 1000
        return render(self._table(camera), camera, sh_degree=degree, on_screen_gradient=watch, **choices)

    def _position_rate(self, step: int, span: int = 30_000) -> float:
        return 1.6e-4 * self._extent * 0.01 ** min(step * self._pace / span, 1)

    def learn(self, step: int) -> None:
        position = self._position_rate(step)
        self._adam.step(row_rates(3, position, self.scale_rate, rotation=0.001, opacity=0.05, colour=0.0025))
        if step + 1 in self._rounds:
            table, grow = self._adam.values.detach(), self._pull.take_mean() >= MIN_PULL
            large = table[LOG_SCALES].amax(0).exp() > 0.01 * self._extent
            refine(self._adam, grow & ~large, grow & large, table[LOGIT].sigmoid() < MIN_OPACITY, self._plan.rng)

    def arrays(self) -> dict[str, Any]:
        table = self._adam.values.detach().cpu().numpy()
        return {"kind": "splat", "table": table[:, drawable(table)]}
