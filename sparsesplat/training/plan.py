"""What the trainer and every scene model are told before training."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.camera import View
from sparsesplat.presets import PRESETS, Preset

MIN_EVENT_SPACING = 40  # steps; a shortened schedule must still leave time to learn between its events


@dataclass(frozen=True)
class Plan:
    """One run of training."""

    views: list[View]  # the training photos, with their cameras in the local frame
    preset: Preset
    steps: int
    device: torch.device
    rng: np.random.Generator  # the source of all of training's random numbers
    # For a clip, how its tissue moves: see `scene_models.deformable.tissue.follow`. Empty for a still scene.
    tissue_paths: np.ndarray = field(default_factory=lambda: np.empty(0))
    tones_differ: bool = False  # whether the camera changed its exposure or white balance between the photos

    @property
    def is_clip(self) -> bool:
        return self.tissue_paths.size > 0

    @property
    def gaussian_budget(self) -> int:
        """How many Gaussians the preset allows for these views."""
        pixels_per_view = int(np.median([view.alpha.size for view in self.views]))
        return self.preset.gaussians_for(len(self.views), pixels_per_view)

    @property
    def relative_length(self) -> float:
        """This run's steps over the default's for these views."""
        return self.steps / PRESETS["default"].steps_for(len(self.views), self.is_clip)

    def tensor(self, values: np.ndarray) -> Tensor:
        """An array as a contiguous float32 tensor on the device. On the CPU it may be a view of the array."""
        return torch.from_numpy(np.ascontiguousarray(values, np.float32)).to(self.device)

    def stretched(self, paper_events: range, paper_steps: int) -> list[int]:
        """Scale a paper's schedule, such as its steps of densification, to the length of this run.

        The paper trains for `paper_steps`, and has its events at the steps `paper_events`. Returns this run's steps.
        """
        factor = self.steps / paper_steps
        spacing = max(round(paper_events.step * factor), MIN_EVENT_SPACING)
        return list(range(round(paper_events.start * factor), round(paper_events.stop * factor), spacing))
