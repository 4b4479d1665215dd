"""The one camera type: a pinhole looking along +z, with x right and y down. Pixel centres are at +0.5."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sparsesplat.progress import log


def camera_centre(cam_from_world: np.ndarray) -> np.ndarray:
    """(3,): where a camera is in the world, given its rigid (4, 4) or (3, 4) pose."""
    rotation = cam_from_world[:3, :3]
    translation = cam_from_world[:3, 3]
    return -rotation.T @ translation


@dataclass(frozen=True, eq=False)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    cam_from_world: np.ndarray  # (4, 4) float64, rigid
    time: float | None = None  # in a clip, from 0 to 1

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def rotation(self) -> np.ndarray:
        """(3, 3): its rows are the camera's right, down and forward axes in the world."""
        return self.cam_from_world[:3, :3]

    @property
    def right(self) -> np.ndarray:
        """(3,): the camera's +x axis, as a unit vector in the world."""
        return self.rotation[0]

    @property
    def down(self) -> np.ndarray:
        """(3,): the camera's +y axis, as a unit vector in the world."""
        return self.rotation[1]

    @property
    def forward(self) -> np.ndarray:
        """(3,): the camera's +z axis, which is its optical axis, as a unit vector in the world."""
        return self.rotation[2]

    @property
    def centre(self) -> np.ndarray:
        """(3,): the centre of projection, in the world."""
        return camera_centre(self.cam_from_world)

    def placed(self, rotation: np.ndarray, centre: np.ndarray) -> Self:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = rotation, -rotation @ centre
        return replace(self, cam_from_world=pose)

    def looking(self, centre: np.ndarray, target: np.ndarray, down: Any = (0, 1, 0)) -> Self:
        forward = target - centre
        axes = np.array([right := np.cross(down, forward), np.cross(forward, right), forward])
        return self.placed(axes / np.linalg.norm(axes, axis=1, keepdims=True), centre)

    def within(self, side: int) -> Self:
        """Reduced, if need be, so that its longer side has this many pixels."""
        factor = min(side / max(self.width, self.height), 1)
        return self.resized(max(round(self.width * factor), 2), max(round(self.height * factor), 2))

    def resized(self, width: int, height: int) -> Self:
        x, y = width / self.width, height / self.height
        return replace(self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y)

    def padded(self, x: int, y: int) -> Self:
        """The same camera with this many more pixels on each side."""
        return replace(self, width=self.width + 2 * x, height=self.height + 2 * y, cx=self.cx + x, cy=self.cy + y)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """World points (..., 3) to pixels (..., 2) and depths (...)."""
        projection = self.matrix @ self.cam_from_world[:3]
        seen = points @ projection[:, :3].T + projection[:, 3]
        with np.errstate(divide="ignore", invalid="ignore"):
            return seen[..., :2] / seen[..., 2:], seen[..., 2]

    def contains(self, pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
        x, y = pixels[..., 0], pixels[..., 1]
        return (depths > 0) & (x >= 0) & (x < self.width) & (y >= 0) & (y < self.height)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """World directions (..., 3) through pixels (..., 2), scaled to reach depth 1."""
        back = np.linalg.inv(self.matrix).T @ self.rotation
        return pixels @ back[:2] + back[2]

    def unproject(self, pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
        return self.centre + self.rays(pixels) * depths[..., None]

    def pixel_grid(self) -> np.ndarray:
        """(height, width, 2): every pixel's centre."""
        return np.stack(np.meshgrid(np.arange(self.width) + 0.5, np.arange(self.height) + 0.5), -1)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"cam_from_world": self.cam_from_world.tolist()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return replace(cls(**fields), cam_from_world=np.array(fields["cam_from_world"]))


@dataclass(frozen=True, eq=False)
class View:
    """An undistorted photo and the camera that took it."""

    name: str
    camera: Camera
    pixels: np.ndarray  # (height, width, 3) uint8, or 4 channels with straight alpha
    depth: np.ndarray | None = None  # (height, width) float32 along the optical axis, if supplied; 0 is unknown

    @cached_property
    def planes(self) -> np.ndarray:
        """(channels, height, width) uint8."""
        return np.ascontiguousarray(self.pixels.transpose(2, 0, 1))

    @property
    def alpha(self) -> np.ndarray:
        """(height, width) uint8."""
        return self.pixels[..., 3] if self.pixels.shape[2] == 4 else np.full(self.pixels.shape[:2], 255, np.uint8)

    @property
    def opaque(self) -> np.ndarray:
        """(height, width) bool: the pixels that no mask hides."""
        return is_opaque(self.alpha)

    def over(self, background: tuple[float, float, float]) -> np.ndarray:
        """(height, width, 3) float32 in 0..1, with anything transparent showing the background."""
        colour = self.pixels.astype(np.float32) / 255
        if colour.shape[2] == 3:
            return colour
        return colour[..., :3] * colour[..., 3:] + np.array(background, np.float32) * (1 - colour[..., 3:])


def is_opaque(alpha: np.ndarray) -> np.ndarray:
    """Where an alpha from 0 to 255 is more opaque than not."""
    return alpha > 127


def are_cut_out(views: list[View]) -> bool:
    """Whether transparency means empty space round an object. If not, it hides things that are to be ignored."""
    borders = (np.r_[view.alpha[[0, -1]].ravel(), view.alpha[:, [0, -1]].ravel()] for view in views)
    return views[0].camera.time is None and all(border.mean() < 128 for border in borders)


@dataclass(frozen=True, eq=False)
class Frame:
    """The frame that float32 work happens in: world = origin + scale * local."""

    origin: np.ndarray  # (3,) float64
    scale: float

    @classmethod
    def around(cls, points: np.ndarray, cameras: list[Camera]) -> Self:
        """Centred on the points, which then lie about 1 from the cameras."""
        sample = points[:: max(1, len(points) // 2000)]
        distances = [np.linalg.norm(sample - camera.centre, axis=1) for camera in cameras]
        return cls(np.median(sample, axis=0), float(np.median(distances)))

    def offset(self) -> np.ndarray:
        """What to subtract so that float32 can hold the scene: zero, unless it is in map coordinates."""
        if np.abs(self.origin).max() < 1000 * self.scale:
            return np.zeros(3)
        offset = self.origin.round(-int(np.floor(np.log10(self.scale))))
        log.warning("The coordinates are too large for float32. Add (%.15g, %.15g, %.15g) to those written.", *offset)
        return offset

    def local(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) / self.scale

    def world(self, points: np.ndarray) -> np.ndarray:
        return self.origin + self.scale * points.astype(np.float64)

    def local_camera(self, camera: Camera) -> Camera:
        return camera.placed(camera.rotation, self.local(camera.centre))

    def world_camera(self, camera: Camera) -> Camera:
        return camera.placed(camera.rotation, self.world(camera.centre))
