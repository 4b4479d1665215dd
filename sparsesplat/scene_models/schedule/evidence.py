"""How well the photos constrain each Gaussian: how many show it, and from how wide an angle."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sparsesplat.compute.transfer import upload_like
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.gaussians import MEANS
from sparsesplat.raster import visible_areas

SIDE_PX = 256  # the longer side of the pictures that are drawn to measure it
CUTOFF_SIGMAS = 2.0
FULL_SPREAD = math.radians(3)  # of the directions to a Gaussian's cameras; closer ones count as fewer photos
TINY = 1e-12  # keeps a Gaussian that no photo shows from dividing by zero


class Evidence(NamedTuple):
    """Each field is (N,)."""

    photos: Tensor  # the effective number of photos that show the Gaussian, at least 1
    is_hidden: Tensor  # bool: none shows it at all


def measure_evidence(table: Tensor, cameras: list[Camera]) -> Evidence:
    """Draw the table (rows, N) from each camera, and see how much of each picture each Gaussian makes."""
    # Sums over the cameras, weighted by how wide the Gaussian appears to each: of 1, the centre, and its square.
    sums = table.new_zeros((5, table.shape[1]))
    squared_widths = table.new_zeros(table.shape[1])
    for camera in cameras:
        areas = visible_areas(table, camera.reduced_to(SIDE_PX), cutoff_sigmas=CUTOFF_SIGMAS)
        terms = np.array([1, *camera.centre, camera.centre @ camera.centre])
        sums.addr_(upload_like(terms, sums), areas.sqrt())
        squared_widths += areas

    widths, centre_sums, squared_centre_sums = sums[0], sums[1:-1], sums[-1]
    photos = widths.square() / (squared_widths + TINY)  # Kish's effective sample size
    mean_centres = centre_sums / (widths + TINY)
    variances = squared_centre_sums / (widths + TINY) - mean_centres.square().sum(0)
    squared_distances = (table[MEANS] - mean_centres).square().sum(0)
    spreads = (variances.clamp(min=0) / (squared_distances + TINY)).sqrt()  # in radians
    further_photos = (photos - 1).clamp(min=0) * (spreads / FULL_SPREAD).clamp(max=1)
    return Evidence(photos=1 + further_photos, is_hidden=widths == 0)
