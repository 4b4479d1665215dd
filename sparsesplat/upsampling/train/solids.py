"""Random solids from constructive solid geometry: machine parts with sharp edges, and smooth creatures with limbs.

Each is about 1 unit across, and near the origin. A pair of numbers below is a range to draw from, and a range of whole
numbers excludes its end.
"""

import numpy as np
from manifold3d import CrossSection, Manifold
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sparsesplat.upsampling.train.contours import random_contour
from sparsesplat.upsampling.train.distributions import log_uniform

_ANY_DEGREES = (0, 360)
_COARSE_SEGMENTS = 16  # round a small circle or sphere
_FINE_SEGMENTS = 32  # round a large sphere

# A machine part is a primitive of size 1, to which smaller pieces are added or from which they are cut.
_PIECES = (2, 9)
_PIECE_SIZE = (0.25, 0.9)
_PIECE_OFFSET_DEVIATION = 0.25
_OFF_CENTRE_PROBABILITY = 0.7  # along each axis; real parts have many centred features
_UNION_PROBABILITY = 0.6
_SHELL_PROBABILITY = 0.2  # that the part is hollowed out, which leaves thin walls
_CAVITY_SCALE = (0.8, 0.95)
_CAVITY_LIFT = 0.15  # opens the shell at the top

# Primitives. Cylinders are listed twice, to be twice as likely.
_PRIMITIVE_KINDS = ("box", "rounded box", "extrusion", "ellipsoid or torus", "cylinder", "cylinder")
_EXTENT = (0.4, 1.3)  # along each axis, over the primitive's size
_PLATE_PROBABILITY = 0.35
_PLATE_THICKNESS = (0.02, 0.2)  # replaces one extent; in units, whatever the primitive's size
_FILLET_RADIUS = (0.02, 0.15)
_EXTRUSION_VERTICES = 60
_ELLIPSOID_PROBABILITY = 0.5  # within the kind "ellipsoid or torus"
_TORUS_TUBE_RADIUS = (0.04, 0.2)  # over the primitive's size
_TORUS_SEGMENTS = 40
_CYLINDER_RADIUS = (0.15, 0.6)  # over the extent in x
_CYLINDER_HEIGHT = 1.3  # over the extent in z
_CYLINDER_SEGMENTS = (6, 16, 32, 48)  # one of these, from a hexagonal nut to a smooth shaft
_UNTAPERED_PROBABILITY = 0.75
_OBLIQUE_PROBABILITY = 0.2  # the others are rotated by right angles

# A creature is an ellipsoid with limbs, each a chain of tapered capsules.
_BODY_RADIUS = (0.15, 0.5)  # along each axis
_LIMBS = (4, 10)
_LIMB_ROOT_DEPTH = 0.8  # a limb starts at this fraction of the way from the body's centre to its surface
_LIMB_RADIUS = (0.04, 0.2)
_LIMB_FLATTENING = (1, 1, 0.25)  # one of these, so that a third of the limbs are flat like ears
_LIMB_SEGMENTS = (1, 4)
_SEGMENT_LENGTH = (0.1, 0.3)
_SEGMENT_TAPER = (0.5, 1.15)  # the radius at its end over that at its start
_BEND_DEVIATION = 0.4  # of the change in a limb's direction vector at each joint


def random_machine_part(rng: Generator) -> Manifold:
    """Unions and differences of primitives, sometimes hollowed out. The result may be empty."""
    solid = _random_primitive(rng, size=1)
    for _ in range(rng.integers(*_PIECES)):
        piece = _random_primitive(rng, size=rng.uniform(*_PIECE_SIZE))
        offset = rng.normal(0, _PIECE_OFFSET_DEVIATION, 3)
        is_off_centre = rng.random(3) < _OFF_CENTRE_PROBABILITY
        piece = piece.translate(np.where(is_off_centre, offset, 0))
        solid = solid + piece if rng.random() < _UNION_PROBABILITY else solid - piece
    if rng.random() < _SHELL_PROBABILITY:
        cavity = solid.scale(np.full(3, rng.uniform(*_CAVITY_SCALE)))
        solid -= cavity.translate((0, 0, _CAVITY_LIFT))
    return solid


