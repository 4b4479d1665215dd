"""A glossy ball on a table in a window-lit room, ray traced, with cameras all round it. Down is +y.

The ball is the only thing with sharp texture, so nearly all features lie on it. Its sheen depends on where the camera
stands, while the table and walls are matte and look the same from everywhere.
"""

from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from sparsesplat.geometry.camera import Camera, View

GAMMA = 2.2
BALL_RADIUS = 0.85  # its centre is the origin
ROOM_LOW = np.array([-4.5, -2.5, -4.5])
ROOM_HIGH = np.array([4.5, BALL_RADIUS, 4.5])
WINDOW = np.array([4.5, -1.2, 0.0])
DAYLIGHT = np.array([0.75, 0.9, 1.2])
BALL_TINT = np.array([0.30, 0.17, 0.08])
FLOOR_TINT = np.array([0.30, 0.24, 0.18])
WALL_TINT = np.array([0.36, 0.34, 0.30])
_NOISE = np.random.default_rng(0).uniform(-1, 1, (32, 32, 32))


def ring(count, width, height, start_degrees=0.0):
    """Cameras all round the ball, a little above it."""
    lens = Camera(width, height, width, width, width / 2, height / 2, np.eye(4))
    angles = np.radians(start_degrees + np.arange(count) * 360 / count)
    centres = [np.array([3 * np.sin(angle), -0.9, -3 * np.cos(angle)]) for angle in angles]
    return [lens.looking_at(centre, np.zeros(3)) for centre in centres]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def grain(points, rates):
    """Solid noise at these spatial frequencies, from about -1 to 1."""
    layers = [map_coordinates(_NOISE, points.T * rate + rate, order=1, mode="grid-wrap") for rate in rates]
    return np.tanh(np.sum(layers, axis=0))


def trace(origin, rays):
    """The points that unit rays (N, 3) hit, and whether each is on the ball."""
    with np.errstate(divide="ignore", invalid="ignore"):
        to_room = np.maximum((ROOM_LOW - origin) / rays, (ROOM_HIGH - origin) / rays).min(axis=1)
        to_middle = -rays @ origin
        to_ball = to_middle - np.sqrt(to_middle**2 - origin @ origin + BALL_RADIUS**2)
    on_ball = to_ball > 0
    return origin + rays * np.where(on_ball, to_ball, to_room)[:, None], on_ball


def ball_radiance(points, rays):
    normals = points / BALL_RADIUS
    to_window = unit(WINDOW - points)
    diffuse = 0.6 + 0.4 * np.maximum(np.sum(normals * to_window, axis=1), 0)
    paint = 1 + 0.8 * grain(points, (5, 11, 19))
    reflected = rays - 2 * np.sum(rays * normals, axis=1, keepdims=True) * normals
    lobe = np.exp(1.5 * (np.sum(reflected * to_window, axis=1) - 1))
    return BALL_TINT * (diffuse * paint)[:, None] + 0.3 * DAYLIGHT * (lobe * paint)[:, None]


def room_radiance(points):
    on_floor = points[:, 1] > BALL_RADIUS - 1e-6
    tint = np.where(on_floor[:, None], FLOOR_TINT, WALL_TINT)
    daylight = 0.5 + 0.8 * np.exp(-np.linalg.norm(points - WINDOW, axis=1) / 5)
    mottle = 1 + 0.07 * grain(points, (1.3, 3.1, 6.7))
    in_window = (np.abs(points - WINDOW) < [1e-6, 0.9, 1.2]).all(axis=1)
    return np.where(in_window[:, None], 3 * DAYLIGHT, tint * (daylight * mottle)[:, None])


def photograph(camera):
    fine = camera.resized(2 * camera.width, 2 * camera.height)
    rays = unit(fine.rays(fine.pixel_grid()).reshape(-1, 3))
    points, on_ball = trace(camera.centre, rays)
    radiance = np.empty_like(points)
    radiance[on_ball] = ball_radiance(points[on_ball], rays[on_ball])
    radiance[~on_ball] = room_radiance(points[~on_ball])
    radiance = radiance.reshape(fine.height, fine.width, 3)
    radiance = cv2.resize(radiance, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    return (255 * radiance.clip(0, 1) ** (1 / GAMMA)).round().astype(np.uint8)


def photo_shoot(cameras):
    return [View(f"{number:03d}", camera, photograph(camera)) for number, camera in enumerate(cameras)]


def brightened(view, factors):
    """As if taken at another setting, which multiplies the stored red, green and blue by these factors."""
    return replace(view, pixels=(view.pixels * factors).clip(0, 255).round().astype(np.uint8))
