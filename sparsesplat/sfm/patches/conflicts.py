"""Tests what each photo has measured against what the others show. Wrong cameras can explain many patches, as on the
look-alike sides of a building, but they cannot make the rest of the scene agree.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.matches import Pair
from sparsesplat.sfm.patches.growth import align_at_any_level
from sparsesplat.sfm.patches.model import Graph, Model, Surface, pair_count, thinned
from sparsesplat.sfm.patches.optics import Stereo, rays
from sparsesplat.sfm.patches.patch import Seeds, best_of_each
from sparsesplat.sfm.patches.photo import Photo

TESTED_PATCHES = 200  # of each pair, in each direction
STEP_PX = 4.0  # to the two points that give a facet its slant
STEPS = np.array([(0, 0), (STEP_PX, 0), (0, STEP_PX)])

SAME_DEPTH_FRACTION = 0.1
SAME_DEPTH_RADIANS = 0.004
MIN_OWN_SCORE = 8.0  # fainter facets may fail to align for no reason; see `windows.align`
MIN_ALIGNED_SCORE = 4.0
MAX_MISALIGNMENT_PX = 3.0
MAX_ANGLE_FRACTION = 0.75  # a facet should align across this much of the angle that it was matched across
MAX_AREA_RATIO = 2.0

# Two photos conflict if this many facets, and this fraction of those tested, speak against their cameras.
MIN_CONFLICT_FACETS = 30
MIN_CONFLICT_FRACTION = 0.07
MIN_TIED_PATCHES = 150


class Agreement(NamedTuple):
    """Counts of one photo's facets, as another photo sees them."""

    on_surface: int  # where it has measured the same depth
    seen_through: int  # where it has measured a greater one
    alike: int  # of those on its surface that it should show well: the ones that align
    unlike: int  # and the ones that do not

    def is_a_conflict(self) -> bool:
        return _are_many(self.seen_through, self.on_surface) or _are_many(self.unlike, self.alike)


class _Facets(NamedTuple):
    """Small planes in space, each from one patch."""

    corners: np.ndarray  # (N, 3, 2): the patch's centre plus `STEPS`
    inverse_depths: np.ndarray  # (N, 3)
    sensitivities: np.ndarray  # (N,); see `optics.Triangulated`
    parallax_degrees: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)


def conflicting_pairs(model: Model, graph: Graph, photos: list[Photo], suspects: Iterable[Pair] = ()) -> set[Pair]:
    """The pairs that contradict each other. `graph` has the patches that the model explains.

    Only pairs that patches tie together are tested, since others may have drifted apart; and any `suspects`.
    """
    tied = {pair for pair in graph if pair[0] < pair[1] and pair_count(graph, pair) >= MIN_TIED_PATCHES}
    measured = {first for first, _ in graph}
    pairs = sorted(pair for pair in tied.union(suspects) if measured >= set(pair))
    found = _agreements(model, graph, photos, pairs)
    return {pair for pair, agreement in zip(pairs, found, strict=True) if agreement.is_a_conflict()}


def _agreements(model: Model, graph: Graph, photos: list[Photo], pairs: list[Pair]) -> list[Agreement]:
    """For each pair, summed over both directions."""
    surfaces = {photo: model.surface(photo, graph) for photo in model.poses}
    sample = thinned(graph, TESTED_PATCHES)
    facets = {first: _facets(model, sample, first) for first in {first for first, _ in sample}}

    def compare(pair: Pair) -> Agreement:
        counts = [
            _compare(model.stereo(first, second), facets[first], surfaces[second], photos[first], photos[second])
            for first, second in (pair, pair[::-1])
        ]
        return Agreement(*np.sum(counts, axis=0).tolist())

    return list(parallel_map(compare, pairs))


def _are_many(against: int, in_favour: int) -> bool:
    return against > max(MIN_CONFLICT_FACETS, MIN_CONFLICT_FRACTION * (against + in_favour))


def _facets(model: Model, graph: Graph, photo: int) -> _Facets:
    """One for each of the photo's cells that has patches, from the patch with most parallax."""
    parts = []
    cells = []
    for (first, second), patches in graph.items():
        if first == photo:
            stereo = model.stereo(first, second)
            corners = [patches.moved_to(patches.centres + step) for step in STEPS]
            found = [stereo.triangulate(corner.centres, corner.targets) for corner in corners]
            inverse_depths = np.column_stack([corner.inverse_depths for corner in found])
            pixels = patches.centres[:, None] + STEPS
            parts.append(
                _Facets(
                    pixels, inverse_depths, found[0].sensitivities, stereo.parallax_degrees(patches), patches.scores
                )
            )
            cells.append(patches.cells)
    facets = _Facets(*map(np.concatenate, zip(*parts, strict=True)))
    widest = best_of_each(np.concatenate(cells), facets.parallax_degrees)
    return _Facets(*(values[widest] for values in facets))


def _compare(stereo: Stereo, facets: _Facets, surface: Surface, first: Photo, second: Photo) -> Agreement:
    """Compare the facets of the photo `first` with `second`, and with its `surface`."""
    centres, inverse_depths = facets.corners[:, 0], facets.inverse_depths[:, 0]
    images = stereo.transfer(facets.corners.reshape(-1, 2), facets.inverse_depths.ravel()).reshape(-1, 3, 2)
    targets = images[:, 0]
    shapes = (images[:, 1:] - images[:, :1]).transpose(0, 2, 1) / STEP_PX
    predicted = Seeds(centres, np.dstack([shapes, targets]))

    pose = stereo.second_from_first
    depth_ratios = rays(stereo.first_lens, centres) @ pose[2, :3] + inverse_depths * pose[2, 3]
    cells = np.where(depth_ratios > 0, second.cells_at(targets), -1)
    rows = np.searchsorted(surface.cells, cells).clip(max=len(surface.cells) - 1)
    is_measured = surface.cells[rows] == cells
    inverse_depths = inverse_depths / depth_ratios
    noise = SAME_DEPTH_RADIANS * (1 / facets.sensitivities + 1 / surface.sensitivities[rows])
    nearness = (inverse_depths - surface.inverse_depths[rows]) / (SAME_DEPTH_FRACTION * np.abs(inverse_depths) + noise)
    is_on_surface = is_measured & (np.abs(nearness) < 1)

    area_ratios = np.linalg.det(shapes)
    should_align = is_on_surface & (facets.scores > MIN_OWN_SCORE)
    should_align &= (area_ratios > 1 / MAX_AREA_RATIO) & (area_ratios < MAX_AREA_RATIO)
    should_align &= stereo.parallax_degrees(predicted) < MAX_ANGLE_FRACTION * facets.parallax_degrees
    tested = predicted[should_align]
    warps, scores = align_at_any_level(first, second, tested.centres, tested.warps, MIN_ALIGNED_SCORE)
    is_alike = (scores > MIN_ALIGNED_SCORE) & (
        np.linalg.norm(warps[:, :, 2] - tested.targets, axis=1) < MAX_MISALIGNMENT_PX
    )
    is_seen_through = is_measured & (nearness > 1)
    return Agreement(is_on_surface.sum(), is_seen_through.sum(), is_alike.sum(), np.sum(~is_alike))
