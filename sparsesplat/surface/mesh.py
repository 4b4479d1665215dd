"""A coloured mesh of what the cameras saw. All lengths are in the local frame."""

import cv2
import numpy as np
from scipy import sparse
from trimesh import Trimesh

from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import View
from sparsesplat.progress import track
from sparsesplat.settings import MeshSettings
from sparsesplat.surface.field import Field, signed_distance
from sparsesplat.surface.grid import Grid
from sparsesplat.surface.maps import Sight
from sparsesplat.surface.matched import matched

PIXELS_A_CELL, COARSEST, DEPTHS = 1.5, 240, 750_000  # by default, about this many pixels are matched in all
BAND = 3.0  # cells on each side of the surface in which distance is measured
GRAZING = 0.3  # the cosine below which a camera does not count as seeing a face
PINHOLE = 40  # faces; a hole this small is noise, and is closed again
SEEN = 2.0  # cells from a camera's surface
SMALL_PIECE, FEWEST_FACES = 5e-5, 20  # a share of all the faces, and a number
_NOTHING = "No surface was found. Try a higher --resolution or another --method, or train for more --steps."


def extract(table: np.ndarray, views: list[View], settings: MeshSettings) -> Trimesh:
    """The views give the colours, and their transparent parts are left out."""
    cameras = [view.camera for view in views]
    side = float(np.median([max(camera.width, camera.height) for camera in cameras]))
    pixels = float(np.median([view.alpha.size for view in views]))
    affordable = max(side / PIXELS_A_CELL * np.sqrt(DEPTHS / (len(views) * max(len(views) - 1, 1) * pixels)), COARSEST)
    resolution = settings.resolution or min(side / PIXELS_A_CELL, affordable)
    if resolution > 4 * side:
        raise SparsesplatError(
            f"Photos {side:.0f} pixels wide hold no more detail than --resolution {4 * side:.0f}. Lower it."
        )
    sights = [
        _sight(table, view, round(PIXELS_A_CELL * resolution)) for view in track("Finding depths", views, len(views))
    ]
    if settings.method == "stereo" and len(views) > 1:
        sights = matched(sights, views, pixels * (PIXELS_A_CELL * resolution / side) ** 2)
    surfaces = [_surface_points(sight, int(np.ceil(resolution / max(sight.depth.shape) - 0.1))) for sight in sights]
    distance = np.median([np.median(s.depth[np.isfinite(s.depth)]) for s in sights if np.isfinite(s.depth).any()] or 1)
    grid = Grid(surfaces, float(distance * side / np.median([camera.fx for camera in cameras]) / resolution))
    points, sizes = grid.samples()
    distances = (
        _from_field(table, sights, points, sizes) if settings.method == "field" else _fused(sights, points, sizes)
    )
    vertices, sizes, faces = grid.zero_level(distances)
    if not len(faces):
        raise SparsesplatError(_NOTHING)
    faces = faces[_seen(vertices, sizes, faces, sights)]
    faces = faces[_piece_sizes(faces, len(vertices)) >= max(SMALL_PIECE * len(faces), FEWEST_FACES)]
    used, faces = np.unique(faces, return_inverse=True)
    mesh = Trimesh(vertices[used], faces.reshape(-1, 3), process=False)
    if settings.faces and len(mesh.faces) > settings.faces:
        mesh = _decimated(mesh, settings.faces)
    if not len(mesh.faces):
        raise SparsesplatError(_NOTHING)
    return Trimesh(mesh.vertices, mesh.faces, vertex_colors=_colours(mesh.vertices, sights, views), process=False)


def _sight(table: np.ndarray, view: View, side: int) -> Sight:
    camera = view.camera.within(side)
    shown = cv2.resize(view.alpha, (camera.width, camera.height), interpolation=cv2.INTER_AREA) > 127
    return Sight(camera, np.where(shown, Field(table, camera).median_depth(), np.nan))


def _surface_points(sight: Sight, factor: int) -> np.ndarray:
    depth = sight.depth.repeat(factor, 0).repeat(factor, 1)
    camera = sight.camera.resized(*depth.shape[::-1])
    return camera.unproject(camera.pixel_grid(), depth)[np.isfinite(depth)]


