"""The presets: how much effort each spends, or which paper it follows.

A *clip* is a video of moving tissue from a fixed camera. `densify` makes the points that `train` starts from.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

from sparsesplat.model_kinds import ModelKind

# Where the starting points come from: multi-view stereo, EAP-GS's attentional point cloud augmentation, supplied depth
# maps, or the triangulated features alone.
DensifyMethod = Literal["stereo", "apa", "depth", "none"]
PresetName = Literal["fast", "default", "best", "eap-gs", "gvkf", "surgical-gaussian"]
Colour = tuple[float, float, float]  # red, green and blue, from 0 to 1

# A preset's numbers are for this many photos, of this many pixels each. Its methods scale them to other inputs.
USUAL_PHOTOS = 3
USUAL_PIXELS = 504 * 378
# The budgets grow with these powers of the photos' total pixels.
POINTS_EXPONENT = 0.35
GAUSSIANS_EXPONENT = 0.45
MAX_POINTS_FACTOR = 4.5  # many photos need no more starting points, since they show where to grow the rest
MAX_GAUSSIANS_FACTOR = 14  # bounds the memory; 200 photos of 1024 pixels are still under it


@dataclass(frozen=True)
class Preset:
    """The choices for `densify` and `train` that have no option of their own, and the defaults of some that do."""

    model: ModelKind | None = None  # the default of --model; None leaves it to the input
    as_published: bool = False  # whether `model` follows its paper; any other that --model chooses does not

    max_side: int | None = None  # the default of --max-side in `run`; None is that of `sfm`

    # For densify.
    method: DensifyMethod = "stereo"  # the default of --method
    matching_effort: str = "usual"  # how hard feature matching tries: a key of `colmap.sift.EFFORTS`
    evens_exposure: bool = True  # whether differences in exposure between the photos are corrected
    cells: int = 48_000  # how many depths stereo estimates in each photo of the usual size
    points: int = 110_000  # the budget of starting points, for the usual number and size of photos

    # For train.
    gaussians: int = 90_000  # how many Gaussians training grows to, likewise
    steps: int = 580  # for the usual number of photos
    steps_per_photo: int = 55  # added for each photo beyond the usual number
    steps_per_frame: int = 24  # for each frame of a clip, in place of the two above; 0 to use those
    dropout: float = 0.2  # the fraction of the Gaussians that each step leaves out, where few photos show them
    background: Colour | None = None  # the default of --background; None takes it from the photos

    def follows_paper_of(self, model: ModelKind) -> bool:
        """Whether `model` is to have the starting points, losses and schedule of its paper, in place of ours."""
        return self.as_published and self.model == model

    def densify_choices(self) -> tuple[object, ...]:
        """The fields, other than `method`, that affect `densify`. Presets that agree in them can share its cloud."""
        follows_surgical_gaussian = self.follows_paper_of("deformable")
        return self.matching_effort, self.evens_exposure, self.cells, self.points, follows_surgical_gaussian

    def steps_for(self, photos: int, is_clip: bool) -> int:
        """The number of steps for this many training photos, or training frames of a clip."""
        if is_clip and self.steps_per_frame:
            return self.steps_per_frame * photos
        further_photos = max(photos - USUAL_PHOTOS, 0)
        return self.steps + self.steps_per_photo * further_photos

    def cells_for(self, pixels: int) -> float:
        """How many depths stereo estimates in a photo of this many pixels."""
        return self.cells * math.sqrt(pixels / USUAL_PIXELS)

    def points_for(self, photos: int, pixels: int) -> int:
        """The budget of starting points for this many photos, of this many pixels each."""
        return round(self.points * min(_relative_size(photos, pixels) ** POINTS_EXPONENT, MAX_POINTS_FACTOR))

    def gaussians_for(self, photos: int, pixels: int) -> int:
        """The budget of Gaussians for this many photos, of this many pixels each."""
        return round(self.gaussians * min(_relative_size(photos, pixels) ** GAUSSIANS_EXPONENT, MAX_GAUSSIANS_FACTOR))


def _relative_size(photos: int, pixels: int) -> float:
    return photos / USUAL_PHOTOS * pixels / USUAL_PIXELS


# The papers train for a fixed number of steps, with no dropout.
_PAPER = Preset(as_published=True, steps_per_photo=0, steps_per_frame=0, dropout=0)

PRESETS: dict[PresetName, Preset] = {
    "fast": Preset(
        cells=24_000, points=40_000, gaussians=30_000, steps=60, steps_per_photo=15, steps_per_frame=6, dropout=0
    ),
    "default": Preset(),
    "best": Preset(
        max_side=1600,
        points=160_000,
        gaussians=160_000,
        steps=1000,
        steps_per_photo=170,
        steps_per_frame=72,
        dropout=0.3,
    ),
    "eap-gs": replace(
        _PAPER,
        model="splat",
        steps=5000,
        method="apa",
        matching_effort="paper",
        evens_exposure=False,
        background=(0, 0, 0),
    ),
    "gvkf": replace(_PAPER, model="gvkf", steps=30_000),
    "surgical-gaussian": replace(_PAPER, model="deformable", steps=40_000, background=(1, 1, 1)),
}
