"""Points that a network proposes, and the choice among them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.nearby import neighbours, space_order
from sparsesplat.progress import track
from sparsesplat.upsampling.features import Features
from sparsesplat.upsampling.patches import Patches
from sparsesplat.upsampling.thinning import farthest_points

CAUTION = 10.0  # how much a candidate's doubt counts against it
USUAL, SURE = 2.0, 0.05  # doubt counts above this many times what is usual nearby, and this share of the scale
BLOCK = 32_768  # points whose features are held at once


class Proposal(NamedTuple):
    """R new points for each patch, in its own frame and scale."""

    points: Tensor  # (N, R, 3)
    log_doubts: Tensor  # (N, R) the network's estimate of their distance from the surface
    anchors: Tensor  # (N, R, 3) where each started
    features: Features


class Candidates(NamedTuple):
    points: np.ndarray  # (N, R, 3) in the world
    doubts: np.ndarray  # (N, R)
    features: Tensor  # (N, channels), if they were kept

    @classmethod
    def placed(cls, patches: Patches, proposal: Proposal) -> "Candidates":
        points = (proposal.points.detach() @ proposal.features.frames).float().numpy() * patches.scales[:, None, None]
        doubts = proposal.log_doubts.detach().exp().numpy() * patches.scales[:, None]
        return cls(points + patches.points[:, None], doubts, proposal.features.values)


def in_blocks(
    propose: Callable[[Patches, Tensor], Proposal], patches: Patches, rng: np.random.Generator, with_features: bool
) -> Candidates:
    """Run a network on one region at a time, with a margin of two neighbourhoods, so that memory stays bounded."""
    order, phases = space_order(patches.points, 256), torch.from_numpy(rng.random((len(patches), 2), np.float32))
    patches = patches.narrowed()
    blocks, whole = np.array_split(order, 1 << ((len(order) - 1) // BLOCK).bit_length()), None
    for core in track("Upsampling", blocks, len(blocks)):
        chosen = core
        for _ in range(2 if len(blocks) > 1 else 0):
            chosen = np.r_[core, np.setdiff1d(patches.members[chosen], core)]
        part = patches.part(chosen)
        points, doubts, features = Candidates.placed(part, propose(part, phases[chosen]))
        found = points, doubts, features.numpy()[:, : None if with_features else 0]
        whole = whole or [np.empty((len(order), *values.shape[1:]), values.dtype) for values in found]
        for kept, values in zip(whole, found, strict=True):
            kept[core] = values[: len(core)]
    assert whole
    return Candidates(whole[0], whole[1], torch.from_numpy(whole[2]))


def thinned(candidates: Candidates, patches: Patches, count: int) -> np.ndarray:
    """`count` of the candidates, evenly spread."""
    points, spacings = candidates.points.reshape(-1, 3), even_spacings(patches).repeat(candidates.points.shape[1])
    # Only doubt beyond what is usual nearby counts, or else hard regions would get too few points.
    allowed = np.maximum(USUAL * candidates.doubts.mean(1)[patches.members].mean(1), SURE * patches.scales)
    doubts = CAUTION * np.maximum(candidates.doubts - allowed[:, None], 0)
    return _kept_flat(points[np.sort(farthest_points(points, count, spacings, doubts.ravel()))], patches)


def settled(chosen: np.ndarray, candidates: Candidates, patches: Patches) -> np.ndarray:
    """Each chosen point moves to the mean of the candidates nearest to it, which evens gaps and averages errors."""
    points, doubts = candidates.points.reshape(-1, 3), candidates.doubts.ravel()
    owners, weights = neighbours(chosen, 1, of=points)[1][:, 0], np.median(doubts) / (doubts + np.median(doubts))
    pulls = [np.bincount(owners, weights * (points[:, n] - chosen[owners, n]), len(chosen)) for n in range(3)]
    return _kept_flat(chosen + (pulls / (np.bincount(owners, weights, len(chosen)) + 1e-30)).T, patches)


def _kept_flat(points: np.ndarray, patches: Patches) -> np.ndarray:
    """A drawing stays exactly so."""
    return np.where(np.ptp(patches.points, axis=0) > 0, points, patches.points[0])


def even_spacings(patches: Patches) -> np.ndarray:
    """Constant where the density varies as little as chance or thin parts make it; beyond that, following it."""
    logs = np.log(patches.spacings)
    for _ in range(3):
        logs = logs[patches.members].mean(axis=1)
    logs -= np.median(logs)
    return np.exp(logs - logs.clip(-0.35, 0.35))