def _fused(sights: list[Sight], points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The mean of the cameras' truncated distances."""
    total, weights = np.zeros((2, len(points)), np.float32)
    for sight in track("Fusing", sights, len(sights)):
        gaps, facing = sight.gaps(points)
        gaps /= BAND * sizes
        weight = facing * (gaps > -1) * (gaps < np.inf)
        total, weights = total + np.fmin(gaps, 1) * weight, weights + weight
    return total / np.where(weights > 0, weights, np.nan)


def _from_field(table: np.ndarray, sights: list[Sight], points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """GVKF's rule: one camera that sees a point empty makes it empty."""
    distances = np.full(len(points), np.nan, np.float32)
    for sight in track("Measuring opacity", sights, len(sights)):
        gaps = sight.gaps(points)[0] / sizes
        opacity, near = np.where(gaps < np.inf, gaps < 0, np.nan).astype(np.float32), np.abs(gaps) < 3 * BAND
        opacity[near] = Field(table, sight.camera).opacity(points[near])
        distances = np.fmax(distances, signed_distance(opacity))
    return distances


def _seen(vertices: np.ndarray, sizes: np.ndarray, faces: np.ndarray, sights: list[Sight]) -> np.ndarray:
    """Whether each face lies on some camera's surface and looks at it. Others are skirts that hang from outlines."""
    a, b, c = vertices.astype(np.float32)[faces.T]
    centres, normals, seen = (a + b + c) / 3, np.cross(b - a, c - a), np.zeros(len(faces), bool)
    # Its neighbours steady a face's normal.
    corners = sparse.csr_array((np.ones(faces.size, np.float32), faces.ravel(), np.arange(0, faces.size + 1, 3)))
    normals = corners @ (corners.T @ normals)
    for sight in sights:
        near = np.flatnonzero(~seen & (np.abs(sight.gaps(centres)[0]) < SEEN * sizes[faces[:, 0]]))
        rays, own = sight.camera.centre - centres[near], normals[near]
        seen[near] = np.sum(rays * own, 1) > GRAZING * np.linalg.norm(rays, axis=1) * np.linalg.norm(own, axis=1)
    seen[~seen] = _piece_sizes(faces[~seen], len(vertices)) < PINHOLE
    return seen


def _piece_sizes(faces: np.ndarray, vertices: int) -> np.ndarray:
    """For each face, how many are joined to it."""
    links = sparse.coo_array(
        (np.ones(2 * len(faces), bool), (faces[:, :2].ravel(), faces[:, 1:].ravel())), (vertices,) * 2
    )
    pieces = sparse.csgraph.connected_components(links, directed=False)[1][faces[:, 0]] if len(faces) else faces[:, 0]
    return np.bincount(pieces)[pieces]


def _decimated(mesh: Trimesh, budget: int) -> Trimesh:
    """Open borders resist the collapse of edges, so the smallest faces go if the budget is still not met."""
    mesh = mesh.simplify_quadric_decimation(face_count=budget)
    mesh.update_faces(np.sort(np.argsort(-mesh.area_faces)[:budget]))
    mesh.remove_unreferenced_vertices()
    return mesh


def _colours(vertices: np.ndarray, sights: list[Sight], views: list[View]) -> np.ndarray:
    """Mostly from the cameras that see a vertex, and see it squarely."""
    total = np.zeros((len(vertices), 4))
    for sight, view in zip(sights, views, strict=True):
        (gaps, facing), (pixels, depths) = sight.gaps(vertices), view.camera.project(vertices)
        shown = np.flatnonzero(np.isfinite(gaps))
        x, y = np.minimum(pixels[shown].astype(int), [view.camera.width - 1, view.camera.height - 1]).T
        weights = facing[shown] ** 2 / (1 + (200 * gaps[shown] / depths[shown]) ** 4)
        total[shown] += np.c_[view.pixels[y, x, :3], np.ones(len(shown))] * weights[:, None]
    return np.where(total[:, 3:] > 0, total[:, :3] / np.maximum(total[:, 3:], 1e-300), 128).round().astype(np.uint8)
