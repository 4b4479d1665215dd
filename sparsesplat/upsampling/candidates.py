"""Candidates: the new points that a network proposes, and running a network over a large cloud to collect them.

A *patch* is a point, its centre, with its nearest neighbours. The *patch scale* is their mean distance from the centre.
An *anchor* is the place on the centre's tangent plane from which a candidate starts. Shapes use N for the cloud's
points, n for some of them, and R for the candidates of each.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.neighbours import spatial_order
from sparsesplat.progress import with_progress
from sparsesplat.upsampling.cells import PHASES
from sparsesplat.upsampling.features import Features
from sparsesplat.upsampling.patches import Patches

HEAD_OUTPUTS = 4  # of a network's last layer: a displacement in x, y and z, and a log uncertainty
REGION_POINTS = 32_768  # the most points whose features are held at once, not counting the region's margin

_DISPLACEMENT_GAIN = 0.2  # patch scales for each unit of the head's output
_LOG_UNCERTAINTY_BIAS = -4  # an output of 0 means an uncertainty of about 0.02 patch scales
_MARGIN_HOPS = 2  # a region's margin holds its points' neighbours, and theirs
_LEAF_POINTS = 256  # of the k-d tree that sorts the cloud into regions


class Proposal(NamedTuple):
    """A network's output, in patch coordinates: the origin is the centre, z the normal and the unit the patch scale."""

    points: Tensor  # (N, R, 3)
    log_uncertainties: Tensor  # (N, R) the log of the distance from the surface that the network expects
    anchors: Tensor  # (N, R, 3) where each point started, before the network moved it
    features: Features  # these hold the rotations into patch coordinates


class Candidates(NamedTuple):
    """A proposal in the cloud's coordinates and units."""

    points: np.ndarray  # (N, R, 3)
    uncertainties: np.ndarray  # (N, R) expected distances from the surface
    features: Tensor  # (N, channels) the network's feature of each patch, with no channels if they were not kept

    @classmethod
    def from_proposal(cls, patches: Patches, proposal: Proposal) -> "Candidates":
        """Undo each patch's rotation, scale and translation."""
        # Multiplying row vectors by a rotation on the right applies its inverse.
        along_world_axes = (proposal.points.detach() @ proposal.features.patch_from_world).float().numpy()
        points = along_world_axes * patches.scales[:, None, None] + patches.points[:, None]
        uncertainties = proposal.log_uncertainties.detach().exp().numpy() * patches.scales[:, None]
        return cls(points, uncertainties, proposal.features.values)

    def of_patches(self, rows: slice) -> "Candidates":
        """The candidates of only these patches."""
        return Candidates(self.points[rows], self.uncertainties[rows], self.features[rows])


def decode_head(starts: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Move `starts` (n, R, 3) by the `outputs` (n, R, HEAD_OUTPUTS) of a network's last layer.

    Returns the points (n, R, 3) and their log uncertainties (n, R). All are in patch coordinates, as in `Proposal`.
    """
    displacements = outputs[..., :3]
    points = starts + _DISPLACEMENT_GAIN * displacements
    log_uncertainties = outputs[..., 3] + _LOG_UNCERTAINTY_BIAS
    return points, log_uncertainties


def random_phases(patches: Patches, rng: np.random.Generator) -> Tensor:
    """(N, PHASES) numbers, uniform in 0 to 1, that give each patch a different pattern of anchors."""
    return torch.from_numpy(rng.random((len(patches), PHASES), np.float32))


def propose_by_region(
    propose: Callable[[Patches, Tensor], Proposal], patches: Patches, rng: np.random.Generator, *, keep_features: bool
) -> Candidates:
    """Collect the candidates of `propose(patches, phases)`, one region at a time so that memory stays bounded.

    A region is a compact part of the cloud. `propose` also gets a margin of points around it, whose candidates are
    dropped. The result has a row for each of `patches`, in their order.
    """
    phases = random_phases(patches, rng)
    patches = patches.with_tight_cells()  # anchors stay nearer to their centres than in training
    regions = _split_into_regions(patches.points)

    result = None
    for region in with_progress("Upsampling", regions, len(regions)):
        indices = _with_margin(region, patches) if len(regions) > 1 else region
        subset = patches.subset(indices)
        found = Candidates.from_proposal(subset, propose(subset, phases[indices]))
        if result is None:
            result = _allocate_like(found, len(patches), keep_features)
        found = found.of_patches(slice(len(region)))  # without the margin
        result.points[region] = found.points
        result.uncertainties[region] = found.uncertainties
        if keep_features:
            result.features.numpy()[region] = found.features.numpy()
    assert result is not None
    return result


def _split_into_regions(points: np.ndarray) -> list[np.ndarray]:
    """Divide points (N, 3) into compact regions of at most REGION_POINTS. Returns each region's indices."""
    # With a power of two, the regions follow the k-d tree's own splits.
    fewest_regions = math.ceil(len(points) / REGION_POINTS)
    region_count = 2 ** (fewest_regions - 1).bit_length()  # rounded up to a power of two
    return np.array_split(spatial_order(points, _LEAF_POINTS), region_count)


def _with_margin(region: np.ndarray, patches: Patches) -> np.ndarray:
    """The region's indices, followed by those of the nearby points on which its features most depend."""
    indices = region
    for _ in range(_MARGIN_HOPS):
        neighbours = patches.members[indices]
        margin = np.setdiff1d(neighbours, region)
        indices = np.concatenate([region, margin])
    return indices


def _allocate_like(example: Candidates, patch_count: int, keep_features: bool) -> Candidates:
    """Uninitialised candidates for `patch_count` patches, with as many for each patch as `example` has."""
    per_patch = example.points.shape[1]
    channels = example.features.shape[1] if keep_features else 0
    return Candidates(
        points=np.empty((patch_count, per_patch, 3)),
        uncertainties=np.empty((patch_count, per_patch)),
        features=example.features.new_empty(patch_count, channels),
    )
