"""The schedule: what each step draws, how fast it learns, and when Gaussians are measured, added and removed.

It starts from a dense cloud. Against overfitting, each step drops some Gaussians at random, and opacities decay, so
that whatever the photos do not need fades and is pruned. New ones go where the photos pull hardest, up to a budget.
"""

import math
from abc import abstractmethod
from bisect import bisect_right
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from sparsesplat.compute.transfer import upload
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import HIGHER_SH, LOG_SCALES, LOGIT, MEANS, row_count, row_learning_rates
from sparsesplat.presets import Colour
from sparsesplat.raster import Picture, render
from sparsesplat.raster.descent import Descent
from sparsesplat.scene_models.schedule.evidence import measure_evidence
from sparsesplat.scene_models.schedule.traits import Traits
from sparsesplat.training.plan import Plan
from sparsesplat.training.scene_model import SceneModel, TrainerOptions
from sparsesplat.training.sparse_adam import SparseAdam

# Harmonics. Few photos cannot tell view-dependent colour from wrong geometry.
MIN_PHOTOS_BY_SH_DEGREE = (3, 6, 30)  # for degrees 1, 2 and 3
STEPS_FRACTION_PER_SH_DEGREE = 0.15  # they come into use one degree at a time

# Drawing.
EARLY_CUTOFF_SIGMAS = 2.0  # faster than the full extent, at no loss if the last steps use it all
EARLY_CUTOFF_TRANSMITTANCE = 0.01  # likewise
EARLY_STEPS_FRACTION = 0.92  # of the steps use those cut-offs
BACKDROP_EVERY = 3  # it is drawn in one step of this many; always behind a surface, it would make that see-through

# Learning rates at the first step. They fall exponentially.
POSITION_RATE = 0.08  # in spacings
SCALE_RATE = 0.04
ROTATION_RATE = 0.015
OPACITY_RATE = 0.08
COLOUR_RATE = 0.01
HIGHER_SH_RATE = 0.004
FINAL_RATE_FRACTION = 0.3  # each rate ends at this fraction of its first value
FINAL_POSITION_SLOWDOWN = 3  # the positions' rate ends a further this many times lower
LIMIT_SCALES_EVERY = 4  # steps

# Density control.
DENSITY_ROUNDS = 10  # of pruning and growth, evenly spaced
GROWTH_STEPS_FRACTION = 0.7  # growth ends here, so that the last new Gaussians have time to settle
SPARSE_BUDGET_DIVISOR = 2  # a cloud that is not from depth maps grows to the preset's budget over this
MIN_OPACITY = 0.02  # fainter Gaussians are pruned
EVIDENCE_ROUNDS = (0, 4)  # the rounds that also measure the evidence
MIN_EPOCHS_FOR_EVIDENCE = 25  # in a shorter run, measuring would take a large part of the time


