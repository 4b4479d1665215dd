"""Chooses which pairs of photos to match, and how hard, so that easy captures do not pay for hard ones."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.matches import Pair, count_distinctive_matches, linked_groups
from sparsesplat.progress import with_progress
from sparsesplat.sfm.few.features import Features, find_seeds, plain_features, slanted_features
from sparsesplat.sfm.few.growth import Patches, grow_both_ways
from sparsesplat.sfm.few.model import Graph
from sparsesplat.sfm.few.photo import Photo

QUICK_CELL_PX = 14
NEIGHBOURS = 4  # each photo is matched with this many: those next to it in order, and those that look most like it
PLAIN_SEEDS = 600  # for each pair
WELL_MATCHED_FRACTION = 0.2  # of a photo's usable cells. Chance and repeated patterns rarely match so many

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
        photos = [replace(photo, cell_px=QUICK_CELL_PX) for photo in self._photos]
        return Matched(photos, _match(photos, self._neighbouring_pairs(), self._plain, PLAIN_SEEDS))

    def thoroughly(self, groups: list[set[int]]) -> Matched:
        """Match with small cells, and from slanted features wherever two photos are not in one of the `groups`."""
        hard_pairs = [pair for pair in self._ranked_pairs if not any(group >= set(pair) for group in groups)]
        hard_pairs = hard_pairs[:MAX_SLANTED_PAIRS]
        easy_pairs = [pair for pair in self._neighbouring_pairs() if pair not in hard_pairs]
        slanted = self._find_features(slanted_features, sorted(set().union(*hard_pairs)))
        easy = _match(self._photos, easy_pairs, self._plain, PLAIN_SEEDS)
        hard = _match(self._photos, hard_pairs, slanted, SLANTED_SEEDS)
        return Matched(self._photos, easy | hard)

    def _find_features(self, find: Callable[[Photo], Features], indices: Sequence[int]) -> dict[int, Features]:
        found = parallel_map(find, (self._photos[index] for index in indices))
        return dict(zip(indices, with_progress("Finding features", found, len(indices)), strict=True))

    def _rank_pairs(self) -> list[Pair]:
        """All pairs. Those that are next in order come first, since photos are often taken so. Then the most alike."""

        def rank(pair: Pair) -> tuple[bool, int]:
            first, second = pair
            alike = count_distinctive_matches(self._plain[first].descriptors, self._plain[second].descriptors)
            return second - first > 1, -alike

        pairs = list(itertools.combinations(range(len(self._photos)), 2))
        return [pair for _, pair in sorted(zip(parallel_map(rank, pairs), pairs, strict=True))]

    def _neighbouring_pairs(self) -> list[Pair]:
        chosen = set()
        for photo in range(len(self._photos)):
            chosen.update([pair for pair in self._ranked_pairs if photo in pair][:NEIGHBOURS])
        return sorted(chosen)


def _match(
    photos: list[Photo], pairs: list[Pair], features: dict[int, Features], seed_count: int
) -> Graph:
    def match(pair: Pair) -> tuple[Patches, Patches]:
        first, second = pair
        seeds = find_seeds(features[first], features[second], seed_count)
        return grow_both_ways(photos[first], photos[second], seeds, persist=seed_count == SLANTED_SEEDS)

    matched = {}
    found = with_progress("Matching", parallel_map(match, pairs), len(pairs))
    for (first, second), (forward, backward) in zip(pairs, found, strict=True):
        matched[first, second] = forward
        matched[second, first] = backward
    return matched
