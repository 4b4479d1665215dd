"""Refines a model, and decides which of its cameras can be trusted. A wrong camera is worse than a missing one.

A pair of cameras is *firm* if enough of their photos aligns as they predict, and that fixes their relative rotation.
The trusted cameras are the largest group that firm pairs join, and in which no photo contradicts another.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from sparsesplat.geometry.matches import Pair, linked_groups
from sparsesplat.geometry.rotations import degrees_between
from sparsesplat.sfm.patches.bundle import Adjusted, adjust
from sparsesplat.sfm.patches.conflicts import conflicting_pairs
from sparsesplat.sfm.patches.evidence import AGREEING_ROTATION_DEGREES, Evidence
from sparsesplat.sfm.patches.mapper import best_model
from sparsesplat.sfm.patches.model import Graph, Model, pair_count, thinned
from sparsesplat.sfm.patches.photo import Photo

TOLERANCES_PX = 1.5, 1.0  # the cameras are fitted to the patches within each in turn
FINAL_PATCHES = 400  # of each pair, in each direction
FINAL_LOSS_PX = 0.3

# Counting both directions, a pair agrees if its cameras explain ample patches; or fewer, if those are a good part of
# all that it has. Chance and repeated patterns give a few hundred, but among many more that no pose explains.
AMPLE_PATCHES = 700
MIN_PATCHES = 150
MIN_EXPLAINED_FRACTION = 0.35
MAX_SPREAD_DEGREES = 1.1  # of a pair's rotation. True errors are mostly under twice the spread, and rarely four times
# Most of a spread comes from mistaking parallax for rotation, so little parallax bounds the error.
CLOSE_PARALLAX_DEGREES = 12.0
MAX_CLOSE_SPREAD_DEGREES = 3.5
RIVAL_SUPPORT = 0.9  # of the best hypothesis's
MIN_OTHER_MOTION_PATCHES = 40  # in one direction

WEAK = "too little of the view agrees with the other photos"
LOOSE = "the shared view does not fix the camera's direction"
AMBIGUOUS = "two different cameras fit equally well"
CONFLICT = "the view contradicts the other photos"


class Verdict(NamedTuple):
    model: Model  # with the trusted cameras only, which are none or at least two
    graph: Graph  # the patches that they explain
    doubts: dict[int, str]  # why each of the others was left out


def trusted_cameras(evidence: Evidence, empty: Model, photos: list[Photo]) -> Verdict:
    """The trusted part of the best model that starts from the lenses of `empty`.

    Photos conflict where look-alikes have folded the model onto itself. Mapping then starts again without the patches
    that may have misled it. If the conflict stays, one side of it is left out.
    """
    verdict = _firm_part(best_model(evidence, empty), evidence, {})
    conflicts = conflicting_pairs(verdict.model, verdict.graph, photos)
    if not conflicts:
        return verdict

    larger_side, smaller_side = _sides(conflicts)
    # Two kinds of pair may have misled: those that join the sides, and those at either side that fit a second pose.
    across = [pair for pair in verdict.graph if set(pair) & larger_side and set(pair) & smaller_side]
    torn = [
        pair
        for pair in verdict.graph
        if set(pair) & (larger_side | smaller_side) and _has_other_motion(verdict.model, evidence, *pair)
    ]
    torn += [(second, first) for first, second in torn if (second, first) in verdict.graph]
    doubtful = smaller_side | (set().union(*torn) - larger_side)
    for misleading in (across, across + torn):
        remains = evidence.without({pair: verdict.graph[pair] for pair in misleading})
        fresh = _firm_part(best_model(remains, empty), remains, {})
        keeps_more = len(fresh.model.poses) > len(verdict.model.poses) - len(doubtful)
        if keeps_more and not conflicting_pairs(fresh.model, fresh.graph, photos, suspects=conflicts):
            doubts = fresh.doubts | verdict.doubts | dict.fromkeys(verdict.model.poses, CONFLICT)
            return fresh._replace(doubts={photo: doubts[photo] for photo in doubts.keys() - fresh.model.poses.keys()})

    rest = verdict.model.only(verdict.model.poses.keys() - doubtful)
    return _firm_part(rest, evidence, verdict.doubts | dict.fromkeys(doubtful, CONFLICT))


def _sides(conflicts: set[Pair]) -> tuple[set[int], set[int]]:
    """The photos in conflict, as a set that has no conflict within it and the rest, which is usually the smaller."""
    enemies = defaultdict(set)
    for first, second in sorted(conflicts):
        enemies[first].add(second)
        enemies[second].add(first)
    side: set[int] = set()
    waiting = sorted(enemies, key=lambda photo: len(enemies[photo]))
    while waiting:
        # An enemy's enemy is on our side, so it is taken before any photo that is unrelated so far.
        known_enemies = set().union(*(enemies[member] for member in side))
        photo = next((photo for photo in waiting if enemies[photo] & known_enemies), waiting[0])
        waiting.remove(photo)
        if photo not in known_enemies:
            side.add(photo)
    return side, enemies.keys() - side


def _has_other_motion(model: Model, evidence: Evidence, first: int, second: int) -> bool:
    """Whether many of a pair's patches fit some other pose, and not the model's."""
    agreeing = evidence.agreeing(model, first, second)
    explained = agreeing.forward.cells if agreeing else np.empty(0, int)
    found = evidence.hypotheses(model.lenses, first, second)
    return any(np.sum(~np.isin(other.forward.cells, explained)) >= MIN_OTHER_MOTION_PATCHES for other in found)


def _firm_part(model: Model, evidence: Evidence, doubts: dict[int, str]) -> Verdict:
    """Refine the model and leave out what is not firm, until all of it is. That adds to the `doubts`."""
    while refined := _refined(model, evidence.graph):
        adjusted, graph = refined
        model = adjusted.model
        new_doubts = _infirm(adjusted, graph, evidence)
        if not new_doubts:
            return Verdict(model, graph, doubts)
        doubts = doubts | new_doubts
        model = model.only(model.poses.keys() - doubts.keys())
    last_doubt = next(reversed(doubts.values()), WEAK)  # a photo that is left alone shares its last partner's fate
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


def _infirm(adjusted: Adjusted, graph: Graph, evidence: Evidence) -> dict[int, str]:
    """The cameras outside the largest firm group, with the reason. `graph` has the patches that the model explains."""

    def is_agreeing(pair: Pair) -> bool:
        good_part = max(MIN_PATCHES, MIN_EXPLAINED_FRACTION * pair_count(evidence.graph, pair))
        return pair_count(graph, pair) >= min(AMPLE_PATCHES, good_part)

    def is_fixed(pair: Pair) -> bool:
        way = pair if pair in graph else pair[::-1]
        is_close = np.median(adjusted.model.stereo(*way).parallax_degrees(graph[way])) < CLOSE_PARALLAX_DEGREES
        return adjusted.rotation_spread_degrees(*pair) < (MAX_CLOSE_SPREAD_DEGREES if is_close else MAX_SPREAD_DEGREES)

    agreeing = list(filter(is_agreeing, evidence.pairs))
    firm = list(filter(is_fixed, agreeing))
    placed = adjusted.model.poses.keys()
    for links, reason in ((agreeing, WEAK), (firm, LOOSE)):
        largest, *others = linked_groups(placed, links)
        if others:
            return dict.fromkeys(placed - largest, reason)
    if len(placed) == 2 and _has_rival(adjusted.model, evidence, *placed):
        return dict.fromkeys(placed, AMBIGUOUS)
    return {}


def _has_rival(model: Model, evidence: Evidence, first: int, second: int) -> bool:
    """Whether a quite different pose explains about as much of a pair. Without a third photo, a plane has two."""
    found = evidence.hypotheses(model.lenses, first, second)
    rotation = model.stereo(first, second).second_from_first[:3, :3]
    return any(
        degrees_between(hypothesis.stereo.second_from_first[:3, :3], rotation) > AGREEING_ROTATION_DEGREES
        for hypothesis in found
        if hypothesis.support > RIVAL_SUPPORT * found[0].support
    )
