"""Our own way to train Gaussians on few photos in few steps, which plain splats and GVKF's voxels both use.

It starts from a dense cloud. Against overfitting, each step drops some Gaussians at random, and all opacities decay,
so that whatever the photos do not need fades and is pruned.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from sparsesplat.compute.transfer import upload
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import BACKDROP, FILLED, MEASURED, Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, make_table, row_learning_rates
from sparsesplat.presets import USUAL_PHOTOS, Colour
from sparsesplat.raster import Picture, render
from sparsesplat.training.adam import Adam
from sparsesplat.training.checkpoint import Checkpointed
from sparsesplat.training.density import ScreenGradients
from sparsesplat.training.plan import Plan
from sparsesplat.training.scene_model import SceneModel, TrainerOptions

FEW_VIEW_OPTIONS = TrainerOptions(half_size_fraction=0.6, background_jitter=0.5, ssim_stride=3)

# The first Gaussians. A spacing is the side of the patch of surface that a point of the cloud stands for.
# The backdrop continues the scene past the photos' borders. A filled point's depth is from the surfaces around it.
OPACITY = 0.45
SCALE_IN_SPACINGS = 0.55
BACKDROP_OPACITY = 0.8
BACKDROP_SCALE_IN_SPACINGS = 0.7
FILLED_DEPTH_UNCERTAINTY = 0.03  # a filled point's extra scale along its ray, over its distance from the camera
MIN_PHOTOS_FOR_SH = 8  # fewer cannot tell view-dependent colour from wrong geometry

# Drawing.
EARLY_CUTOFF_SIGMAS = 2.0  # faster than the full extent, at no loss if the last steps use it all
EARLY_STEPS_FRACTION = 0.92  # of the steps use that cut-off
BACKDROP_EVERY = 3  # it is drawn in one step of this many; always behind a surface, it would make that see-through

# Learning rates at the first step. They fall exponentially.
POSITION_RATE = 0.15  # in spacings
GUESSED_POSITION_FACTOR = 5.0  # a point whose depth was not measured moves this many times as fast
SCALE_RATE = 0.05
ROTATION_RATE = 0.015
OPACITY_RATE = 0.08
COLOUR_RATE = 0.01
FINAL_RATE_FRACTION = 0.3  # each rate ends at this fraction of its first value
FINAL_POSITION_SLOWDOWN = 3  # the positions' rate ends a further this many times lower

# Regularising.
REGULARISE_EVERY = 4  # steps
MAX_SCALE_GROWTH = 3.0  # times a Gaussian's first scale; wider ones cost time and gain nothing
OPACITY_DECAY = 0.3  # what a step takes off an opacity's logit, as a fraction of the opacities' learning rate
DECAY_PHOTOS_EXPONENT = 2 / 3  # with more photos a Gaussian is in fewer of the steps, so it must decay more slowly
# A run of up to FULL_DECAY_STEPS + FULL_DECAY_STEPS_PER_PHOTO * photos steps decays at the full rate. One that is
# k times as long decays sqrt(k) times more slowly, or too few Gaussians would be left.
FULL_DECAY_STEPS = 265
FULL_DECAY_STEPS_PER_PHOTO = 45

# Density control.
DENSITY_ROUNDS = 10  # of pruning, and of growth from a sparse cloud, evenly spaced
ROUNDS_WITHOUT_GROWTH = 3  # at the end, so that the last new Gaussians have time to settle
SPARSE_BUDGET_DIVISOR = 3  # a sparse cloud grows to the preset's budget over this
MIN_OPACITY = 0.02  # fainter Gaussians are pruned


@dataclass
class GaussianSettings(Checkpointed):
    """How training treats each Gaussian. Every field is (N,), in the order of the table's columns."""

    position_rate_scale: Tensor  # multiplies the positions' learning rate; in the local frame's units
    decay_scale: Tensor  # multiplies the opacity's decay; from 0 to 1
    max_log_scale: Tensor  # the limit on each of its three log scales
    is_foreground: Tensor  # bool; false for the backdrop

    @classmethod
    def at_start(cls, cloud: Cloud, table: np.ndarray, plan: Plan) -> Self:
        """For the Gaussians that `first_table` made from `cloud`."""
        photos = len(plan.views)
        full_decay_steps = FULL_DECAY_STEPS + FULL_DECAY_STEPS_PER_PHOTO * photos
        scale_for_photos = min(USUAL_PHOTOS / photos, 1) ** DECAY_PHOTOS_EXPONENT
        scale_for_length = min(full_decay_steps / max(plan.steps, 1), 1) ** 0.5
        is_foreground = cloud.kinds != BACKDROP
        position_factors = np.where(cloud.kinds == MEASURED, 1, GUESSED_POSITION_FACTOR)
        return cls(
            position_rate_scale=plan.tensor(cloud.spacings * position_factors),
            decay_scale=plan.tensor(np.where(is_foreground, scale_for_photos * scale_for_length, 0)),
            max_log_scale=plan.tensor(table[LOG_SCALES].max(0) + math.log(MAX_SCALE_GROWTH)),
            is_foreground=torch.from_numpy(is_foreground).to(plan.device),
        )

    def select(self, indices: Tensor) -> Self:
        """A copy for the Gaussians with these indices, which may repeat."""
        return type(self)(**{name: values.index_select(0, indices) for name, values in vars(self).items()})


