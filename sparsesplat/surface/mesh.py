"""From Gaussians to a coloured mesh of what the cameras saw.

All lengths are in the local frame, where the scene lies about 1 from the cameras. A cell is a voxel of the grid.

1. Each view gets the splat's median depth map: where each ray's transmittance falls to a half. With the method
   "stereo", matching the photos then refines it.
2. A sparse grid is laid round those depths, and a signed distance is sampled on it: by fusing the depth maps, or
   with the method "field" from the opacity field of GVKF (Gaussian voxel kernel functions).
3. Marching cubes gives the surface, and `cleaning` removes what no camera saw.
4. The vertices take their colours from the photos.
"""

import math

import cv2
import numpy as np
from trimesh import Trimesh

from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import View, is_opaque
from sparsesplat.progress import with_progress
from sparsesplat.settings import MeshSettings
from sparsesplat.surface.cleaning import cleaned, decimated
from sparsesplat.surface.depth import SurfaceDepth
from sparsesplat.surface.field import OpacityField, signed_distance
from sparsesplat.surface.grid import Grid
from sparsesplat.surface.refinement import refine_by_stereo

# The resolution is the number of grid cells across a photo's longer side, at the surface's median depth.
PIXELS_PER_CELL = 1.5  # depth-map pixels along a cell's side
MATCHING_BUDGET = 750_000  # the default resolution keeps (pixels of a depth map) x (ordered pairs of views) to this
MIN_DEFAULT_RESOLUTION = 240  # that budget does not lower the resolution below this
MAX_CELLS_PER_PIXEL = 4  # cells along the side of a photo's pixel
UPSAMPLING_SLACK = 0.1  # a depth map with up to this fraction more cells than pixels is not upsampled

TRUNCATION_CELLS = 3.0  # on each side of the surface, for fusion
FIELD_BAND_CELLS = 9.0  # on each side of the surface; further from it, the opacity is taken as 0 or 1

COLOUR_FALLOFF = 200  # a photo's weight halves for a vertex that is 1/200 of its depth off that photo's surface
UNSEEN_GREY = 128

NO_SURFACE = "No surface was found. Try a higher --resolution or another --method, or train for more --steps."


def extract_mesh(table: np.ndarray, views: list[View], settings: MeshSettings) -> Trimesh:
    """The surface of a table of Gaussians, with sRGB vertex colours. The views' transparent parts are left out."""
    photo_side = float(np.median([max(view.camera.size) for view in views]))  # the longer one, in pixels
    photo_pixels = float(np.median([view.camera.width * view.camera.height for view in views]))
    resolution = settings.resolution or _default_resolution(photo_side, photo_pixels, len(views))
    max_resolution = MAX_CELLS_PER_PIXEL * photo_side
    if resolution > max_resolution:
        raise SparsesplatError(
            f"Photos {photo_side:.0f} pixels long hold no more detail than --resolution {max_resolution:.0f}. Lower it."
        )

    map_side = PIXELS_PER_CELL * resolution  # the depth maps' longer side, in pixels
    surfaces = [
        _splat_surface(table, view, round(map_side)) for view in with_progress("Finding depths", views, len(views))
    ]
    if settings.method == "stereo" and len(views) > 1:
        surfaces = refine_by_stereo(surfaces, views, pixel_count=photo_pixels * (map_side / photo_side) ** 2)

    focal = np.median([view.camera.fx for view in views])
    photo_extent = _median_depth(surfaces) * photo_side / focal  # the length that a photo's longer side spans
    cell_size = float(photo_extent / resolution)
    grid = Grid([_surface_points(surface, resolution) for surface in surfaces], cell_size)
    if settings.method == "field":
        distances = _distances_from_field(table, surfaces, *grid.samples())
    else:
        distances = _fused_distances(surfaces, *grid.samples())
    vertices, cell_sizes, faces = grid.zero_level(distances)
    if not len(faces):
        raise SparsesplatError(NO_SURFACE)

    mesh = cleaned(vertices, cell_sizes, faces, surfaces)
    if settings.faces and len(mesh.faces) > settings.faces:
        mesh = decimated(mesh, settings.faces)
    if not len(mesh.faces):
        raise SparsesplatError(NO_SURFACE)
    colours = _vertex_colours(mesh.vertices, surfaces, views)
    return Trimesh(mesh.vertices, mesh.faces, vertex_colors=colours, process=False)


def _default_resolution(photo_side: float, photo_pixels: float, view_count: int) -> float:
    """As fine as the photos are, unless matching them at that size would exceed the budget."""
    finest = photo_side / PIXELS_PER_CELL
    pair_count = view_count * max(view_count - 1, 1)
    affordable = finest * np.sqrt(MATCHING_BUDGET / (pair_count * photo_pixels))
    return min(finest, max(affordable, MIN_DEFAULT_RESOLUTION))


