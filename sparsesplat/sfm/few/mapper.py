"""Builds a model photo by photo, choosing among each pair's hypotheses by what the other pairs say.

A new photo takes its rotation and direction from a hypothesis with one placed photo. Its distance is the one that makes
that photo's depths agree with what the model has, or else that a second hypothesis points to.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.camera import camera_centre
from sparsesplat.geometry.rotations import degrees_between
from sparsesplat.sfm.few.bundle import adjust
from sparsesplat.sfm.few.calibration import Calibration
from sparsesplat.sfm.few.hypotheses import Hypothesis, find_hypotheses, fit_poses
from sparsesplat.sfm.few.model import Graph, Model, Surface, patch_count, thinned
from sparsesplat.sfm.few.optics import FOCAL

FOCAL_FACTORS = np.geomspace(0.55, 2.4, 7)  # tried on guessed focal lengths
FOCAL_PAIRS = 4  # the best matched pairs judge them
FOCAL_PRIOR_WEIGHT = 0.03  # the loss of quality that a factor of e is worth
STALE_LENS_FRACTION = 0.05  # of the focal length: hypotheses are found again once a lens has changed this much

MIN_PARALLAX_DEGREES = 1.0  # of the first pair, at the median
GOOD_PARALLAX_DEGREES = 8.0
RIVAL_SUPPORT = 0.9
STARTS = 5
ENOUGH_EXPLAINED = 0.85  # of what each pair's best hypothesis does; a model that reaches it needs no other start

AGREEING_ROTATION_DEGREES = 5.0  # between a hypothesis and a model
AGREEING_DIRECTION_DEGREES = 20.0
NEIGHBOURS = 4  # the placed photos that a new one is fitted to
CANDIDATE_PHOTOS = 2
SAME_DEPTH_FRACTION = 0.04
SAME_DEPTH_RADIANS = 0.002
MIN_AGREEING_DEPTHS = 8
MIN_CROSSING_DEGREES = 8.0  # between two directions that fix a position

MAPPING_PATCHES = 120  # of each pair, in each direction
COARSE_LOSS_PX = 1.0
TOLERANCE_PX = 1.5
GROWTH_FACTOR = 1.4  # the whole model is adjusted each time that it has grown this much
FREER_LENS_ERROR = {
    Calibration.cropped: 0.85,
    Calibration.zoomed: 0.75,
    Calibration.distorted: 0.93,
    Calibration.mistagged: 0.8,
}


class _Candidate(NamedTuple):
    score: float
    photo: int
    cam_from_world: np.ndarray


class Mapper:
    def __init__(self, graph: Graph, calibration: Calibration, seed: int) -> None:
        self.graph = graph
        self._seed = seed
        self._pairs = [(first, second) for first, second in graph if first < second]
        self._found: dict[tuple[int, int], tuple[np.ndarray, list[Hypothesis]]] = {}
        self._empty = Model({}, self._likeliest_lenses(calibration), calibration)

    def likeliest_patches(self) -> Graph:
        """What each pair's best hypothesis explains."""
        graph = {}
        for pair, found in zip(self._pairs, parallel_map(lambda pair: self.hypotheses(self._empty, *pair), self._pairs), strict=True):
            if found:
                graph[pair], graph[pair[::-1]] = found[0].forward, found[0].backward
        return graph

    def forget(self, misleading: Graph) -> None:
        """Drop these patches from the graph, with the whole of their regions."""
        for pair, patches in misleading.items():
            self.graph = self.graph | {pair: self.graph[pair][~np.isin(self.graph[pair].regions, patches.regions)]}
            self._found.pop((min(pair), max(pair)), None)

    def has_rival(self, model: Model, first: int, second: int) -> bool:
        """Whether a quite different pose explains about as much of a pair as the model's does."""
        found = self.hypotheses(model, first, second)
        rotation = model.stereo(first, second).second_from_first[:3, :3]
        return any(
            hypothesis.support > RIVAL_SUPPORT * found[0].support
            and degrees_between(hypothesis.stereo.second_from_first[:3, :3], rotation) > AGREEING_ROTATION_DEGREES
            for hypothesis in found
        )

    def best_model(self) -> Model:
        """The model that explains most, of those from several starts. It has no photos if no pair has parallax."""
        best = empty = self._empty
        best_count = 0
        possible = patch_count(self.likeliest_patches())
        models: list[Model] = []
        for (first, second), hypothesis in self._starts(empty):
            if any(self._agreeing(model, first, second) is not None and _agrees(hypothesis, model, first, second) for model in models[1:] ):
                continue
            model = self.completed(replace(empty, poses={first: np.eye(4), second: hypothesis.stereo.second_from_first}))
            count = patch_count(model.explained_part(self.graph, TOLERANCE_PX))
            models.append(model)
            if DEBUG: print('  start', first, second, hypothesis.support, '->', list(model.poses), count, possible, DEBUG(model))
            if count > best_count:
                best, best_count = model, count
            if best_count > ENOUGH_EXPLAINED * possible or len(models) == STARTS:
                break
        return best

    def completed(self, model: Model) -> Model:
        """The model with every photo that can be added to it."""
        adjusted_size = 0
        while True:
            if len(model.poses) >= GROWTH_FACTOR * adjusted_size:
                model = self._adjusted(model)
                adjusted_size = len(model.poses)
            candidate = self._best_candidate(model)
            if not candidate and (candidate := self._guessed_candidate(model)):
                model = replace(model, guessed=model.guessed | {candidate.photo})
            if candidate:
                model = model.with_pose(candidate.photo, candidate.cam_from_world)
                near = model.only({candidate.photo, *self._neighbours(model, candidate.photo)})
                graph = thinned(self._agreeing_part(near), MAPPING_PATCHES)
                fitted = adjust(near, graph, COARSE_LOSS_PX, only=candidate.photo).model
                model = replace(fitted, poses=model.poses | fitted.poses)
                continue
            if adjusted_size < len(model.poses):
                model = self._adjusted(model)
                adjusted_size = len(model.poses)
            freer = with_freer_lenses(model, thinned(self._agreeing_part(model), MAPPING_PATCHES))
            if freer.calibration.equals(model.calibration):
                return model
            model = self._adjusted(freer)

    def hypotheses(self, model: Model, first: int, second: int) -> list[Hypothesis]:
        """Those of a pair in the graph, for about the model's lenses."""
        if first > second:
            return [hypothesis.reversed() for hypothesis in self.hypotheses(model, second, first)]
        lenses = model.lenses[[first, second]]
        if (first, second) in self._found:
            old_lenses, found = self._found[first, second]
            if np.all(np.abs(lenses - old_lenses) < STALE_LENS_FRACTION * lenses[:, :1] ** [1, 1, 1, 0]):
                return found
        found = find_hypotheses(*lenses, self.graph[first, second], self.graph[second, first], self._seed)
        self._found[first, second] = lenses, found
        return found

    def _likeliest_lenses(self, calibration: Calibration) -> np.ndarray:
        """The expected lenses, with the guessed focal lengths scaled to fit the best matched pairs."""
        pairs = [pair for pair in self._pairs if calibration.is_guessed[list(pair)].any()]
        pairs = sorted(pairs, key=lambda pair: -len(self.graph[pair]))[:FOCAL_PAIRS]
        if not pairs:
            return calibration.expected

        def scaled(factor: float) -> np.ndarray:
            lenses = calibration.expected.copy()
            lenses[calibration.is_guessed, FOCAL] *= factor
            return lenses

        def quality(factor: float) -> float:
            qualities = [fit_poses(*scaled(factor)[list(pair)], self.graph[pair], self._seed)[1] for pair in pairs]
            weights = [len(self.graph[pair]) + 1 for pair in pairs]
            return np.average(qualities, weights=weights) - FOCAL_PRIOR_WEIGHT * np.log(factor) ** 2

        return scaled(FOCAL_FACTORS[np.argmax(list(parallel_map(quality, FOCAL_FACTORS)))])

    def _starts(self, model: Model) -> list[tuple[tuple[int, int], Hypothesis]]:
        """The hypotheses with enough parallax, the most promising first."""
        starts = []
        for pair in self._pairs:
            for hypothesis in self.hypotheses(model, *pair):
                if len(hypothesis.forward):
                    parallax = np.median(hypothesis.stereo.parallax_degrees(hypothesis.forward))
                    if parallax > MIN_PARALLAX_DEGREES:
                        starts.append((hypothesis.support * min(parallax, GOOD_PARALLAX_DEGREES), pair, hypothesis))
        return [(pair, hypothesis) for _, pair, hypothesis in sorted(starts, key=lambda start: -start[0])]

    def _neighbours(self, model: Model, photo: int) -> list[int]:
        """The placed photos that have the best hypotheses with this one."""
        supports = self._supports(model, photo)
        return sorted(supports, key=lambda other: -supports[other])[:NEIGHBOURS]

    def _supports(self, model: Model, photo: int) -> dict[int, int]:
        matched = [other for other in model.poses if (other, photo) in self.graph]
        found = {other: self.hypotheses(model, *sorted((other, photo))) for other in matched}
        return {other: hypotheses[0].support for other, hypotheses in found.items() if hypotheses}

    def _agreeing(self, model: Model, first: int, second: int) -> Hypothesis | None:
        """The best supported hypothesis that the model roughly agrees with."""
        if (first, second) not in self.graph or not model.poses.keys() >= {first, second}:
            return None
        return next((found for found in self.hypotheses(model, first, second) if _agrees(found, model, first, second)), None)

    def _agreeing_part(self, model: Model) -> Graph:
        """The patches of those hypotheses. They may be many pixels from the model, as where a loop closes."""
        graph = {}
        for first, second in self._pairs:
            if hypothesis := self._agreeing(model, first, second):
                graph[first, second] = hypothesis.forward
                graph[second, first] = hypothesis.backward
        return model.placed_part(graph)

    def _adjusted(self, model: Model) -> Model:
        graph = thinned(self._agreeing_part(model), MAPPING_PATCHES)
        return adjust(model, graph, COARSE_LOSS_PX).model if graph else model

    def _best_candidate(self, model: Model) -> _Candidate | None:
        unplaced = [photo for photo in range(len(model.lenses)) if photo not in model.poses]
        unplaced.sort(key=lambda photo: -sum(self._supports(model, photo).values()))
        graph = self._agreeing_part(model)
        best = []
        for photo in unplaced:
            candidates = list(self._candidates(model, graph, photo))
            if candidates:
                best.append(max(candidates, key=lambda candidate: candidate.score))
            if len(best) == CANDIDATE_PHOTOS:
                break
        return max(best, key=lambda candidate: candidate.score, default=None)

    def _guessed_candidate(self, model: Model) -> _Candidate | None:
        """A photo whose distance nothing measures, but which stood so near a placed one that a guess does no harm."""
        graph = self._agreeing_part(model)
        candidates = []
        for other, photo in self.graph:
            if other not in model.poses or photo in model.poses:
                continue
            found = self.hypotheses(model, other, photo)
            patch_total = len(self.graph[other, photo]) + len(self.graph[photo, other])
            if not found or found[0].support < max(150, 0.5 * patch_total):
                continue
            if np.median(found[0].stereo.parallax_degrees(found[0].forward)) > 15:
                continue
            surface = model.surface(other, graph)
            patches = found[0].forward
            gaps, nearest = KDTree(surface.centres).query(patches.centres)
            is_close = gaps <= np.quantile(gaps, 0.3)
            own = found[0].stereo.triangulate(patches.centres, patches.targets).inverse_depths
            distance = np.median(own[is_close]) / np.median(surface.inverse_depths[nearest[is_close]])
            pose = found[0].stereo.second_from_first.copy()
            pose[:3, 3] *= distance
            candidates.append(_Candidate(found[0].support, photo, pose @ model.poses[other]))
        return max(candidates, key=lambda candidate: candidate.score, default=None)

    def _candidates(self, model: Model, graph: Graph, photo: int) -> Iterator[_Candidate]:
        neighbours = self._neighbours(model, photo)
        surfaces = {other: model.surface(other, graph) for other in neighbours}
        options = [(other, hypothesis) for other in neighbours for hypothesis in self.hypotheses(model, other, photo)]
        for other, hypothesis in options:
            distances = [_distance_by_depth(hypothesis, surfaces[other])]
            if distances == [None]:
                distances = [
                    _distance_by_crossing(model.poses[other], hypothesis, model.poses[third], third_hypothesis)
                    for third, third_hypothesis in options
                    if third != other
                ]
            for distance in distances:
                if distance is None:
                    continue
                pose = hypothesis.stereo.second_from_first.copy()
                pose[:3, 3] *= distance
                trial = model.with_pose(photo, pose @ model.poses[other])
                score = sum(self._score(trial, third, photo, surface) for third, surface in surfaces.items())
                if score > 0:
                    yield _Candidate(score, photo, trial.poses[photo])

    def _score(self, model: Model, placed: int, photo: int, surface: Surface) -> float:
        """The patches that speak for the photo's pose, with those seen by a third photo counted for or against it."""
        hypothesis = self._agreeing(model, placed, photo)
        if not hypothesis:
            return 0
        distance = np.linalg.norm(model.stereo(placed, photo).second_from_first[:3, 3])
        agrees = _DepthVotes.of(hypothesis, surface).agree_with(np.array([distance]))[0]
        return hypothesis.support + 2 * (agrees.sum() - 2 * (~agrees).sum())