class ScheduledModel(SceneModel):
    """A subclass sets `_adam` and `_traits`, and grows and prunes."""

    options = TrainerOptions(
        half_size_fraction=0.6, background_jitter=0.3, ssim_stride=3, squared_weight=4.0, forgives_photos=True
    )
    not_checkpointed: ClassVar[tuple[str, ...]] = ("_plan", "_density_steps", "_evidence_steps")

    _adam: SparseAdam  # holds the table of Gaussians
    _traits: Traits

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        self._plan = plan
        self._sh_degree = bisect_right(MIN_PHOTOS_BY_SH_DEGREE, len(plan.views))
        self._first_rates = row_learning_rates(
            self._sh_degree, POSITION_RATE, SCALE_RATE, ROTATION_RATE, OPACITY_RATE, COLOUR_RATE
        )
        self._first_rates[HIGHER_SH] = HIGHER_SH_RATE
        # A longer run takes smaller steps, or it would only wander further from the measured surface.
        for rows in (MEANS, LOG_SCALES, HIGHER_SH):
            self._first_rates[rows] /= max(plan.relative_length, 1) ** 0.5
        # A round of density control comes once each of these numbers of steps is done.
        round_steps = [plan.steps * n // (DENSITY_ROUNDS + 1) for n in range(1, DENSITY_ROUNDS + 1)]
        self._density_steps = sorted(set(round_steps))
        is_long = plan.steps >= MIN_EPOCHS_FOR_EVIDENCE * len(plan.views)
        self._evidence_steps = [round_steps[n] for n in EVIDENCE_ROUNDS] if is_long else []
        self._target_count = plan.gaussian_budget // (1 if cloud.rays.any() else SPARSE_BUDGET_DIVISOR)

    def draw(self, camera: Camera, step: int, *, background: Colour, with_depth: bool) -> Picture:
        keep = self._dropout_survivors()
        if step % BACKDROP_EVERY != 0:
            keep &= self._traits.is_foreground
        is_early = step < EARLY_STEPS_FRACTION * self._plan.steps
        return render(
            self._adam.values,
            camera,
            background=background,
            with_depth=with_depth,
            sh_degree=self._drawn_degree(step),
            keep=keep,
            cutoff_sigmas=EARLY_CUTOFF_SIGMAS if is_early else math.inf,
            cutoff_transmittance=EARLY_CUTOFF_TRANSMITTANCE if is_early else 0,
            **self._backward_options(camera, step),
        )

    def _backward_options(self, camera: Camera, step: int) -> dict[str, Any]:
        """What `render` is to do with the gradient. A subclass that needs the gradient itself gives no descent."""
        return {"descent": self._descent(step)}

    def _dropout_survivors(self) -> Tensor:
        """(N,) bool: the Gaussians to draw. Each takes one byte of a raw 64-bit random number, which is fast."""
        levels = self._traits.dropout_levels
        random_words = self._plan.rng.bit_generator.random_raw(len(levels) // 8 + 1)
        random_bytes = random_words.view(np.uint8)[: len(levels)]
        return upload(random_bytes, levels.device) >= levels

    def _drawn_degree(self, step: int) -> int:
        progress = step / max(self._plan.steps, 1)
        return min(int(progress / STEPS_FRACTION_PER_SH_DEGREE), self._sh_degree)

    def _rates(self, step: int) -> np.ndarray:
        """(rows,): the learning rate of each row of the table at this step."""
        progress = step / max(self._plan.steps, 1)
        rates = self._first_rates * FINAL_RATE_FRACTION**progress
        rates[MEANS] /= FINAL_POSITION_SLOWDOWN**progress
        return rates

    def _descent(self, step: int) -> Descent:
        traits = self._traits
        rates: np.ndarray = self._rates(step)[: row_count(self._drawn_degree(step))].astype(np.float32)
        return Descent(
            self._adam.first_moments,
            self._adam.second_moments,
            rates,
            traits.position_scales,
            traits.harmonic_scales,
            traits.decays,
            traits.shrinks,
        )

    def _update_table(self, step: int) -> None:
        """Finish the step of Adam. Every few steps, also limit the scales."""
        self._adam.apply_gradient(self._descent(step))
        if step % LIMIT_SCALES_EVERY == 0:
            self._adam.values.detach()[LOG_SCALES].clamp_(max=self._traits.max_log_scales)

    def _is_density_round(self, step: int) -> bool:
        """Whether density control is to follow this step."""
        return step + 1 in self._density_steps

    def _control_density(self, step: int) -> None:
        """Measure the evidence if that is due, and then drop the useless Gaussians and add new ones."""
        table = self._adam.values.detach()
        is_useless = table[LOGIT].sigmoid() < MIN_OPACITY
        if step + 1 in self._evidence_steps and not self._plan.is_clip:
            evidence = measure_evidence(table, [view.camera for view in self._plan.views])
            self._traits.follow_evidence(evidence.photos, self._plan)
            is_useless |= evidence.is_hidden & self._traits.is_foreground
        strains = torch.where(is_useless, 0, self._adam.strains())
        self._grow_and_prune(is_useless, strains, step)

    @abstractmethod
    def _grow_and_prune(self, is_useless: Tensor, strains: Tensor, step: int) -> None:
        """Drop what `is_useless` (N,), and grow by `_growth_fraction` where `strains` (N,) are largest."""

    def _growth_fraction(self, count: int, step: int) -> float:
        """How many Gaussians to add now, as a fraction, at most 1, of the present `count`.

        Adding this fraction in each round that still grows would reach `_target_count`.
        """
        last_step = GROWTH_STEPS_FRACTION * self._plan.steps
        rounds_left = len([later for later in self._density_steps if step < later <= last_step])
        if rounds_left == 0 or not 0 < count < self._target_count:
            return 0
        factor_per_round = (self._target_count / count) ** (1 / rounds_left)
        return min(factor_per_round - 1, 1)
