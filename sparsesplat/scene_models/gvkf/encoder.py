"""The voxels and decoder that training starts from, chosen so that they decode to nearly a given table of Gaussians.

There are V voxels of K Gaussians each. The decoder turns a voxel's code of C numbers into O outputs: all the parameters
of its Gaussians but their positions. `decoder.py` describes each array.
"""

import math

import numpy as np

from sparsesplat.geometry.gaussians import HIGHER_SH, LOG_SCALES, LOGIT, MEANS, sh_degree
from sparsesplat.raster.descent import COLUMN_MULTIPLE
from sparsesplat.scene_models.gvkf.decoder import DECODED_ROWS, GAUSSIANS_PER_VOXEL, HIDDEN_UNITS, mlp_links

VOXEL_MULTIPLE = COLUMN_MULTIPLE // GAUSSIANS_PER_VOXEL  # the number of voxels is always a multiple of this
CODE_LENGTHS = {0: 32, 1: 41, 2: 56, 3: 77}  # C, by the degree of the harmonics: one more for each coefficient
VOXEL_SIDE_IN_SPACINGS = 2  # in distances between neighbouring points, before rounding up to a power of two

# The codes are a PCA of the initial outputs. A prior variance is added so that they also span what training changes.
PRIOR_VARIANCE = 30  # of the scales and opacities, in the outputs' units
PRIOR_NOISE_DIVISOR = 9  # every output also gets a random variance below PRIOR_VARIANCE / this, to break ties


def voxel_order(points: np.ndarray) -> np.ndarray:
    """Group `points` (N, 3) into voxels. Returns indices (K * V,), in which entry k * V + v is point k of voxel v.

    The voxels are the leaves of a k-d tree, whose cuts leave a multiple of K points on each side. The first few points
    are used twice, so that the Gaussians are a multiple of COLUMN_MULTIPLE.
    """
    voxel_count = math.ceil(len(points) / COLUMN_MULTIPLE) * VOXEL_MULTIPLE
    order = np.arange(voxel_count * GAUSSIANS_PER_VOXEL) % len(points)
    # Each node of the tree's present level is a run of `order`. All of them are cut at once.
    starts = np.array([0])
    sizes = np.array([len(order)])
    while sizes.max() > GAUSSIANS_PER_VOXEL:
        ordered = points[order]
        node_of_point = np.arange(len(starts)).repeat(sizes)
        # (nodes, 3): the size of each node's bounding box
        extents = np.maximum.reduceat(ordered, starts) - np.minimum.reduceat(ordered, starts)
        widest_axes = extents.argmax(1)
        along_widest_axis = ordered[np.arange(len(order)), widest_axes[node_of_point]]
        order = order[np.lexsort((along_widest_axis, node_of_point))]  # sorts within each node
        first_half_sizes = sizes // (2 * GAUSSIANS_PER_VOXEL) * GAUSSIANS_PER_VOXEL  # 0 for a leaf
        starts = np.union1d(starts, starts + first_half_sizes)
        sizes = np.diff(starts, append=len(order))
    return order.reshape(voxel_count, GAUSSIANS_PER_VOXEL).T.ravel()


def encode(
    table: np.ndarray, spacings: np.ndarray, row_units: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """All the arrays of the voxels and their decoder, for a table (rows, K * V) whose columns are in `voxel_order`.

    `spacings` (K * V,) are the distances between neighbouring points, in the table's unit, and set the voxels' sizes.
    `row_units` (rows,) is the change in each row of the table that a change of 1 in the decoder's output is to make.
    """
    by_voxel = table.reshape(len(table), GAUSSIANS_PER_VOXEL, -1).copy()  # (rows, K, V)
    wanted_levels = np.log2(VOXEL_SIDE_IN_SPACINGS * spacings).reshape(GAUSSIANS_PER_VOXEL, -1)
    levels = np.ceil(wanted_levels.mean(0))
    sides = 2**levels  # (V,)
    centroids = by_voxel[MEANS].mean(1)
    cells = np.floor(centroids / sides)  # (3, V): each voxel's lowest corner, in sides
    offsets = by_voxel[MEANS] / sides - (cells[:, None] + 0.5)  # (3, K, V): from its centre, in sides
    by_voxel[LOG_SCALES] -= levels * np.log(2)  # the decoder gives scales in units of the voxel's side

    units = row_units[DECODED_ROWS].repeat(GAUSSIANS_PER_VOXEL)[:, None]  # (O, 1)
    outputs = by_voxel[DECODED_ROWS].reshape(len(units), -1) / units  # (O, V)
    bias = outputs.mean(1, keepdims=True)
    code_length = CODE_LENGTHS[sh_degree(table)]
    direct = _principal_axes(outputs, len(table), rng)[:, :code_length]  # (O, C): outputs ~ bias + direct @ codes
    return {
        "cells": cells,
        "levels": levels,
        "codes": direct.T @ (outputs - bias),
        "offsets": offsets,
        "units": units,
        "links": mlp_links(len(table)),
        "bias": bias,
        "hidden_bias": np.zeros((HIDDEN_UNITS, 1)),
        "direct": direct,
        "hidden": rng.normal(0, code_length**-0.5, (HIDDEN_UNITS, code_length)),
        "output": np.zeros((len(units), HIDDEN_UNITS)),  # so the MLPs add nothing at first
    }


def _principal_axes(outputs: np.ndarray, table_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Orthonormal columns (O, O), the most important first: the PCA of `outputs` (O, V), with the prior's variance."""
    row_has_prior = np.zeros(table_rows)
    row_has_prior[LOG_SCALES] = 1
    row_has_prior[LOGIT] = 1
    output_has_prior = row_has_prior[DECODED_ROWS].repeat(GAUSSIANS_PER_VOXEL)
    prior = np.diag(output_has_prior + rng.random(len(outputs)) / PRIOR_NOISE_DIVISOR)
    # A voxel's Gaussians change their higher harmonics together.
    row_is_shared = np.zeros(table_rows)
    row_is_shared[HIGHER_SH] = 1
    prior += np.kron(np.diag(row_is_shared[DECODED_ROWS]), np.ones((GAUSSIANS_PER_VOXEL, GAUSSIANS_PER_VOXEL)))
    covariance = np.cov(outputs, bias=True) + PRIOR_VARIANCE * prior
    least_important_first = np.linalg.eigh(covariance).eigenvectors
    return np.fliplr(least_important_first)
