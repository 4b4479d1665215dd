"""Removing faces from a mesh: those that no camera saw, small loose pieces, and any beyond a budget.

Vertices are (V, 3) in the scene's `LocalFrame`, and faces are (F, 3) indices of vertices. A cell is one of the grid
from which the mesh was extracted. A piece is a connected component.
"""

import numpy as np
from scipy import sparse
from trimesh import Trimesh

from sparsesplat.surface.depth import SurfaceDepth

MAX_SEEN_DISTANCE_CELLS = 2.0  # a camera sees a face that is this close to the surface of its depth map
MIN_SEEN_COSINE = 0.3  # between a face's normal and the direction to the camera
MIN_HOLE_FACES = 40  # an unseen piece of fewer faces is noise, and is kept so that it leaves no hole
# A piece is removed if it is smaller than either of these.
MIN_PIECE_FRACTION = 5e-5  # of all the faces
MIN_PIECE_FACES = 20


def cleaned(vertices: np.ndarray, cell_sizes: np.ndarray, faces: np.ndarray, surfaces: list[SurfaceDepth]) -> Trimesh:
    """The mesh without unseen faces, small pieces or unused vertices.

    `cell_sizes` (V,) is the side of the cell at each vertex, and `surfaces` are the cameras' depth maps. Most unseen
    faces are false walls, which run from the silhouette of an object away from the camera.
    """
    keep = _is_seen(vertices, cell_sizes, faces, surfaces)
    unseen = np.flatnonzero(~keep)
    keep[unseen] = _piece_sizes(faces[unseen], len(vertices)) < MIN_HOLE_FACES
    faces = faces[keep]

    min_piece_size = max(MIN_PIECE_FRACTION * len(faces), MIN_PIECE_FACES)
    faces = faces[_piece_sizes(faces, len(vertices)) >= min_piece_size]
    used, renumbered = np.unique(faces, return_inverse=True)
    return Trimesh(vertices[used], renumbered.reshape(-1, 3), process=False)


def decimated(mesh: Trimesh, budget: int) -> Trimesh:
    """At most `budget` faces, by quadric edge collapse (Garland and Heckbert 1997).

    Open borders resist the collapse, so if too many faces remain, the smallest are dropped.
    """
    mesh = mesh.simplify_quadric_decimation(face_count=budget)
    largest = np.argsort(-mesh.area_faces)[:budget]
    mesh.update_faces(np.sort(largest))
    mesh.remove_unreferenced_vertices()
    return mesh


def _is_seen(
    vertices: np.ndarray, cell_sizes: np.ndarray, faces: np.ndarray, surfaces: list[SurfaceDepth]
) -> np.ndarray:
    """(F,) bool: whether each face lies on the surface of some depth map, with its front towards that camera."""
    a, b, c = vertices.astype(np.float32)[faces.T]  # the faces' corners, each (F, 3)
    centres = (a + b + c) / 3
    normals = _smoothed(np.cross(b - a, c - a), faces)
    tolerances = MAX_SEEN_DISTANCE_CELLS * cell_sizes[faces[:, 0]]
    is_seen = np.zeros(len(faces), bool)
    for surface in surfaces:
        distances, _ = surface.signed_distances(centres)
        candidates = np.flatnonzero(~is_seen & (np.abs(distances) < tolerances))
        to_camera = surface.camera.centre - centres[candidates]
        normal = normals[candidates]
        min_dot_products = MIN_SEEN_COSINE * np.linalg.norm(to_camera, axis=1) * np.linalg.norm(normal, axis=1)
        is_seen[candidates] = np.sum(to_camera * normal, 1) > min_dot_products
    return is_seen


def _smoothed(face_normals: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The normals (F, 3) summed at each vertex, and then over each face's three vertices. They are not normalised."""
    # Row f of the incidence matrix has a 1 for each of face f's three vertices.
    row_starts = np.arange(0, faces.size + 1, 3)
    incidence = sparse.csr_array((np.ones(faces.size, np.float32), faces.ravel(), row_starts))  # (F, V)
    vertex_normals = incidence.T @ face_normals
    return incidence @ vertex_normals


def _piece_sizes(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    """(F,): for each face, the number of faces in its connected piece. Faces that have a vertex in common connect."""
    if not len(faces):
        return np.empty(0, int)
    edge_starts = faces[:, :2].ravel()  # two of a face's three edges are enough to connect it
    edge_ends = faces[:, 1:].ravel()
    graph = sparse.coo_array((np.ones(len(edge_starts), bool), (edge_starts, edge_ends)), (vertex_count, vertex_count))
    _, piece_of_vertex = sparse.csgraph.connected_components(graph, directed=False)
    piece_of_face = piece_of_vertex[faces[:, 0]]
    return np.bincount(piece_of_face)[piece_of_face]
