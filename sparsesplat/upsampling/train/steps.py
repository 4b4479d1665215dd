"""What each network is asked to do with a batch of examples."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sparsesplat.upsampling.candidates import Candidates, Proposal, thinned
from sparsesplat.upsampling.eva import Eva
from sparsesplat.upsampling.mpu import CODES, Level, Mpu
from sparsesplat.upsampling.patches import Patches, find_patches
from sparsesplat.upsampling.train import losses
from sparsesplat.upsampling.train.examples import Example

_CROP = 200  # points of each example in a step
_ANCHORS = 6
_APART = 1000  # between the examples of a batch, so that no skip joins two
# MPU's progressive stages, each with the share of training at which it ends: the first unit alone, then each new unit
# with the earlier ones frozen, and with all free.
_STAGES = np.array([0.3, 0.45, 0.62, 0.7, 0.78, 0.84, 1])


def _crop(patches: Patches, centre: np.ndarray) -> Patches:
    return patches.part(np.argsort(np.linalg.norm(patches.points - centre, axis=1))[:_CROP])


def _phases(patches: Patches, rng: Generator) -> Tensor:
    return torch.from_numpy(rng.random((len(patches), 2), np.float32))


def eva_loss(network: Eva, rng: Generator, batch: list[Example], done: float) -> tuple[Tensor, Tensor]:
    parts = [_crop(each.patches, rng.choice(each.patches.points)) for each in batch]
    patches = Patches.join(parts)
    with torch.autocast("cpu", torch.bfloat16):
        proposal = network(patches, _phases(patches, rng), _ANCHORS)
    return _scored(batch, parts, proposal, rng, uniformity=0.005, level=0)


class MpuLoss:
    def __init__(self, network: Mpu, rng: Generator) -> None:
        self._units, self._size, self._rng, self._newest = network.units, network.sizes.features.neighbours, rng, 0

    def __call__(self, batch: list[Example], done: float) -> tuple[Tensor, Tensor]:
        stage, rng = int(np.searchsorted(_STAGES, done)), self._rng
        newest, frozen = (stage + 1) // 2, stage % 2 == 1
        if newest > self._newest:
            self._units[newest].load_state_dict(self._units[self._newest].state_dict())
            self._newest = newest
        last = newest if frozen else int(rng.integers(newest + 1))
        parts, before = [_crop(each.patches, rng.choice(each.patches.points)) for each in batch], None
        for level in range(last + 1):
            patches, sizes = Patches.join(parts), [len(part) for part in parts]
            shifts = np.repeat(np.arange(len(parts)) * _APART, sizes)[:, None]
            patches.points[:] += shifts
            unit = self._units[level].requires_grad_(level == last or not frozen)
            with torch.autocast("cpu", torch.bfloat16):
                proposal = unit(patches, _phases(patches, rng), _ANCHORS if level == last else CODES, before)
            if level < last:
                before = Level(patches.points, proposal.features.values)
                parts = self._doubled(parts, Candidates.placed(Patches.join(parts), proposal))
        return _scored(batch, parts, proposal, rng, uniformity=0, level=last)

    def _doubled(self, parts: list[Patches], found: Candidates) -> list[Patches]:
        """The middle half of each part's new points."""
        ends, doubled = np.cumsum([len(part) for part in parts]), []
        for part, end in zip(parts, ends, strict=True):
            own = Candidates(*(values[end - len(part) : end] for values in found))  # type: ignore[arg-type]
            doubled.append(_crop(find_patches(thinned(own, part, 2 * len(part)), self._size), part.points[0]))
        return doubled


def _scored(
    batch: list[Example], parts: list[Patches], proposal: Proposal, rng: Generator, uniformity: float, level: int
) -> tuple[Tensor, Tensor]:
    """The loss, and the mean distance from the surface."""
    sizes, frames = [len(part) for part in parts], proposal.features.frames
    total, errors, normals = torch.zeros(()), [], []
    offsets = ((local @ frames).split(sizes) for local in (proposal.points, proposal.anchors))
    for example, part, *both in zip(batch, parts, *offsets, strict=True):
        units = torch.from_numpy(part.scales.repeat(_ANCHORS))[:, None]
        new, anchors = (torch.from_numpy(part.points.repeat(_ANCHORS, 0)) + each.flatten(0, 1) * units for each in both)
        first_scales = units[:, 0].numpy() * 2 ** (level / 2)
        feet, targets = (torch.from_numpy(example.feet(x.detach().numpy(), first_scales)[0]) for x in (new, anchors))
        errors.append(losses.lengths((new - feet) / units))
        normals.append(example.feet(part.points, part.scales)[1])
        loss = losses.modified_chamfer(errors[-1] ** 2, losses.uncovered(example, part, new, rng))
        if uniformity:
            wanted = torch.from_numpy(part.spacings.repeat(_ANCHORS) / _ANCHORS**0.5)
            loss = loss + uniformity * losses.uniformity(new, wanted)
        total = total + (loss + 0.4 * losses.lengths((new - targets) / units).mean()) / len(batch)
    error = torch.cat(errors)
    total = total + error.mean() + 0.01 * losses.doubt_loss(proposal.log_doubts.flatten(), error)
    return total + 0.1 * losses.normal_loss(proposal.features.normals, np.concatenate(normals)), error.mean().detach()
