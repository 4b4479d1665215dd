"""Chooses the next photo to add to a model, and its pose.

A hypothesis with one placed photo gives a rotation and a direction, but no distance. That comes from the depths which
the placed photo has already, or else from a second hypothesis. The photo's other neighbours then vote on the pose.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from sparsesplat.geometry.camera import camera_centre
from sparsesplat.geometry.rotations import degrees_between
from sparsesplat.sfm.patches.evidence import AGREEING_ROTATION_DEGREES, Evidence
from sparsesplat.sfm.patches.hypotheses import Hypothesis
from sparsesplat.sfm.patches.model import Model, Surface, pair_count

NEIGHBOURS = 4  # the placed photos that a new one is fitted to
COMPARED_PHOTOS = 2  # the best matched ones that have a candidate at all
MIN_SUPPORT = 100  # of a hypothesis that places a photo

# Two inverse depths agree within this fraction, plus what this error in a ray's direction would cause.
SAME_DEPTH_FRACTION = 0.04
SAME_DEPTH_RADIANS = 0.002
MIN_AGREEING_DEPTHS = 8
TRIED_QUANTILES = np.linspace(0.05, 0.95, 19)  # of the distances that single cells suggest
# What a patch adds to a pose's score if a third photo agrees on its depth, and if it disagrees. It adds 1 in any case.
CONFIRMED_SCORE = 2
CONTRADICTED_SCORE = -4
MIN_CROSSING_DEGREES = 8.0  # between two directions that fix a position

# A distance is guessed only for a hypothesis that explains most of its pair, and in which the camera mostly turned.
MIN_GUESSED_FRACTION = 0.4
MAX_GUESSED_PARALLAX_DEGREES = 20.0
NEAREST_FRACTION = 0.3  # of the patches: those nearest to known depths decide


class Candidate(NamedTuple):
    score: float
    photo: int
    cam_from_world: np.ndarray
    is_guessed: bool = False  # whether its distance is


def next_candidate(model: Model, evidence: Evidence) -> Candidate | None:
    """The best supported pose for a photo that is not yet placed. A guess is the last resort."""
    counts = {}
    for photo, partners in evidence.partners.items():
        if photo not in model.poses:
            counts[photo] = sum(len(evidence.graph[other, photo]) for other in partners if other in model.poses)
    waiting = sorted(filter(counts.get, counts), key=lambda photo: -counts[photo])
    for candidates_for in (_measured_candidates, _guessed_candidates):
        found = []
        for photo in waiting:
            if candidates := list(candidates_for(model, evidence, photo)):
                found.append(max(candidates, key=lambda candidate: candidate.score))
            if len(found) == COMPARED_PHOTOS:
                break
        if found:
            return max(found, key=lambda candidate: candidate.score)
    return None


def placed_neighbours(model: Model, evidence: Evidence, photo: int) -> list[int]:
    """The placed photos that have the best supported hypotheses with this one."""
    placed = [other for other in evidence.partners[photo] if other in model.poses]
    found = {other: evidence.hypotheses(model.lenses, other, photo) for other in placed}
    return sorted(filter(found.get, found), key=lambda other: -found[other][0].support)[:NEIGHBOURS]


def _surfaces(model: Model, evidence: Evidence, photo: int) -> dict[int, Surface]:
    """The surface of each of the photo's placed neighbours."""
    neighbours = placed_neighbours(model, evidence, photo)
    graph = evidence.agreeing_part(model, neighbours)
    return {other: model.surface(other, graph) for other in neighbours}


def _measured_candidates(model: Model, evidence: Evidence, photo: int) -> Iterator[Candidate]:
    surfaces = _surfaces(model, evidence, photo)
    options = [
        (other, hypothesis)
        for other in surfaces
        for hypothesis in evidence.hypotheses(model.lenses, other, photo)
        if hypothesis.support >= MIN_SUPPORT
    ]
    for other, hypothesis in options:
        distances = _DepthVotes.of(hypothesis, surfaces[other]).likeliest_distances()
        if not distances:
            for third, crossing in options:
                if third != other:
                    distances += _crossing_distances(hypothesis, model.poses[other], crossing, model.poses[third])
        for distance in distances:
            trial = model.with_pose(photo, hypothesis.pose_at(distance) @ model.poses[other])
            score = sum(_score(trial, evidence, voter, photo, surface) for voter, surface in surfaces.items())
            if score > 0:
                yield Candidate(score, photo, trial.poses[photo])


