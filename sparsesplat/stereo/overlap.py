"""Measures how the colours of photos compare over all the area that they have in common, blank surfaces included.

Coarse depth maps warp each photo onto its partners. The module `gains` turns the colour ratios into each photo's
gains. A cell is a pixel of a depth map.
"""

from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.geometry.shots import Tracks
from sparsesplat.stereo.dense import cell_side
from sparsesplat.stereo.depth import estimate_depths
from sparsesplat.stereo.exposure import CLIPPED
from sparsesplat.stereo.fill import fill
from sparsesplat.stereo.maps import DepthMap
from sparsesplat.stereo.pairs import Search, plan_search

CELLS = 3000  # in each depth map; comparing mean colours needs no more
MIN_SUBJECT_FRACTION = 1 / 8  # of a photo; masked photos get more cells, up to CELLS / this
PARTNERS = 24  # the most views that one view is compared with
TILE_CELLS = 4  # the side of a patch whose mean colours are compared, so that misplaced texture cancels
MIN_TILES = 10  # a smaller overlap is ignored
SAME_SURFACE_TOLERANCE = 0.1  # as a fraction of depth
MAX_GUESS_DEGREES = 45  # between views further apart, a wrong guess at depth lands on another surface
TOO_DARK = 20  # of 255; ratios of darker values are mostly noise


class Overlap(NamedTuple):
    """What two photos both show. `first` and `second` are their indices."""

    first: int
    second: int
    fraction: float  # the fraction of the first photo's opaque area
    log_ratios: np.ndarray  # (tiles, 3): log(second / first) of red, green and blue, in tiles of equal area


class _Surface(NamedTuple):
    """What one photo shows, at its depth map's size."""

    depth: DepthMap  # with its holes filled
    colours: np.ndarray  # (height, width, 3) float32; NaN where too dark, clipped or transparent
    opaque_cells: int


def measure_overlaps(views: list[View], tracks: Tracks, rng: np.random.Generator) -> list[Overlap]:
    """Compare each view with a bounded number of others, by way of coarse depth maps that the tracks seed.

    The views and tracks are in the local frame. Two views may appear twice in the result, once in each order.
    """
    cameras = [view.camera for view in views]
    partners = choose_partners(cameras)
    searches = [_search_among(cameras, number, others, tracks) for number, others in enumerate(partners)]
    opaque_fraction = float(np.median([np.mean(view.alpha == 255) for view in views]))
    cell_px = cell_side(cameras, CELLS / max(opaque_fraction, MIN_SUBJECT_FRACTION))
    maps = estimate_depths(views, searches, cell_px, rng)
    seed = int(rng.integers(2**31))
    surfaces = list(parallel_map(lambda n: _surface(views[n], maps[n], searches[n], seed), range(len(views))))
    found = parallel_map(lambda n: _overlaps_of(n, partners[n], surfaces), range(len(views)))
    return list(chain.from_iterable(found))


def choose_partners(cameras: list[Camera]) -> list[list[int]]:
    """For each camera, the nearest others and a few at ever greater distances, which show up a slow drift.

    The cameras are in the local frame, where the scene is about 1 away, so that differences in position and in
    direction are comparable.
    """
    poses = np.array([np.concatenate([camera.centre, _forward(camera)]) for camera in cameras])
    # Places in the order of distance, from 0 for the nearest, in a geometric series.
    ranks = np.unique(np.geomspace(1, max(len(cameras) - 1, 1), PARTNERS).round().astype(int)) - 1
    partners = []
    for number, pose in enumerate(poses):
        by_distance = np.argsort(np.linalg.norm(poses - pose, axis=1), kind="stable")
        others = by_distance[by_distance != number]
        partners.append(others[ranks[ranks < len(others)]].tolist())
    return partners


def _forward(camera: Camera) -> np.ndarray:
    """(3,): the direction of the camera's optical axis in the world."""
    _, _, forward = camera.rotation
    return forward


