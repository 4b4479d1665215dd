"""A small still life with known geometry, ray traced: the demo's scene, and the tests' ground truth.

Three balls and a box are arranged round the origin, over a tiled floor and in front of a wall. Down is +y, and the
cameras look roughly along +z. Solid noise gives every surface a texture that can be matched.
"""

import json
from enum import IntEnum
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from sparsesplat.compute.threads import parallel_map
from sparsesplat.formats.photos import write_png
from sparsesplat.geometry.camera import Camera, View


class Shape(IntEnum):
    """What a ray can hit."""

    FLOOR = 0
    WALL = 1
    RED_BALL = 2
    YELLOW_BALL = 3
    BLUE_BALL = 4
    BOX = 5


FLOOR_Y = 0.6  # the floor is the plane y = FLOOR_Y
WALL_Z = 1.6  # the wall is the plane z = WALL_Z
BALLS = {  # each one's centre and radius
    Shape.RED_BALL: ((-0.75, 0.18, 0.1), 0.42),
    Shape.YELLOW_BALL: ((0.15, 0.38, -0.6), 0.22),
    Shape.BLUE_BALL: ((0.75, -0.45, 0.45), 0.25),
}
BOX_MIN = np.array([0.35, -0.2, 0.1])
BOX_MAX = np.array([1.15, FLOOR_Y, 0.85])
ALBEDOS = np.array(  # RGB, by `Shape`
    [(0.85, 0.68, 0.46), (0.62, 0.74, 0.82), (0.9, 0.3, 0.22), (0.98, 0.8, 0.2), (0.35, 0.5, 0.95), (0.3, 0.7, 0.45)]
)

TO_SUN = np.array([-0.45, -0.75, -0.48])  # about unit length
AMBIENT_LIGHT = 0.55
SUNLIGHT = 0.5

# The texture is a factor on the albedo: a mean, plus some octaves of noise, less a step on every other floor tile.
MEAN_TEXTURE = 0.88
NOISE_LATTICE = np.random.default_rng(0).uniform(-1, 1, (32, 32, 32)).astype(np.float32)
NOISE_FREQUENCIES = 2.3, 6.1, 13.7, 29.0  # lattice cells per unit of length
NOISE_FALLOFF = 0.4  # an octave's amplitude goes as its frequency to minus this power
NOISE_GAIN = 1.6  # before a tanh, which limits the noise to -1..1
NOISE_AMPLITUDE = 0.35
NOISE_CONTRAST = 0.6  # as a fraction of that amplitude
TILES_PER_UNIT = 2
TILE_PHASE = 0.25  # in tiles
TILE_CONTRAST = 0.18

ORBIT_RADIUS = 3.2
ORBIT_HEIGHT = 1.1  # above the origin, so towards -y
ORBIT_WOBBLE = 0.15  # in height, so that the cameras do not all lie in one plane
WOBBLE_RADIANS_PER_CAMERA = 2.0  # the step in the wobble's phase from one camera to the next

MIN_HIT = 1e-3  # in ray lengths, so that a shadow ray does not hit the surface that it leaves
NO_HIT = 1e3  # the distance given to a ray that hits nothing
BOX_FACE_TOLERANCE = 1.001  # rounding may leave a hit just inside its face
SUPERSAMPLING = 2  # rays along each side of a pixel


def orbit(count: int, width: int = 400, height: int = 300, degrees: float = 32) -> list[Camera]:
    """Cameras that look at the origin, spaced evenly from left to right along an arc of this many `degrees`."""
    camera = Camera(width, height, fx=width, fy=width, cx=width / 2, cy=height / 2, cam_from_world=np.eye(4))
    cameras = []
    for number, angle in enumerate(np.radians(np.linspace(-degrees / 2, degrees / 2, count))):
        y = -ORBIT_HEIGHT - ORBIT_WOBBLE * np.cos(WOBBLE_RADIANS_PER_CAMERA * number)
        centre = np.array([ORBIT_RADIUS * np.sin(angle), y, -ORBIT_RADIUS * np.cos(angle)])
        cameras.append(camera.looking_at(centre, target=np.zeros(3)))
    return cameras


