"""Anchors: the places on a point's tangent plane from which its new points start.

They fill the point's Voronoi cell, the part of the plane that is nearer to it than to its neighbours. So the anchors of
all points together cover the surface evenly, gaps included. Angles are in revolutions. Lengths are in patch scales: the
mean distance from a point to its neighbours is 1.
"""

import math

import numpy as np
import torch
from torch import Tensor

from sparsesplat.upsampling.layers import full_precision

PHASES = 2  # random numbers for each cell's pattern: one rotates it, and one shifts it outwards
ANCHOR_TERMS = 5  # numbers that `encode_anchors` gives for an anchor

# These bring an anchor's coordinates, and their products, to about the range -1 to 1.
LINEAR_TERM_GAIN = 3
_QUADRATIC_TERM_GAIN = 6

_SECTORS = 24  # a cell is approximated by this many circular sectors of equal angle
_OVERLAP = 1.1  # cells are enlarged by this factor, since the surface curves away from the plane
_MIN_CELL_RADIUS = 0.3  # an even cloud's cells have a radius of about 0.33
_MIN_SQUARED_LENGTH = 1e-12  # avoids dividing by the zero edge from a point to itself


def scatter_anchors(edges: Tensor, max_radii: np.ndarray, phases: Tensor, count: int) -> Tensor:
    """Return (n, count, 2) places on the tangent planes that fill each of n cells evenly.

    `edges` (n, 3, K) runs from each point to its neighbours, with z along the normal. `max_radii` (n,) bounds the
    cells where no neighbour does. `phases` (n, PHASES) is uniform in 0 to 1.
    The pattern is a sunflower (Vogel's spiral), stretched to the shape of the cell.
    """
    angular_phases, radial_phases = phases.split(1, dim=1)
    sector_directions = _unit_vectors((torch.arange(_SECTORS) + 0.5) / _SECTORS)
    radii = _cell_radii(edges, sector_directions, torch.from_numpy(max_radii))
    sector_areas = radii * radii / (radii * radii).sum(1, keepdim=True)  # as fractions of the cell's
    cumulative_areas = sector_areas.cumsum(1)

    # Each anchor is 0.618 (the golden ratio) of the cell's area further round, so a larger sector gets more of them.
    swept_areas = (angular_phases + torch.arange(count) * (math.sqrt(5) - 1) / 2) % 1  # (n, count)
    sectors = torch.searchsorted(cumulative_areas, swept_areas).clamp(max=_SECTORS - 1)
    # The fraction of each anchor's sector that lies beyond it.
    rest_of_sector = (cumulative_areas.gather(1, sectors) - swept_areas) / sector_areas.gather(1, sectors)
    angles = (sectors + 1 - rest_of_sector) / _SECTORS

    radius_fractions = ((torch.arange(count) + radial_phases) / count).sqrt()  # equal steps in area
    distances = _OVERLAP * radius_fractions * radii.gather(1, sectors)
    return _unit_vectors(angles) * distances[..., None]


def encode_anchors(anchors: Tensor) -> Tensor:
    """Turn (..., 2) anchors into (..., ANCHOR_TERMS): x, y, xx, yy and xy, in which a quadric's height is linear."""
    x, y = anchors.split(1, dim=-1)
    linear = LINEAR_TERM_GAIN * anchors
    squares = _QUADRATIC_TERM_GAIN * anchors * anchors
    product = _QUADRATIC_TERM_GAIN * x * y
    return torch.cat([linear, squares, product], -1)


def _unit_vectors(revolutions: Tensor) -> Tensor:
    """The (..., 2) directions at these angles from the x axis."""
    radians = revolutions * math.tau
    return torch.stack([radians.cos(), radians.sin()], -1)


def _cell_radii(edges: Tensor, directions: Tensor, max_radii: Tensor) -> Tensor:
    """Return (n, D): how far each cell extends along each of the (D, 2) unit directions."""
    # A ray along d meets the plane that bisects an edge e at the distance |e|^2 / (2 d . e). The nearest such plane
    # has the largest inverse distance, and those behind the ray have negative ones.
    squared_lengths = (edges * edges).sum(1, keepdim=True).clamp(min=_MIN_SQUARED_LENGTH)
    inverted_edges = edges[:, :2] / squared_lengths
    with full_precision():
        inverse_radii = 2 * (directions @ inverted_edges).amax(2)
        inverse_radii = inverse_radii.clamp(max=1 / _MIN_CELL_RADIUS)
        inverse_radii = inverse_radii.maximum(1 / max_radii[:, None])
        return 1 / inverse_radii