def _splat_surface(table: np.ndarray, view: View, side: int) -> SurfaceDepth:
    """The splat's depth map for a view, at most `side` pixels long, with no surface where the view is transparent."""
    camera = view.camera.reduced_to(side)
    opaque = is_opaque(cv2.resize(view.alpha, camera.size, interpolation=cv2.INTER_AREA))
    return SurfaceDepth(camera, np.where(opaque, OpacityField(table, camera).median_depth(), np.nan))


def _median_depth(surfaces: list[SurfaceDepth]) -> np.floating:
    """The median of the maps' median depths; 1 if all are empty."""
    medians = []
    for surface in surfaces:
        known = surface.depth[np.isfinite(surface.depth)]
        if known.size:
            medians.append(np.median(known))
    return np.median(medians or [1])


def _surface_points(surface: SurfaceDepth, resolution: float) -> np.ndarray:
    """(N, 3): a depth map's points, upsampled if need be so that there is about one for each cell."""
    factor = math.ceil(resolution / max(surface.camera.size) - UPSAMPLING_SLACK)
    depth = surface.depth.repeat(factor, 0).repeat(factor, 1)
    height, width = depth.shape
    upsampled = SurfaceDepth(surface.camera.resized(width, height), depth)
    return upsampled.points()[np.isfinite(depth)]


def _fused_distances(surfaces: list[SurfaceDepth], points: np.ndarray, cell_sizes: np.ndarray) -> np.ndarray:
    """(N,) in -1..1: the truncated signed distance (Curless and Levoy 1996) at points (N, 3); NaN if none is known.

    It is a mean over the depth maps, weighted towards those that face the surface squarely. A map says nothing of a
    point that is far behind its surface, or where it shows no surface. The result is positive outside, in units of
    `TRUNCATION_CELLS` cells. `cell_sizes` (N,) is the side of the grid's cell at each point.
    """
    weighted_sum = np.zeros(len(points), np.float32)
    total_weight = np.zeros(len(points), np.float32)
    for surface in with_progress("Fusing", surfaces, len(surfaces)):
        distances, facings = surface.signed_distances(points)  # a facing is the cosine between ray and normal
        distances /= TRUNCATION_CELLS * cell_sizes
        weights = np.where((distances > -1) & (distances < np.inf), facings, 0)
        weighted_sum += np.fmin(distances, 1) * weights  # fmin also replaces NaN
        total_weight += weights
    return weighted_sum / np.where(total_weight > 0, total_weight, np.nan)


def _distances_from_field(
    table: np.ndarray, surfaces: list[SurfaceDepth], points: np.ndarray, cell_sizes: np.ndarray
) -> np.ndarray:
    """(N,): GVKF's signed distance at points (N, 3), which is positive outside and has no unit; NaN if none is known.

    It is the largest over the cameras, so that one camera that sees a point as empty makes it empty.
    """
    largest = np.full(len(points), np.nan, np.float32)
    for surface in with_progress("Measuring opacity", surfaces, len(surfaces)):
        distances, _ = surface.signed_distances(points)
        cells_in_front = distances / cell_sizes
        opacities = np.full(len(points), np.nan, np.float32)
        opacities[np.isfinite(cells_in_front)] = 0
        opacities[cells_in_front < 0] = 1
        in_band = np.abs(cells_in_front) < FIELD_BAND_CELLS
        opacities[in_band] = OpacityField(table, surface.camera).opacity(points[in_band])
        largest = np.fmax(largest, signed_distance(opacities))
    return largest


def _vertex_colours(vertices: np.ndarray, surfaces: list[SurfaceDepth], views: list[View]) -> np.ndarray:
    """(V, 3) uint8: a mean over the photos, weighted towards those that see a vertex unoccluded and squarely."""
    weighted_sum = np.zeros((len(vertices), 3))
    total_weight = np.zeros((len(vertices), 1))
    for surface, view in zip(surfaces, views, strict=True):
        distances, facings = surface.signed_distances(vertices)
        pixels, depths = view.camera.project(vertices)
        shown = np.flatnonzero(np.isfinite(distances))
        last_pixel = [view.camera.width - 1, view.camera.height - 1]
        x, y = np.minimum(pixels[shown].astype(int), last_pixel).T
        off_surface = COLOUR_FALLOFF * distances[shown] / depths[shown]
        weights = (facings[shown] ** 2 / (1 + off_surface**4))[:, None]
        weighted_sum[shown] += view.pixels[y, x, :3] * weights
        total_weight[shown] += weights
    colours = np.full_like(weighted_sum, UNSEEN_GREY)
    np.divide(weighted_sum, total_weight, out=colours, where=total_weight > 0)
    return colours.round().astype(np.uint8)
