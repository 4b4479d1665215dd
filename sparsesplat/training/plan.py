"""What every scene model is told before training."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.camera import View
from sparsesplat.presets import Preset


@dataclass(frozen=True)
class Plan:
    views: list[View]  # in the local frame
    preset: Preset
    steps: int
    device: torch.device
    rng: np.random.Generator

    @property
    def budget(self) -> int:
        return self.preset.gaussians_for(len(self.views), int(np.median([view.alpha.size for view in self.views])))

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values, np.float32)).to(self.device)

    def stretched(self, marks: range, length: int, least: int = 40) -> list[int]:
        """The steps for events that a paper has at `marks` of its `length`, kept at least `least` apart."""
        pace = self.steps / length
        return list(range(round(marks.start * pace), round(marks.stop * pace), max(round(marks.step * pace), least)))