def trace(origins: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first hits of rays (N, 3) that start at origins (N, 3), or at one origin (3,).

    Returns each one's distance t (N,), such that it is at origin + t * ray, and its `Shape` (N,).
    A ray that hits nothing has t = NO_HIT, and its shape means nothing.
    """
    distances = np.empty((len(Shape), len(rays)))
    with np.errstate(divide="ignore", invalid="ignore"):
        distances[Shape.FLOOR] = (FLOOR_Y - origins[..., 1]) / rays[:, 1]
        distances[Shape.WALL] = (WALL_Z - origins[..., 2]) / rays[:, 2]
        for ball, (centre, radius) in BALLS.items():
            distances[ball] = _hit_ball(origins - centre, rays, radius)
        distances[Shape.BOX] = _hit_box(origins, rays)
    is_hit = distances > MIN_HIT  # false for NaN
    distances[~is_hit] = NO_HIT
    return distances.min(0), distances.argmin(0)


def _hit_ball(origins: np.ndarray, rays: np.ndarray, radius: float) -> np.ndarray:
    """(N,): the t at which each ray enters a ball round (0, 0, 0); NaN if it misses."""
    squared_lengths = np.square(rays).sum(1)
    closest_approach = -np.sum(origins * rays, 1) / squared_lengths
    product_of_roots = (np.square(origins).sum(-1) - radius**2) / squared_lengths  # of |origin + t ray|² = radius²
    half_chord = np.sqrt(closest_approach**2 - product_of_roots)
    return closest_approach - half_chord


def _hit_box(origins: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """(N,): the t at which each ray enters the box, by the slab method; NaN if it misses."""
    at_min = (BOX_MIN - origins) / rays
    at_max = (BOX_MAX - origins) / rays
    enters = np.minimum(at_min, at_max).max(1)
    leaves = np.maximum(at_min, at_max).min(1)
    return np.where(enters < leaves, enters, np.nan)


def true_depth(camera: Camera) -> np.ndarray:
    """(height, width): the true depth at the centre of each pixel."""
    rays = camera.rays(camera.pixel_grid()).reshape(-1, 3)
    distances, _ = trace(camera.centre, rays)  # a camera's rays have depth 1, so these are depths
    return distances.reshape(camera.height, camera.width)


def photograph(camera: Camera) -> np.ndarray:
    """(height, width, 3) uint8: an antialiased picture. Surfaces are matt, so they look alike from every side."""
    fine = camera.resized(SUPERSAMPLING * camera.width, SUPERSAMPLING * camera.height)
    rays = fine.rays(fine.pixel_grid()).reshape(-1, 3)
    distances, shapes = trace(camera.centre, rays)
    points = camera.centre + rays * distances[:, None]
    brightness = _illumination(points, _normals(points, shapes)) * _texture(points, shapes)
    colours = ALBEDOS[shapes] * brightness[:, None]
    picture = cv2.resize(colours.reshape(fine.height, fine.width, 3), camera.size, interpolation=cv2.INTER_AREA)
    return (255 * picture.clip(0, 1)).round().astype(np.uint8)


def _normals(points: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """(N, 3): the outward normals at points (N, 3) on these shapes (N,)."""
    normals = np.empty_like(points)
    normals[shapes == Shape.FLOOR] = 0, -1, 0
    normals[shapes == Shape.WALL] = 0, 0, -1
    for ball, (centre, radius) in BALLS.items():
        on_ball = shapes == ball
        normals[on_ball] = (points[on_ball] - centre) / radius
    # With the box scaled to -1..1, only the coordinate across a point's own face survives truncation.
    on_box = shapes == Shape.BOX
    in_unit_box = (2 * points[on_box] - (BOX_MIN + BOX_MAX)) / (BOX_MAX - BOX_MIN)
    normals[on_box] = np.trunc(BOX_FACE_TOLERANCE * in_unit_box)
    return normals


def _illumination(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """(N,): ambient light, plus Lambertian sunlight where no shape casts a shadow."""
    distances_to_blocker, _ = trace(points, np.broadcast_to(TO_SUN, points.shape))
    is_sunlit = distances_to_blocker >= NO_HIT
    return AMBIENT_LIGHT + np.where(is_sunlit, SUNLIGHT * np.maximum(normals @ TO_SUN, 0), 0)


def _texture(points: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """(N,): the factor on the albedo at points (N, 3) on these shapes (N,)."""
    noise = np.zeros(len(points), np.float32)
    for frequency in NOISE_FREQUENCIES:
        in_lattice = points.T * frequency + frequency  # shifted, so that the octaves do not line up at the origin
        octave = map_coordinates(NOISE_LATTICE, in_lattice, order=1, mode="grid-wrap")
        noise += octave * NOISE_GAIN / frequency**NOISE_FALLOFF
    texture = MEAN_TEXTURE + NOISE_AMPLITUDE * np.tanh(noise) * NOISE_CONTRAST
    tiles = np.floor(points * TILES_PER_UNIT + TILE_PHASE)
    is_dark_tile = (shapes == Shape.FLOOR) & (tiles.sum(1) % 2 == 1)
    return texture - np.where(is_dark_tile, TILE_CONTRAST, 0)


def photograph_views(cameras: list[Camera]) -> list[View]:
    """A view from each camera, named 000, 001 and so on."""
    pictures = parallel_map(photograph, cameras)
    return [View(f"{number:03d}", cameras[number], pixels) for number, pixels in enumerate(pictures)]


def write_dataset(folder: Path, views: list[View]) -> None:
    """Write a posed dataset in nerfstudio's layout: the photos in `images`, and their cameras in `transforms.json`."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    entries = []
    for view in views:
        file_path = f"images/{view.name}.png"
        write_png(folder / file_path, view.pixels)
        camera = view.camera
        # The format has OpenGL's camera axes, with y up and z backward.
        world_from_opengl_cam = np.linalg.inv(camera.cam_from_world) * [1, -1, -1, 1]
        entry = {
            "file_path": file_path,
            "w": camera.width,
            "h": camera.height,
            "fl_x": camera.fx,
            "fl_y": camera.fy,
            "cx": camera.cx,
            "cy": camera.cy,
            "transform_matrix": world_from_opengl_cam.tolist(),
        }
        entries.append(entry)
    (folder / "transforms.json").write_text(json.dumps({"frames": entries}, indent=1))
