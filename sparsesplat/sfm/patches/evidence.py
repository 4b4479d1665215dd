"""The patches of all matched pairs, with their hypotheses, as the mapper consults them."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.matches import Pair
from sparsesplat.sfm.patches.hypotheses import Hypothesis, find_hypotheses
from sparsesplat.sfm.patches.model import Graph, Model
from sparsesplat.sfm.patches.optics import DISTORTION, FOCAL

STALE_LENS_CHANGE = 0.05  # of the focal length, or in distortion: a pair's hypotheses are then found again
# A hypothesis agrees with a model within these angles. They allow for drift and for an unsettled focal length.
AGREEING_ROTATION_DEGREES = 5.0
AGREEING_DIRECTION_DEGREES = 20.0


class Evidence:
    def __init__(self, graph: Graph, seed: int) -> None:
        self.graph = graph
        self.seed = seed
        self.pairs = [(first, second) for first, second in graph if first < second]
        self.partners: dict[int, list[int]] = defaultdict(list)  # the photos that each was matched with
        for first, second in graph:
            self.partners[first].append(second)
        self._found: dict[Pair, tuple[np.ndarray, list[Hypothesis]]] = {}  # with the two lenses that they are for

    def hypotheses(self, lenses: np.ndarray, first: int, second: int) -> list[Hypothesis]:
        """Those from the photo `first` to `second`, the best supported first, for about these `lenses` (photos, 4)."""
        if first > second:
            return [hypothesis.reversed for hypothesis in self.hypotheses(lenses, second, first)]
        pair_lenses = lenses[[first, second]]
        if (first, second) in self._found:
            old_lenses, found = self._found[first, second]
            changes = np.abs(pair_lenses - old_lenses)
            changes[:, :DISTORTION] /= pair_lenses[:, [FOCAL]]
            if changes.max() < STALE_LENS_CHANGE:
                return found
        forward, backward = self.graph[first, second], self.graph[second, first]
        found = find_hypotheses(lenses[first], lenses[second], forward, backward, self.seed)
        self._found[first, second] = pair_lenses, found
        return found

    def agreeing(self, model: Model, first: int, second: int) -> Hypothesis | None:
        """The best supported hypothesis of two placed photos that the model roughly agrees with."""
        found = self.hypotheses(model.lenses, first, second)
        return next((hypothesis for hypothesis in found if agrees(hypothesis, model, first, second)), None)

    def agreeing_part(self, model: Model, photos: Iterable[int] | None = None) -> Graph:
        """The patches of the agreeing hypotheses, from these `photos` or from all.

        Unlike `Model.explained_part`, they may be many pixels from the model, as they are where a loop closes.
        """
        graph = {}
        for first in model.poses if photos is None else photos:
            for second in self.partners[first]:
                if second in model.poses and (hypothesis := self.agreeing(model, first, second)):
                    graph[first, second] = hypothesis.forward
        return graph

    def likeliest_part(self, lenses: np.ndarray) -> Graph:
        """The patches of each pair's best hypothesis."""
        graph = {}
        all_found = parallel_map(lambda pair: self.hypotheses(lenses, *pair), self.pairs)
        for (first, second), found in zip(self.pairs, all_found, strict=True):
            if found:
                graph[first, second] = found[0].forward
                graph[second, first] = found[0].backward
        return graph

    def without(self, misleading: Graph) -> "Evidence":
        """The same, less these patches and the rest of their regions."""
        remains = {
            pair: self.graph[pair][~np.isin(self.graph[pair].regions, patches.regions)]
            for pair, patches in misleading.items()
        }
        return Evidence(self.graph | remains, self.seed)


def agrees(hypothesis: Hypothesis, model: Model, first: int, second: int) -> bool:
    """Whether the model has placed two photos roughly as the hypothesis from `first` to `second` says."""
    if first not in model.poses or second not in model.poses:
        return False
    pose = model.stereo(first, second).second_from_first
    return hypothesis.is_near(pose, AGREEING_ROTATION_DEGREES, AGREEING_DIRECTION_DEGREES)
