"""A small still life with known geometry, ray traced: the demo's scene, and the tests' ground truth. Down is +y."""

import json
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from sparsesplat.compute.threads import each
from sparsesplat.formats.photos import write_png
from sparsesplat.geometry.camera import Camera, View

FLOOR, WALL = 0.6, 1.6  # their y and z
BALLS = ((-0.75, 0.18, 0.1), 0.42), ((0.15, 0.38, -0.6), 0.22), ((0.75, -0.45, 0.45), 0.25)
BOX = (0.35, -0.2, 0.1), (1.15, FLOOR, 0.85)
TINTS = np.array(
    [(0.85, 0.68, 0.46), (0.62, 0.74, 0.82), (0.9, 0.3, 0.22), (0.98, 0.8, 0.2), (0.35, 0.5, 0.95), (0.3, 0.7, 0.45)]
)
SUN = np.array([-0.45, -0.75, -0.48])
_NOISE = np.random.default_rng(0).uniform(-1, 1, (32, 32, 32)).astype(np.float32)


def orbit(count: int, width: int = 400, height: int = 300, degrees: float = 32) -> list[Camera]:
    """Cameras along an arc, looking at the scene."""
    lens, cameras = Camera(width, height, width, width, width / 2, height / 2, np.eye(4)), []
    for number, angle in enumerate(np.radians(np.linspace(-degrees / 2, degrees / 2, count))):
        centre = np.array([3.2 * np.sin(angle), -1.1 - 0.15 * np.cos(2.0 * number), -3.2 * np.cos(angle)])
        cameras.append(lens.looking(centre, np.zeros(3)))
    return cameras


def trace(origins: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rays (N, 3): how many of their own lengths they travel, and the number of the thing that they hit."""
    with np.errstate(divide="ignore", invalid="ignore"):
        hits = [(FLOOR - origins[..., 1]) / rays[:, 1], (WALL - origins[..., 2]) / rays[:, 2]]
        for centre, radius in BALLS:
            offsets, lengths = origins - centre, np.square(rays).sum(1)
            middle = -np.sum(offsets * rays, 1) / lengths
            hits.append(middle - np.sqrt(middle**2 - (np.square(offsets).sum(-1) - radius**2) / lengths))
        low, high = ((corner - origins) / rays for corner in np.array(BOX))
        enter, leave = np.minimum(low, high).max(1), np.maximum(low, high).min(1)
        found = np.array([*hits, np.where(enter < leave, enter, np.nan)])
    found[~(found > 1e-3)] = 1e3
    return found.min(0), found.argmin(0)


def depths(camera: Camera) -> np.ndarray:
    return trace(camera.centre, camera.rays(camera.pixel_grid()).reshape(-1, 3))[0].reshape(camera.height, camera.width)


def photograph(camera: Camera) -> np.ndarray:
    fine = camera.resized(2 * camera.width, 2 * camera.height)
    rays = fine.rays(fine.pixel_grid()).reshape(-1, 3)
    distances, things = trace(camera.centre, rays)
    points = camera.centre + rays * distances[:, None]
    normals = np.where(things[:, None] == 0, [0.0, -1, 0], [0.0, 0, -1])
    for number, (centre, radius) in enumerate(BALLS, 2):
        normals[things == number] = (points[things == number] - centre) / radius
    normals[things == 5] = np.trunc(1.001 * (2 * points[things == 5] - np.sum(BOX, 0)) / np.ptp(BOX, axis=0))
    sunlit = trace(points, np.broadcast_to(SUN, points.shape))[0] >= 1e3
    light = 0.55 + 0.5 * np.maximum(normals @ SUN, 0) * sunlit
    grain = sum(
        map_coordinates(_NOISE, points.T * rate + rate, order=1, mode="grid-wrap") * 0.8 / rate**0.4
        for rate in (2.3, 6.1, 13.7, 29.0)
    )
    tiles = np.floor(points * 2 + 0.25).sum(1) % 2 * (things == 0)
    colours = TINTS[things] * (light * (0.88 + 0.35 * np.tanh(2 * grain) * 0.6 - 0.18 * tiles))[:, None]
    picture = cv2.resize(
        colours.reshape(fine.height, fine.width, 3), (camera.width, camera.height), interpolation=cv2.INTER_AREA
    )
    return (255 * picture.clip(0, 1)).round().astype(np.uint8)


def photo_shoot(cameras: list[Camera]) -> list[View]:
    return [View(f"{n:03d}", cameras[n], pixels) for n, pixels in enumerate(each(photograph, cameras))]


def write_dataset(folder: Path, views: list[View]) -> None:
    """The photos in `images`, and their cameras in `transforms.json`."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    frames = []
    for view in views:
        write_png(folder / "images" / f"{view.name}.png", view.pixels)
        camera = view.camera
        lens = {
            "w": camera.width,
            "h": camera.height,
            "fl_x": camera.fx,
            "fl_y": camera.fy,
            "cx": camera.cx,
            "cy": camera.cy,
        }
        pose = np.linalg.inv(camera.cam_from_world) * [1, -1, -1, 1]
        frames.append({"file_path": f"images/{view.name}.png", **lens, "transform_matrix": pose.tolist()})
    (folder / "transforms.json").write_text(json.dumps({"frames": frames}, indent=1))
