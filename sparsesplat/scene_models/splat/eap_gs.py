"""Plain splats as EAP-GS trains them (Dai and Xing, CVPR 2025, supplement).

That is 3D Gaussian splatting (Kerbl et al., SIGGRAPH 2023) on a shorter schedule. A run of another length than the
paper's stretches the schedule to fit. "Paper steps" count progress as if the run had the paper's length.

The Gaussians are the columns of a *table*, as in `geometry/gaussians.py`. Lengths are in the *local frame*, whose unit
is about the distance from the cameras to the scene.
"""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, is_drawable, make_table, row_learning_rates
from sparsesplat.presets import Colour
from sparsesplat.raster import Picture, render
from sparsesplat.training.adam import Adam
from sparsesplat.training.density import ScreenGradients, densify_and_prune
from sparsesplat.training.plan import Plan
from sparsesplat.training.scene_model import SceneModel

FIRST_OPACITY = 0.1
NO_ROTATION = (1.0, 0.0, 0.0, 0.0)  # w, x, y, z
SH_DEGREE = 3
PAPER_STEPS_PER_SH_DEGREE = 1000  # the spherical harmonics come into use one degree at a time
EXTENT_MARGIN = 1.1  # the scene's extent is this times the radius of the sphere that holds the cameras

# Adam's learning rates.
FIRST_POSITION_RATE = 1.6e-4  # as a fraction of the scene's extent
FINAL_POSITION_RATE_FRACTION = 0.01
POSITION_DECAY_PAPER_STEPS = 30_000  # over which the rate falls to that fraction
ROTATION_RATE = 0.001
OPACITY_RATE = 0.05
COLOUR_RATE = 0.0025

MIN_SCREEN_GRADIENT = 2e-4  # for a Gaussian to be cloned or split; in normalised device coordinates
MAX_CLONED_SCALE = 0.01  # as a fraction of the scene's extent; a larger Gaussian is split
MIN_OPACITY = 0.005  # a fainter one is pruned


class PaperSchedule(NamedTuple):
    """The numbers in which the papers that build on 3D Gaussian splatting differ."""

    steps: int  # the length of the paper's run
    density_steps: range  # the paper steps, counted from 1, after which Gaussians are cloned, split and pruned
    scale_rate: float  # the learning rate of the log scales


class PaperSplats(SceneModel):
    """Starts with a round, faint Gaussian for each point of the cloud."""

    schedule: ClassVar = PaperSchedule(steps=5000, density_steps=range(2200, 4401, 200), scale_rate=0.005)
    not_checkpointed: ClassVar[tuple[str, ...]] = ("_plan", "_density_steps")

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        scales = cloud.spacings[:, None].repeat(3, axis=1)  # (N, 3) standard deviations, equal to the points' spacing
        wxyz = np.tile(NO_ROTATION, (len(cloud), 1))
        opacities = np.full(len(cloud), FIRST_OPACITY)
        table = make_table(cloud.points, scales, wxyz, opacities, cloud.colours / 255, SH_DEGREE)
        self._adam = Adam(plan.tensor(table))
        self._screen_gradients = ScreenGradients()
        self._plan = plan
        self._extent = self._scene_extent()
        self._paper_steps_per_step = self.schedule.steps / max(plan.steps, 1)
        self._density_steps = plan.stretched(self.schedule.density_steps, self.schedule.steps)

    def _scene_extent(self) -> float:
        """The length, in the local frame, that the positions' rate and the limit for cloning are relative to."""
        centres = np.array([view.camera.centre for view in self._plan.views])
        radius = float(np.linalg.norm(centres - centres.mean(0), axis=1).max())
        return EXTENT_MARGIN * radius

    def _table_to_draw(self, camera: Camera) -> Tensor:
        """The Gaussians at the camera's time. A subclass may move them."""
        return self._adam.values

    def draw(self, camera: Camera, step: int, *, background: Colour, with_depth: bool) -> Picture:
        paper_steps_done = int((step + 1) * self._paper_steps_per_step)
        will_densify = step < max(self._density_steps, default=0)
        return render(
            self._table_to_draw(camera),
            camera,
            background=background,
            with_depth=with_depth,
            sh_degree=paper_steps_done // PAPER_STEPS_PER_SH_DEGREE,
            on_screen_gradient=partial(self._screen_gradients.add, camera) if will_densify else None,
        )

    def learn(self, step: int) -> None:
        position_rate = self._position_rate(step, POSITION_DECAY_PAPER_STEPS)
        scale_rate = self.schedule.scale_rate
        self._adam.step(
            row_learning_rates(SH_DEGREE, position_rate, scale_rate, ROTATION_RATE, OPACITY_RATE, COLOUR_RATE)
        )
        if step + 1 in self._density_steps:
            self._control_density()

    def _position_rate(self, step: int, decay_paper_steps: int) -> float:
        """A learning rate in the local frame's units, which falls exponentially over `decay_paper_steps`."""
        progress = min(step * self._paper_steps_per_step / decay_paper_steps, 1)
        return FIRST_POSITION_RATE * self._extent * FINAL_POSITION_RATE_FRACTION**progress

    def _control_density(self) -> None:
        """Where the screen-space gradient is large, clone small Gaussians and split large ones. Prune faint ones."""
        table = self._adam.values.detach()
        grows = self._screen_gradients.take_mean() >= MIN_SCREEN_GRADIENT
        largest_scales = table[LOG_SCALES].amax(0).exp()
        is_large = largest_scales > MAX_CLONED_SCALE * self._extent
        is_faint = table[LOGIT].sigmoid() < MIN_OPACITY
        densify_and_prune(
            self._adam, clone=grows & ~is_large, split=grows & is_large, prune=is_faint, rng=self._plan.rng
        )

    def arrays(self) -> dict[str, Any]:
        table = self._adam.values.detach().cpu().numpy()
        return {"kind": "splat", "table": table[:, is_drawable(table)]}
