"""The training objectives: running each network on a batch of examples, and scoring the points that it proposes.

A step uses only a crop of each example, which is the patches nearest to a random point. Errors are in patch scales:
the mean distance from a point to the members of its patch. An anchor is where a new point starts, before the network
moves it. Each objective takes `fraction_done`, the progress of training from 0 to 1.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sparsesplat.upsampling.candidates import Candidates, Proposal, random_phases
from sparsesplat.upsampling.eva import Eva
from sparsesplat.upsampling.mpu import CANDIDATES_PER_PATCH, Level, Mpu
from sparsesplat.upsampling.patches import Patches, find_patches
from sparsesplat.upsampling.selection import select_evenly
from sparsesplat.upsampling.train import losses
from sparsesplat.upsampling.train.examples import Example

_CROP_POINTS = 200
_SCORED_PER_PATCH = 6  # new points that are proposed and scored for each patch
_CROP_SEPARATION = 1000  # far more than any example's size, so that MPU's skip connection never joins two crops

# The weights of the loss's terms. The distance from the surface and the Chamfer distance have a weight of 1.
_ANCHOR_WEIGHT = 0.4  # keeps a new point near the projection of its anchor, so that it does not slide along the surface
_UNCERTAINTY_WEIGHT = 0.01
_NORMAL_WEIGHT = 0.1
_EVA_UNIFORMITY_WEIGHT = 0.005


class _Stage(NamedTuple):
    """A stage of MPU's progressive training (Wang et al. 2019)."""

    end: float  # as a fraction of all steps
    newest_unit: int  # the later units are not run
    freeze_earlier: bool  # holds the earlier units fixed, so that the untrained unit's gradients do not damage them


_MPU_STAGES = (
    _Stage(end=0.3, newest_unit=0, freeze_earlier=False),
    _Stage(end=0.45, newest_unit=1, freeze_earlier=True),
    _Stage(end=0.62, newest_unit=1, freeze_earlier=False),
    _Stage(end=0.7, newest_unit=2, freeze_earlier=True),
    _Stage(end=0.78, newest_unit=2, freeze_earlier=False),
    _Stage(end=0.84, newest_unit=3, freeze_earlier=True),
    _Stage(end=1, newest_unit=3, freeze_earlier=False),
)


def eva_objective(network: Eva, rng: Generator, batch: list[Example], fraction_done: float) -> tuple[Tensor, Tensor]:
    """Return PU-EVA's loss on the batch, and its points' mean distance from the surface. Ignores `fraction_done`."""
    crops = _random_crops(batch, rng)
    patches = Patches.concatenate(crops)
    with torch.autocast("cpu", torch.bfloat16):
        proposal = network(patches, random_phases(patches, rng), _SCORED_PER_PATCH)
    return _score(batch, crops, proposal, rng, uniformity_weight=_EVA_UNIFORMITY_WEIGHT, level=0)


class MpuObjective:
    """MPU's objective, which brings the units into training one after another. Each unit doubles the cloud."""

    def __init__(self, network: Mpu, rng: Generator) -> None:
        self._units = network.units
        self._patch_size = network.sizes.features.patch_size
        self._rng = rng
        self._newest_unit = 0

    def __call__(self, batch: list[Example], fraction_done: float) -> tuple[Tensor, Tensor]:
        """Run the chain as far as one unit. Return that unit's loss, and its mean distance from the surface."""
        rng = self._rng
        stage = next(stage for stage in _MPU_STAGES if fraction_done <= stage.end)
        if stage.newest_unit > self._newest_unit:  # a new unit starts as a copy of the one before
            self._units[stage.newest_unit].load_state_dict(self._units[self._newest_unit].state_dict())
            self._newest_unit = stage.newest_unit
        scored_level = stage.newest_unit if stage.freeze_earlier else int(rng.integers(stage.newest_unit + 1))

        crops = _random_crops(batch, rng)
        previous = None
        for level in range(scored_level):
            self._units[level].requires_grad_(not stage.freeze_earlier)
            proposal, previous = self._run_unit(level, crops, CANDIDATES_PER_PATCH, previous)
            crops = self._next_crops(crops, proposal)

        self._units[scored_level].requires_grad_(True)
        proposal, _ = self._run_unit(scored_level, crops, _SCORED_PER_PATCH, previous)
        return _score(batch, crops, proposal, rng, uniformity_weight=0, level=scored_level)

    def _run_unit(
        self, level: int, crops: list[Patches], per_patch: int, previous: Level | None
    ) -> tuple[Proposal, Level]:
        """Run unit number `level` on all the crops at once, for `per_patch` new points in each patch.

        Returns its proposal, and what the next unit's skip connection reads, as this one's reads `previous`.
        """
        patches = Patches.concatenate(crops)
        crop_of_patch = np.repeat(np.arange(len(crops)), [len(crop) for crop in crops])
        patches.points[:] += _CROP_SEPARATION * crop_of_patch[:, None]
        with torch.autocast("cpu", torch.bfloat16):
            proposal = self._units[level](patches, random_phases(patches, self._rng), per_patch, previous)
        return proposal, Level(patches.points, proposal.features.values)

    def _next_crops(self, crops: list[Patches], proposal: Proposal) -> list[Patches]:
        """Double each crop's points from the proposal, and crop the result again round the same centre."""
        candidates = Candidates.from_proposal(Patches.concatenate(crops), proposal)
        next_crops = []
        start = 0
        for crop in crops:
            rows = slice(start, start + len(crop))
            doubled = select_evenly(candidates.of_patches(rows), crop, 2 * len(crop))
            next_crops.append(_crop(find_patches(doubled, self._patch_size), crop.points[0]))
            start = rows.stop
        return next_crops


