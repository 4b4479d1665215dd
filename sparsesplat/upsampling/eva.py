"""PU-EVA (Luo et al. 2021), which upsamples by any ratio with one network.

A new point starts as an anchor near an input point. Attention between the anchor and the edges to the point's
neighbours gives an affine combination of those neighbours, and a perceptron (the head) adds a small correction.
The paper's layers g, h and l give the attention's queries, keys and values.

Unlike the paper's, the anchors fill the point's Voronoi cell instead of being neighbours themselves. Geometry is in
patch coordinates: the origin is the input point, z is its normal and the unit is the patch scale. Shapes use N for all
patches, n for those of one chunk, K for a patch's members and R for its anchors.

A patch is an input point (its centre) with its nearest neighbours (its members). Its scale is their mean distance.
"""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sparsesplat.upsampling.candidates import HEAD_OUTPUTS, Proposal, decode_head, propose_by_region
from sparsesplat.upsampling.cells import ANCHOR_TERMS, LINEAR_TERM_GAIN, encode_anchors, scatter_anchors
from sparsesplat.upsampling.edges import (
    EDGE_CHANNELS,
    EDGE_HEIGHT,
    EDGE_VECTOR,
    EXCESS_LENGTH,
    MEMBER_NORMAL,
    MEMBER_OFFSET,
    PLANE_CHANNELS,
    describe_edges,
)
from sparsesplat.upsampling.features import Extractor, Features, FeatureSizes
from sparsesplat.upsampling.layers import full_precision, gather, map_in_chunks, perceptron
from sparsesplat.upsampling.patches import Patches, find_patches
from sparsesplat.upsampling.selection import move_to_centroids, select_evenly

# The network proposes candidates, and an even subset is kept. More give more even points, but cost time and memory.
_CANDIDATE_BUDGET = 6_000_000  # in all, as far as the next two limits allow
_MIN_CANDIDATES_PER_OUTPUT = 3
_MAX_CANDIDATES_PER_OUTPUT = 8

_CHUNK_ANCHORS = 4096  # few enough for their activations to stay in the CPU's cache
_ANCHOR_TERMS_WITH_HEIGHT = ANCHOR_TERMS + 2  # the encoded place on the plane, then the height and its square
_ANCHOR_HEIGHT_RANGE = 0.3  # in patch scales, centred on the plane; such anchors find the far side of a thin part
_HEIGHT_PHASE_FACTOR = 7  # decorrelates an anchor's height from its radius, which uses the same random number
_HEIGHT_STEP = 2**0.5  # irrational, so that successive anchors' heights fill the range evenly
_ATTENTION_FALLOFF = 4  # before learning, attention is exp(-this x squared distance from the anchor to the member)
_PLANE_DISTANCE_GAIN = 4  # magnifies an anchor's small distance from the members' tangent planes


@dataclass(frozen=True)
class EvaSizes:
    """The network's sizes, in channels unless said otherwise. The defaults are those of the shipped weights."""

    features: FeatureSizes = field(default_factory=FeatureSizes)
    hidden: int = 48  # of the layer before g, and of the one that h and l have in common
    key: int = 16  # of a query or a key: the paper's D
    value: int = 16  # of a value: the paper's D'
    combinations: int = 3  # attention heads for each anchor; several can see both faces of a crease
    head: tuple[int, ...] = (96, 64)  # of the head's hidden layers


# The sizes in the paper's supplement. No weights ship for them.
PAPER = EvaSizes(
    features=FeatureSizes(patch_size=13, blocks=4, growth=24, first_input=24, later_input=48),
    hidden=480,
    key=240,
    value=480,
    combinations=1,
    head=(256, 128, 64),
)


