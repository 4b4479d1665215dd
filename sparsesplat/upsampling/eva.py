"""PU-EVA (Luo et al. 2021): a new point is an affine combination of a patch, plus a learned correction."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sparsesplat.upsampling.candidates import Proposal, in_blocks, settled, thinned
from sparsesplat.upsampling.cells import code_terms, scattered
from sparsesplat.upsampling.features import (
    EDGE_CHANNELS,
    Extractor,
    Features,
    FeatureSizes,
    exactly,
    gather,
    in_chunks,
    local_edges,
    perceptron,
)
from sparsesplat.upsampling.patches import Patches, find_patches

SURPLUS, CANDIDATES = (3, 8), 6_000_000  # for each new point: as many as keep to about this total
_TERMS = 7  # numbers that describe an anchor
_PLANE = 7  # the first channels of an edge: its vector, and the member's normal and offset


@dataclass(frozen=True)
class EvaSizes:
    features: FeatureSizes = field(default_factory=FeatureSizes)
    edge: int = 48  # the layer that the paper's h and l share here
    similarity: int = 16  # D, of g and h
    blended: int = 16  # D', of l
    combinations: int = 3  # per anchor; several let the head see both faces of a crease
    head: tuple[int, ...] = (96, 64)


PAPER = EvaSizes(FeatureSizes(13, 4, 24, 24, 48), 480, 240, 480, 1, (256, 128, 64))


class Eva(nn.Module):
    def __init__(self, sizes: EvaSizes | None = None) -> None:
        super().__init__()
        self.sizes = sizes = sizes or EvaSizes()
        self.extractor = Extractor(sizes.features)
        channels = sizes.features.channels()
        self.own, self.member = nn.Linear(channels, 2 * sizes.edge + sizes.head[0]), nn.Linear(channels, sizes.edge)
        self.edge, self.anchor = nn.Linear(EDGE_CHANNELS, sizes.edge), nn.Linear(_TERMS, sizes.edge)
        self.g = perceptron(sizes.edge, sizes.combinations * sizes.similarity)
        self.h_and_l = perceptron(sizes.edge, sizes.similarity + sizes.blended)
        self.mix = nn.Linear(sizes.combinations * (sizes.blended + _PLANE + 1) + _TERMS, sizes.head[0])
        self.head = perceptron(*sizes.head, 4)

    def forward(self, patches: Patches, phases: Tensor, count: int) -> Proposal:
        """`count` new points for each patch. `phases` (N, 2), uniform in 0-1, turn their pattern."""
        features = self.extractor(patches)
        blend = partial(self._blend, patches, features, self.member(features.values), phases, count)
        points, log_doubts, anchors = in_chunks(blend, len(patches), max(1, 4096 // count))
        return Proposal(points, log_doubts, anchors, features)

    def _blend(
        self, patches: Patches, features: Features, shared: Tensor, phases: Tensor, count: int, rows: slice
    ) -> tuple[Tensor, ...]:
        sizes, edges = self.sizes, local_edges(patches, features.frames, rows)
        flat = scattered(edges[:, :3], patches.reaches[rows], phases[rows], count)
        # Anchors off the plane find the other side of a thin part.
        heights = 0.3 * ((phases[rows, 1:] * 7 + torch.arange(count) * 2**0.5) % 1 - 0.5)
        anchors = torch.cat([flat, heights[..., None]], 2)
        terms = torch.cat([code_terms(flat), 3 * anchors[..., 2:], 3 * anchors[..., 2:] ** 2], 2)

        for_edges, for_anchors, for_head = self.own(features.values[rows])[:, None].split(
            [sizes.edge, sizes.edge, sizes.head[0]], 2
        )
        by_edge = edges.mT.contiguous()
        hidden = self.edge(by_edge) + gather(shared, torch.from_numpy(patches.members[rows])) + for_edges
        h, to_blend = self.h_and_l(hidden).float().split([sizes.similarity, sizes.blended], 2)
        g = self.g(self.anchor(terms) + for_anchors).float().view(len(edges), -1, sizes.similarity)
        with exactly():
            # Similarity starts as nearness: -4 |anchor - edge|^2, less the term that a softmax ignores.
            nearness = 8 * anchors @ edges[:, :3] - 4 * (edges[:, 7:8] + 1) ** 2
            similarity = (g @ h.mT).unflatten(1, (count, -1)) + nearness[:, :, None]
            weights = similarity.softmax(3).flatten(1, 2)
            blends = (weights @ torch.cat([by_edge[..., :_PLANE], to_blend], 2)).unflatten(1, (count, -1))
            above_planes = blends[..., 6] - (blends[..., 3:6] * anchors[:, :, None]).sum(3)
            seen = torch.cat([blends.flatten(2), 4 * above_planes, terms], 2)
        change = self.head(self.mix(seen) + for_head).float()
        # Convex weights shrink a patch, so the combination gives the height and the anchor the place on the plane.
        combined = torch.cat([flat, blends[:, :, 0, 2:3]], 2)
        return combined + 0.2 * change[..., :3], change[..., 3] - 4, anchors

    @torch.no_grad()
    def upsample(self, points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        patches = find_patches(points, self.sizes.features.neighbours)
        propose = partial(self, count=math.ceil(np.clip(CANDIDATES / count, *SURPLUS) * count / len(points)))
        candidates = in_blocks(propose, patches, rng, with_features=False)
        return settled(thinned(candidates, patches, count), candidates, patches)
