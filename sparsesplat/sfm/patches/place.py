"""From shots and their pictures to the cameras that can be trusted."""

from dataclasses import replace

import cv2
import numpy as np

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.matches import Matches
from sparsesplat.geometry.shots import Shot, Tracks
from sparsesplat.progress import log
from sparsesplat.sfm.parallax import MIN_PARALLAX_DEGREES, median_parallax_degrees, refuse_pure_rotation
from sparsesplat.sfm.patches.calibration import Calibration
from sparsesplat.sfm.patches.evidence import Evidence
from sparsesplat.sfm.patches.marks import find_marks, foreign_marks
from sparsesplat.sfm.patches.matcher import FEW_PHOTOS, Matched, Matcher
from sparsesplat.sfm.patches.model import Graph, Model, thinned
from sparsesplat.sfm.patches.optics import DISTORTION, rays
from sparsesplat.sfm.patches.photo import Photo, prepare
from sparsesplat.sfm.patches.self_calibration import empty_model
from sparsesplat.sfm.patches.verdict import Verdict, trusted_cameras
from sparsesplat.sfm.placement import PHOTOS_PER_TOLERATED_LOSS, Placement

BARELY_MOVED = "the camera barely moved"
MIN_TURN_PATCHES = 100  # a pair with fewer does not show whether the camera only turned
TRACKED_PATCHES = 400  # of each pair in each direction: these become the sparse points
MIN_POINT_ANGLE_RADIANS = 0.01  # between the rays to a point; less gives no useful depth


def place_by_patches(shots: list[Shot], pictures: list[np.ndarray], seed: int) -> Placement:
    """Place the shots, whose lenses are SIMPLE_RADIAL, from their `pictures` (height, width, 3 or 4) uint8."""
    photos = list(parallel_map(prepare, pictures))
    marks = find_marks(photos)
    photos = [replace(photo, is_usable=photo.is_usable & ~mark) for photo, mark in zip(photos, marks, strict=True)]
    model, graph, doubts = _match_and_solve(shots, photos, seed)

    placed = sorted(model.poses)
    posed = [_posed(shots[index], model, index, photos[index]) for index in placed]
    tracks = _as_tracks(model, thinned(graph, TRACKED_PATCHES), photos)
    if placed and (not len(tracks.points) or median_parallax_degrees(posed, tracks) < MIN_PARALLAX_DEGREES):
        return Placement(doubts={shot.name: BARELY_MOVED for shot in posed})
    return Placement(
        shots=posed,
        tracks=tracks,
        guessed=[shots[index].name for index in placed if index in model.guessed],
        doubts={shots[index].name: doubt for index, doubt in doubts.items()},
        marks={shots[index].name: _enlarged(mark, shots[index]) for index, mark in foreign_marks(marks, model).items()},
    )


def _match_and_solve(shots: list[Shot], photos: list[Photo], seed: int) -> Verdict:
    """Try quick matches, and then thorough ones unless those were plainly enough."""
    calibration = Calibration.of([shot.lens for shot in shots], [photo.scale for photo in photos])

    def solve(matched: Matched) -> Verdict:
        evidence = Evidence(matched.graph, seed)
        empty = empty_model(evidence, calibration)
        refuse_pure_rotation(shots, _as_matches(evidence.likeliest_part(empty.lenses), photos))
        return trusted_cameras(evidence, empty, matched.photos)

    matcher = Matcher(photos)
    quick = matcher.quickly()
    groups = quick.well_matched_groups()
    verdicts = []
    if len(groups) == 1 or len(photos) > FEW_PHOTOS:
        verdicts.append(solve(quick))
        groups = [set(verdicts[0].model.poses)]
    if not verdicts or len(photos) - len(groups[0]) > len(photos) // PHOTOS_PER_TOLERATED_LOSS:
        log.info("Some photos are far from the others, so they are matched again, as if seen from the side.")
        verdicts.append(solve(matcher.thoroughly(quick, groups)))
    return max(reversed(verdicts), key=lambda verdict: len(verdict.model.poses))


def _enlarged(mark: np.ndarray, shot: Shot) -> np.ndarray:
    """A boolean image, at the size of the shot's picture."""
    size = shot.lens.width, shot.lens.height
    return cv2.resize(mark.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT) > 0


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
            view_idx=np.concatenate(
                [np.full(len(cells), placed.index(index)) for index, (cells, _) in sightings.items()]
            ),
            pixels=np.concatenate([pixels / photos[index].scale for index, (_, pixels) in sightings.items()]),
        ).select(is_near)
    return tracks
