"""Plain splats, tuned for few photos and few steps: a dense start, dropout and opacity decay."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sparsesplat.camera import Camera
from sparsesplat.cloud import BACKDROP, FILLED, MEASURED, Cloud
from sparsesplat.gaussians import LOG_SCALES, LOGIT, make_table, row_rates
from sparsesplat.raster import Picture, render
from sparsesplat.settings import Colour
from sparsesplat.training.adam import Adam
from sparsesplat.training.density import Pull, refine

DROPOUT = 0.2
REACH, ROUGH = 2.0, 0.9  # for this share of the steps, splats are cut off at this many deviations
OPACITY, SIZE = 0.45, 0.55  # at the start; the size is in spacings
BACKDROP_OPACITY, BACKDROP_SIZE = 0.8, 0.7
DOUBT = 0.03  # a filled point starts as a streak along its ray, this share of its distance long
POSITION_RATE, GUESS_FREEDOM = 0.15, 5.0  # spacings a step, and the factor where depth was not measured
RATES = {"scale": 0.05, "rotation": 0.015, "opacity": 0.08, "colour": 0.01}
DECAY = 0.3  # of the opacity's rate: what the photos do not hold up fades
MIN_OPACITY = 0.02
MAX_GROWTH = 3.0  # of a Gaussian's size; wider ones cost time and gain nothing
ROUNDS = 10  # of pruning, and of growth from a sparse start


class Splats:
    coarse_share = 0.6

    def __init__(
        self, cloud: Cloud, photos: int, budget: int, steps: int, device: torch.device, rng: np.random.Generator
    ) -> None:
        self._degree = int(photos >= 8)  # fewer photos cannot tell view-dependent colour from wrong geometry
        self._adam = Adam(torch.from_numpy(_first_table(cloud, self._degree)).to(device))
        reach = cloud.spacings * np.where(cloud.kinds == MEASURED, 1, GUESS_FREEDOM)
        largest = self._adam.values.detach()[LOG_SCALES].amax(0).cpu().numpy() + math.log(MAX_GROWTH)
        self._traits = self._adam.values.new_tensor(np.array([reach, cloud.kinds != BACKDROP, largest]))
        self._steps, self._rng, self._pull = steps, rng, Pull()
        self._rounds = sorted({steps * n // (ROUNDS + 1) for n in range(1, ROUNDS + 1)})
        self._goal = budget // 3 if not cloud.rays.any() else 0  # depth maps leave no gaps to grow into

    def draw(self, camera: Camera, background: Colour, step: int) -> Picture:
        table = self._adam.values
        keep = torch.from_numpy(self._rng.random(table.shape[1], np.float32) >= DROPOUT).to(table.device)
        watch = partial(self._pull.add, camera) if table.shape[1] < self._goal else None
        reach = REACH if step < ROUGH * self._steps else math.inf
        return render(table, camera, background=background, keep=keep, reach=reach, on_screen_gradient=watch)

    def learn(self, step: int) -> None:
        done, (reach, fades, largest) = step / self._steps, self._traits
        rates = row_rates(self._degree, POSITION_RATE * (1 / 3) ** done, **RATES) * 0.3**done
        self._adam.step(rates, reach, 3)
        table = self._adam.values.detach()
        table[LOGIT].sub_(fades, alpha=DECAY * rates[LOGIT])
        table[LOG_SCALES].clamp_(max=largest)
        if step + 1 in self._rounds:
            self._refine(table, sum(later > step for later in self._rounds) - 3)

    def _refine(self, table: Tensor, rounds_left: int) -> None:
        count, split = table.shape[1], torch.zeros_like(table[LOGIT], dtype=torch.bool)
        if count < self._goal and rounds_left > 0:
            share = min((self._goal / count) ** (1 / rounds_left) - 1, 1)
            split[self._pull.take_mean().topk(round(share * count)).indices] = True
        self._pull = Pull()
        self._traits[0, split] /= 1.6
        ancestors = refine(self._adam, torch.zeros_like(split), split, table[LOGIT].sigmoid() < MIN_OPACITY, self._rng)
        self._traits = self._traits[:, ancestors]

    def gaussians(self) -> Tensor:
        table = self._adam.values.detach().clone()
        table[LOGIT] = torch.logit(table[LOGIT].sigmoid() * (1 - DROPOUT))  # all are drawn from now on
        return table


def _first_table(cloud: Cloud, degree: int) -> np.ndarray:
    behind, distances = cloud.kinds == BACKDROP, np.linalg.norm(cloud.rays, axis=1)
    scales = (cloud.spacings * np.where(behind, BACKDROP_SIZE, SIZE))[:, None].repeat(3, 1)
    scales[:, 2] = np.hypot(scales[:, 2], DOUBT * distances * (cloud.kinds == FILLED))
    x, y, z = (cloud.rays * np.where(cloud.rays[:, 2:] < 0, -1, 1)).T
    wxyz = np.c_[np.where(distances > 0, distances + z, 1), -y, x, np.zeros_like(x)]  # turns the z axis onto the ray
    wxyz /= np.linalg.norm(wxyz, axis=1, keepdims=True)
    return make_table(
        cloud.points, scales, wxyz, np.where(behind, BACKDROP_OPACITY, OPACITY), cloud.colours / 255, degree
    )
