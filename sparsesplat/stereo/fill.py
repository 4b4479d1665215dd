"""Fills the holes of a depth map, where stereo trusts nothing, with one plane for each superpixel.

This module cuts the photo into SLIC superpixels (Achanta et al., TPAMI 2012) and gathers what is known about each.
`plane_fitting` then chooses planes that fit the trusted depths nearby and that the other views do not contradict.

A *cell* is a pixel of the depth map, and is *trusted* if a second view confirms its depth. A superpixel's *anchor* is
one trusted cell that stands for all its others, and its *probes* are cells in its holes, to be checked in other views.
"""

import cv2
import numpy as np
from scipy import sparse
from skimage.segmentation import slic

from sparsesplat.compute.threads import run_on_threads
from sparsesplat.geometry.camera import Camera
from sparsesplat.stereo.maps import DepthMap, source_from_reference
from sparsesplat.stereo.plane_fitting import PROBES, TRIALS, Graph, Sources, Superpixels, choose_planes

SUPERPIXEL_SIDE_CELLS = 6
SLIC_COMPACTNESS = 12  # in Lab units; more makes squarer superpixels that follow edges less
SLIC_ITERATIONS = 4
MIN_LINK_LENGTH = 3.0  # in Lab units, so that paths through one flat colour have a length too
MIN_ANCHOR_CELLS = 4  # a superpixel has an anchor only if this many of its cells are trusted
MIN_ANCHOR_FRACTION = 0.2  # and this fraction of them
FALLBACK_DEPTH_FACTOR = 3  # a map with no trusted cell is put at this many times the nearest depth of its range
RANDOM_TABLE_SIZE = 97  # sets of trials; a prime, so that adjacent superpixels seldom get the same set