def _random_primitive(rng: Generator, size: float) -> Manifold:
    """A simple solid about `size` across, centred on the origin and randomly rotated."""
    kind = _PRIMITIVE_KINDS[rng.integers(len(_PRIMITIVE_KINDS))]
    extents = size * rng.uniform(*_EXTENT, 3)
    if rng.random() < _PLATE_PROBABILITY:
        thickness = log_uniform(rng, *_PLATE_THICKNESS)
        extents[rng.integers(3)] = thickness

    if kind == "box":
        solid = Manifold.cube(extents, center=True)
    elif kind == "rounded box":
        solid = _rounded_box(rng, extents)
    elif kind == "extrusion":
        solid = _extrusion(rng, extents)
    elif kind == "cylinder":
        solid = _cylinder(rng, extents)
    elif rng.random() < _ELLIPSOID_PROBABILITY:
        solid = Manifold.sphere(0.5, _FINE_SEGMENTS).scale(extents)
    else:
        solid = _torus(rng, size)

    if rng.random() < _OBLIQUE_PROBABILITY:
        return solid.rotate(rng.uniform(*_ANY_DEGREES, 3))
    quarter_turns = rng.integers(4, size=3)  # about x, y and z
    return solid.rotate(90.0 * quarter_turns)


def _rounded_box(rng: Generator, extents: np.ndarray) -> Manifold:
    """The convex hull of a ball at each corner of a box with these (3,) side lengths."""
    corners = Manifold.cube(extents, center=True).to_mesh().vert_properties
    ball = Manifold.sphere(log_uniform(rng, *_FILLET_RADIUS), _COARSE_SEGMENTS)
    return Manifold.batch_hull([ball.translate(corner) for corner in corners])


def _extrusion(rng: Generator, extents: np.ndarray) -> Manifold:
    """A random contour, extruded along z."""
    width, _, height = extents
    outline = random_contour(rng, _EXTRUSION_VERTICES)[:, :2] * width / 2
    return CrossSection([outline]).extrude(height).translate((0, 0, -height / 2))


def _cylinder(rng: Generator, extents: np.ndarray) -> Manifold:
    """A cylinder, prism or truncated cone along z."""
    width, _, height = extents
    radius = width * rng.uniform(*_CYLINDER_RADIUS)
    top_radius = radius if rng.random() < _UNTAPERED_PROBABILITY else radius * rng.random()
    segments = rng.choice(_CYLINDER_SEGMENTS)
    return Manifold.cylinder(_CYLINDER_HEIGHT * height, radius, top_radius, segments, center=True)


def _torus(rng: Generator, size: float) -> Manifold:
    """A ring whose centre line has the diameter `size`."""
    tube = CrossSection.circle(size * rng.uniform(*_TORUS_TUBE_RADIUS), _COARSE_SEGMENTS)
    return tube.translate((size / 2, 0)).revolve(_TORUS_SEGMENTS)


def random_creature(rng: Generator) -> Manifold:
    """An ellipsoidal body with jointed, tapering limbs."""
    body_radii = rng.uniform(*_BODY_RADIUS, 3)
    solid = Manifold.sphere(1, _FINE_SEGMENTS).scale(body_radii)
    for _ in range(rng.integers(*_LIMBS)):
        for segment in _limb_segments(rng, body_radii):
            solid += segment
    return solid


def _limb_segments(rng: Generator, body_radii: np.ndarray) -> list[Manifold]:
    """A chain of capsules that leaves an ellipsoid with these (3,) radii in a random direction."""
    direction = Rotation.random(rng=rng).apply([1, 0, 0])
    joint = _LIMB_ROOT_DEPTH * body_radii * direction
    radius = log_uniform(rng, *_LIMB_RADIUS)
    ball = Manifold.sphere(1, _COARSE_SEGMENTS).scale((1, 1, rng.choice(_LIMB_FLATTENING)))
    ball = ball.rotate(rng.uniform(*_ANY_DEGREES, 3))

    segments = []
    for _ in range(rng.integers(*_LIMB_SEGMENTS)):
        start = ball.scale(np.full(3, radius)).translate(joint)
        direction = direction + rng.normal(0, _BEND_DEVIATION, 3)
        joint = joint + rng.uniform(*_SEGMENT_LENGTH) * direction
        radius = radius * rng.uniform(*_SEGMENT_TAPER)
        end = ball.scale(np.full(3, radius)).translate(joint)
        segments.append(Manifold.batch_hull([start, end]))
    return segments
