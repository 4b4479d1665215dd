"""What each network is asked to do with a batch of examples."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sparsesplat.upsampling.eva import Eva
from sparsesplat.upsampling.patches import Patches
from sparsesplat.upsampling.train import losses
from sparsesplat.upsampling.train.examples import Example

_CROP = 200  # points of each example in a step
_ANCHORS = 6


def crop(patches: Patches, centre: np.ndarray) -> np.ndarray:
    return np.argsort(np.linalg.norm(patches.points - centre, axis=1))[:_CROP]


def to_world(patches: Patches, frames: Tensor, local: Tensor) -> Tensor:
    return torch.from_numpy(patches.points)[:, None] + (local @ frames) * torch.from_numpy(patches.scales)[:, None, None]


def eva_loss(network: Eva, batch: list[Example], rng: Generator) -> tuple[Tensor, Tensor]:
    parts = [each.patches.part(crop(each.patches, rng.choice(each.patches.points))) for each in batch]
    patches = Patches.join(parts)
    phases = torch.from_numpy(rng.random((len(patches), 2), np.float32))
    with torch.autocast("cpu", torch.bfloat16):
        features = network.extractor(patches)
        local, doubts, anchors = network(patches, features, network.member(features.values), phases, _ANCHORS, slice(None))
    sizes = [len(part) for part in parts]
    points, anchors = (to_world(patches, features.frames, each).split(sizes) for each in (local, anchors))
    total, errors, normals = torch.zeros(()), [], []
    for example, part, new, anchor in zip(batch, parts, points, anchors, strict=True):
        new, scales = new.flatten(0, 1), part.scales.repeat(_ANCHORS)
        units = torch.from_numpy(scales)[:, None]
        feet, targets = (torch.from_numpy(example.feet(x.detach().numpy(), scales)[0]) for x in (new, anchor.flatten(0, 1)))
        errors.append(losses.lengths((new - feet) / units))
        normals.append(example.feet(part.points, part.scales)[1])
        chamfer = losses.modified_chamfer(errors[-1] ** 2, losses.uncovered(example, part, new, rng))
        uniformity = losses.uniformity(new, torch.from_numpy(part.spacings.repeat(_ANCHORS) / _ANCHORS**0.5))
        total = total + (chamfer + 0.005 * uniformity + 0.4 * losses.lengths((new - targets) / units).mean()) / len(batch)
    error = torch.cat(errors)
    total = total + error.mean() + 0.01 * losses.doubt_loss(doubts.flatten(), error)
    return total + 0.1 * losses.normal_loss(features.normals, np.concatenate(normals)), error.mean().detach()