def _random_crops(batch: list[Example], rng: Generator) -> list[Patches]:
    return [_crop(example.patches, rng.choice(example.patches.points)) for example in batch]


def _crop(patches: Patches, centre: np.ndarray) -> Patches:
    """The patches nearest to the (3,) `centre`, nearest first."""
    distances = np.linalg.norm(patches.points - centre, axis=1)
    return patches.subset(np.argsort(distances)[:_CROP_POINTS])


def _score(
    batch: list[Example], crops: list[Patches], proposal: Proposal, rng: Generator, uniformity_weight: float, level: int
) -> tuple[Tensor, Tensor]:
    """Return the loss of a proposal for the concatenated crops, and its mean distance from the true surfaces.

    `level` is how often the crops' points have been doubled since they were the examples' own.
    """
    sizes = [len(crop) for crop in crops]
    patch_from_world = proposal.features.patch_from_world
    # Row vectors times the rotation: from each patch's axes to the example's. Then one tensor for each crop.
    point_offsets = (proposal.points @ patch_from_world).split(sizes)
    anchor_offsets = (proposal.anchors @ patch_from_world).split(sizes)

    loss = torch.zeros(())
    errors_by_crop = []
    true_normals = []
    for example, crop, to_points, to_anchors in zip(batch, crops, point_offsets, anchor_offsets, strict=True):
        points = _place(crop, to_points)
        anchors = _place(crop, to_anchors)
        crop_loss, crop_errors = _score_crop(example, crop, points, anchors, rng, uniformity_weight, level)
        loss = loss + crop_loss / len(batch)
        errors_by_crop.append(crop_errors)
        _, normals = example.project(crop.points, crop.scales)
        true_normals.append(normals)

    errors = torch.cat(errors_by_crop)
    loss = loss + errors.mean()
    loss = loss + _UNCERTAINTY_WEIGHT * losses.uncertainty_loss(proposal.log_uncertainties.flatten(), errors)
    loss = loss + _NORMAL_WEIGHT * losses.normal_loss(proposal.features.normals, np.concatenate(true_normals))
    return loss, errors.mean().detach()


def _place(crop: Patches, offsets: Tensor) -> Tensor:
    """Turn (n, R, 3) offsets from the crop's n points, in patch scales, into (n x R, 3) points of the example.

    R is `_SCORED_PER_PATCH`.
    """
    centres = torch.from_numpy(crop.points.repeat(_SCORED_PER_PATCH, 0))
    scales = torch.from_numpy(crop.scales.repeat(_SCORED_PER_PATCH))
    return centres + offsets.flatten(0, 1) * scales[:, None]


def _score_crop(
    example: Example,
    crop: Patches,
    points: Tensor,
    anchors: Tensor,
    rng: Generator,
    uniformity_weight: float,
    level: int,
) -> tuple[Tensor, Tensor]:
    """Score one crop's (M, 3) new points and their anchors, both in the example's coordinates.

    Returns the sum of the Chamfer, uniformity and anchor terms, and the points' (M,) distances from the surface.
    """
    scales = crop.scales.repeat(_SCORED_PER_PATCH)
    example_scales = scales * 2 ** (level / 2)  # each doubling shrank the patches by a factor of sqrt(2)

    def distances_to_projections(queries: Tensor) -> Tensor:
        """From each new point to the true surface's nearest place to the same row of `queries`."""
        projections, _ = example.project(queries.detach().numpy(), example_scales)
        return losses.smooth_lengths((points - torch.from_numpy(projections)) / torch.from_numpy(scales)[:, None])

    errors = distances_to_projections(queries=points)
    loss = losses.modified_chamfer(errors**2, losses.squared_distances_from_truth(example, crop, points, rng))
    if uniformity_weight:
        # The new points share their patch's area of surface, so their spacing falls with the root of their number.
        wanted_spacings = crop.spacings.repeat(_SCORED_PER_PATCH) / _SCORED_PER_PATCH**0.5
        loss = loss + uniformity_weight * losses.uniformity_loss(points, torch.from_numpy(wanted_spacings))
    loss = loss + _ANCHOR_WEIGHT * distances_to_projections(queries=anchors).mean()
    return loss, errors
