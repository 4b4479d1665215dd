"""MPU (Wang et al. 2019): a chain of units that each double the points, with skips from one to the next."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sparsesplat.errors import UsageError
from sparsesplat.geometry.nearby import neighbours
from sparsesplat.upsampling.candidates import Proposal, in_blocks, thinned
from sparsesplat.upsampling.cells import code_terms, scattered
from sparsesplat.upsampling.features import Extractor, FeatureSizes, gather, in_chunks, local_edges, perceptron
from sparsesplat.upsampling.patches import Patches, find_patches

LEVELS = 4
CODES = 12  # candidates for each point, of which two are kept on average
SKIP_NEIGHBOURS, SKIP_GAIN = 5, 0.2


@dataclass(frozen=True)
class MpuSizes:
    features: FeatureSizes = field(default_factory=FeatureSizes)
    width: int = 64  # of the features that the head and the next unit get
    head: tuple[int, ...] = (128, 96, 64)


PAPER = MpuSizes(FeatureSizes(33, 4, 12, 24, 24), 264, (128, 128, 64))


class Level(NamedTuple):
    """A unit's input points and their features, for the next unit's skip."""

    points: np.ndarray
    features: Tensor


class Unit(nn.Module):
    def __init__(self, sizes: MpuSizes) -> None:
        super().__init__()
        self.extractor, self.compress = Extractor(sizes.features), nn.Linear(sizes.features.channels(), sizes.width)
        self.own, self.code = nn.Linear(sizes.width, 2 * sizes.head[0]), nn.Linear(5, sizes.head[0])
        self.head = perceptron(*sizes.head, 4)

    def forward(self, patches: Patches, phases: Tensor, count: int, before: Level | None) -> Proposal:
        extracted = self.extractor(patches)
        features = self.compress(extracted.values).float()
        if before:
            features = features + SKIP_GAIN * bilateral(patches.points, features, before)

        def expand(rows: slice) -> tuple[Tensor, ...]:
            # A copy's code is its place in the point's cell. The features also scale the code, to bend the surface.
            codes = scattered(
                local_edges(patches, extracted.frames, rows)[:, :3], patches.reaches[rows], phases[rows], count
            )
            shift, gain = self.own(features[rows])[:, None].chunk(2, 2)
            change = self.head(torch.addcmul(shift, self.code(code_terms(codes)), 1 + gain)).float()
            anchors = nn.functional.pad(codes, (0, 1))
            return anchors + 0.2 * change[..., :3], change[..., 3] - 4, anchors

        points, log_doubts, anchors = in_chunks(expand, len(patches))
        return Proposal(points, log_doubts, anchors, extracted._replace(values=features))


def bilateral(points: np.ndarray, features: Tensor, before: Level) -> Tensor:
    """The earlier level's features, weighted by nearness both in space and in features."""
    distances, nearest = neighbours(before.points, SKIP_NEIGHBOURS, of=points)
    theirs = gather(before.features, torch.from_numpy(nearest))
    apart = torch.from_numpy(distances**2), (theirs.detach() - features.detach()[:, None]).square().sum(2)
    space, likeness = (squares / (squares.amin(1, keepdim=True) + 1e-3 * squares.mean() + 1e-300) for squares in apart)
    return ((-0.5 * (space + likeness.nan_to_num())).softmax(1).float()[..., None] * theirs).sum(1)


class Mpu(nn.Module):
    def __init__(self, sizes: MpuSizes | None = None) -> None:
        super().__init__()
        self.sizes = sizes or MpuSizes()
        self.units = nn.ModuleList(Unit(self.sizes) for _ in range(LEVELS))

    @torch.no_grad()
    def upsample(self, points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        if count > len(points) << LEVELS:
            raise UsageError(
                f"--method mpu goes up to --ratio {1 << LEVELS}. Use --method eva, which has no such limit."
            )
        before = None
        for unit in list(self.units)[: math.ceil(math.log2(count / len(points)))]:
            patches = find_patches(points, self.sizes.features.neighbours)
            found = in_blocks(partial(unit, count=CODES, before=before), patches, rng, with_features=True)
            before, points = Level(points, found.features), thinned(found, patches, min(2 * len(points), count))
        return points
