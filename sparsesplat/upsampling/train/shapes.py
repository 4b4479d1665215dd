"""Surfaces to learn from: machined parts, creatures, warped meshes and streets of them, each about 2 units wide."""

from pathlib import Path

import numpy as np
import point_cloud_utils as pcu
import trimesh
from manifold3d import CrossSection, Manifold
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from trimesh import Trimesh


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def read_meshes(folder: Path) -> list[Trimesh]:
    """Each mesh as it is and, since many models are faceted, with few faces too."""
    meshes = []
    for path in sorted(folder.glob("*.ply")):
        mesh = trimesh.load_mesh(path)
        meshes.append(_unit(mesh.vertices, mesh.faces))
        coarse = pcu.decimate_triangle_mesh(np.array(mesh.vertices), np.array(mesh.faces), min(4000, len(mesh.faces)))
        meshes.append(_unit(*coarse[:2]) if len(coarse[1]) else meshes[-1])
    return meshes


def shape(rng: Generator, meshes: list[Trimesh]) -> Trimesh:
    kind = rng.random()
    if meshes and kind < 0.45:
        mesh = meshes[rng.integers(len(meshes))]
        vertices = Rotation.random(rng=rng).apply(np.array(mesh.vertices)) * rng.uniform(0.7, 1.3, 3)
        waves = np.sin(vertices @ rng.normal(0, 2, (3, 3)) + rng.uniform(0, 7, 3))
        return _unit(vertices + rng.uniform(0, 0.12) * waves, mesh.faces)
    solid = _machined(rng) if kind < 0.8 else _creature(rng)
    made = solid.to_mesh()
    return _unit(made.vert_properties[:, :3], made.tri_verts) if solid.volume() > 1e-3 else shape(rng, meshes)


def street(rng: Generator, meshes: list[Trimesh]) -> Trimesh:
    """Shapes, poles and walls on the ground z = 0, along the x axis: a scan of it is full of depth jumps."""
    parts = [trimesh.creation.box((80, 80, 1)).apply_translation((0, 0, -0.5))]
    for _ in range(rng.integers(1, 8)):
        kind, width = rng.integers(3), log_uniform(rng, 0.03, 0.3)
        extents = (width, width, 5) if kind == 1 else (rng.uniform(0.2, 4), rng.uniform(1, 6), rng.uniform(0.3, 5))
        part = trimesh.creation.box(extents) if kind else shape(rng, meshes).apply_translation((0, 0, 0.8))
        part.apply_transform(trimesh.transformations.rotation_matrix(rng.uniform(0, 7), (0, 0, 1)))
        parts.append(part.apply_translation((rng.uniform(5, 18), rng.normal(0, 2), 0)))
    return trimesh.Scene(parts).to_mesh()


def outline(rng: Generator, count: int) -> np.ndarray:
    """(count, 3) points at equal steps round a closed contour in the plane z = 0, smooth or with corners."""
    angles = np.linspace(0, 2 * np.pi, 400 if rng.random() < 0.6 else rng.integers(4, 14))
    orders = np.arange(1, 7)[:, None]
    waves = rng.normal(0, 0.35, orders.shape) / orders * np.sin(orders * angles + rng.uniform(0, 7, orders.shape))
    corners = np.exp(waves.sum(axis=0)) * [np.cos(angles), rng.uniform(0.15, 1) * np.sin(angles)]
    lengths = np.cumsum(np.linalg.norm(np.diff(corners, prepend=corners[:, :1]), axis=0))
    steps = np.linspace(0, lengths[-1], count, endpoint=False)
    return np.column_stack([*(np.interp(steps, lengths, axis) for axis in corners), np.zeros(count)])


def _unit(vertices: np.ndarray, faces: np.ndarray) -> Trimesh:
    centred = np.asarray(vertices, float) - np.mean(vertices, axis=0)
    return Trimesh(centred / np.linalg.norm(centred, axis=1).max(), np.array(faces, np.int64), process=False)


def _machined(rng: Generator) -> Manifold:
    solid = _primitive(rng, 1)
    for _ in range(rng.integers(2, 9)):
        piece = _primitive(rng, rng.uniform(0.25, 0.9)).translate(rng.normal(0, 0.25, 3) * (rng.random(3) < 0.7))
        solid = solid + piece if rng.random() < 0.6 else solid - piece
    if rng.random() < 0.2:  # a shell with thin walls
        solid -= solid.scale(np.full(3, rng.uniform(0.8, 0.95))).translate((0, 0, 0.15))
    return solid


def _primitive(rng: Generator, size: float) -> Manifold:
    kind, extents = rng.integers(6), size * rng.uniform(0.4, 1.3, 3)
    if rng.random() < 0.35:
        extents[rng.integers(3)] = log_uniform(rng, 0.02, 0.2)  # a plate
    if kind == 0:
        solid = Manifold.cube(extents, center=True)
    elif kind == 1:
        corners = Manifold.cube(extents, center=True).to_mesh().vert_properties
        ball = Manifold.sphere(log_uniform(rng, 0.02, 0.15), 16)
        solid = Manifold.batch_hull([ball.translate(corner) for corner in corners])
    elif kind == 2:
        section = CrossSection([outline(rng, 60)[:, :2] * extents[0] / 2])
        solid = section.extrude(extents[2]).translate((0, 0, -extents[2] / 2))
    elif kind == 3 and rng.random() < 0.5:
        solid = Manifold.sphere(0.5, 32).scale(extents)
    elif kind == 3:
        solid = CrossSection.circle(size * rng.uniform(0.04, 0.2), 16).translate((size / 2, 0)).revolve(40)
    else:
        radius = extents[0] * rng.uniform(0.15, 0.6)
        top = radius if rng.random() < 0.75 else radius * rng.random()
        solid = Manifold.cylinder(1.3 * extents[2], radius, top, rng.choice([6, 16, 32, 48]), center=True)
    return solid.rotate(rng.uniform(0, 360, 3) if rng.random() < 0.2 else 90.0 * rng.integers(4, size=3))


def _creature(rng: Generator) -> Manifold:
    """A body with jointed limbs that taper, some of them flat like ears."""
    body = rng.uniform(0.15, 0.5, 3)
    solid = Manifold.sphere(1, 32).scale(body)
    for _ in range(rng.integers(4, 10)):
        heading = Rotation.random(rng=rng).apply([1, 0, 0])
        joint, radius = 0.8 * body * heading, log_uniform(rng, 0.04, 0.2)
        ball = Manifold.sphere(1, 16).scale((1, 1, rng.choice([1, 1, 0.25]))).rotate(rng.uniform(0, 360, 3))
        for _ in range(rng.integers(1, 4)):
            start = ball.scale(np.full(3, radius)).translate(joint)
            heading = heading + rng.normal(0, 0.4, 3)
            joint, radius = joint + rng.uniform(0.1, 0.3) * heading, radius * rng.uniform(0.5, 1.15)
            solid += Manifold.batch_hull([start, ball.scale(np.full(3, radius)).translate(joint)])
    return solid
