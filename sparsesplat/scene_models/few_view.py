"""Plain splats, tuned for few photos and few steps: a dense start, dropout and opacity decay."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparsesplat.compute.transfer import upload
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import BACKDROP, FILLED, MEASURED, Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, drawable, make_table, row_rates
from sparsesplat.raster import Picture, render
from sparsesplat.training.adam import Adam
from sparsesplat.training.density import Pull, refine
from sparsesplat.training.plan import Plan
from sparsesplat.training.trainer import SceneModel

EARLY_CUTOFF_SIGMAS = 2.0  # faster than the full extent, at no loss if the last steps use it all
EARLY_STEPS_SHARE = 0.92
OPACITY, SIZE = 0.45, 0.55  # at the start; the size is in spacings
BACKDROP_OPACITY, BACKDROP_SIZE = 0.8, 0.7
DOUBT = 0.03  # a filled point starts as a streak along its ray, this share of its distance long
POSITION_RATE, GUESS_FREEDOM = 0.15, 5.0  # spacings a step, and the factor where depth was not measured
RATES = {"scale": 0.05, "rotation": 0.015, "opacity": 0.08, "colour": 0.01}
DECAY = 0.3  # of the opacity's rate: what the photos do not hold up fades
FADING_STEPS = 265, 45  # and for each photo; in longer runs the decay is slower, or they would go bare
BACKDROP_EVERY = 3  # steps; a surface that could always lean on the backdrop would turn see-through
MIN_OPACITY = 0.02
MAX_GROWTH = 3.0  # of a Gaussian's size; wider ones cost time and gain nothing
NUDGE_EVERY = 4  # steps between applying the decay and that limit
ROUNDS = 10  # of pruning, and of growth from a sparse start


class FewView(SceneModel):
    """The schedule that plain splats and GVKF's voxels share."""

    _adam: Adam  # of the table
    _traits: Tensor
    coarse_share, shake, ssim_stride = 0.6, 0.5, 3

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        self._plan, self._pull, self._dropout = plan, Pull(), plan.preset.dropout
        self._degree = int(len(plan.views) >= 8)  # fewer photos cannot tell view-dependent colour from wrong geometry
        self._first_rates = row_rates(self._degree, POSITION_RATE, **RATES)
        self._rounds = sorted({plan.steps * n // (ROUNDS + 1) for n in range(1, ROUNDS + 1)})
        self._goal = plan.budget // 3 if not cloud.rays.any() else 0  # depth maps leave no gaps to grow into

    def _start(self, cloud: Cloud) -> tuple[np.ndarray, np.ndarray]:
        """The first table, and each Gaussian's traits: how far it may step, how fast it fades, its largest log size."""
        table = _first_table(cloud, self._degree)
        # With more photos, each Gaussian is in fewer of them, and is held up less often.
        photos = len(self._plan.views)
        fades = (cloud.kinds != BACKDROP) * min(3 / photos, 1) ** (2 / 3)
        fades *= min((FADING_STEPS[0] + FADING_STEPS[1] * photos) / max(self._plan.steps, 1), 1) ** 0.5
        reach = cloud.spacings * np.where(cloud.kinds == MEASURED, 1, GUESS_FREEDOM)
        return table, np.array([reach, fades, table[LOG_SCALES].max(0) + math.log(MAX_GROWTH)])

    def draw(self, camera: Camera, step: int, **choices: Any) -> Picture:
        table = self._adam.values
        dice = self._plan.rng.bit_generator.random_raw(table.shape[1] // 8 + 1).view(np.uint8)[: table.shape[1]]
        keep = upload(dice >= round(256 * self._dropout), table.device)
        if step % BACKDROP_EVERY:
            keep &= self._traits[1].flatten().bool()
        watch = partial(self._pull.add, camera) if table.shape[1] < self._goal else None
        reach = EARLY_CUTOFF_SIGMAS if step < EARLY_STEPS_SHARE * self._plan.steps else math.inf
        return render(table, camera, keep=keep, reach=reach, on_screen_gradient=watch, **choices)

    def _rates(self, step: int) -> np.ndarray:
        done = step / max(self._plan.steps, 1)
        rates = self._first_rates * 0.3**done
        rates[MEANS] /= 3**done
        return rates

    def _improve(self, step: int) -> None:
        self._adam.step(rates := self._rates(step), self._traits[0].flatten(), 3)
        if step % NUDGE_EVERY == 0:
            table, (_, fades, largest) = self._adam.values.detach(), self._traits.flatten(1)
            table[LOGIT].sub_(fades, alpha=NUDGE_EVERY * DECAY * rates[LOGIT])
            table[LOG_SCALES].clamp_(max=largest)

    def _growth(self, count: int, step: int) -> float:
        """The share to add in this round, so as to reach the goal three rounds before the end."""
        rounds_left = sum(later > step for later in self._rounds) - 3
        return (
            min((self._goal / count) ** (1 / rounds_left) - 1, 1) if 0 < count < self._goal and rounds_left > 0 else 0
        )


class Splats(FewView):
    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        table, self._traits = map(plan.tensor, self._start(cloud))
        self._adam = Adam(table)

    def learn(self, step: int) -> None:
        self._improve(step)
        if step + 1 in self._rounds:
            self._refine(step)

    def _refine(self, step: int) -> None:
        faint, pull = self._adam.values.detach()[LOGIT].sigmoid() < MIN_OPACITY, self._pull.take_mean()
        split = torch.zeros_like(faint)
        if count := round(self._growth(len(split), step) * len(split)):
            split[pull.topk(count).indices] = True
        self._traits[0, split] /= 1.6
        ancestors = refine(self._adam, torch.zeros_like(split), split, faint, self._plan.rng)
        self._traits = self._traits.index_select(1, ancestors)

    def arrays(self) -> dict[str, Any]:
        table = self._adam.values.detach().cpu().clone()
        table[LOGIT] = torch.logit(table[LOGIT].sigmoid() * (1 - self._dropout))  # all are drawn from now on
        return {"kind": "splat", "table": table.numpy()[:, drawable(table.numpy())]}


def _first_table(cloud: Cloud, degree: int) -> np.ndarray:
    behind, distances = cloud.kinds == BACKDROP, np.linalg.norm(cloud.rays, axis=1)
    scales = (cloud.spacings * np.where(behind, BACKDROP_SIZE, SIZE))[:, None].repeat(3, 1)
    scales[:, 2] = np.hypot(scales[:, 2], DOUBT * distances * (cloud.kinds == FILLED))
    x, y, z = (cloud.rays * np.where(cloud.rays[:, 2:] < 0, -1, 1)).T
    wxyz = np.c_[np.where(distances > 0, distances + z, 1), -y, x, np.zeros_like(x)]  # turns the z axis onto the ray
    wxyz /= np.linalg.norm(wxyz, axis=1, keepdims=True)
    opacities = np.where(behind, BACKDROP_OPACITY, OPACITY)
    return make_table(cloud.points, scales, wxyz, opacities, cloud.colours / 255, degree)
