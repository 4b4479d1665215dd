"""The feature extractor that both networks start with: a chain of dense blocks over each patch's edges.

It follows MPU (Wang et al. 2019, "Patch-based Progressive 3D Point Set Upsampling"), whose blocks PU-EVA widens.
Unlike the paper's, these blocks find neighbours once, in space, and each block also refines the normals.

A patch is a point (its centre) with its nearest neighbours (its members). An edge is the vector from the centre to a
member, and the patch scale is the edges' mean length.

Shapes use N for all patches, n for those of one chunk and K for a patch's members.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, normalize

from sparsesplat.upsampling.edges import EDGE_CHANNELS, EDGE_VECTOR, EXCESS_LENGTH, describe_edges
from sparsesplat.upsampling.layers import full_precision, gather, map_in_chunks
from sparsesplat.upsampling.patches import NORMAL_ROW, Patches

_BLOCK_LAYERS = 3  # called a, b and c: see `DenseBlock`
_PLANE_FALLOFF = 2  # before learning, a member's weight in the plane fit is exp(-this x its distance in patch scales)
_TILT_GAIN = 0.3  # scales the learned correction to a fitted unit normal
_PLANE_RIDGE = 1e-3  # in squared patch scales; keeps the plane fit defined when the members are collinear


@dataclass(frozen=True)
class FeatureSizes:
    """The sizes of the extractor. The defaults are those of the shipped weights."""

    patch_size: int = 20  # members of a patch, its centre included
    blocks: int = 3
    growth: int = 32  # channels of each of a block's layers
    first_input: int = 16  # channels that enter the first block
    later_input: int = 32  # channels that enter each later block

    @property
    def block_inputs(self) -> list[int]:
        """The channels that enter each block."""
        return [self.first_input] + [self.later_input] * (self.blocks - 1)

    def channels(self, blocks: int | None = None) -> int:
        """The length of a point's feature after this many blocks, or after all. A block appends to the feature."""
        appended = [_BLOCK_LAYERS * self.growth + inputs for inputs in self.block_inputs[:blocks]]
        return self.first_input + sum(appended)


class Features(NamedTuple):
    """What the extractor finds for each patch."""

    values: Tensor  # (N, channels)
    patch_from_world: Tensor  # (N, 3, 3) rotations, whose rows are two tangents and the last block's normal
    normals: list[Tensor]  # each block's (N, 3) unit normals in world coordinates, which training scores


