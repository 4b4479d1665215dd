"""Pinhole cameras, photos with their cameras, and the coordinate conventions of the whole project.

The conventions are those of COLMAP. Readers and writers of other formats convert to and from them.

- **Camera coordinates** are right-handed, with the origin at the centre of projection: +x points right in the picture,
  +y down, and +z forward along the optical axis.
- **A pose** is named target-from-source and acts on column vectors: `cam_from_world @ [x, y, z, 1]` gives a world
  point's camera coordinates. Arrays of points have one point in each row.
- **Pixel coordinates** are (x, y), from the top left corner of the picture. The pixel `picture[row, column]` has its
  centre at (column + 0.5, row + 0.5). OpenCV puts that centre at (column, row), so subtract 0.5 for its functions.
- **Depth** is a point's z in camera coordinates, and not its distance from the camera.
- **The world** has the axes and unit of the given poses. Where we choose the axes, +y is down.
- **The local frame** is the world shifted and scaled, but not rotated, to suit float32. Stereo, training and meshing
  work in it. To a camera that has been moved there, "world" below means the local frame.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sparsesplat.progress import log

MIN_SIDE_PIXELS = 2  # bilinear interpolation needs two pixels along each side
CUT_OUT_BORDER_ALPHA = 128  # of 255: a photo whose border has a lower mean alpha is of a cut-out object
LOCAL_FRAME_SAMPLES = 2000  # about this many points are enough for the medians that fix a local frame
MAX_FLOAT32_ORIGIN = 1000  # in local units: further out, float32 resolves only about 1e-4 of the scene


def camera_centre(cam_from_world: np.ndarray) -> np.ndarray:
    """(3,): where a camera is in the world, given its rigid (4, 4) or (3, 4) pose."""
    rotation = cam_from_world[:3, :3]
    translation = cam_from_world[:3, 3]
    return -rotation.T @ translation


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera with no distortion. It sees the camera coordinates (x, y, z) at (fx x/z + cx, fy y/z + cy).

    It is immutable: the methods that move or resize it return a new one.
    """

    width: int  # in pixels
    height: int
    fx: float  # the focal lengths, in pixels
    fy: float
    cx: float  # the principal point, in pixel coordinates
    cy: float
    cam_from_world: np.ndarray  # (4, 4) float64: a rotation and a translation, with no scale
    time: float | None = None  # from 0 to 1 over a clip (a fixed camera's video); None for a still photo

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, in the order that OpenCV takes."""
        return self.width, self.height

    @property
    def intrinsic_matrix(self) -> np.ndarray:
        """(3, 3): the intrinsic matrix K, from camera coordinates to homogeneous pixel coordinates."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def projection(self) -> np.ndarray:
        """(3, 4): K [R | t], from a homogeneous world point to its pixel's (x, y, 1) times its depth."""
        return self.intrinsic_matrix @ self.cam_from_world[:3]

    @property
    def rotation(self) -> np.ndarray:
        """(3, 3): R, from the world's axes to the camera's. Its rows are `right`, `down` and `forward`."""
        return self.cam_from_world[:3, :3]

    @property
    def translation(self) -> np.ndarray:
        """(3,): t, which is the world's origin in camera coordinates."""
        return self.cam_from_world[:3, 3]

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

    def with_pose(self, rotation: np.ndarray, centre: np.ndarray) -> Self:
        """The same intrinsics, with this `rotation` (3, 3) and this `centre` (3,) in the world."""
        cam_from_world = np.eye(4)
        cam_from_world[:3, :3] = rotation
        cam_from_world[:3, 3] = -rotation @ centre
        return replace(self, cam_from_world=cam_from_world)

    def looking_at(self, centre: np.ndarray, target: np.ndarray, down: ArrayLike = (0, 1, 0)) -> Self:
        """The same intrinsics at `centre`, aimed at `target`, and rolled so that the direction `down` is down in the
        picture. All three are (3,) in the world, and `down` must not lie along the line of view."""
        forward = target - centre
        right = np.cross(np.asarray(down), forward)
        axes = np.array([right, np.cross(forward, right), forward])
        return self.with_pose(axes / np.linalg.norm(axes, axis=1, keepdims=True), centre)

    def reduced_to(self, side: int) -> Self:
        """The same field of view, with at most `side` pixels along the longer side. It is never enlarged."""
        factor = min(side / max(self.width, self.height), 1)
        width = max(round(self.width * factor), MIN_SIDE_PIXELS)
        height = max(round(self.height * factor), MIN_SIDE_PIXELS)
        return self.resized(width, height)

    def resized(self, width: int, height: int) -> Self:
        """The same field of view with this many pixels: the camera of a resized picture."""
        scale_x = width / self.width
        scale_y = height / self.height
        fx, fy = self.fx * scale_x, self.fy * scale_y
        cx, cy = self.cx * scale_x, self.cy * scale_y
        return replace(self, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)

    def padded(self, x: int, y: int) -> Self:
        """A wider field of view, with `x` more pixels at both left and right, and `y` more at both top and bottom.

        Negative numbers crop.
        """
        return replace(self, width=self.width + 2 * x, height=self.height + 2 * y, cx=self.cx + x, cy=self.cy + y)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixel coordinates (..., 2) and depths (...) of world points (..., 3).

        Points behind the camera get pixel coordinates too, so check the result with `contains`.
        """
        projection = self.projection
        homogeneous = points @ projection[:, :3].T + projection[:, 3]
        depths = homogeneous[..., 2]
        with np.errstate(divide="ignore", invalid="ignore"):
            return homogeneous[..., :2] / depths[..., None], depths

    def contains(self, pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """(...) bool: which results of `project` are in front of the camera and inside its picture."""
        x, y = pixels[..., 0], pixels[..., 1]
        return (depths > 0) & (x >= 0) & (x < self.width) & (y >= 0) & (y < self.height)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """World directions (..., 3) through pixel coordinates (..., 2). Each has depth 1, and so not unit length."""
        ray_from_pixel = np.linalg.inv(self.intrinsic_matrix).T @ self.rotation  # acts on the row vector (x, y, 1)
        return pixels @ ray_from_pixel[:2] + ray_from_pixel[2]

    def unproject(self, pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """The world points (..., 3) at pixel coordinates (..., 2) and depths (...): the inverse of `project`."""
        return self.centre + self.rays(pixels) * depths[..., None]

    def pixel_grid(self) -> np.ndarray:
        """(height, width, 2): the (x, y) of every pixel's centre."""
        x, y = np.meshgrid(np.arange(self.width) + 0.5, np.arange(self.height) + 0.5, copy=False)
        return np.stack([x, y], -1)

    def to_json(self) -> dict[str, Any]:
        """The fields by name, with the pose as nested lists."""
        return vars(self) | {"cam_from_world": self.cam_from_world.tolist()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        return replace(cls(**fields), cam_from_world=np.array(fields["cam_from_world"]))


@dataclass(frozen=True, eq=False)
class View:
    """An undistorted photo and the camera that took it. A mask, if there is one, is the photo's alpha channel."""

    name: str
    camera: Camera
    pixels: np.ndarray  # (height, width, 3) uint8 RGB, or 4 channels with straight (not premultiplied) alpha
    depth: np.ndarray | None = None  # (height, width) float32: a depth map, if the user supplied one; 0 is unknown

    @cached_property
    def channels_first(self) -> np.ndarray:
        """(channels, height, width) uint8: the pixels with the channels first, as the losses take them."""
        return np.ascontiguousarray(self.pixels.transpose(2, 0, 1))

    def stored_by_channel(self) -> Self:
        """The same view, whose `pixels` and `channels_first` share their memory."""
        return replace(self, pixels=self.channels_first.transpose(1, 2, 0))

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] == 4

    @property
    def alpha(self) -> np.ndarray:
        """(height, width) uint8; 255 everywhere if the photo has no alpha channel."""
        if self.has_alpha:
            return self.pixels[..., 3]
        return np.full(self.pixels.shape[:2], 255, np.uint8)

    @property
    def opaque(self) -> np.ndarray:
        """(height, width) bool: the pixels that no mask hides."""
        return is_opaque(self.alpha)

    def composited_over(self, background: tuple[float, float, float]) -> np.ndarray:
        """(height, width, 3) float32 in 0..1: the photo composited over a `background` colour in 0..1."""
        values = self.pixels.astype(np.float32) / 255
        if not self.has_alpha:
            return values
        colour = values[..., :3]
        alpha = values[..., 3:]
        return colour * alpha + np.array(background, np.float32) * (1 - alpha)