DEBUG = None

def with_freer_lenses(model: Model, graph: Graph) -> Model:
    """The model with the one more freedom for its lenses that pays best, if any cuts its error by enough."""
    if len(model.poses) <= 2 or not graph:
        return model
    calibrations = {free: free(model.calibration) for free in FREER_LENS_ERROR}
    calibrations = {free: freer for free, freer in calibrations.items() if not freer.equals(model.calibration)}
    plain, *trials = parallel_map(
        lambda calibration: adjust(replace(model, calibration=calibration), graph, COARSE_LOSS_PX),
        [model.calibration, *calibrations.values()],
    )
    if DEBUG: print('    free', round(plain.median_error_px, 3), {f.__name__: round(t.median_error_px / plain.median_error_px, 2) for f, t in zip(calibrations, trials)})
    errors = [trial.median_error_px / FREER_LENS_ERROR[free] for free, trial in zip(calibrations, trials, strict=True)]
    return [plain, *trials][np.argmin([plain.median_error_px, *errors])].model


def _agrees(hypothesis: Hypothesis, model: Model, first: int, second: int) -> bool:
    pose = model.stereo(first, second).second_from_first
    return hypothesis.is_near(pose, AGREEING_ROTATION_DEGREES, AGREEING_DIRECTION_DEGREES)


