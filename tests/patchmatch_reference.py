"""The cost of a PatchMatch plane in plain NumPy, to check the kernel against.

It scores one plane at a time, in float64. It reads ordinary images, and warps through world points with `Camera`.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from sparsesplat.geometry.camera import Camera


class Image(NamedTuple):
    camera: Camera
    grey: np.ndarray
    colours: np.ndarray
    inverse_depth: np.ndarray  # NaN where it is unknown

    @classmethod
    def of(cls, view, inverse_depth):
        grey = cv2.cvtColor(view.pixels, cv2.COLOR_RGB2GRAY)
        colours = cv2.GaussianBlur(view.pixels, (3, 3), 0.7)
        return cls(view.camera, grey.astype(float), colours.astype(float), inverse_depth)


def nearest(image, pixels):
    height, width = image.shape[:2]
    x, y = np.clip(pixels, 0, (width - 1, height - 1)).astype(int).T
    return image[y, x]


def bilinear(image, pixels):
    x, y = (pixels - 0.5).T
    return map_coordinates(image, [y, x], order=1, mode="nearest")


def colour_difference(a, b):
    return np.abs(a - b).sum(axis=-1)


def plane_cost(reference, sources, grid_planes, row, column, plane, window, costs):
    """The total cost of `plane` in one cell, its least photometric cost in any source, and the window's variance.

    `grid_planes` (rows, columns, 3) has the other cells' planes. `window` (samples, 2) is in cells.
    """
    rows, columns, _ = grid_planes.shape
    camera = reference.camera
    cell_px = np.array([camera.width / columns, camera.height / rows])
    centre = (np.array([column, row]) + 0.5) * cell_px
    samples = centre + window * cell_px
    inverse_depth, slopes = plane[0], plane[1:]
    baselines = [np.linalg.norm(source.camera.centre - camera.centre) for source in sources]
    disparity_scale = camera.fx * np.mean(baselines)

    centre_colour = nearest(reference.colours, centre)
    differences = colour_difference(nearest(reference.colours, samples), centre_colour)
    weights = np.maximum(0.5 ** (differences / costs.window_colour_scale), 1 / 16)
    greys = bilinear(reference.grey, samples)
    variance = np.cov(greys, aweights=weights, bias=True)

    centre_point = camera.unproject(centre, np.array(1 / inverse_depth))
    sample_points = camera.unproject(samples, 1 / (inverse_depth + window @ slopes))
    photo_costs = []
    source_costs = []
    for source in sources:
        pixel, depth = source.camera.project(centre_point)
        if not source.camera.contains(pixel, depth):
            continue
        warped = bilinear(source.grey, source.camera.project(sample_points)[0])
        (_, covariance), (_, warped_variance) = np.cov(greys, warped, aweights=weights, bias=True)
        similarity = (2 * covariance + costs.noise_variance) / (variance + warped_variance + costs.noise_variance)
        colour_cost = costs.centre_colour_weight * colour_difference(nearest(source.colours, pixel), centre_colour)
        photo_costs.append(1 - similarity + colour_cost)

        relative_gap = abs(nearest(source.inverse_depth, pixel) * depth - 1)
        disparity = np.nan_to_num(relative_gap * inverse_depth * disparity_scale)
        consistency_cost = costs.consistency_weight * min(disparity, costs.max_disparity_px)
        source_costs.append(min(photo_costs[-1] + consistency_cost, costs.max_source_cost))

    texture = variance / (variance + costs.noise_variance)
    prior = costs.prior_cost * (texture + costs.blank_prior_fraction * (1 - texture))
    cost = (costs.prior_weight * prior + sum(source_costs)) / (costs.prior_weight + len(source_costs))
    if not source_costs:
        cost += costs.out_of_view_cost

    for step in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        # At the grid's border, the cell stands in for its missing neighbour.
        other_column, other_row = np.clip(np.add((column, row), step), 0, (columns - 1, rows - 1))
        offset = np.array([other_column - column, other_row - row])
        other = grid_planes[other_row, other_column]
        gap_there = abs(inverse_depth + slopes @ offset - other[0])
        gap_here = abs(other[0] - other[1:] @ offset - inverse_depth)
        disparity = disparity_scale * (gap_there + gap_here) / 2
        difference = colour_difference(nearest(reference.colours, centre + offset * cell_px), centre_colour)
        weight = costs.smoothness_weight * (0.5 ** (difference / costs.edge_colour_scale) + costs.edge_floor)
        cost += weight * min(disparity, costs.max_disparity_px)

    if np.abs(slopes).sum() * max(rows, columns) > 16 * inverse_depth + 8 / disparity_scale:
        cost += 1
    return cost, min([*photo_costs, 2]), variance