def fill(
    depth: DepthMap,
    colours: np.ndarray,
    sources: list[tuple[DepthMap, np.ndarray]],
    inverse_depth_range: tuple[float, float],
    seed: int,
) -> DepthMap:
    """The map with a guessed plane in every cell that is not trusted. Which cells are trusted does not change.

    `colours` is the photo at the map's size, (height, width, 3) uint8. `sources` has each other view's map and colours.
    Guesses are clipped to `inverse_depth_range`, which is the smallest (farthest) and the largest (nearest).
    """
    lab = cv2.cvtColor(colours.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    labels = _segment(lab)
    positions = depth.camera.pixel_grid().reshape(-1, 2)
    superpixels = _describe_superpixels(labels.ravel(), depth, positions, colours)

    _, max_inverse_depth = inverse_depth_range
    if depth.trusted.any():
        fallback = np.median(depth.inverse_depth[depth.trusted])
    else:
        fallback = max_inverse_depth / FALLBACK_DEPTH_FACTOR
    fallback_plane = [float(fallback), 0.0, 0.0]  # inverse depth, and its slopes along x and y
    planes = np.tile(fallback_plane, (len(superpixels.anchors), 1))
    random_numbers = np.random.default_rng(seed).random((RANDOM_TABLE_SIZE, TRIALS, 3))  # up to 3 anchors a trial
    graph = _adjacency_graph(labels, lab)
    run_on_threads(choose_planes, graph, superpixels, _pack_sources(sources, depth.camera), random_numbers, planes)

    # A superpixel's plane gives inverse depth at the image's origin, and a cell's gives it at the cell's centre.
    offset, slope_x, slope_y = planes[labels.ravel()].T
    x, y = positions.T
    inverse_depth = np.clip(offset + (slope_x * x + slope_y * y), *inverse_depth_range)
    guessed = np.stack([inverse_depth, slope_x, slope_y], axis=1, dtype=np.float32).reshape(depth.planes.shape)
    return DepthMap(depth.camera, np.where(depth.trusted[..., None], depth.planes, guessed), depth.trusted)


def _segment(lab: np.ndarray) -> np.ndarray:
    """(height, width): the superpixel of each cell of a Lab image, numbered from 0."""
    height, width, _ = lab.shape
    return slic(
        lab,
        n_segments=height * width // SUPERPIXEL_SIDE_CELLS**2 + 1,
        compactness=SLIC_COMPACTNESS / np.ptp(lab).clip(min=1),  # slic rescales the image to 0..1
        max_num_iter=SLIC_ITERATIONS,
        convert2lab=False,
        start_label=0,
    )


def _describe_superpixels(
    labels: np.ndarray, depth: DepthMap, positions: np.ndarray, colours: np.ndarray
) -> Superpixels:
    """Pick each superpixel's anchor, its trusted cell of median depth, and its probes, which are spread over its holes.

    `labels` (cells,) and `positions` (cells, 2) list the map's cells row by row.
    """
    trusted = depth.trusted.ravel()
    inverse_depths = depth.inverse_depth.ravel()
    sizes = np.bincount(labels)
    trusted_counts = np.bincount(labels, weights=trusted).astype(int)
    hole_counts = sizes - trusted_counts

    # In this order, each superpixel is a run of its trusted cells and then a run of its holes, both from far to near.
    order = np.lexsort((inverse_depths, ~trusted, labels))
    first_trusted = np.cumsum(sizes) - sizes
    first_hole = first_trusted + trusted_counts

    # An empty run gives an index past its end. It is clipped, and `has_anchor` or `has_holes` rules out its use.
    anchor_cells = order.take(first_trusted + trusted_counts // 2, mode="clip")
    has_anchor = trusted_counts >= np.maximum(MIN_ANCHOR_CELLS, MIN_ANCHOR_FRACTION * sizes)
    anchor_weights = np.where(has_anchor, trusted_counts / sizes, 0)

    probe_fractions = (np.arange(PROBES) + 0.5) / PROBES
    probe_ranks = first_hole[:, None] + probe_fractions * hole_counts[:, None]
    probe_cells = order.take(probe_ranks.astype(int), mode="clip")
    return Superpixels(
        anchors=np.column_stack([positions[anchor_cells], inverse_depths[anchor_cells], anchor_weights]),
        has_holes=hole_counts > 0,
        probe_positions=positions[probe_cells],
        probe_colours=colours.reshape(-1, 3)[probe_cells].astype(float),
    )


def _adjacency_graph(labels: np.ndarray, lab: np.ndarray) -> Graph:
    """Links between superpixels that touch. The more their mean colours differ, the longer a link is."""
    sizes = np.bincount(labels.ravel())
    count = len(sizes)
    colour_sums = [np.bincount(labels.ravel(), weights=channel.ravel()) for channel in lab.transpose(2, 0, 1)]
    mean_colours = np.stack(colour_sums, axis=1) / sizes[:, None]

    # The labels of every two cells that are side by side, or one above the other.
    first = np.concatenate([labels[:, 1:].ravel(), labels[1:].ravel()])
    second = np.concatenate([labels[:, :-1].ravel(), labels[:-1].ravel()])
    on_border = first != second
    first, second = first[on_border], second[on_border]
    both_ways = np.concatenate([first, second]), np.concatenate([second, first])
    links = sparse.csr_array((np.ones(2 * len(first)), both_ways), shape=(count, count))  # merges repeated links

    origins = np.repeat(np.arange(count), np.diff(links.indptr))
    lengths = MIN_LINK_LENGTH + np.linalg.norm(mean_colours[origins] - mean_colours[links.indices], axis=1)
    return Graph(links.indptr.astype(np.int64), links.indices.astype(np.int64), lengths)


def _pack_sources(sources: list[tuple[DepthMap, np.ndarray]], reference: Camera) -> Sources:
    """The other views' maps and colours, padded to one size, and how the cells of `reference` project into them."""
    widths = np.array([depth.camera.width for depth, _ in sources], np.int64)
    heights = np.array([depth.camera.height for depth, _ in sources], np.int64)
    images = np.zeros((len(sources), heights.max(initial=1), widths.max(initial=1), 4), np.float32)
    source_from_cell = np.empty((len(sources), 3, 4))
    for number, (depth, colours) in enumerate(sources):
        trusted_inverse_depth = depth.inverse_depth * depth.trusted  # 0 in the holes
        images[number, : heights[number], : widths[number]] = np.dstack([colours, trusted_inverse_depth])
        source_from_cell[number] = source_from_reference(depth.camera, reference)
    return Sources(images, widths, heights, source_from_cell)
