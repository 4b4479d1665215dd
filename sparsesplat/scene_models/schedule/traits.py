"""How training treats each Gaussian. The fewer photos show one, the more it is held back from memorising them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.cloud import BACKDROP, MEASURED, Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES
from sparsesplat.presets import USUAL_PHOTOS
from sparsesplat.training.checkpoint import Checkpointed
from sparsesplat.training.plan import Plan

GUESSED_POSITION_FACTOR = 5.0  # a point whose depth was not measured moves this many times as fast
MAX_SCALE_GROWTH = 8.0  # times a Gaussian's first scale; wider ones cost time and gain nothing

# Dropout is the preset's for a Gaussian that the usual number of photos show, and falls in proportion to more.
DROPOUT_LEVELS = 256  # it is compared with a random byte
MAX_DROPOUT_FACTOR = 1.5
FULL_HARMONIC_PHOTOS = 4  # with fewer, harmonics learn more slowly; from one photo, not at all

# What an update takes off an opacity's logit, as a fraction of its learning rate, in a run of the usual length.
OPACITY_DECAY = 0.35
MIN_OPACITY_DECAY = 0.1
DECAY_PHOTOS_EXPONENT = 1  # more photos need less of it
# A run of up to USUAL_STEPS + USUAL_STEPS_PER_PHOTO * photos steps decays at the full rate. One that is k times as long
# decays sqrt(k) times more slowly, or too few Gaussians would be left.
USUAL_STEPS = 265
USUAL_STEPS_PER_PHOTO = 45


@dataclass
class Traits(Checkpointed):
    """Every field is (N,), in the order of the table's columns."""

    position_scales: Tensor  # multiplies the positions' learning rate; in the local frame's units
    harmonic_scales: Tensor  # multiplies that of the harmonics above degree 0
    decays: Tensor  # of the opacity: see OPACITY_DECAY. The backdrop has none, since few photos hold it up
    dropout_levels: Tensor  # uint8: a step leaves the Gaussian out in this many cases of DROPOUT_LEVELS
    max_log_scales: Tensor  # the limit on each of its three log scales
    is_foreground: Tensor  # bool; false for the backdrop

    @classmethod
    def at_start(cls, cloud: Cloud, table: np.ndarray, plan: Plan) -> Self:
        """For the Gaussians that `first_table` made from `cloud`. Each is taken to be in the usual number of photos."""
        is_foreground = cloud.kinds != BACKDROP
        position_factors = np.where(cloud.kinds == MEASURED, 1, GUESSED_POSITION_FACTOR)
        photos = plan.tensor(np.full(len(cloud), USUAL_PHOTOS))
        return cls(
            position_scales=plan.tensor(cloud.spacings * position_factors),
            harmonic_scales=_harmonic_scales(photos),
            decays=plan.tensor(is_foreground * _opacity_decay(plan)),
            dropout_levels=_dropout_levels(photos, plan),
            max_log_scales=plan.tensor(table[LOG_SCALES].max(0) + math.log(MAX_SCALE_GROWTH)),
            is_foreground=torch.from_numpy(is_foreground).to(plan.device),
        )

    @property
    def drawn_fractions(self) -> Tensor:
        """(N,): the chance of surviving dropout. The finished model draws all, so its opacities are scaled by this."""
        return 1 - self.dropout_levels / DROPOUT_LEVELS

    def follow_evidence(self, photos: Tensor, plan: Plan) -> None:
        """Regularise each Gaussian for the effective number of `photos` (N,) that show it."""
        self.harmonic_scales = _harmonic_scales(photos)
        self.dropout_levels = _dropout_levels(photos, plan)

    def refine(self, children: Tensor, shrink: float, plan: Plan) -> None:
        """For the new Gaussians with these indices, which are `shrink` times smaller and so take smaller steps.

        If the photos ask for detail in the backdrop, then they show it, so its children join the foreground.
        """
        self.position_scales[children] /= shrink
        self.max_log_scales[children] -= math.log(shrink)
        self.is_foreground[children] = True
        self.decays = self.is_foreground * _opacity_decay(plan)

    def select(self, indices: Tensor) -> Self:
        """A copy for the Gaussians with these indices, which may repeat."""
        return type(self)(**{name: values.index_select(0, indices) for name, values in vars(self).items()})


def _harmonic_scales(photos: Tensor) -> Tensor:
    return ((photos - 1) / (FULL_HARMONIC_PHOTOS - 1)).clamp(max=1)


def _dropout_levels(photos: Tensor, plan: Plan) -> Tensor:
    factors = (USUAL_PHOTOS / photos).clamp(max=MAX_DROPOUT_FACTOR)
    return (DROPOUT_LEVELS * plan.preset.dropout * factors).round().byte()


def _opacity_decay(plan: Plan) -> float:
    photos = len(plan.views)
    for_photos = max(OPACITY_DECAY * min(USUAL_PHOTOS / photos, 1) ** DECAY_PHOTOS_EXPONENT, MIN_OPACITY_DECAY)
    usual_steps = USUAL_STEPS + USUAL_STEPS_PER_PHOTO * photos
    return for_photos * min(usual_steps / max(plan.steps, 1), 1) ** 0.5
