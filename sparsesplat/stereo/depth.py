"""Depth maps for posed views: PatchMatch from coarse to fine, then a check of each map against the others."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from sparsesplat.compute.threads import each, share
from sparsesplat.geometry.camera import Camera, View
from sparsesplat.progress import advance
from sparsesplat.stereo.maps import DepthMap, mapping, parallax
from sparsesplat.stereo.pairs import Search
from sparsesplat.stereo.patchmatch import DEPTH_STEPS, Costs, Pictures, sweep

COARSEST = 48  # cells along the longer side, at least
SPECK = 12  # cells


class Tuning(NamedTuple):
    costs: Costs = Costs()
    sweeps: tuple[int, int, int] = 8, 5, 4  # at the coarsest level, the middle ones and the finest
    max_cost: float = 0.55  # of a window that is trusted
    min_variance: float = 1.0
    agree_cells: float = 0.75  # of disparity, between maps that confirm each other


START = Tuning()
# For cells of one pixel, where noise counts for more and a splat is there to catch the gross errors.
SURFACE = Tuning(Costs(likeness=20.0, smoothness=0.012), (6, 4, 3), 0.7, 0.3, 1.5)


def _window() -> np.ndarray:
    """24 samples: dense at the centre, where they locate edges, and sparse further out."""
    rings = [(0.35, 4, 0.5), (0.8, 4, 0), (1.3, 8, 0.5), (2.1, 8, 0)]
    samples = np.concatenate([radius * np.exp(2j * np.pi * (np.arange(n) + turn) / n) for radius, n, turn in rings])
    return np.array([samples.real, samples.imag], np.float32)


def estimate_depths(
    views: list[View], searches: list[Search], cell: float, rng: np.random.Generator, tuning: Tuning = START
) -> list[DepthMap]:
    """One depth for every `cell` x `cell` pixels."""
    sources, limits = [search.sources for search in searches], [search.limits for search in searches]
    levels = max(1, int(np.log2(max(views[0].pixels.shape) / cell / COARSEST)) + 1)
    schedule = [tuning.sweeps[0], *[tuning.sweeps[1]] * (levels - 2), tuning.sweeps[2]][:levels]
    work, done = len(views) * sum(n * 4**level for level, n in enumerate(schedule)), 0
    maps: list[DepthMap] = []
    window = _window()
    for level, sweeps in enumerate(schedule):
        side = cell * 2 ** (levels - 1 - level)
        grids = [_reduced(v.camera, side) for v in views]
        cameras = [_reduced(v.camera, max(side / 2, 1)) for v in views]
        maps = [_enlarged(maps[n], grid) if level else _random(grid, limits[n], rng) for n, grid in enumerate(grids)]
        pictures, scores = _pack(views, cameras, limits), [np.ones((*m.trusted.shape, 2), np.float32) for m in maps]
        for depth, search in zip(maps, searches, strict=True):
            _plant(depth, search.points)
        for turn in range(sweeps):
            for n, depth in enumerate(maps):
                if sources[n]:
                    mappings = np.array([mapping(cameras[s], grids[n]) for s in sources[n]], np.float32)
                    shift = float(np.mean([parallax(cameras[n], cameras[s]) for s in sources[n]]))
                    dice = rng.uniform(-1, 1, 4099).astype(np.float32)
                    space = np.array(sources[n]), mappings, shift, limits[n], window, tuning.costs, dice
                    order = 1 - turn % 2 * 2, 2 if level == levels - 1 else 4
                    share(sweep, pictures, n, *space, *order, depth.planes.copy(), depth.planes, scores[n])
                    if turn >= (sweeps - 2 if level else 3):
                        _publish(pictures, n, depth, scores[n][..., 0] < tuning.max_cost)
                done += 4**level
                advance("Matching pixels", done, work)
    good = [(score[..., 0] < tuning.max_cost) & (score[..., 1] > tuning.min_variance) for score in scores]
    maps = [replace(maps[n], trusted=good[n] & (maps[n].sample(view.alpha) > 127)) for n, view in enumerate(views)]
    return list(
        each(lambda n: _cross_checked(maps[n], [maps[s] for s in sources[n]], tuning.agree_cells), range(len(maps)))
    )


def _reduced(camera: Camera, factor: float) -> Camera:
    return camera.resized(max(2, round(camera.width / factor)), max(2, round(camera.height / factor)))


def _random(grid: Camera, limits: tuple[float, float], rng: np.random.Generator) -> DepthMap:
    planes = np.zeros((grid.height, grid.width, 3), np.float32)
    planes[..., 0] = rng.uniform(*limits, planes.shape[:2])
    return DepthMap(grid, planes, np.zeros(planes.shape[:2], bool))


def _enlarged(depth: DepthMap, grid: Camera) -> DepthMap:
    """The same planes on a finer grid."""
    zoom = np.array([depth.camera.width / grid.width, depth.camera.height / grid.height], np.float32)
    x, y = (np.arange(grid.width) + 0.5) * zoom[0], (np.arange(grid.height) + 0.5) * zoom[1]
    planes = depth.planes[y.astype(int)][:, x.astype(int)]
    planes[..., 0] += planes[..., 1] * (x % 1 - 0.5) + planes[..., 2] * (y % 1 - 0.5)[:, None]
    planes[..., 0] = planes[..., 0].clip(depth.inverse.min(), depth.inverse.max())
    planes[..., 1:] = planes[..., 1:] * zoom
    return DepthMap(grid, np.ascontiguousarray(planes), np.zeros(planes.shape[:2], bool))


def _plant(depth: DepthMap, points: np.ndarray) -> None:
    pixels, depths = depth.camera.project(points)
    inside = depth.camera.contains(pixels, depths)
    x, y = pixels[inside].astype(int).T
    depth.planes[y, x, 0] = 1 / depths[inside]


def _words(channels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(channels).view(np.uint32).ravel()


def _pack(views: list[View], cameras: list[Camera], limits: list[tuple[float, float]]) -> Pictures:
    quads, colours = [], []
    for view, camera in zip(views, cameras, strict=True):
        pixels = cv2.resize(view.pixels[..., :3], (camera.width, camera.height), interpolation=cv2.INTER_AREA)
        grey = np.pad(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (0, 1), mode="edge")
        quads.append(_words(np.dstack([grey[:-1, :-1], grey[:-1, 1:], grey[1:, :-1], grey[1:, 1:]])))
        colours.append(_words(cv2.cvtColor(cv2.GaussianBlur(pixels, (3, 3), 0.7), cv2.COLOR_RGB2RGBA)))
    starts = np.cumsum([0, *map(len, quads)])
    layout = np.array([(start, camera.width, camera.height) for start, camera in zip(starts, cameras, strict=False)])
    units = np.array([nearest / DEPTH_STEPS for _, nearest in limits], np.float32)
    return Pictures(np.concatenate(quads), np.concatenate(colours), np.zeros(starts[-1], np.uint32), layout, units)


def _publish(pictures: Pictures, view: int, depth: DepthMap, known: np.ndarray) -> None:
    """Let the other views' searches see this one's depths."""
    start, width, height = pictures.layout[view]
    steps = np.clip(depth.inverse / pictures.depth_units[view], 0, DEPTH_STEPS).astype(np.int32)
    words = cv2.resize(steps | known.astype(np.int32) << 24, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    pictures.depths[start : start + width * height] = words.ravel()


def _cross_checked(depth: DepthMap, others: list[DepthMap], agree_cells: float) -> DepthMap:
    """Trust only what another map confirms, in patches too large to be chance."""
    points, confirmed = depth.points(), np.zeros_like(depth.trusted)
    for other in others:
        behind, at, _ = other.look_up(points)
        confirmed |= other.trusted.take(at) & (
            np.abs(behind) * depth.inverse * parallax(depth.camera, other.camera) < agree_cells
        )
    levels = np.where(depth.trusted & confirmed, 1000 * np.log(depth.inverse / depth.inverse.min()), -1)
    return replace(depth, trusted=cv2.filterSpeckles(levels.astype(np.int16), -1, SPECK, 25)[0] >= 0)
