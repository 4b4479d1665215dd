"""MPU (Wang et al. 2019, "Patch-based Progressive 3D Point Set Upsampling"): a chain of units that each double a cloud.

A unit extracts a feature for each point, copies it, gives each copy a different code, and turns each coded copy into a
new point. A skip connection passes features from one unit to the next. The paper makes two copies, with codes -1 and 1.
Here a code is an anchor, a place in the point's Voronoi cell, and an even subset of many copies is kept.

Shapes use N for all of a unit's input points, n for those of one chunk and R for the copies of each.
A patch is a point with its nearest neighbours. Its coordinates have the origin at that point, z along the normal, and
the patch's scale as their unit.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sparsesplat.errors import UsageError
from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.upsampling.candidates import HEAD_OUTPUTS, Proposal, decode_head, propose_by_region
from sparsesplat.upsampling.cells import ANCHOR_TERMS, encode_anchors, scatter_anchors
from sparsesplat.upsampling.edges import EDGE_VECTOR, describe_edges
from sparsesplat.upsampling.features import Extractor, Features, FeatureSizes
from sparsesplat.upsampling.layers import gather, map_in_chunks, perceptron
from sparsesplat.upsampling.patches import Patches, find_patches
from sparsesplat.upsampling.selection import select_evenly

CANDIDATES_PER_PATCH = 12  # the copies proposed for each input point, of which two are kept on average

_UNITS = 4
_MAX_RATIO = 2**_UNITS
_SKIP_NEIGHBOURS = 5  # points of the previous level that a point's feature draws on, as in the paper
_SKIP_GAIN = 0.2  # the weight of their interpolated feature, as in the authors' code
_MIN_BANDWIDTH = 1e-3  # of the skip's Gaussian weights, as a fraction of the mean squared distance
_TINY_BANDWIDTH = 1e-300  # avoids 0 / 0 where all the distances are zero


@dataclass(frozen=True)
class MpuSizes:
    """A unit's sizes. The defaults are those of the shipped weights."""

    features: FeatureSizes = field(default_factory=FeatureSizes)
    compressed: int = 64  # channels of the feature that the head and the next unit get
    head: tuple[int, ...] = (128, 96, 64)  # channels of the hidden layers that turn a coded copy into a point


# The sizes of the authors' network. No weights ship for them.
PAPER = MpuSizes(
    features=FeatureSizes(patch_size=33, blocks=4, growth=12, first_input=24, later_input=24),
    compressed=264,
    head=(128, 128, 64),
)


class Level(NamedTuple):
    """A unit's input points and their features, which the next unit's skip connection reads."""

    points: np.ndarray  # (N, 3) in the cloud's coordinates
    features: Tensor  # (N, channels)


class Unit(nn.Module):
    """One doubling. The layers' attribute names are the names in the weight files."""

    def __init__(self, sizes: MpuSizes) -> None:
        super().__init__()
        self.extractor = Extractor(sizes.features)
        self.compress = nn.Linear(sizes.features.channels(), sizes.compressed)
        self.own = nn.Linear(sizes.compressed, 2 * sizes.head[0])  # from a point's feature, a shift and a gain
        self.code = nn.Linear(ANCHOR_TERMS, sizes.head[0])  # the code, which they shift and scale
        self.head = perceptron(*sizes.head, HEAD_OUTPUTS)

    def forward(self, patches: Patches, phases: Tensor, per_patch: int, previous: Level | None) -> Proposal:
        """Propose `per_patch` new points for each patch.

        `phases` (N, 2), uniform in 0 to 1, shift each patch's spiral of anchors in angle and in radius. `previous` is
        the level before, or None for the first unit.
        """
        features = self.extractor(patches)
        values = self.compress(features.values).float()
        if previous is not None:
            values = values + _SKIP_GAIN * _interpolate_bilaterally(patches.points, values, previous)
        features = features._replace(values=values)

        propose_chunk = partial(self._propose_chunk, patches, features, phases, per_patch)
        points, log_uncertainties, anchors = map_in_chunks(propose_chunk, len(patches))
        return Proposal(points, log_uncertainties, anchors, features)

    def _propose_chunk(
        self, patches: Patches, features: Features, phases: Tensor, per_patch: int, rows: slice
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The points (n, R, 3), log uncertainties (n, R) and anchors (n, R, 3) of `rows`, in patch coordinates."""
        edges = describe_edges(patches, features.patch_from_world, rows)
        # (n, R, 2): the anchors on each patch's tangent plane.
        on_plane = scatter_anchors(edges[:, EDGE_VECTOR], patches.max_cell_radii[rows], phases[rows], per_patch)

        # The feature scales the code as well as shifting it, which lets it set the surface's slope and curvature.
        shift, gain = self.own(features.values[rows])[:, None].chunk(2, dim=2)
        codes = self.code(encode_anchors(on_plane))
        outputs = self.head(torch.addcmul(shift, codes, 1 + gain)).float()

        anchors = nn.functional.pad(on_plane, (0, 1))  # with z = 0
        points, log_uncertainties = decode_head(anchors, outputs)
        return points, log_uncertainties, anchors


def _interpolate_bilaterally(points: np.ndarray, features: Tensor, previous: Level) -> Tensor:
    """(N, C): the previous level's features, interpolated at `points` (N, 3), whose own are `features` (N, C).

    A neighbour's weight falls with its distance both in space and in features, as in a bilateral filter.
    """
    distances, nearest = nearest_neighbours(previous.points, _SKIP_NEIGHBOURS, queries=points)
    nearby_features = gather(previous.features, torch.from_numpy(nearest))  # (N, neighbours, C)
    differences = nearby_features.detach() - features.detach()[:, None]

    in_space = _over_bandwidth(torch.from_numpy(distances**2))
    in_features = _over_bandwidth(differences.square().sum(2)).nan_to_num()  # in float32, 0 / 0 can still occur
    weights = (-0.5 * (in_space + in_features)).softmax(1).float()
    return (weights[..., None] * nearby_features).sum(1)


def _over_bandwidth(squared_distances: Tensor) -> Tensor:
    """Divide (N, neighbours) squared distances by each row's squared bandwidth, which is about its least entry."""
    least = squared_distances.amin(1, keepdim=True)
    return squared_distances / (least + _MIN_BANDWIDTH * squared_distances.mean() + _TINY_BANDWIDTH)


class Mpu(nn.Module):
    """The MPU network: units of the same structure with separate weights."""

    def __init__(self, sizes: MpuSizes | None = None) -> None:
        super().__init__()
        self.sizes = sizes or MpuSizes()
        self.units = nn.ModuleList(Unit(self.sizes) for _ in range(_UNITS))

    @torch.no_grad()
    def upsample(self, points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, 3) evenly spread points on the surface that (N, 3) `points` sample, in their coordinates.

        If the ratio is not a power of two, the last unit that runs keeps fewer than twice its input.
        """
        if count > _MAX_RATIO * len(points):
            raise UsageError(
                f"--method mpu goes up to --ratio {_MAX_RATIO}. Use --method eva, which has no such limit."
            )
        doublings = math.ceil(math.log2(count / len(points)))
        previous = None
        for unit in list(self.units)[:doublings]:
            patches = find_patches(points, self.sizes.features.patch_size)
            propose = partial(unit, per_patch=CANDIDATES_PER_PATCH, previous=previous)
            candidates = propose_by_region(propose, patches, rng, keep_features=True)
            previous = Level(points, candidates.features)
            points = select_evenly(candidates, patches, min(2 * len(points), count))
        return points
