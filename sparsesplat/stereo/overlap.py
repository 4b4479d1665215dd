"""Measures how the colours of photos compare over all the area that they have in common, blank surfaces included.

The survey's depth maps warp each photo onto its partners. The module `gains` turns the colour ratios into each photo's
gains. A cell is a pixel of a depth map.
"""

from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.stereo.exposure import CLIPPED
from sparsesplat.stereo.maps import DepthMap, FilledView

TILE_CELLS = 4  # the side of a patch whose mean colours are compared, so that misplaced texture cancels
MIN_TILES = 10  # a smaller overlap is ignored
SAME_SURFACE_TOLERANCE = 0.1  # as a fraction of depth
MAX_GUESS_DEGREES = 45  # between views further apart, a wrong guess at depth lands on another surface
SHEEN_PER_DEGREE = 0.003  # past that angle, sheen alone may change the log colour of a whole overlap by this much
TOO_DARK = 20  # of 255; ratios of darker values are mostly noise


class Overlap(NamedTuple):
    """What two photos both show. `first` and `second` are their indices."""

    first: int
    second: int
    fraction: float  # the fraction of the first photo's opaque area
    log_ratios: np.ndarray  # (tiles, 3): log(second / first) of red, green and blue, in tiles of equal area
    sheen: float = 0.0  # how far all of those may be off, since the photos look from very different sides


class _Surface(NamedTuple):
    """What one photo shows, at its depth map's size."""

    depth: DepthMap  # with its holes filled
    colours: np.ndarray  # (height, width, 3) float32; NaN where too dark, clipped or transparent
    opaque_cells: int


def measure_overlaps(surveyed: list[FilledView]) -> list[Overlap]:
    """Compare each view of a survey with its neighbours. Two views may appear twice, once in each order."""
    surfaces = list(map(_surface, surveyed))
    found = parallel_map(lambda n: _overlaps_of(n, surveyed[n].neighbours, surfaces), range(len(surveyed)))
    return list(chain.from_iterable(found))


def _surface(view: FilledView) -> _Surface:
    """Blank out the colours that say nothing about exposure."""
    usable = view.opaque & ((view.colours > TOO_DARK) & (view.colours < CLIPPED)).all(axis=2)
    colours = np.where(usable[..., None], view.colours, np.nan).astype(np.float32)
    return _Surface(view.depth, colours, int(view.opaque.sum()))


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
            sheen = SHEEN_PER_DEGREE * max(_degrees_between(ours, surfaces[partner]) - MAX_GUESS_DEGREES, 0)
            overlaps.append(Overlap(view, partner, fraction, np.log(their_tiles / our_tiles), sheen))
    return overlaps


def _warped(source: _Surface, reference: _Surface, points: np.ndarray) -> np.ndarray:
    """The source's colours at the reference's points (height, width, 3); NaN where it does not show them."""
    camera = source.depth.camera
    # `behind` is how far each point lies behind the source's surface, as a fraction of depth; NaN out of view.
    behind, cells, _ = source.depth.look_up(points)

    # An untrusted depth is a guess from filling a hole.
    # Two guesses at a blank wall seldom agree on its depth, but then its colour hardly depends on the depth either.
    both_guess = np.isfinite(behind) & ~reference.depth.trusted & ~source.depth.trusted.take(cells)
    facing_alike = _degrees_between(source, reference) < MAX_GUESS_DEGREES
    visible = (np.abs(behind) < SAME_SURFACE_TOLERANCE) | (both_guess & facing_alike)

    pixels, _ = camera.project(points)
    pixels = np.where(visible[..., None], pixels - 0.5, 0).astype(np.float32)  # OpenCV's pixel centres are integers
    colours = cv2.remap(source.colours, pixels[..., 0], pixels[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return np.where(visible[..., None], colours, np.nan)


def _degrees_between(first: _Surface, second: _Surface) -> float:
    """The angle between the two cameras' optical axes."""
    cosine = first.depth.camera.forward @ second.depth.camera.forward
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))


def _tile_means(image: np.ndarray) -> np.ndarray:
    """The float32 mean of an image (height, width, channels) over each tile. A single channel loses its axis."""
    size = (max(image.shape[1] // TILE_CELLS, 1), max(image.shape[0] // TILE_CELLS, 1))
    return cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA)