def _search_among(cameras: list[Camera], view: int, partners: list[int], tracks: Tracks) -> Search:
    """The view's stereo search, with the views to match against chosen among its partners only, to bound the time."""
    numbers = [view, *partners]  # `plan_search` sees only these cameras, so there the view has the index 0
    observed = tracks.view_idx == view
    as_view_0 = np.zeros(observed.sum(), int)
    view_tracks = Tracks(tracks.points, tracks.point_idx[observed], as_view_0, tracks.pixels[observed])
    search = plan_search([cameras[number] for number in numbers], 0, view_tracks)
    sources = [numbers[source] for source in search.sources]
    return search._replace(sources=sources, neighbours=partners)


def _surface(view: View, depth: DepthMap, search: Search, seed: int) -> _Surface:
    """Fill the holes of a view's depth map, and blank out the colours that say nothing about exposure."""
    picture = depth.cell_means(view.pixels[..., :3])
    # Other views get no say in the holes: they would favour whatever depth makes the colours agree.
    filled = fill(depth, picture, sources=[], inverse_depth_range=search.inverse_depth_range, seed=seed)
    opaque = depth.cell_means(view.alpha) == 255
    usable = opaque & ((picture > TOO_DARK) & (picture < CLIPPED)).all(axis=2)
    colours = np.where(usable[..., None], picture, np.nan).astype(np.float32)
    return _Surface(filled, colours, int(opaque.sum()))


def _overlaps_of(view: int, partners: list[int], surfaces: list[_Surface]) -> list[Overlap]:
    """The view's overlap with each partner that has enough tiles in common with it."""
    ours = surfaces[view]
    points = ours.depth.points()
    overlaps = []
    for partner in partners:
        theirs = _warped(surfaces[partner], ours, points)
        shared = np.isfinite(ours.colours + theirs).all(axis=2, keepdims=True)
        covered = _tile_means(shared) > 0.5  # tiles of which most cells are shared
        if covered.sum() >= MIN_TILES:
            # Both means count the other cells as 0, which cancels in their ratio.
            our_tiles = _tile_means(np.where(shared, ours.colours, 0))[covered]
            their_tiles = _tile_means(np.where(shared, theirs, 0))[covered]
            fraction = float(covered.sum() * TILE_CELLS**2 / ours.opaque_cells)
            overlaps.append(Overlap(view, partner, fraction, np.log(their_tiles / our_tiles)))
    return overlaps


def _warped(source: _Surface, reference: _Surface, points: np.ndarray) -> np.ndarray:
    """The source's colours at the reference's points (height, width, 3); NaN where it does not show them."""
    camera = source.depth.camera
    # `behind` is how far each point lies behind the source's surface, as a fraction of depth; NaN out of view.
    behind, cells, _ = source.depth.look_up(points)

    # An untrusted depth is a guess from filling a hole.
    # Two guesses at a blank wall seldom agree on its depth, but then its colour hardly depends on the depth either.
    both_guess = np.isfinite(behind) & ~reference.depth.trusted & ~source.depth.trusted.take(cells)
    facing_alike = _forward(camera) @ _forward(reference.depth.camera) > np.cos(np.radians(MAX_GUESS_DEGREES))
    visible = (np.abs(behind) < SAME_SURFACE_TOLERANCE) | (both_guess & facing_alike)

    pixels, _ = camera.project(points)
    pixels = np.where(visible[..., None], pixels - 0.5, 0).astype(np.float32)  # OpenCV's pixel centres are integers
    colours = cv2.remap(source.colours, pixels[..., 0], pixels[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return np.where(visible[..., None], colours, np.nan)


def _tile_means(image: np.ndarray) -> np.ndarray:
    """The float32 mean of an image (height, width, channels) over each tile. A single channel loses its axis."""
    size = (max(image.shape[1] // TILE_CELLS, 1), max(image.shape[0] // TILE_CELLS, 1))
    return cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA)
