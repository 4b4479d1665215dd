"""The dense feature blocks that both networks start with (MPU, Wang et al. 2019; PU-EVA widens them)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, normalize

from sparsesplat.compute import threads
from sparsesplat.upsampling.patches import Patches

EDGE_CHANNELS = 16


@dataclass(frozen=True)
class FeatureSizes:
    neighbours: int = 20  # the point itself included
    blocks: int = 3
    growth: int = 32  # each of a block's three layers
    first: int = 16  # the first block's input
    compressed: int = 32  # the later blocks' input

    @property
    def inputs(self) -> list[int]:
        return [self.first] + [self.compressed] * (self.blocks - 1)

    def channels(self, blocks: int | None = None) -> int:
        """Of the running feature after this many blocks, or all."""
        return self.first + sum(3 * self.growth + width for width in self.inputs[:blocks])


class Features(NamedTuple):
    values: Tensor  # (N, channels)
    frames: Tensor  # (N, 3, 3) the patches' frames, turned to the last normals
    normals: list[Tensor]  # (N, 3) each block's estimate


def in_chunks(function: Callable[[slice], tuple[Tensor, ...]], count: int, size: int = 512) -> list[Tensor]:
    """`function` of all `count` rows. Outside training, of a cache-sized few at a time, on every thread."""
    if torch.is_grad_enabled():
        return list(function(slice(0, count)))
    chunks = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    results: list[Tensor] = []
    for rows, parts in zip(chunks, threads.each(torch.no_grad()(function), chunks), strict=True):
        results = results or [part.new_empty(count, *part.shape[1:]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[rows] = part
    return results


def exactly() -> torch.autocast:
    """Geometry stays in float32 while training runs the layers in bfloat16."""
    return torch.autocast("cpu", enabled=False)


def perceptron(*widths: int) -> nn.Sequential:
    """Each layer follows a ReLU, so the first one's input is a sum of other layers' outputs."""
    return nn.Sequential(*(part for pair in pairwise(widths) for part in (nn.ReLU(), nn.Linear(*pair))))


def gather(values: Tensor, members: Tensor) -> Tensor:
    """(N, C) at (n, K) to (n, K, C); plain indexing has a far slower gradient."""
    return values.index_select(0, members.flatten()).unflatten(0, members.shape)


def local_edges(patches: Patches, frames: Tensor, rows: slice) -> Tensor:
    """(n, EDGE_CHANNELS, K) in each point's own frame: first the edge vector, then the member's tangent plane."""
    with exactly():
        edges = frames[rows] @ torch.from_numpy(patches.edges[rows])
        normals = frames[rows] @ gather(frames[:, 2], torch.from_numpy(patches.members[rows])).mT
    sides = torch.where(normals[:, 2:] < 0, -1.0, 1.0)
    normals = normals * sides
    offsets = (normals * edges).sum(1, keepdim=True)
    squares, heights = edges * edges, edges[:, 2:]
    lengths = squares.sum(1, keepdim=True).sqrt()
    # The surface is wanted to a hundredth of the scale, so small heights are magnified.
    fine = (torch.cat([heights, offsets, heights + offsets], 1) * 8).tanh()
    bends = [squares[:, :2], edges[:, :1] * edges[:, 1:2]]
    return torch.cat([edges, normals, offsets, lengths - 1, fine, fine[:, 2:].abs(), sides, *bends], 1)


class DenseBlock(nn.Module):
    """Three densely linked layers on each edge. Their terms in the two ends' features are computed once a point."""

    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.own, self.member = nn.Linear(width, 3 * growth), nn.Linear(width, growth, bias=False)
        self.edge = nn.Linear(EDGE_CHANNELS, growth, bias=False)
        self.b_from_a, self.c_from_a, self.c_from_b = (nn.Linear(growth, growth, bias=False) for _ in range(3))
        self.on_plane, self.tilt = nn.Linear(growth, 1, bias=False), nn.Linear(3 * growth, 3)
        for parameter in self.tilt.parameters():
            nn.init.zeros_(parameter)

    def forward(self, patches: Patches, frames: Tensor, x: Tensor, shared: Tensor, rows: slice) -> tuple[Tensor, ...]:
        """The rows' new channels, and their normals in the world's frame."""
        edges = local_edges(patches, frames, rows)
        own = self.own(x[rows]).chunk(3, 1)
        a = self.edge(edges.mT.contiguous()) + gather(shared, torch.from_numpy(patches.members[rows]))
        a = (a + own[0][:, None]).relu_()
        b = (self.b_from_a(a) + own[1][:, None]).relu_()
        c = self.c_from_a(a) + self.c_from_b(b)
        # The maximum over the edges, with a far faster gradient than amax's.
        highest = max_pool2d(c[None].permute(0, 3, 1, 2), (1, c.shape[1])).permute(0, 2, 3, 1).reshape(len(c), -1)
        pooled = torch.cat([highest + own[2], b.sum(1) / b.shape[1], a.sum(1) / a.shape[1]], 1)
        trust, tilt = self.on_plane(b).float().mT - 2 * edges[:, 7:8], self.tilt(pooled).float()
        with exactly():
            normals = normalize(_plane_normals(edges[:, :3], trust.softmax(2)) + 0.3 * tilt, dim=1)
            return torch.cat([pooled, x[rows]], 1), (normals[:, None] @ frames[rows])[:, 0]


def _plane_normals(edges: Tensor, weights: Tensor) -> Tensor:
    """Of the weighted least-squares planes z = ax + by + c."""
    centred = edges - (edges * weights).sum(2, keepdim=True)
    moments = (centred[:, :2] * weights) @ centred.mT + 1e-3 * torch.eye(2, 3)
    return normalize(torch.linalg.cross(moments[:, 0], moments[:, 1]), dim=1)


class Extractor(nn.Module):
    """Each block also improves the normals, and the next one sees its patch in the better frame."""

    def __init__(self, sizes: FeatureSizes) -> None:
        super().__init__()
        self.start = nn.Linear(3, sizes.first)
        self.compress = nn.ModuleList(nn.Linear(sizes.channels(i), sizes.compressed) for i in range(1, sizes.blocks))
        self.blocks = nn.ModuleList(DenseBlock(width, sizes.growth) for width in sizes.inputs)

    def forward(self, patches: Patches) -> Features:
        values = x = self.start(torch.from_numpy(patches.spreads))
        frames, estimates = torch.from_numpy(patches.frames), []
        for number, block in enumerate(self.blocks):
            if number:
                x = self.compress[number - 1](values).relu()
            new, normals = in_chunks(partial(block, patches, frames, x, block.get_submodule("member")(x)), len(patches))
            values, frames = torch.cat([values, new], 1), _turned(frames, normals.detach())
            estimates.append(normals)
        return Features(values, frames, estimates)


def _turned(frames: Tensor, normals: Tensor) -> Tensor:
    """By the smallest rotation that gives them these normals, or their opposites."""
    cosines = (frames[:, 2] * normals).sum(1, keepdim=True)
    normals = torch.where(cosines < 0, -normals, normals)
    halfway = ((frames[:, 2] + normals) / (1 + cosines.abs()))[:, None]
    tangents = frames[:, :2] - (frames[:, :2] * normals[:, None]).sum(2, keepdim=True) * halfway
    return torch.cat([tangents, normals[:, None]], 1)
