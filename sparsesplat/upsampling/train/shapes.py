"""Meshes to train the upsamplers on: single shapes with a radius of 1, and streets in metres.

A pair of numbers below is a range to draw from. A range of whole numbers excludes its end.
"""

from pathlib import Path

import numpy as np
import point_cloud_utils as pcu
import trimesh
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from trimesh import Trimesh

from sparsesplat.upsampling.train.distributions import ANY_ANGLE, log_uniform
from sparsesplat.upsampling.train.solids import random_creature, random_machine_part

_COARSE_FACES = 4000  # of a given mesh's decimated copy

# One number from 0 to 1 chooses the kind of shape: a mesh that was read from a file ("given"), or a generated solid.
# With no meshes given, machine parts take their place.
_GIVEN_MESH_BELOW = 0.45
_MACHINE_PART_BELOW = 0.8  # and a creature above
_MIN_VOLUME = 1e-3  # a generated solid with less volume is discarded

_STRETCH = (0.7, 1.3)  # of a given mesh along each axis
_WARP_FREQUENCY = 2  # the standard deviation of the warp's wave numbers, in radians per unit length
_WARP_AMPLITUDE = (0, 0.12)

_GROUND_SIDE = 80
_STREET_OBJECTS = (1, 8)
_STREET_OBJECT_KINDS = ("shape", "pole", "wall")
_POLE_WIDTH = (0.03, 0.3)
_POLE_HEIGHT = 5  # poles and walls are centred on the ground, so half of their height shows
_WALL_DEPTH = (0.2, 4)
_WALL_WIDTH = (1, 6)
_WALL_HEIGHT = (0.3, 5)
_SHAPE_ELEVATION = 0.8  # of a shape's centre
_DISTANCE_AHEAD = (5, 18)  # an object's x
_SIDEWAYS_DEVIATION = 2  # the standard deviation of its y


def read_meshes(folder: Path) -> list[Trimesh]:
    """Read the folder's PLY meshes at a radius of 1, each followed by a coarse copy, since many models are faceted."""
    meshes = []
    for path in sorted(folder.glob("*.ply")):
        mesh = trimesh.load_mesh(path)
        fine = _normalised(mesh.vertices, mesh.faces)
        face_count = min(_COARSE_FACES, len(mesh.faces))
        vertices, faces, *_ = pcu.decimate_triangle_mesh(np.array(mesh.vertices), np.array(mesh.faces), face_count)
        coarse = _normalised(vertices, faces) if len(faces) else fine  # decimation fails on some meshes
        meshes += [fine, coarse]
    return meshes


def random_shape(rng: Generator, meshes: list[Trimesh]) -> Trimesh:
    """A warped copy of one of `meshes`, a machine part or a creature, centred on the origin with a radius of 1."""
    draw = rng.random()
    if meshes and draw < _GIVEN_MESH_BELOW:
        return _warped(rng, meshes[rng.integers(len(meshes))])
    solid = random_machine_part(rng) if draw < _MACHINE_PART_BELOW else random_creature(rng)
    if solid.volume() <= _MIN_VOLUME:
        return random_shape(rng, meshes)
    surface = solid.to_mesh()
    return _normalised(surface.vert_properties[:, :3], surface.tri_verts)  # Manifold's vertices and faces


def random_street(rng: Generator, meshes: list[Trimesh]) -> Trimesh:
    """Shapes, poles and walls along the x axis, on the ground z = 0. A scan of them is full of jumps in depth."""
    ground = trimesh.creation.box((_GROUND_SIDE, _GROUND_SIDE, 1)).apply_translation((0, 0, -0.5))
    parts = [ground]
    for _ in range(rng.integers(*_STREET_OBJECTS)):
        part = _street_object(rng, meshes)
        heading = rng.uniform(*ANY_ANGLE)
        part.apply_transform(trimesh.transformations.rotation_matrix(heading, (0, 0, 1)))
        x = rng.uniform(*_DISTANCE_AHEAD)
        y = rng.normal(0, _SIDEWAYS_DEVIATION)
        parts.append(part.apply_translation((x, y, 0)))
    return trimesh.Scene(parts).to_mesh()


def _street_object(rng: Generator, meshes: list[Trimesh]) -> Trimesh:
    """A shape, a pole or a wall that stands at the origin."""
    kind = _STREET_OBJECT_KINDS[rng.integers(len(_STREET_OBJECT_KINDS))]
    # Sizes are drawn even where they go unused: the shipped weights depend on this sequence of random numbers.
    pole_width = log_uniform(rng, *_POLE_WIDTH)
    if kind == "pole":
        return trimesh.creation.box((pole_width, pole_width, _POLE_HEIGHT))
    wall_extents = (rng.uniform(*_WALL_DEPTH), rng.uniform(*_WALL_WIDTH), rng.uniform(*_WALL_HEIGHT))
    if kind == "wall":
        return trimesh.creation.box(wall_extents)
    return random_shape(rng, meshes).apply_translation((0, 0, _SHAPE_ELEVATION))


def _warped(rng: Generator, mesh: Trimesh) -> Trimesh:
    """A copy of the mesh that is rotated, stretched and bent by a sine wave in each coordinate."""
    vertices = Rotation.random(rng=rng).apply(np.array(mesh.vertices))
    vertices = vertices * rng.uniform(*_STRETCH, 3)
    wave_vectors = rng.normal(0, _WARP_FREQUENCY, (3, 3))
    phases = rng.uniform(*ANY_ANGLE, 3)
    amplitude = rng.uniform(*_WARP_AMPLITUDE)
    return _normalised(vertices + amplitude * np.sin(vertices @ wave_vectors + phases), mesh.faces)


def _normalised(vertices: np.ndarray, faces: np.ndarray) -> Trimesh:
    """A mesh of (V, 3) vertices and (F, 3) faces, centred on the vertices' mean and scaled to a radius of 1."""
    centred = np.asarray(vertices, float) - np.mean(vertices, axis=0)
    radius = np.linalg.norm(centred, axis=1).max()
    return Trimesh(centred / radius, np.array(faces, np.int64), process=False)
