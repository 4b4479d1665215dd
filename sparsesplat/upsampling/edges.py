"""The networks' input features for each edge.

A patch is a point, its centre, with its nearest neighbours, its members. An edge is the vector from the centre to a
member, and the patch scale is the edges' mean length.
"""

import torch
from torch import Tensor

from sparsesplat.upsampling.layers import full_precision, gather
from sparsesplat.upsampling.patches import NORMAL_ROW, Patches

EDGE_CHANNELS = 16

# The channels that other code reads by name. A slice of one keeps its axis.
EDGE_VECTOR = slice(0, 3)
EDGE_HEIGHT = slice(2, 3)  # the vector's z
MEMBER_NORMAL = slice(3, 6)
MEMBER_OFFSET = 6  # the member's tangent plane holds the points x with normal . x = offset
EXCESS_LENGTH = slice(7, 8)  # the edge's length minus 1, which is the patch's mean length
PLANE_CHANNELS = 7  # the first channels: the vector, the member's normal and its offset

_HEIGHT_GAIN = 8  # the surface is wanted to a hundredth of the patch scale, so small heights are magnified


def describe_edges(patches: Patches, patch_from_world: Tensor, rows: slice) -> Tensor:
    """Return (n, EDGE_CHANNELS, K) numbers that describe the K edges of each of the n patches in `rows`.

    They are in patch coordinates: the origin is the centre, z is its normal and the unit is the patch scale.
    `patch_from_world` (N, 3, 3) holds the current rotations of all patches, whose rows are two tangents and the normal.
    """
    members = torch.from_numpy(patches.members[rows])
    with full_precision():
        vectors = patch_from_world[rows] @ torch.from_numpy(patches.edges[rows])
        normals = patch_from_world[rows] @ gather(patch_from_world[:, NORMAL_ROW], members).mT
    # Both are (n, 3, K).

    # Flip each member's normal to the centre's side, and tell the network which were flipped.
    normal_z = normals[:, 2:]
    signs = torch.where(normal_z < 0, -1.0, 1.0)
    normals = normals * signs
    offsets = (normals * vectors).sum(1, keepdim=True)

    x, y, heights = vectors.split(1, dim=1)
    squares = vectors * vectors
    lengths = squares.sum(1, keepdim=True).sqrt()
    # On a smooth surface a member's height and offset cancel, so their sum reveals creases and noise.
    magnified = (torch.cat([heights, offsets, heights + offsets], 1) * _HEIGHT_GAIN).tanh()
    magnified_sum = magnified[:, 2:]
    roughness = magnified_sum.abs()
    quadratic_terms = [squares[:, :2], x * y]  # x^2, y^2 and xy, from which a curved height can be fitted
    return torch.cat([vectors, normals, offsets, lengths - 1, magnified, roughness, signs, *quadratic_terms], 1)