def is_opaque(alpha: np.ndarray) -> np.ndarray:
    """Where an alpha from 0 to 255 is more opaque than not."""
    return alpha > 127


def are_cut_out(views: list[View]) -> bool:
    """Whether transparency means empty space round an object. If not, it hides things that are to be ignored.

    Photos are taken as cut out if the border of every one is mostly transparent. A clip's frames never are.
    """
    if views[0].camera.time is not None:
        return False
    return all(border_pixels(view.alpha).mean() < CUT_OUT_BORDER_ALPHA for view in views)


def border_pixels(picture: np.ndarray) -> np.ndarray:
    """The values along the four edges of a (height, width) array, in one flat array."""
    return np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])


@dataclass(frozen=True, eq=False)
class LocalFrame:
    """The local frame, in which float32 work happens: world = origin + scale * local.

    It makes learning rates and thresholds independent of the world's unit and origin.
    """

    origin: np.ndarray  # (3,) float64, in the world
    scale: float  # world units in one local unit

    @classmethod
    def around(cls, points: np.ndarray, cameras: list[Camera]) -> Self:
        """Centred on the median of world points (N, 3), whose median distance from the cameras becomes 1."""
        stride = max(1, len(points) // LOCAL_FRAME_SAMPLES)
        sample = points[::stride]
        distances = [np.linalg.norm(sample - camera.centre, axis=1) for camera in cameras]
        return cls(origin=np.median(sample, axis=0), scale=float(np.median(distances)))

    def float32_offset(self) -> np.ndarray:
        """(3,): what to subtract from world coordinates before writing them to a file as float32.

        It is zero unless the scene is far from the origin, as in map coordinates. Then it is a round number near the
        scene, and the user is told of it.
        """
        if np.abs(self.origin).max() < MAX_FLOAT32_ORIGIN * self.scale:
            return np.zeros(3)
        order_of_magnitude = int(np.floor(np.log10(self.scale)))
        offset = self.origin.round(decimals=-order_of_magnitude)
        log.warning("The coordinates are too large for float32. Add (%.15g, %.15g, %.15g) to those written.", *offset)
        return offset

    def to_local(self, points: np.ndarray) -> np.ndarray:
        """World points (..., 3) in the local frame."""
        return (points - self.origin) / self.scale

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """Local points (..., 3) in the world, as float64."""
        return self.origin + self.scale * points.astype(np.float64)

    def camera_to_local(self, camera: Camera) -> Camera:
        """A camera of the world, moved into the local frame."""
        return camera.with_pose(camera.rotation, self.to_local(camera.centre))

    def camera_to_world(self, camera: Camera) -> Camera:
        """A camera of the local frame, moved into the world."""
        return camera.with_pose(camera.rotation, self.to_world(camera.centre))