class _DepthVotes(NamedTuple):
    """The cells whose inverse depth both a hypothesis and the model give. Their ratio is the hypothesis's baseline."""

    in_hypothesis: np.ndarray
    in_model: np.ndarray
    model_sensitivities: np.ndarray

    @classmethod
    def of(cls, hypothesis: Hypothesis, surface: Surface) -> "_DepthVotes":
        _, patch_idx, cell_idx = np.intersect1d(hypothesis.forward.cells, surface.cells, True, return_indices=True)
        patches = hypothesis.forward
        found = hypothesis.stereo.triangulate(patches.centres[patch_idx], patches.targets[patch_idx])
        return cls(found.inverse_depths, surface.inverse_depths[cell_idx], surface.sensitivities[cell_idx])

    def agree_with(self, distances: np.ndarray) -> np.ndarray:
        """(distances, cells) bool."""
        expected = distances[:, None] * self.in_model
        noise = SAME_DEPTH_RADIANS * (1 + distances[:, None] / self.model_sensitivities)
        return np.abs(self.in_hypothesis - expected) < SAME_DEPTH_FRACTION * expected + noise


def _distance_by_depth(hypothesis: Hypothesis, surface: Surface) -> float | None:
    """The baseline at which the hypothesis gives its first photo the `surface`, if enough cells agree on one."""
    votes = _DepthVotes.of(hypothesis, surface)
    is_finite = votes.in_model > 0
    if is_finite.sum() < MIN_AGREEING_DEPTHS:
        return None
    ratios = votes.in_hypothesis / np.where(is_finite, votes.in_model, np.inf)
    agrees = votes.agree_with(np.quantile(ratios[is_finite], np.linspace(0.05, 0.95, 19))) & is_finite
    winners = agrees[agrees.sum(axis=1).argmax()]
    if winners.sum() < MIN_AGREEING_DEPTHS:
        return None
    return float(votes.in_hypothesis[winners].sum() / votes.in_model[winners].sum())


def _distance_by_crossing(
    first_pose: np.ndarray, first: Hypothesis, second_pose: np.ndarray, second: Hypothesis
) -> float | None:
    """The baseline of `first` at which it meets `second`. Each leads from a placed photo, at that pose, to the new one."""
    poses = first.stereo.second_from_first @ first_pose, second.stereo.second_from_first @ second_pose
    if degrees_between(poses[0][:3, :3], poses[1][:3, :3]) > AGREEING_ROTATION_DEGREES:
        return None
    origins = camera_centre(first_pose), camera_centre(second_pose)
    directions = [camera_centre(pose) - origin for pose, origin in zip(poses, origins, strict=True)]
    if abs(directions[0] @ directions[1]) > np.cos(np.radians(MIN_CROSSING_DEGREES)):
        return None
    distances, *_ = np.linalg.lstsq(np.column_stack([directions[0], -directions[1]]), origins[1] - origins[0])
    return float(distances[0]) if distances.min() > 0 else None
