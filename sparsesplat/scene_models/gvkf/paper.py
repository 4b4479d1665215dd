"""GVKF's voxels with the losses and the schedule of growth of its paper (Song, Cheng and Wang, NeurIPS 2024).

A run of another length than the paper's stretches the schedule to fit.
"""

from functools import partial
from typing import Any

from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES
from sparsesplat.raster import Picture
from sparsesplat.scene_models.gvkf.decoder import GAUSSIANS_PER_VOXEL
from sparsesplat.scene_models.gvkf.losses import surface_losses
from sparsesplat.scene_models.gvkf.voxels import Voxels
from sparsesplat.training.density import ScreenGradients
from sparsesplat.training.loss import as_floats
from sparsesplat.training.plan import Plan

PAPER_STEPS = 30_000
PAPER_DENSITY_STEPS = range(1500, 15_001, 100)  # at which voxels are added and pruned
MIN_SCREEN_GRADIENT = 2e-4  # in normalised device coordinates, for a voxel to be a candidate for growth
GROWTH_PROBABILITY = 0.5  # that a candidate is counted; the count is how many voxels get a child
MAX_BUDGETS = 2  # growth stops at this many times the preset's budget of Gaussians

VOLUME_WEIGHT = 0.01
SURFACE_LOSSES_FROM = 0.5  # they start after this fraction of the steps


class PaperVoxels(Voxels):
    """Trains on the photos at full size throughout, and scores SSIM on every row of pixels."""

    options = Voxels.options._replace(half_size_fraction=0.0, ssim_stride=1, squared_weight=0.0, forgives_photos=False)

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        self._density_steps = plan.stretched(PAPER_DENSITY_STEPS, PAPER_STEPS)
        self._evidence_steps = []  # the paper has no dropout
        self._target_count = MAX_BUDGETS * plan.gaussian_budget
        self._screen_gradients = ScreenGradients()

    def _backward_options(self, camera: Camera, step: int) -> dict[str, Any]:
        """No descent, since the penalties add to the picture's gradient."""
        will_grow = step < max(self._density_steps, default=0)
        return {"on_screen_gradient": partial(self._screen_gradients.add, camera)} if will_grow else {}

    def penalty(self, picture: Picture, photo: Tensor, camera: Camera, step: int) -> Tensor:
        """The mean product of each Gaussian's three scales, and later also the losses on the surface."""
        table = self._adam.values
        volume_loss = VOLUME_WEIGHT * table[LOG_SCALES].sum(0).exp().mean()
        if step < SURFACE_LOSSES_FROM * self._plan.steps:
            return volume_loss
        return volume_loss + surface_losses(table, camera, as_floats(photo))

    def _child_count(self, voxel_count: int, step: int) -> int:
        """The paper's random rule says how many voxels get a child, from the largest screen-space gradient in each."""
        screen_gradients = self._screen_gradients.take_mean().view(GAUSSIANS_PER_VOXEL, -1).amax(0)
        random_numbers = self._plan.tensor(self._plan.rng.random(len(screen_gradients)))
        would_grow = (screen_gradients >= MIN_SCREEN_GRADIENT) & (random_numbers < GROWTH_PROBABILITY)
        room = max(self._target_count // GAUSSIANS_PER_VOXEL - voxel_count, 0)
        return min(int(would_grow.sum()), room)
