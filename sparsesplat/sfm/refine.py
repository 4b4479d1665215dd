"""Better cameras from dense matches. A few photos share too few features to pin down their focal length."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from sparsesplat.colmap import Colmap
from sparsesplat.compute.threads import each
from sparsesplat.geometry.camera import View
from sparsesplat.geometry.survey import Shot, Tracks
from sparsesplat.sfm.flow import corners, follow
from sparsesplat.sfm.undistort import Undistorter
from sparsesplat.stereo.dense import measure
from sparsesplat.stereo.maps import DepthMap

CELLS = 12_000
CORNERS = 6000  # over all the photos
SCALE_PX = 0.15  # errors beyond this are discounted
ZOOMED = 0.75  # photos have their own focal lengths if that leaves less than this share of the error


def refined(
    colmap: Colmap, shots: list[Shot], pictures: list[np.ndarray], tracks: Tracks, seed: int
) -> tuple[list[Shot], Tracks]:
    """Stereo warps each photo onto its neighbours. What misalignment is left gives sub-pixel matches everywhere."""
    shots, tracks = _with_zooms(colmap, shots, tracks)
    undistorter = Undistorter(colmap)
    views = [undistorter.view(*pair) for pair in zip(shots, pictures, strict=True)]
    maps, searches = measure(views, tracks, CELLS, np.random.default_rng(seed))
    found = each(lambda n: _matched(n, searches[n].sources, views, maps), range(len(views)))
    dense = undistorter.tracks(sum(found, Tracks()), shots, views, back=True)
    # The two kinds of match err in different ways, so the features are repeated until they weigh as much.
    copies = np.clip(round(len(dense.points) / len(tracks.points)), 1, 5)
    shots, both, _ = colmap("mapping.adjust", shots, sum([tracks] * copies, dense), SCALE_PX)
    return shots, both.select(np.arange(len(both.points)) < len(dense.points) + len(tracks.points))


def _with_zooms(colmap: Colmap, shots: list[Shot], tracks: Tracks) -> tuple[list[Shot], Tracks]:
    """Photos of one size and no EXIF may still differ in focal length."""
    best = colmap("mapping.adjust", shots, tracks, 2 * SCALE_PX)
    if len(shots) > 2 and not all(shot.lens.focal_known for shot in shots):
        apart = [s if s.lens.focal_known else replace(s, lens=replace(s.lens, group=s.name)) for s in shots]
        if (own := colmap("mapping.adjust", apart, tracks, 2 * SCALE_PX))[2] < ZOOMED * best[2]:
            best = own
    return best[:2]


def _matched(own: int, sources: list[int], views: list[View], maps: list[DepthMap]) -> Tracks:
    view, size = views[own], (views[own].camera.width, views[own].camera.height)
    inverse = cv2.resize(cv2.medianBlur(np.ascontiguousarray(maps[own].inverse), 3), size)
    points = view.camera.unproject(view.camera.pixel_grid(), 1 / inverse)
    trusted = cv2.resize(cv2.erode(maps[own].trusted.astype(np.uint8), None), size, interpolation=cv2.INTER_NEAREST)
    starts = corners(view.pixels, trusted, CORNERS // len(views))
    if not len(starts):
        return Tracks()
    ids, numbers, pixels = [np.arange(len(starts))], [np.full(len(starts), own)], [starts]
    for source in sources:
        warp = views[source].camera.project(points)[0].astype(np.float32)
        warped = cv2.remap(views[source].pixels, warp - 0.5, None, cv2.INTER_CUBIC)
        ends, found = follow(view.pixels, warped, starts)
        found &= np.abs(maps[source].look_up(_at(points, starts))[0]) < 0.03
        found &= np.linalg.norm(ends - starts, axis=1) < 2
        ids.append(np.flatnonzero(found))
        numbers.append(np.full(found.sum(), source))
        pixels.append(_at(warp, ends)[found])
    tracks = Tracks(_at(points, starts), *map(np.concatenate, (ids, numbers, pixels)))
    return tracks.select(np.bincount(tracks.point_idx) > 1)


def _at(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Exactly bilinear; OpenCV's remap rounds positions to a 32nd of a pixel."""
    return np.stack(
        [
            map_coordinates(plane, (pixels - 0.5).T[::-1], float, order=1, mode="nearest")
            for plane in np.moveaxis(image, 2, 0)
        ],
        1,
    )
