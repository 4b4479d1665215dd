"""Chooses which pairs of photos to match, and how hard, so that easy captures do not pay for hard ones."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.matches import Pair, count_distinctive_matches, linked_groups
from sparsesplat.progress import with_progress
from sparsesplat.sfm.patches.features import Features, find_seeds, plain_features, slanted_features
from sparsesplat.sfm.patches.growth import grow_both_ways
from sparsesplat.sfm.patches.model import Graph
from sparsesplat.sfm.patches.patch import Patches
from sparsesplat.sfm.patches.photo import CELL_PX, Photo

# Quick matching enlarges the cells, up to a limit, until all the photos have about this many.
QUICK_CELLS = 9000
MAX_QUICK_CELL_PX = 14
NEIGHBOURS = 4  # each photo is matched with this many: those next to it in order, and those that look most like it
# Likeness is judged by the largest features. Pairs grow as the square of the photos, so many photos get fewer each.
COMPARED_FEATURES = 10_000  # in all
MIN_COMPARED_FEATURES = 200
PLAIN_SEEDS = 600  # for each pair
WELL_MATCHED_FRACTION = 0.2  # of a photo's usable cells. Chance and repeated patterns rarely match so many

FEW_PHOTOS = 24  # up to this many are matched afresh for a thorough try
SLANTED_SEEDS = 10_000
MAX_SLANTED_PAIRS = 90


class Matched(NamedTuple):
    photos: list[Photo]  # with the cells that the patches are numbered by
    graph: Graph

    def well_matched_groups(self) -> list[set[int]]:
        """The groups of photos that are joined by pairs with plenty of patches."""
        enough = [WELL_MATCHED_FRACTION * len(photo.usable_centres) for photo in self.photos]
        links = [(first, second) for (first, second), patches in self.graph.items() if len(patches) > enough[first]]
        return linked_groups(range(len(self.photos)), links)


class Matcher:
    def __init__(self, photos: list[Photo]) -> None:
        self._photos = photos
        self._plain = self._find_features(plain_features, range(len(photos)))
        self._ranked_pairs = self._rank_pairs()

    def quickly(self) -> Matched:
        """Match the neighbours, from plain features and with large cells."""
        pixel_count = sum(photo.grey.size for photo in self._photos)
        cell_px = min(max(round(math.sqrt(pixel_count / QUICK_CELLS)), CELL_PX), MAX_QUICK_CELL_PX)
        photos = [replace(photo, cell_px=cell_px) for photo in self._photos]
        return Matched(photos, _match(photos, self._neighbouring_pairs(), self._plain))

    def thoroughly(self, quick: Matched, groups: list[set[int]]) -> Matched:
        """Match from slanted features wherever two photos are not in one of the `groups`.

        A few photos are also matched afresh with small cells. Many keep their `quick` patches.
        """
        hard_pairs = [pair for pair in self._ranked_pairs if not any(group >= set(pair) for group in groups)]
        hard_pairs = hard_pairs[:MAX_SLANTED_PAIRS]
        photos, graph = quick
        if len(photos) <= FEW_PHOTOS:
            photos = self._photos
            graph = _match(photos, [pair for pair in self._neighbouring_pairs() if pair not in hard_pairs], self._plain)
        slanted = self._find_features(slanted_features, sorted(set().union(*hard_pairs)))
        return Matched(photos, graph | _match(photos, hard_pairs, slanted, are_hard=True))

    def _find_features(self, find: Callable[[Photo], Features], indices: Sequence[int]) -> dict[int, Features]:
        found = parallel_map(find, (self._photos[index] for index in indices))
        return dict(zip(indices, with_progress("Finding features", found, len(indices)), strict=True))

    def _rank_pairs(self) -> list[Pair]:
        """All pairs. Those that are next in order come first, since photos are often taken so. Then the most alike."""

        count = max(MIN_COMPARED_FEATURES, COMPARED_FEATURES // len(self._photos))
        largest = {index: features.largest_descriptors(count) for index, features in self._plain.items()}

        def rank(pair: Pair) -> tuple[bool, int]:
            first, second = pair
            alike = count_distinctive_matches(largest[first], largest[second])
            return second - first > 1, -alike

        pairs = list(itertools.combinations(range(len(self._photos)), 2))
        return [pair for _, pair in sorted(zip(parallel_map(rank, pairs), pairs, strict=True))]

    def _neighbouring_pairs(self) -> list[Pair]:
        """For each photo, the first few of the ranked pairs that it is in."""
        seen = Counter[int]()
        chosen = []
        for pair in self._ranked_pairs:
            if min(seen[photo] for photo in pair) < NEIGHBOURS:
                chosen.append(pair)
            seen.update(pair)
        return sorted(chosen)


def _match(photos: list[Photo], pairs: list[Pair], features: dict[int, Features], are_hard: bool = False) -> Graph:
    def match(pair: Pair) -> tuple[Patches, Patches]:
        first, second = pair
        seeds = find_seeds(features[first], features[second], SLANTED_SEEDS if are_hard else PLAIN_SEEDS)
        return grow_both_ways(photos[first], photos[second], seeds, persist=are_hard)

    matched = {}
    found = with_progress("Matching", parallel_map(match, pairs), len(pairs))
    for (first, second), (forward, backward) in zip(pairs, found, strict=True):
        matched[first, second] = forward
        matched[second, first] = backward
    return matched