class DenseBlock(nn.Module):
    """Three densely connected layers on each edge, pooled over the patch. It also estimates the patch's normal.

        a = relu(linear(edge, member's feature, centre's feature))
        b = relu(linear(a, centre's feature))
        c = linear(a, b, centre's feature)

    Each linear map is split by its inputs, so that the terms in a point's feature are computed once for the point and
    not once for each edge. The layers' attribute names are the names in the weight files.
    """

    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, _BLOCK_LAYERS * growth)  # the centre's terms in a, b and c
        self.member = nn.Linear(inputs, growth, bias=False)  # the member's term in a
        self.edge = nn.Linear(EDGE_CHANNELS, growth, bias=False)  # the edge's term in a
        self.b_from_a = nn.Linear(growth, growth, bias=False)
        self.c_from_a = nn.Linear(growth, growth, bias=False)
        self.c_from_b = nn.Linear(growth, growth, bias=False)
        self.on_plane = nn.Linear(growth, 1, bias=False)  # the logit of a member's weight in the plane fit
        self.tilt = nn.Linear(_BLOCK_LAYERS * growth, 3)  # a correction to the fitted normal
        for parameter in self.tilt.parameters():
            nn.init.zeros_(parameter)

    def forward(self, patches: Patches, patch_from_world: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """From (N, C) input features, return (N, 3 x growth + C) new ones and (N, 3) unit normals in the world."""
        run_chunk = partial(self._run_chunk, patches, patch_from_world, inputs, self.member(inputs))
        outputs, normals = map_in_chunks(run_chunk, len(patches))
        return outputs, normals

    def _run_chunk(
        self, patches: Patches, patch_from_world: Tensor, inputs: Tensor, member_terms: Tensor, rows: slice
    ) -> tuple[Tensor, Tensor]:
        """The `rows` of `forward`'s results. `member_terms` is `self.member` of all N inputs."""
        edges = describe_edges(patches, patch_from_world, rows)  # (n, EDGE_CHANNELS, K), in each patch's own axes
        members = torch.from_numpy(patches.members[rows])  # (n, K) indices among all N points
        centre_in_a, centre_in_b, centre_in_c = self.own(inputs[rows]).chunk(_BLOCK_LAYERS, 1)

        # Each layer is (n, K, growth).
        a = self.edge(edges.mT.contiguous()) + gather(member_terms, members)
        a = (a + centre_in_a[:, None]).relu_()
        b = (self.b_from_a(a) + centre_in_b[:, None]).relu_()
        c = self.c_from_a(a) + self.c_from_b(b)

        # The centre's term is the same for every edge, so it can be added after the maximum.
        pooled_c = _max_over_edges(c) + centre_in_c
        pooled_b = b.sum(1) / b.shape[1]
        pooled_a = a.sum(1) / a.shape[1]
        pooled = torch.cat([pooled_c, pooled_b, pooled_a], 1)

        plane_logits = self.on_plane(b).float().mT - _PLANE_FALLOFF * edges[:, EXCESS_LENGTH]  # (n, 1, K)
        tilt = self.tilt(pooled).float()
        with full_precision():
            fitted = _fit_plane_normals(edges[:, EDGE_VECTOR], plane_logits.softmax(2))
            normals = normalize(fitted + _TILT_GAIN * tilt, dim=1)
            outputs = torch.cat([pooled, inputs[rows]], 1)
            world_normals = (normals[:, None] @ patch_from_world[rows])[:, 0]
        return outputs, world_normals


def _max_over_edges(values: Tensor) -> Tensor:
    """`values.amax(1)` for (n, K, C) values, written as image pooling, whose gradient is far faster."""
    patch_count, patch_size, _ = values.shape
    image = values[None].permute(0, 3, 1, 2)  # (1, C, n, K)
    maxima = max_pool2d(image, (1, patch_size))
    return maxima.permute(0, 2, 3, 1).reshape(patch_count, -1)


def _fit_plane_normals(points: Tensor, weights: Tensor) -> Tensor:
    """The (n, 3) unit normals of weighted least-squares planes z = ax + by + c.

    `points` is (n, 3, K), and `weights` is (n, 1, K) and sums to 1 over K.
    """
    centred = points - (points * weights).sum(2, keepdim=True)
    # The normal equations say that (-a, -b, 1) is perpendicular to the covariance's x and y rows.
    covariance_rows = (centred[:, :2] * weights) @ centred.mT + _PLANE_RIDGE * torch.eye(2, 3)
    return normalize(torch.linalg.cross(covariance_rows[:, 0], covariance_rows[:, 1]), dim=1)


class Extractor(nn.Module):
    """The chain of dense blocks. Each block sees the patches rotated to the normals that the one before estimated."""

    def __init__(self, sizes: FeatureSizes) -> None:
        super().__init__()
        self.start = nn.Linear(3, sizes.first_input)  # from a patch's three standard deviations
        self.compress = nn.ModuleList(  # from the feature so far to a later block's input
            nn.Linear(sizes.channels(blocks_done), sizes.later_input) for blocks_done in range(1, sizes.blocks)
        )
        self.blocks = nn.ModuleList(DenseBlock(inputs, sizes.growth) for inputs in sizes.block_inputs)

    def forward(self, patches: Patches) -> Features:
        """Return every patch's feature, refined rotation and normals."""
        values = self.start(torch.from_numpy(patches.deviations))
        patch_from_world = torch.from_numpy(patches.patch_from_world)
        normals_by_block = []
        for index, block in enumerate(self.blocks):
            inputs = values if index == 0 else self.compress[index - 1](values).relu()
            outputs, normals = block(patches, patch_from_world, inputs)
            values = torch.cat([values, outputs], 1)
            patch_from_world = _align_to_normals(patch_from_world, normals.detach())
            normals_by_block.append(normals)
        return Features(values, patch_from_world, normals_by_block)


def _align_to_normals(patch_from_world: Tensor, normals: Tensor) -> Tensor:
    """Rotate each patch's axes (N, 3, 3) by the least angle that puts its normal along `normals` (N, 3), either way."""
    tangents = patch_from_world[:, :NORMAL_ROW]
    old_normals = patch_from_world[:, NORMAL_ROW]
    cosines = (old_normals * normals).sum(1, keepdim=True)
    normals = torch.where(cosines < 0, -normals, normals)
    # The rotation from unit vector u to v takes a tangent t of u to t - (t . v) (u + v) / (1 + u . v).
    bisectors = (old_normals + normals) / (1 + cosines.abs())
    tangents = tangents - (tangents * normals[:, None]).sum(2, keepdim=True) * bisectors[:, None]
    return torch.cat([tangents, normals[:, None]], 1)