def _guessed_candidates(model: Model, evidence: Evidence, photo: int) -> Iterator[Candidate]:
    """Poses for a photo that shares with its neighbour only a part which no third photo shows, as round a room.

    That part is taken to be as deep as the nearest part whose depth is known.
    """
    for other, surface in _surfaces(model, evidence, photo).items():
        hypothesis, *_ = evidence.hypotheses(model.lenses, other, photo)
        enough = max(MIN_SUPPORT, MIN_GUESSED_FRACTION * pair_count(evidence.graph, (other, photo)))
        if hypothesis.support < enough or hypothesis.parallax_degrees > MAX_GUESSED_PARALLAX_DEGREES:
            continue
        is_finite = surface.inverse_depths > 0
        if not is_finite.any():
            continue
        patches = hypothesis.forward
        gaps, nearest = KDTree(surface.centres[is_finite]).query(patches.centres)
        ratios = hypothesis.inverse_depths / surface.inverse_depths[is_finite][nearest]
        distance = np.median(ratios[gaps <= np.quantile(gaps, NEAREST_FRACTION)])
        yield Candidate(hypothesis.support, photo, hypothesis.pose_at(distance) @ model.poses[other], is_guessed=True)


def _score(model: Model, evidence: Evidence, voter: int, photo: int, surface: Surface) -> float:
    """How much the placed photo `voter`, whose `surface` this is, speaks for the model's pose of `photo`."""
    hypothesis = evidence.agreeing(model, voter, photo)
    if not hypothesis:
        return 0
    distance = np.linalg.norm(model.stereo(voter, photo).second_from_first[:3, 3])
    (is_confirmed,) = _DepthVotes.of(hypothesis, surface).agree_with(np.array([distance]))
    return hypothesis.support + np.where(is_confirmed, CONFIRMED_SCORE, CONTRADICTED_SCORE).sum()


class _DepthVotes(NamedTuple):
    """The N cells whose inverse depth both a hypothesis and the model give. The ratio is the hypothesis's distance."""

    in_hypothesis: np.ndarray  # (N,)
    in_model: np.ndarray
    model_sensitivities: np.ndarray

    @classmethod
    def of(cls, hypothesis: Hypothesis, surface: Surface) -> Self:
        _, patch_idx, cell_idx = np.intersect1d(hypothesis.forward.cells, surface.cells, True, return_indices=True)
        return cls(
            hypothesis.inverse_depths[patch_idx], surface.inverse_depths[cell_idx], surface.sensitivities[cell_idx]
        )

    def agree_with(self, distances: np.ndarray) -> np.ndarray:
        """(distances, N) bool."""
        expected = distances[:, None] * self.in_model
        noise = SAME_DEPTH_RADIANS * (1 + distances[:, None] / self.model_sensitivities)
        return np.abs(self.in_hypothesis - expected) < SAME_DEPTH_FRACTION * expected + noise

    def likeliest_distances(self) -> list[float]:
        """The distance that most cells agree on, or none if too few do."""
        is_finite = self.in_model > 0
        if is_finite.sum() < MIN_AGREEING_DEPTHS:
            return []
        ratios = self.in_hypothesis[is_finite] / self.in_model[is_finite]
        agreement = self.agree_with(np.quantile(ratios, TRIED_QUANTILES)) & is_finite
        winners = agreement[agreement.sum(axis=1).argmax()]
        if winners.sum() < MIN_AGREEING_DEPTHS:
            return []
        return [self.in_hypothesis[winners].sum() / self.in_model[winners].sum()]


def _crossing_distances(
    first: Hypothesis, first_pose: np.ndarray, second: Hypothesis, second_pose: np.ndarray
) -> list[float]:
    """The distance at which `first` meets `second`, if it does. Each starts at a placed photo's pose (4, 4)."""
    first_end = first.pose_at(1) @ first_pose
    second_end = second.pose_at(1) @ second_pose
    first_direction = camera_centre(first_end) - camera_centre(first_pose)
    second_direction = camera_centre(second_end) - camera_centre(second_pose)
    are_parallel = abs(first_direction @ second_direction) > np.cos(np.radians(MIN_CROSSING_DEGREES))
    if are_parallel or degrees_between(first_end[:3, :3], second_end[:3, :3]) > AGREEING_ROTATION_DEGREES:
        return []
    baseline = camera_centre(second_pose) - camera_centre(first_pose)
    distances, *_ = np.linalg.lstsq(np.column_stack([first_direction, -second_direction]), baseline)
    return [distances[0]] if distances.min() > 0 else []
