"""How much effort each preset spends, or which paper it follows."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

DensifyMethod = Literal["stereo", "apa", "depth", "none"]
ModelKind = Literal["splat", "gvkf", "deformable"]
PresetName = Literal["fast", "default", "best", "eap-gs", "gvkf", "surgical-gaussian"]
Colour = tuple[float, float, float]

USUAL_PIXELS = 504 * 378


@dataclass(frozen=True)
class Preset:
    model: ModelKind | None = None  # set where the preset follows that model's paper in losses and schedule
    method: DensifyMethod = "stereo"
    features: str = "usual"  # the effort of feature matching
    evens_exposure: bool = True
    cells: int = 48_000  # depths that stereo finds in each photo of the usual size
    copies: tuple[float, ...] = (1,)  # runs of stereo, each with this many times the cells. Their errors average out
    gaussians: int = 120_000  # the budget for three such photos
    steps: int = 650  # for three photos
    steps_per_photo: int = 55  # for each further one
    steps_per_frame: int = 24  # of a clip; 0 where the steps do not depend on its length
    dropout: float = 0.2
    background: Colour | None = None

    def follows_paper_of(self, model: ModelKind) -> bool:
        """Whether `model` is to have the starting points, losses and schedule of its paper, in place of ours."""
        return self.model == model

    def start(self) -> tuple[Any, ...]:
        """All that shapes the starting points, beside the method."""
        return self.features, self.evens_exposure, self.cells, self.copies, self.gaussians, self.model == "deformable"

    def steps_for(self, photos: int, is_clip: bool) -> int:
        return (is_clip and self.steps_per_frame * photos) or self.steps + self.steps_per_photo * max(photos - 3, 0)

    def cells_for(self, pixels: int) -> float:
        return self.cells * math.sqrt(pixels / USUAL_PIXELS)

    def gaussians_for(self, photos: int, pixels: int) -> int:
        return round(self.gaussians * (photos / 3 * pixels / USUAL_PIXELS) ** 0.4)


_PAPER = Preset(steps_per_photo=0, steps_per_frame=0, dropout=0)
PRESETS: dict[PresetName, Preset] = {
    "fast": Preset(cells=24_000, gaussians=40_000, steps=60, steps_per_photo=15, steps_per_frame=6, dropout=0),
    "default": Preset(),
    "best": Preset(copies=(0.5, 1, 2, 3.5), steps=2200, steps_per_photo=200, steps_per_frame=72),
    "eap-gs": replace(
        _PAPER, model="splat", steps=5000, method="apa", features="paper", evens_exposure=False, background=(0, 0, 0)
    ),
    "gvkf": replace(_PAPER, model="gvkf", steps=30_000),
    "surgical-gaussian": replace(_PAPER, model="deformable", steps=40_000, background=(1, 1, 1)),
}
