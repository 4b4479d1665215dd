"""The part of a point's tangent plane that is nearer to it than to its neighbours: where its new points go."""

import math

import numpy as np
import torch
from torch import Tensor

from sparsesplat.upsampling.features import exactly

_SECTORS = 24
_OVERLAP = 1.1  # cells overlap, since the surface leaves the plane
_NEAREST = 0.3  # the least radius of a cell, in patch scales; an even cloud's is about 0.33


def _directions(turns: Tensor) -> Tensor:
    angles = turns * math.tau
    return torch.stack([angles.cos(), angles.sin()], -1)


def _radii(edges: Tensor, directions: Tensor, reaches: Tensor) -> Tensor:
    """(n, D): how far each of the directions (D, 2) runs before it meets an edge's bisector."""
    inverses = edges[:, :2] / (edges * edges).sum(1, keepdim=True).clamp(min=1e-12)
    with exactly():
        return 1 / (2 * (directions @ inverses).amax(2)).clamp(max=1 / _NEAREST).maximum(1 / reaches[:, None])


def scattered(edges: Tensor, reaches: np.ndarray, phases: Tensor, count: int) -> Tensor:
    """(n, count, 2) positions that fill each cell evenly: a sunflower, stretched to its shape. `phases` is (n, 2)."""
    radii = _radii(edges, _directions((torch.arange(_SECTORS) + 0.5) / _SECTORS), torch.from_numpy(reaches))
    shares = radii * radii / (radii * radii).sum(1, keepdim=True)
    ends = shares.cumsum(1)
    around = (phases[:, :1] + torch.arange(count) * (math.sqrt(5) - 1) / 2) % 1
    sectors = torch.searchsorted(ends, around).clamp(max=_SECTORS - 1)
    turns = (sectors + 1 - (ends.gather(1, sectors) - around) / shares.gather(1, sectors)) / _SECTORS
    outwards = ((torch.arange(count) + phases[:, 1:]) / count).sqrt()
    return _directions(turns) * (_OVERLAP * outwards * radii.gather(1, sectors))[..., None]


def code_terms(places: Tensor) -> Tensor:
    """(..., 5): places on the plane with their products, which a curved surface's height follows."""
    return torch.cat([3 * places, 6 * places * places, 6 * places[..., :1] * places[..., 1:]], -1)
