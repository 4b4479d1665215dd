"""Refines a model, and decides which of its cameras can be trusted. A wrong camera is worse than a missing one.

A pair of cameras is *firm* if enough of their photos aligns as they predict, and that fixes their relative rotation.
The trusted cameras are the largest group that firm pairs join, and in which no photo contradicts another.
"""

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np

from sparsesplat.geometry.matches import Pair, linked_groups
from sparsesplat.geometry.rotations import degrees_between
from sparsesplat.sfm.few.bundle import ROTATION, Adjusted, adjust
from sparsesplat.sfm.few.conflicts import conflicting_pairs
from sparsesplat.sfm.few.mapper import MAPPING_PATCHES, Mapper
from sparsesplat.sfm.few.model import Graph, Model, pair_count, thinned
from sparsesplat.sfm.few.photo import Photo

TOLERANCES_PX = 1.5, 1.0  # the cameras are fitted to the patches within each in turn
FINAL_PATCHES = 400  # of each pair, in each direction
FINAL_LOSS_PX = 0.3

AMPLE_PATCHES = 700
MIN_AGREEING_PATCHES = 150
MIN_AGREEING_FRACTION = 0.35
MAX_ROTATION_SPREAD_DEGREES = 1.3
TESTED_REGIONS = 4
MAX_SWING_DEGREES = 4.0
SW = []
FRESH_STARTS = 2  # after a conflict

WEAK = "too little of the view agrees with the other photos"
LOOSE = "the shared view does not fix the camera's direction"
AMBIGUOUS = "two different cameras fit equally well"
CONFLICT = "the view contradicts the other photos"
DEBUG = None


class Verdict(NamedTuple):
    model: Model  # with the trusted cameras only, which are none or at least two
    graph: Graph  # the patches that they explain
    doubts: dict[int, str]  # why each of the others was left out


def trusted_cameras(mapper: Mapper, photos: list[Photo]) -> Verdict:
    """The trusted part of the mapper's best model.

    Where two photos conflict, the patches that tied them were of look-alikes, so the mapper starts again without those.
    If that does not help, the photo with most conflicts is left out.
    """
    for fresh_start in range(FRESH_STARTS + 1):
        verdict = _firm_part(mapper, mapper.best_model(), {})
        conflicts = conflicting_pairs(verdict.model, verdict.graph, photos)
        if not conflicts or fresh_start == FRESH_STARTS:
            break
        if DEBUG: print('CONFLICTS', conflicts)
        mapper.forget({pair: patches for pair, patches in verdict.graph.items() if tuple(sorted(pair)) in conflicts})
    while conflicts:
        counts = Counter(itertools.chain(*conflicts))
        worst = max(counts, key=lambda photo: (counts[photo], -len(verdict.model.surface(photo, verdict.graph).cells)))
        rest = verdict.model.only(verdict.model.poses.keys() - {worst})
        verdict = _firm_part(mapper, rest, verdict.doubts | {worst: CONFLICT})
        conflicts = conflicting_pairs(verdict.model, verdict.graph, photos)
    return verdict


def rotation_spread_degrees(adjusted: Adjusted, first: int, second: int) -> float:
    """The standard deviation of two cameras' relative rotation."""
    rotation = adjusted.model.stereo(first, second).second_from_first[:3, :3]
    by_rotations = np.hstack([-rotation, np.eye(3)])
    pair = [first, second]
    covariance = adjusted.covariance[pair, ROTATION][:, :, pair, ROTATION].reshape(6, 6)
    return float(np.degrees(np.sqrt(abs(np.trace(by_rotations @ covariance @ by_rotations.T)))))


def _firm_part(mapper: Mapper, model: Model, doubts: dict[int, str]) -> Verdict:
    """Refine the model and leave out what is not firm, until all of it is. That adds to the `doubts`."""
    while refined := _refined(model, mapper.graph):
        adjusted, graph = refined
        model = adjusted.model
        if DEBUG: DEBUG(adjusted, graph)
        new_doubts = _infirm(adjusted, graph, mapper.graph)
        if not new_doubts and len(model.poses) == 2 and mapper.has_rival(model, *model.poses):
            new_doubts = dict.fromkeys(model.poses, AMBIGUOUS)
        if not new_doubts:
            return Verdict(model, graph, doubts)
        doubts = doubts | new_doubts
        model = model.only(model.poses.keys() - doubts.keys())
    # A photo that is left alone shares the fate of its last partner.
    last_doubt = next(reversed(doubts.values()), WEAK)
    return Verdict(model.only(set()), {}, doubts | dict.fromkeys(model.poses, last_doubt))


def _refined(model: Model, all_patches: Graph) -> tuple[Adjusted, Graph] | None:
    """The model adjusted to the patches that it explains, and those patches; or None if there are none."""
    for tolerance_px in TOLERANCES_PX:
        graph = model.explained_part(all_patches, tolerance_px)
        if not graph:
            return None
        adjusted = adjust(model, thinned(graph, FINAL_PATCHES), FINAL_LOSS_PX)
        model = adjusted.model
    return adjusted, graph


def _infirm(adjusted: Adjusted, graph: Graph, all_patches: Graph) -> dict[int, str]:
    """The cameras outside the largest firm group, with the reason. `graph` is the explained part of `all_patches`."""
    placed = adjusted.model.poses.keys()
    counts = {pair: pair_count(graph, pair) for pair in itertools.combinations(sorted(placed), 2)}
    ample = [pair for pair, count in counts.items() if count >= AMPLE_PATCHES]
    scant = [
        pair
        for pair, count in counts.items()
        if AMPLE_PATCHES > count >= max(MIN_AGREEING_PATCHES, MIN_AGREEING_FRACTION * pair_count(all_patches, pair))
    ]
    largest, *others = linked_groups(placed, ample + scant)
    if others:
        return dict.fromkeys(placed - largest, WEAK)

    def is_fixed(pair: Pair) -> bool:
        return rotation_spread_degrees(adjusted, *pair) < MAX_ROTATION_SPREAD_DEGREES

    firm = list(filter(is_fixed, ample))
    for pair in sorted(filter(is_fixed, scant), key=lambda pair: -counts[pair]):
        is_needed = not any(group >= set(pair) for group in linked_groups(placed, firm))
        if is_needed and not _hangs_on_one_region(adjusted.model, graph, pair):
            firm.append(pair)
    largest, *_ = linked_groups(placed, firm)
    return dict.fromkeys(placed - largest, LOOSE)


def _hangs_on_one_region(model: Model, graph: Graph, pair: Pair) -> bool:
    """Whether the pair's rotation swings when one of its larger regions is ignored. That one may be a chance match."""
    sample = thinned(graph, MAPPING_PATCHES)
    sample.pop(pair[::-1], None)  # they would put each region back
    patches = graph[pair]
    rotation = model.stereo(*pair).second_from_first[:3, :3]
    regions, sizes = np.unique(patches.regions, return_counts=True)
    for region in regions[np.argsort(-sizes)[:TESTED_REGIONS]]:
        rest = model.placed_part(sample | {pair: patches[patches.regions != region]})
        if len(rest.get(pair, ())) < 30: continue
        without = adjust(model, rest, FINAL_LOSS_PX)
        swing = degrees_between(without.model.stereo(*pair).second_from_first[:3, :3], rotation)
        if DEBUG: SW.append((round(swing, 1), round(rotation_spread_degrees(without, *pair), 1)))
        if swing > MAX_SWING_DEGREES:
            return True
    return False
