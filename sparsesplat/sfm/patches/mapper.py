"""Builds models photo by photo, from several starting pairs, and keeps the one that explains most."""

from dataclasses import replace

import numpy as np

from sparsesplat.geometry.matches import Pair
from sparsesplat.progress import report_progress
from sparsesplat.sfm.patches.bundle import adjust
from sparsesplat.sfm.patches.candidates import MIN_SUPPORT, Candidate, next_candidate, placed_neighbours
from sparsesplat.sfm.patches.evidence import Evidence, agrees
from sparsesplat.sfm.patches.hypotheses import Hypothesis
from sparsesplat.sfm.patches.model import Graph, Model, patch_count, thinned
from sparsesplat.sfm.patches.self_calibration import with_freer_lenses

MIN_PARALLAX_DEGREES = 1.0  # of a starting pair
GOOD_PARALLAX_DEGREES = 8.0  # more is no better
ENOUGH_EXPLAINED = 0.85  # of what the pairs' own best hypotheses explain; such a model needs no other start
TOLERANCE_PX = 1.5
# No new start is tried once the models so far hold this many cameras in all, or this many for each photo if more.
ENOUGH_CAMERAS = 15
ENOUGH_CAMERAS_PER_PHOTO = 1.5
MAX_AGREEING_MODELS = 2  # a start that so many models agree with would only lead to one of them again

MAPPING_PATCHES = 120  # of each pair in each direction, for adjustment
MAPPING_LOSS_PX = 1.0
GROWTH_FACTOR = 1.4  # the whole model is adjusted each time that it has grown this much


def best_model(evidence: Evidence, empty: Model) -> Model:
    """The best model that starts from the lenses of `empty`. If no pair can start one, it is `empty` itself."""
    enough = ENOUGH_EXPLAINED * patch_count(evidence.likeliest_part(empty.lenses))
    enough_cameras = max(ENOUGH_CAMERAS, ENOUGH_CAMERAS_PER_PHOTO * len(empty.lenses))
    best, best_count = empty, 0
    models: list[Model] = []
    for (first, second), hypothesis in _starts(evidence, empty.lenses):
        if sum(agrees(hypothesis, model, first, second) for model in models) >= MAX_AGREEING_MODELS:
            continue
        model = _completed(replace(empty, poses={first: np.eye(4), second: hypothesis.pose_at(1)}), evidence)
        count = patch_count(model.explained_part(evidence.graph, TOLERANCE_PX))
        if best.poses.keys().isdisjoint(model.poses) and len(model.poses) != len(best.poses):
            is_better = len(model.poses) > len(best.poses)  # they show different things, and the larger group is wanted
        else:
            is_better = count > best_count
        if is_better:
            best, best_count = model, count
        models.append(model)
        if best_count > enough or sum(len(model.poses) for model in models) >= enough_cameras:
            break
    report_progress("Placing photos", len(empty.lenses), len(empty.lenses))
    return best


def _starts(evidence: Evidence, lenses: np.ndarray) -> list[tuple[Pair, Hypothesis]]:
    """The hypotheses that have enough parallax, the most promising first."""

    def promise(start: tuple[Pair, Hypothesis]) -> float:
        _, hypothesis = start
        return hypothesis.support * min(hypothesis.parallax_degrees, GOOD_PARALLAX_DEGREES)

    starts = [
        (pair, hypothesis)
        for pair in evidence.pairs
        for hypothesis in evidence.hypotheses(lenses, *pair)
        if hypothesis.support >= MIN_SUPPORT and hypothesis.parallax_degrees > MIN_PARALLAX_DEGREES
    ]
    return sorted(starts, key=promise, reverse=True)


def _completed(model: Model, evidence: Evidence) -> Model:
    """The model with every photo that can be added to it, and with the freedoms that its lenses need."""
    model = _grown(model, evidence)
    while freer := with_freer_lenses(model, _sample(model, evidence), MAPPING_LOSS_PX):
        model = _grown(freer, evidence)
    return model


def _grown(model: Model, evidence: Evidence) -> Model:
    model = _adjusted(model, evidence)
    adjusted_size = len(model.poses)
    while candidate := next_candidate(model, evidence):
        report_progress("Placing photos", len(model.poses), len(model.lenses))
        model = _with_candidate(model, evidence, candidate)
        if len(model.poses) >= GROWTH_FACTOR * adjusted_size:
            model = _adjusted(model, evidence)
            adjusted_size = len(model.poses)
    return model if adjusted_size == len(model.poses) else _adjusted(model, evidence)


def _with_candidate(model: Model, evidence: Evidence, candidate: Candidate) -> Model:
    """The model with one more photo, which is fitted to its neighbours while they stay as they are."""
    photo = candidate.photo
    neighbourhood = {photo, *placed_neighbours(model, evidence, photo)}
    model = model.with_pose(photo, candidate.cam_from_world)
    if candidate.is_guessed:
        model = replace(model, guessed=model.guessed | {photo})
    graph = _sample(model.only(neighbourhood), evidence)
    return adjust(model, graph, MAPPING_LOSS_PX, only=photo).model if graph else model


def _adjusted(model: Model, evidence: Evidence) -> Model:
    graph = _sample(model, evidence)
    return adjust(model, graph, MAPPING_LOSS_PX).model if graph else model


def _sample(model: Model, evidence: Evidence) -> Graph:
    return thinned(evidence.agreeing_part(model), MAPPING_PATCHES)
