"""Plain splats on EAP-GS's schedule (Dai and Xing, CVPR 2025, supplement). Other lengths stretch it."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from sparsesplat.camera import Camera
from sparsesplat.cloud import Cloud
from sparsesplat.gaussians import LOG_SCALES, LOGIT, make_table, row_rates
from sparsesplat.raster import Picture, render
from sparsesplat.settings import Colour
from sparsesplat.training.adam import Adam
from sparsesplat.training.density import Pull, refine

LENGTH = 5000
ROUNDS = range(2200, 4401, 200)
MIN_PULL, MIN_OPACITY = 2e-4, 0.005


class PaperSplats:
    coarse_share = 0.0

    def __init__(
        self, cloud: Cloud, cameras: list[Camera], steps: int, device: torch.device, rng: np.random.Generator
    ) -> None:
        centres = np.array([camera.centre for camera in cameras])
        self._extent = 1.1 * float(np.linalg.norm(centres - centres.mean(0), axis=1).max())
        scales, wxyz = cloud.spacings[:, None].repeat(3, 1), np.tile([1.0, 0, 0, 0], (len(cloud), 1))
        table = make_table(cloud.points, scales, wxyz, np.full(len(cloud), 0.1), cloud.colours / 255, degree=3)
        self._adam, self._pull, self._rng = Adam(torch.from_numpy(table).to(device)), Pull(), rng
        self._pace = LENGTH / max(steps, 1)
        self._rounds = {round(step / self._pace) for step in ROUNDS}

    def draw(self, camera: Camera, background: Colour, step: int) -> Picture:
        watch = partial(self._pull.add, camera) if step < max(self._rounds) else None
        degree = int((step + 1) * self._pace) // 1000
        return render(self._adam.values, camera, background=background, sh_degree=degree, on_screen_gradient=watch)

    def learn(self, step: int) -> None:
        position = 1.6e-4 * self._extent * 0.01 ** (step * self._pace / 30_000)
        self._adam.step(row_rates(3, position, scale=0.005, rotation=0.001, opacity=0.05, colour=0.0025))
        if step + 1 in self._rounds:
            table, grow = self.gaussians(), self._pull.take_mean() >= MIN_PULL
            large = table[LOG_SCALES].amax(0).exp() > 0.01 * self._extent
            refine(self._adam, grow & ~large, grow & large, table[LOGIT].sigmoid() < MIN_OPACITY, self._rng)

    def gaussians(self) -> Tensor:
        return self._adam.values.detach()
