"""Sparse points from views whose cameras are known, and a check that those cameras fit the photos."""

from dataclasses import replace

import numpy as np

from sparsesplat.colmap import Colmap
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import Camera, Frame, View
from sparsesplat.geometry.survey import Tracks
from sparsesplat.progress import listed
from sparsesplat.sfm.matching import NEIGHBOURS, Matches, match, shot_of


def sparse_points(
    colmap: Colmap, views: list[View], effort: str, seed: int, with_coarse: bool = False
) -> tuple[Tracks, Tracks]:
    """All the features that can be triangulated and, if wanted, only those that three photos see."""
    centres, axes = np.array([v.camera.centre for v in views]), np.array([v.camera.rotation[2] for v in views])
    apart = np.linalg.norm(centres[:, None] - centres, axis=2)
    if not apart.max() > 0:
        raise SparsesplatError(
            "All training cameras are in one place, so there is no parallax. Add photos from elsewhere."
        )
    frame = Frame(centres.mean(0), float(apart.max()))  # COLMAP's solvers expect numbers near 1
    views = [replace(view, camera=frame.local_camera(view.camera)) for view in views]
    nearest = np.argsort(apart / apart.max() + (1 - axes @ axes.T), kind="stable")[:, : NEIGHBOURS + 1]
    pairs = sorted({(min(a, b), max(a, b)) for a, row in enumerate(nearest.tolist()) for b in row if a != b})
    shots, pictures = [shot_of(view) for view in views], [view.pixels for view in views]
    matches = match(colmap, shots, pictures, effort, seed, pairs)
    if effort == "usual" and len({n for pair in matches.pixels for n in pair}) < min(len(views), 3):
        matches = match(colmap, shots, pictures, "hard", seed, pairs)
    _check_poses(views, matches)

    def triangulate(two_view_tracks: bool) -> Tracks:
        tracks = colmap("mapping.triangulate", matches.database, matches.shots, two_view_tracks, effort, seed)
        return replace(tracks, points=frame.world(tracks.points))

    return triangulate(True), triangulate(False) if with_coarse else Tracks()


def intersect(a: Camera, b: Camera, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For matches (N, 2 photos, 2): the point where the rays come closest, and its larger error in pixels."""
    u, v, baseline = a.rays(pixels[:, 0]), b.rays(pixels[:, 1]), b.centre - a.centre
    normal = np.cross(u, v)
    area = np.maximum(np.square(normal).sum(1), 1e-30)
    along_u, along_v = (np.sum(np.cross(baseline, ray) * normal, 1) / area for ray in (v, u))
    points = (a.centre + u * along_u[:, None] + b.centre + v * along_v[:, None]) / 2
    errors = [np.linalg.norm(camera.project(points)[0] - pixels[:, n], axis=1) for n, camera in enumerate((a, b))]
    return points, np.where((along_u > 0) & (along_v > 0), np.maximum(*errors), np.inf)


def _check_poses(views: list[View], matches: Matches) -> None:
    """Photos that plainly match each other must also match under their cameras."""
    matched, fitting = np.zeros(len(views)), np.zeros(len(views))
    for (a, b), pixels in matches.pixels.items():
        errors = intersect(views[a].camera, views[b].camera, pixels)[1]
        matched[[a, b]] += len(pixels)
        fitting[[a, b]] += np.sum(errors < 0.005 * max(views[a].pixels.shape))
    if wrong := [
        view.name for view, all_, fit in zip(views, matched, fitting, strict=True) if all_ >= 60 and fit < 0.15 * all_
    ]:
        raise SparsesplatError(
            f"The cameras of {listed(wrong)} do not fit the photos: features that match do not meet in space. Check "
            "that the poses are camera-to-world with the format's axes, or give the photo folder alone to find them."
        )
