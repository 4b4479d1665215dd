"""Photos as they arrive, with their lenses and poses, and the points that tie them together."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from sparsesplat.geometry.camera import Camera


@dataclass(frozen=True)
class Lens:
    """One of COLMAP's camera models, with its parameters in COLMAP's order."""

    model: str
    width: int
    height: int
    params: tuple[float, ...]
    group: str = ""  # photos with equal lenses share one set of parameters; this tells look-alikes apart
    focal_known: bool = True

    @property
    def is_distorted(self) -> bool:
        """For a model whose parameters start with fx, fy, cx and cy."""
        _fx, _fy, _cx, _cy, *distortion = self.params
        return any(distortion) or "FISHEYE" in self.model

    def pinhole(self, cam_from_world: np.ndarray, time: float | None = None) -> Camera:
        """Without the distortion, for a model whose parameters start with fx, fy, cx and cy."""
        fx, fy, cx, cy = self.params[:4]
        return Camera(self.width, self.height, fx, fy, cx, cy, cam_from_world, time)


@dataclass(frozen=True)
class Framing:
    """How a picture was taken from its file. Masks and depth maps need it, to be turned likewise."""

    size: tuple[int, int]  # width and height, the way up that it is used, before any reduction
    orientation: int = 1  # the file's EXIF orientation
    upright: bool = True  # whether that was applied


@dataclass(frozen=True, eq=False)
class Shot:
    name: str
    path: Path
    lens: Lens
    cam_from_world: np.ndarray = field(default_factory=lambda: np.eye(4))
    mask: Path | None = None
    depth: Path | None = None
    role: str | None = None  # "train", "test" or "unused" where the dataset lists a split
    exposure: float | None = None  # by its EXIF tags: seconds x ISO / f-number squared
    mask_hides_white: bool = False  # as instant-ngp's masks do; others hide what is black
    framing: Framing = Framing((0, 0))  # known once the picture has been read
    depth_turn: int = 1  # the EXIF orientation that lays the depth map over the picture

    @property
    def centre(self) -> np.ndarray:
        return -self.cam_from_world[:3, :3].T @ self.cam_from_world[:3, 3]


@dataclass(frozen=True, eq=False)
class Tracks:
    """Points, and their sightings in photos."""

    points: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # (P, 3)
    point_idx: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # (S,)
    view_idx: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # (S,)
    pixels: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # (S, 2)

    def seen_by(self, view: int) -> np.ndarray:
        return self.points[self.point_idx[self.view_idx == view]]

    def select(self, chosen: np.ndarray) -> Self:
        """Only the points where `chosen` (P,) is true."""
        kept, renumbered = chosen[self.point_idx], np.cumsum(chosen) - 1
        sightings = {"view_idx": self.view_idx[kept], "pixels": self.pixels[kept]}
        return replace(self, points=self.points[chosen], point_idx=renumbered[self.point_idx[kept]], **sightings)

    def __add__(self, other: "Tracks") -> "Tracks":
        return Tracks(
            np.concatenate([self.points, other.points]),
            np.concatenate([self.point_idx, other.point_idx + len(self.points)]),
            np.concatenate([self.view_idx, other.view_idx]),
            np.concatenate([self.pixels, other.pixels]),
        )


def pinhole_lens(width: int, height: int, matrix: np.ndarray) -> Lens:
    return Lens("PINHOLE", width, height, tuple(matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()))
