"""The terms of the upsamplers' training loss.

Errors are measured in patch scales. A patch is an input point with its nearest neighbours, and its scale is their mean
distance from that point, so the losses do not depend on a cloud's size or density.
"""

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.upsampling.patches import Patches
from sparsesplat.upsampling.train.examples import Example

_LENGTH_SMOOTHING = 1e-5  # added to a squared length, so that the length has a gradient at zero
_CHAMFER_OUTLIER_FACTOR = 100  # a squared distance above this many times the mean is ignored
_TRUE_SAMPLES_PER_POINT = 4  # true points drawn to test coverage, for each input point


def smooth_lengths(vectors: Tensor) -> Tensor:
    """The lengths of (..., 3) vectors, rounded off near zero."""
    return ((vectors * vectors).sum(-1) + _LENGTH_SMOOTHING).sqrt()


def modified_chamfer(squared_to_truth: Tensor, squared_from_truth: Tensor) -> Tensor:
    """MPU's modified Chamfer distance (Wang et al. 2019), from the squared nearest-neighbour distances each way.

    Outliers count as zero, since the upsampled part of a cloud and its true surface do not end at the same rim.
    """
    return _mean_without_outliers(squared_to_truth) + _mean_without_outliers(squared_from_truth)


def _mean_without_outliers(squared_distances: Tensor) -> Tensor:
    is_inlier = squared_distances <= _CHAMFER_OUTLIER_FACTOR * squared_distances.mean()
    return torch.where(is_inlier, squared_distances, 0).mean()


def uniformity_loss(points: Tensor, wanted_spacings: Tensor) -> Tensor:
    """The mean of (d / d0 - 1)^2 over (M, 3) points, after PU-EVA's uniform loss (Luo et al. 2021).

    d is the distance to the nearest other point, and d0 is `wanted_spacings` (M,), in the points' units.
    """
    _, neighbours = nearest_neighbours(points.detach().numpy(), 1)
    nearest = neighbours[:, 0]
    relative_gaps = smooth_lengths((points - points[nearest]) / wanted_spacings[:, None])
    return ((relative_gaps - 1) ** 2).mean()


def uncertainty_loss(log_uncertainties: Tensor, errors: Tensor) -> Tensor:
    """The negative log-likelihood of (M,) errors under exponential distributions with these (M,) log means.

    It is least where the uncertainty is the expected error. It does not move the points.
    """
    return (log_uncertainties + errors.detach() * (-log_uncertainties).exp()).mean()


def normal_loss(estimates: list[Tensor], true_normals: np.ndarray) -> Tensor:
    """The mean sine of the angle between each (N, 3) estimate and the (N, 3) true unit normals, whatever their sign."""
    cross_products = torch.linalg.cross(torch.stack(estimates), torch.from_numpy(true_normals).float()[None])
    return smooth_lengths(cross_products).mean()


def squared_distances_from_truth(example: Example, crop: Patches, points: Tensor, rng: np.random.Generator) -> Tensor:
    """For a random sample of the true surface within the crop, the squared distances (S,) to the nearest of `points`.

    `crop` is a ball of the example's patches round its first point. `points` (M, 3) is in the example's coordinates,
    and has equally many for each patch, in the patches' order. The distances are in patch scales.
    """
    centre = crop.points[0]
    radius = np.linalg.norm(crop.points - centre, axis=1).max()
    # `truth` is a KDTree of dense points on the true surface.
    drawn = rng.integers(example.truth.n, size=_TRUE_SAMPLES_PER_POINT * len(example.patches))
    samples = example.truth.data[drawn]
    samples = samples[np.linalg.norm(samples - centre, axis=1) < radius]
    nearest_to_centre, _ = example.project(centre[None], crop.scales[:1])
    samples = np.vstack([samples, nearest_to_centre])  # so that there is always one

    _, neighbours = nearest_neighbours(points.detach().numpy(), 1, queries=samples)
    nearest = neighbours[:, 0]
    per_patch = len(points) // len(crop)
    scales = torch.from_numpy(crop.scales[nearest // per_patch])
    offsets = (points[nearest] - torch.from_numpy(samples)) / scales[:, None]
    return (offsets**2).sum(1)
