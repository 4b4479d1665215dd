"""The start of a deforming scene: the tissue, followed through the clip and filled in behind the surgical tools.

The tissue's "paths" are an array (frames, rows, columns, 3). For each training frame and each node of the lattice (see
`lattice`), it holds the node's x and y in pixels, and the log of its depth.
"""

from collections.abc import Iterable
from itertools import pairwise

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from sparsesplat.compute.holes import push_pull
from sparsesplat.compute.threads import parallel_map
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.cloud import FILLED, MEASURED, Cloud
from sparsesplat.progress import with_progress
from sparsesplat.scene_models.deformable.flow import half_size_flow
from sparsesplat.scene_models.deformable.gaps import fill_gaps, interpolate_linearly
from sparsesplat.scene_models.deformable.lattice import NODE_SPACING, first_lattice, sample, subdivided

# The channels of the paths.
PATH_PIXELS = slice(0, 2)
PATH_LOG_DEPTH = 2

# The flow's errors add up over a clip, so in each frame the nodes' displacements relax a little.
SMOOTHING_FRACTION = 0.04  # towards their blur, which removes wrinkles
SMOOTHING_SIGMA = 2  # nodes
RETURN_FRACTION = 0.002  # towards zero, which removes drift

DEPTH_WINDOW = NODE_SPACING - 1  # pixels; a node's depth is the mean over a square this wide, which must be odd
MIN_KNOWN_FRACTION = 0.5  # of that square's depths; with no more than this, the node's depth is filled in
DEPTH_SIGMA_FRAMES = 2.0  # the depths are smoothed in time
DEPTH_SIGMA_NODES = 0.8  # and across the lattice
EPSILON = 1e-9

MIN_TISSUE_ALPHA = (
    250  # of 255, in a mask that is 0 on tools; below this, an interpolated colour has some of a tool in it
)


def follow(views: list[View], moving: bool) -> np.ndarray:
    """The paths of the tissue through a clip's frames, which must have depth maps. Depths keep those maps' units.

    If `moving`, the nodes follow the optical flow. Otherwise they stay at their pixels, and only their depths change.
    """
    node_pixels = _follow_flow(views) if moving else [first_lattice(views[0].camera)] * len(views)
    log_depths = _log_depths_along(views, node_pixels)
    return np.concatenate([node_pixels, log_depths], axis=3)


def _follow_flow(views: list[View]) -> list[np.ndarray]:
    """For each frame, the pixels (rows, columns, 2) to which the optical flow has carried the nodes."""
    at_rest = first_lattice(views[0].camera)
    node_pixels = [at_rest]
    flows = parallel_map(lambda pair: half_size_flow(*pair), pairwise(views))
    for flow in with_progress("Following the tissue", flows, len(views) - 1):
        previous = node_pixels[-1]
        motion = sample(flow, previous / 2)  # the flow's grid is half size, but its values are full-size pixels
        displacements = previous + motion - at_rest
        smooth = cv2.GaussianBlur(displacements, (0, 0), SMOOTHING_SIGMA, borderType=cv2.BORDER_REPLICATE)
        displacements += SMOOTHING_FRACTION * (smooth - displacements) - RETURN_FRACTION * displacements
        node_pixels.append(at_rest + displacements)
    return node_pixels


def _log_depths_along(views: list[View], node_pixels: list[np.ndarray]) -> np.ndarray:
    """(frames, rows, columns, 1): each node's log depth, filled in where it is unknown, and smoothed."""
    samples_by_frame = parallel_map(lambda frame: _sample_depth(views[frame], node_pixels[frame]), range(len(views)))
    samples = np.array(list(samples_by_frame))  # (frames, rows, columns, 2)
    log_depths, known_fractions = np.split(samples, 2, axis=3)  # views of `samples`
    is_known = known_fractions[..., 0] > MIN_KNOWN_FRACTION
    if not is_known.any():
        raise SparsesplatError("The clip's depth maps are 0, which means unknown, on all the tissue. Check them.")
    fill_gaps(samples, is_known, interpolate_linearly)  # in place, so it fills `log_depths`
    sigmas = (DEPTH_SIGMA_FRAMES, DEPTH_SIGMA_NODES, DEPTH_SIGMA_NODES, 0)
    return gaussian_filter(log_depths, sigmas, mode="nearest")


def _sample_depth(view: View, pixels: np.ndarray) -> np.ndarray:
    """(rows, columns, 2): the mean log of the known depths round each of `pixels`, and the fraction that is known."""
    assert view.depth is not None
    is_known = (view.depth > 0).astype(np.float32)
    log_depths = np.log(view.depth + 1 - is_known)  # 0 where the depth is unknown
    blurred = cv2.blur(np.dstack([log_depths, is_known]), (DEPTH_WINDOW, DEPTH_WINDOW))
    weighted_means, known_fractions = np.moveaxis(sample(blurred, pixels, zero_outside=True), 2, 0)
    return np.dstack([weighted_means / (known_fractions + EPSILON), known_fractions])


def tissue_colours(views: list[View], paths: np.ndarray, subdivisions: int) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """Sample each frame on a grid `subdivisions` times as fine as the lattice, which moves with it.

    Yields, on that finer grid, the colours (rows, columns, 3) as uint8, and a mask (rows, columns) of visible tissue.
    """

    def sample_frame(frame: int) -> tuple[np.ndarray, np.ndarray]:
        view = views[frame]
        pixels = subdivided(np.ascontiguousarray(paths[frame, ..., PATH_PIXELS]), subdivisions)
        colours = sample(np.ascontiguousarray(view.pixels[..., :3]), pixels)
        is_visible = sample(view.alpha, pixels, zero_outside=True) > MIN_TISSUE_ALPHA
        return colours, is_visible

    return parallel_map(sample_frame, range(len(views)))


def composite(views: list[View], paths: np.ndarray, subdivisions: int) -> Cloud:
    """The tissue in the first frame, with each point's colour from the earliest frame that shows it.

    This is SurgicalGaussian's GIDM initialisation (Xie et al., MICCAI 2024). The points are those of a grid
    `subdivisions` times as fine as the lattice, in row-major order. Any that no frame shows are `FILLED`.
    """
    first_grid = subdivided(paths[0], subdivisions)
    earliest_colours = np.zeros((*first_grid.shape[:2], 3))
    is_seen = np.zeros(first_grid.shape[:2], bool)
    for colours, is_visible in tissue_colours(views, paths, subdivisions):
        earliest_colours = np.where(is_seen[..., None], earliest_colours, colours)
        is_seen |= is_visible

    filled_colours = push_pull(earliest_colours, is_seen).reshape(-1, 3)
    kinds = np.where(is_seen.ravel(), MEASURED, FILLED)
    points = first_grid.reshape(-1, 3)
    depths = np.exp(points[:, PATH_LOG_DEPTH])
    pixels_apart = NODE_SPACING / subdivisions
    return Cloud.from_depths(views[0].camera, points[:, PATH_PIXELS], depths, pixels_apart, filled_colours, kinds)
