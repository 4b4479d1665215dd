"""From a few shots and their pictures to the cameras that can be trusted."""

from dataclasses import replace

import cv2
import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.matches import Matches
from sparsesplat.geometry.shots import Shot, Tracks
from sparsesplat.progress import log
from sparsesplat.sfm.few.calibration import Calibration
from sparsesplat.sfm.few.mapper import Mapper
from sparsesplat.sfm.few.marks import find_marks, foreign_marks
from sparsesplat.sfm.few.matcher import Matched, Matcher
from sparsesplat.sfm.few.model import Graph, Model, thinned
from sparsesplat.sfm.few.optics import DISTORTION, rays
from sparsesplat.sfm.few.photo import Photo, prepare
from sparsesplat.sfm.few.verdict import Verdict, trusted_cameras
from sparsesplat.sfm.parallax import NEVER_MOVED, refuse_pure_rotation
from sparsesplat.sfm.placement import Placement

MAX_MARKED_FRACTION = 0.55  # of a photo's usable part; if more stands still, it is the scene
MIN_TURN_PATCHES = 200  # a pair with fewer does not show whether the camera only turned
TRACKED_PATCHES = 600  # of each pair in each direction become sparse points
MIN_POINT_ANGLE_RADIANS = 0.01


def place_few(shots: list[Shot], pictures: list[np.ndarray], seed: int) -> Placement:
    """Place the shots, whose lenses are SIMPLE_RADIAL, from their `pictures` (height, width, 3 or 4) uint8."""
    photos = list(parallel_map(prepare, pictures))
    marks = find_marks(photos)
    if any(np.mean(mark[photo.is_usable]) > MAX_MARKED_FRACTION for photo, mark in zip(photos, marks, strict=True) if mark.any()):
        raise SparsesplatError(NEVER_MOVED)
    photos = [replace(photo, is_usable=photo.is_usable & ~mark) for photo, mark in zip(photos, marks, strict=True)]
    calibration = Calibration.of([shot.lens for shot in shots], [photo.scale for photo in photos])
    matcher = Matcher(photos)

    def solve(matched: Matched) -> Verdict:
        mapper = Mapper(matched.graph, calibration, seed)
        refuse_pure_rotation(shots, _as_matches(mapper.likeliest_patches(), photos))
        return trusted_cameras(mapper, matched.photos)

    matched = matcher.quickly()
    groups = matched.well_matched_groups()
    if len(groups) == 1:
        verdict = solve(matched)
        groups = [set(verdict.model.poses)]
    if len(groups[0]) < len(photos):
        log.info("Some photos are far from the others, so they are matched again, as if seen from the side.")
        verdict = solve(matcher.thoroughly(groups))

    model = verdict.model
    placed = sorted(model.poses)
    hidden = {}
    for index in placed:
        alike = [other for other in placed if marks[other] is marks[index]]
        if marks[index].any() and (foreign := foreign_marks(marks[index], model, alike)).any():
            height, width = pictures[index].shape[:2]
            hidden[shots[index].name] = cv2.resize(foreign.astype(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST) > 0
    return Placement(
        shots=[_posed(shots[index], model, index, photos[index]) for index in placed],
        tracks=_as_tracks(model, thinned(verdict.graph, TRACKED_PATCHES), photos),
        doubts={shots[index].name: doubt for index, doubt in verdict.doubts.items()},
        marks=hidden,
    )


def _posed(shot: Shot, model: Model, index: int, photo: Photo) -> Shot:
    """The shot with the camera that the model has for its photo."""
    params = model.lenses[index].copy()
    params[:DISTORTION] /= photo.scale
    lens = replace(shot.lens, params=tuple(params.tolist()), group=str(model.calibration.groups[index]))
    return replace(shot, lens=lens, cam_from_world=model.poses[index])


def _as_matches(graph: Graph, photos: list[Photo]) -> Matches:
    """The graph's larger pairs, in the pictures' own pixels."""
    keypoints = [np.empty((0, 2)) for _ in photos]
    pairs = {}
    for pair, patches in graph.items():
        if pair[0] < pair[1] and len(patches) >= MIN_TURN_PATCHES:
            pairs[pair] = np.arange(len(patches))[:, None] + [len(keypoints[index]) for index in pair]
            for index, pixels in zip(pair, (patches.centres, patches.targets), strict=True):
                keypoints[index] = np.concatenate([keypoints[index], pixels / photos[index].scale])
    return Matches(keypoints, pairs, verified=True)


def _as_tracks(model: Model, graph: Graph, photos: list[Photo]) -> Tracks:
    """A track for each cell that has enough parallax, in the pictures' own pixels. Views count the placed photos."""
    placed = sorted(model.poses)
    tracks = Tracks()
    for first in placed:
        surface = model.surface(first, graph)
        is_near = surface.inverse_depths * surface.sensitivities > MIN_POINT_ANGLE_RADIANS
        in_camera = rays(model.lenses[first], surface.centres) / np.where(is_near, surface.inverse_depths, 1)[:, None]
        points = (in_camera - model.poses[first][:3, 3]) @ model.poses[first][:3, :3]
        sightings = {first: (surface.cells, surface.centres)}
        sightings |= {pair[1]: (patches.cells, patches.targets) for pair, patches in graph.items() if pair[0] == first}
        tracks += Tracks(
            points,
            point_idx=np.concatenate([np.searchsorted(surface.cells, cells) for cells, _ in sightings.values()]),
            view_idx=np.concatenate([np.full(len(cells), placed.index(index)) for index, (cells, _) in sightings.items()]),
            pixels=np.concatenate([pixels / photos[index].scale for index, (_, pixels) in sightings.items()]),
        ).select(is_near)
    return tracks