class Eva(nn.Module):
    """The PU-EVA network. The layers' attribute names are the names in the weight files."""

    def __init__(self, sizes: EvaSizes | None = None) -> None:
        super().__init__()
        sizes = sizes or EvaSizes()
        self.sizes = sizes
        self.extractor = Extractor(sizes.features)
        channels = sizes.features.channels()

        # `own` gives the terms that the centre's feature adds to three hidden layers: of the edges, anchors and head.
        self._centre_widths = [sizes.hidden, sizes.hidden, sizes.head[0]]
        self.own = nn.Linear(channels, sum(self._centre_widths))
        self.member = nn.Linear(channels, sizes.hidden)  # the member's term in the edges' hidden layer
        self.edge = nn.Linear(EDGE_CHANNELS, sizes.hidden)  # the edge's term in it
        self.anchor = nn.Linear(
            _ANCHOR_TERMS_WITH_HEIGHT, sizes.hidden
        )  # the anchor's term in the anchors' hidden layer
        self.g = perceptron(sizes.hidden, sizes.combinations * sizes.key)  # an anchor's queries
        self.h_and_l = perceptron(sizes.hidden, sizes.key + sizes.value)  # an edge's key and value

        combination_channels = PLANE_CHANNELS + sizes.value + 1  # the last is the anchor's distance from the planes
        # The head's first layer, which takes all of an anchor's combinations.
        self.mix = nn.Linear(sizes.combinations * combination_channels + _ANCHOR_TERMS_WITH_HEIGHT, sizes.head[0])
        self.head = perceptron(*sizes.head, HEAD_OUTPUTS)

    @torch.no_grad()
    def upsample(self, points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, 3) evenly spread points on the surface that (N, 3) `points` sample, in their coordinates."""
        patches = find_patches(points, self.sizes.features.patch_size)
        per_output = np.clip(_CANDIDATE_BUDGET / count, _MIN_CANDIDATES_PER_OUTPUT, _MAX_CANDIDATES_PER_OUTPUT)
        per_patch = math.ceil(per_output * count / len(points))
        candidates = propose_by_region(partial(self, per_patch=per_patch), patches, rng, keep_features=False)
        selected = select_evenly(candidates, patches, count)
        return move_to_centroids(selected, candidates, patches)

    def forward(self, patches: Patches, phases: Tensor, per_patch: int) -> Proposal:
        """Propose `per_patch` new points for each patch. `phases` (N, 2), uniform in 0 to 1, vary the anchors."""
        features = self.extractor(patches)
        member_terms = self.member(features.values)
        propose_chunk = partial(self._propose_chunk, patches, features, member_terms, phases, per_patch)
        chunk_rows = max(1, _CHUNK_ANCHORS // per_patch)
        points, log_uncertainties, anchors = map_in_chunks(propose_chunk, len(patches), chunk_rows)
        return Proposal(points, log_uncertainties, anchors, features)

    def _propose_chunk(
        self, patches: Patches, features: Features, member_terms: Tensor, phases: Tensor, per_patch: int, rows: slice
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The points (n, R, 3), log uncertainties (n, R) and anchors (n, R, 3) of the patches in `rows`.

        `member_terms` (N, hidden) is what each input point adds to an edge that ends at it.
        """
        sizes = self.sizes
        edges = describe_edges(patches, features.patch_from_world, rows)
        on_plane = scatter_anchors(edges[:, EDGE_VECTOR], patches.max_cell_radii[rows], phases[rows], per_patch)
        heights = _anchor_heights(phases[rows], per_patch)
        anchors = torch.cat([on_plane, heights], 2)  # x and y on the tangent plane, then z
        height_terms = [LINEAR_TERM_GAIN * heights, LINEAR_TERM_GAIN * heights**2]
        anchor_terms = torch.cat([encode_anchors(on_plane), *height_terms], 2)

        centre_terms = self.own(features.values[rows])[:, None]
        centre_in_edges, centre_in_anchors, centre_in_head = centre_terms.split(self._centre_widths, 2)
        members = torch.from_numpy(patches.members[rows])
        edges_by_member = edges.mT.contiguous()  # (n, K, EDGE_CHANNELS)
        edge_hidden = self.edge(edges_by_member) + gather(member_terms, members) + centre_in_edges
        keys, values = self.h_and_l(edge_hidden).float().split([sizes.key, sizes.value], 2)
        anchor_hidden = self.anchor(anchor_terms) + centre_in_anchors
        queries = self.g(anchor_hidden).float().view(len(edges), -1, sizes.key)

        with full_precision():
            weights = _attention_weights(queries, keys, anchors, edges)
            # The members' positions and tangent planes are combined along with their learned values.
            to_combine = torch.cat([edges_by_member[..., :PLANE_CHANNELS], values], 2)
            combined = (weights @ to_combine).unflatten(1, (per_patch, -1))  # (n, R, combinations, channels)
            plane_offsets = combined[..., MEMBER_OFFSET]  # a plane holds the x with normal . x = offset
            plane_distances = plane_offsets - (combined[..., MEMBER_NORMAL] * anchors[:, :, None]).sum(3)
            head_inputs = torch.cat([combined.flatten(2), _PLANE_DISTANCE_GAIN * plane_distances, anchor_terms], 2)
        outputs = self.head(self.mix(head_inputs) + centre_in_head).float()

        # A mean of the members would pull points towards the patch's middle. So the first combination gives only z,
        # and the anchor gives x and y.
        starts = torch.cat([on_plane, combined[:, :, 0, EDGE_HEIGHT]], 2)
        points, log_uncertainties = decode_head(starts, outputs)
        return points, log_uncertainties, anchors


def _anchor_heights(phases: Tensor, per_patch: int) -> Tensor:
    """Return (n, R, 1) heights above the tangent plane, spread evenly over their range, from (n, 2) phases."""
    _, radial_phases = phases.split(1, dim=1)
    fractions = (radial_phases * _HEIGHT_PHASE_FACTOR + torch.arange(per_patch) * _HEIGHT_STEP) % 1
    return _ANCHOR_HEIGHT_RANGE * (fractions[..., None] - 0.5)


def _attention_weights(queries: Tensor, keys: Tensor, anchors: Tensor, edges: Tensor) -> Tensor:
    """Return (n, R x combinations, K) weights that sum to 1 over a patch's members, and favour those near the anchor.

    `queries` is (n, R x combinations, D), `keys` (n, K, D), `anchors` (n, R, 3) and `edges` (n, EDGE_CHANNELS, K).
    """
    # This is -falloff x |anchor - member|^2, without the term in |anchor|^2, which the softmax would ignore.
    lengths = edges[:, EXCESS_LENGTH] + 1  # (n, 1, K); the channel holds an edge's length minus 1
    nearness = 2 * _ATTENTION_FALLOFF * anchors @ edges[:, EDGE_VECTOR] - _ATTENTION_FALLOFF * lengths**2
    similarities = (queries @ keys.mT).unflatten(1, (anchors.shape[1], -1))  # (n, R, combinations, K)
    return (similarities + nearness[:, :, None]).softmax(3).flatten(1, 2)
