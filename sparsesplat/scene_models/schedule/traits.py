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

GUESSED_POSITION_FACTOR = 8.0  # a point whose depth was not measured moves this many times as fast
MAX_SCALE_GROWTH = 8.0  # times a Gaussian's first scale; wider ones cost time and gain nothing

# Dropout is the preset's for a Gaussian that the usual number of photos show, and falls in proportion to more.
DROPOUT_LEVELS = 256  # it is compared with a random byte
MAX_DROPOUT_FACTOR = 1.5
FULL_HARMONIC_PHOTOS = 4  # with fewer, harmonics learn more slowly; from one photo, not at all

# Where many photos show a surface, wide and faint Gaussians pile up on it, which cost time and blur it. So an update
# takes this fraction of their learning rate off the log scales.
SCALE_SHRINK = 0.1
FULL_SHRINK_PHOTOS = 9

# What an update takes off an opacity's logit, as a fraction of its learning rate, in a run of the usual length.
OPACITY_DECAY = 0.35
MIN_OPACITY_DECAY = 0.13  # with more than the usual number of photos it falls in proportion, to this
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
    shrinks: Tensor  # of the scales: see SCALE_SHRINK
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
            harmonic_scales=_ramp(photos, FULL_HARMONIC_PHOTOS),
            decays=plan.tensor(is_foreground * _opacity_decay(plan)),
            shrinks=torch.zeros_like(photos),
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
        self.harmonic_scales = _ramp(photos, FULL_HARMONIC_PHOTOS)
        self.shrinks = SCALE_SHRINK * _pace(plan) * _ramp(photos, FULL_SHRINK_PHOTOS) * self.is_foreground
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


def _ramp(photos: Tensor, full_photos: int) -> Tensor:
    """From 0 at one photo to 1 at `full_photos` or more."""
    return ((photos - 1) / (full_photos - 1)).clamp(max=1)


def _dropout_levels(photos: Tensor, plan: Plan) -> Tensor:
    factors = (USUAL_PHOTOS / photos).clamp(max=MAX_DROPOUT_FACTOR)
    return (DROPOUT_LEVELS * plan.preset.dropout * factors).round().byte()


def _opacity_decay(plan: Plan) -> float:
    for_photos = OPACITY_DECAY * min(USUAL_PHOTOS / len(plan.views), 1)
    return _pace(plan) * max(for_photos, MIN_OPACITY_DECAY)


def _pace(plan: Plan) -> float:
    """What the run's length does to decay and shrinking."""
    usual_steps = USUAL_STEPS + USUAL_STEPS_PER_PHOTO * len(plan.views)
    return min(usual_steps / max(plan.steps, 1), 1) ** 0.5