class FewViewModel(SceneModel):
    """The drawing, learning rates and regularising. A subclass sets `_adam` and `_settings`, and grows and prunes."""

    options = FEW_VIEW_OPTIONS
    not_checkpointed: ClassVar[tuple[str, ...]] = ("_plan", "_density_steps")

    _adam: Adam  # holds the table of Gaussians
    _settings: GaussianSettings

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        self._plan = plan
        self._screen_gradients = ScreenGradients()
        self._sh_degree = 1 if len(plan.views) >= MIN_PHOTOS_FOR_SH else 0
        self._first_rates = row_learning_rates(
            self._sh_degree, POSITION_RATE, SCALE_RATE, ROTATION_RATE, OPACITY_RATE, COLOUR_RATE
        )
        # A round of density control comes once each of these numbers of steps is done.
        self._density_steps = sorted({plan.steps * n // (DENSITY_ROUNDS + 1) for n in range(1, DENSITY_ROUNDS + 1)})
        # The number of Gaussians to grow to. A cloud from depth maps, which has rays, leaves no gaps to grow into.
        self._target_count = 0 if cloud.rays.any() else plan.gaussian_budget // SPARSE_BUDGET_DIVISOR

    def draw(self, camera: Camera, step: int, *, background: Colour, with_depth: bool) -> Picture:
        table = self._adam.values
        count = table.shape[1]
        keep = upload(self._dropout_survivors(count), table.device)
        if step % BACKDROP_EVERY != 0:
            keep &= self._settings.is_foreground
        is_early = step < EARLY_STEPS_FRACTION * self._plan.steps
        is_growing = count < self._target_count
        return render(
            table,
            camera,
            background=background,
            with_depth=with_depth,
            keep=keep,
            cutoff_sigmas=EARLY_CUTOFF_SIGMAS if is_early else math.inf,
            on_screen_gradient=partial(self._screen_gradients.add, camera) if is_growing else None,
        )

    def _dropout_survivors(self, count: int) -> np.ndarray:
        """(count,) bool: the Gaussians to draw. Each takes one byte of a raw 64-bit random number, which is fast."""
        random_words = self._plan.rng.bit_generator.random_raw(count // 8 + 1)
        random_bytes = random_words.view(np.uint8)[:count]
        return random_bytes >= round(256 * self._plan.preset.dropout)

    @property
    def _drawn_fraction(self) -> float:
        """The fraction that survives dropout. The finished model draws all, so its opacities are scaled by this."""
        return 1 - self._plan.preset.dropout

    def _rates(self, step: int) -> np.ndarray:
        """(rows,): the learning rate of each row of the table at this step."""
        progress = step / max(self._plan.steps, 1)
        rates = self._first_rates * FINAL_RATE_FRACTION**progress
        rates[MEANS] /= FINAL_POSITION_SLOWDOWN**progress
        return rates

    def _update_table(self, step: int) -> None:
        """Take a step of Adam. Every few steps, also decay the opacities and limit the scales."""
        rates = self._rates(step)
        self._adam.step(rates, self._settings.position_rate_scale, scaled_rows=MEANS.stop)
        if step % REGULARISE_EVERY == 0:
            table = self._adam.values.detach()
            decay = REGULARISE_EVERY * OPACITY_DECAY * rates[LOGIT]
            table[LOGIT].sub_(self._settings.decay_scale, alpha=decay)
            table[LOG_SCALES].clamp_(max=self._settings.max_log_scale)

    def _is_density_round(self, step: int) -> bool:
        """Whether density control is to follow this step."""
        return step + 1 in self._density_steps

    def _growth_fraction(self, count: int, step: int) -> float:
        """How many Gaussians to add now, as a fraction, at most 1, of the present `count`.

        Adding this fraction in each round that still grows would reach `_target_count`.
        """
        rounds_left = len([later for later in self._density_steps if later > step])
        growing_rounds_left = rounds_left - ROUNDS_WITHOUT_GROWTH
        if growing_rounds_left <= 0 or not 0 < count < self._target_count:
            return 0
        factor_per_round = (self._target_count / count) ** (1 / growing_rounds_left)
        return min(factor_per_round - 1, 1)


def first_table(cloud: Cloud, sh_degree: int) -> np.ndarray:
    """A table with a Gaussian for each point. They are round, but those of filled points are longer along the ray."""
    is_backdrop = cloud.kinds == BACKDROP
    distances = np.linalg.norm(cloud.rays, axis=1)
    widths = cloud.spacings * np.where(is_backdrop, BACKDROP_SCALE_IN_SPACINGS, SCALE_IN_SPACINGS)
    depth_uncertainties = np.where(cloud.kinds == FILLED, FILLED_DEPTH_UNCERTAINTY * distances, 0)
    scales = widths[:, None].repeat(3, 1)
    scales[:, 2] = np.hypot(widths, depth_uncertainties)
    opacities = np.where(is_backdrop, BACKDROP_OPACITY, OPACITY)
    wxyz = _rotations_from_z(cloud.rays, distances)
    return make_table(cloud.points, scales, wxyz, opacities, cloud.colours / 255, sh_degree)


def _rotations_from_z(rays: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Unit quaternions (N, 4) that lay the z axis along `rays` (N, 3), one way or the other.

    `lengths` (N,) are those of the rays. A zero ray gives the identity.
    """
    signs = np.where(rays[:, 2:] < 0, -1, 1)  # the formula below fails for a ray along -z
    x, y, z = (rays * signs).T
    # The shortest rotation from a unit vector u, here +z, to v is the quaternion (|v| + u . v, u x v), normalised.
    w = np.where(lengths > 0, lengths + z, 1)
    wxyz = np.column_stack([w, -y, x, np.zeros_like(x)])
    return wxyz / np.linalg.norm(wxyz, axis=1, keepdims=True)
