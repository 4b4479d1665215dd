"""The types of structure from motion: photos as they arrive, with their lenses and poses, and feature tracks.

A `Shot` is a photo before undistortion. Afterwards it is a `geometry.camera.View`, whose camera is a pinhole.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from sparsesplat.geometry.camera import Camera, View


@dataclass(frozen=True)
class Lens:
    """A camera's intrinsics, in one of COLMAP's camera models. Shots with equal lenses are calibrated as one camera."""

    model: str  # COLMAP's name for it, such as "PINHOLE" or "SIMPLE_RADIAL"
    width: int  # in pixels, of the picture that `params` refer to
    height: int
    params: tuple[float, ...]  # in COLMAP's order for the model
    group: str = ""  # names the device, to keep apart lenses that are otherwise equal
    focal_known: bool = True  # false if the focal length is only a first guess

    @property
    def is_distorted(self) -> bool:
        """Whether it differs from a pinhole. Only for a model whose parameters start with fx, fy, cx and cy."""
        _fx, _fy, _cx, _cy, *distortion = self.params
        return any(distortion) or "FISHEYE" in self.model

    def pinhole(self, cam_from_world: np.ndarray, time: float | None = None) -> Camera:
        """A camera that ignores the distortion. Only for a model whose parameters start with fx, fy, cx and cy."""
        fx, fy, cx, cy, *_distortion = self.params
        return Camera(self.width, self.height, fx, fy, cx, cy, cam_from_world, time)


@dataclass(frozen=True)
class Framing:
    """Which way up a picture was read from its file. Masks and depth maps need it, to be oriented likewise."""

    size: tuple[int, int]  # width and height, the way up that it is used, before any reduction
    orientation: int = 1  # the file's EXIF orientation
    upright: bool = True  # true if the picture is turned as that says; false if it is used as stored


@dataclass(frozen=True, eq=False)
class Shot:
    """A photo's files and camera, without its pixels. Until its pose is known, that is the identity."""

    name: str  # unique among the photos of one scene
    path: Path
    lens: Lens
    cam_from_world: np.ndarray = field(default_factory=lambda: np.eye(4))  # (4, 4), rigid; +y down, +z forward
    mask: Path | None = None
    depth: Path | None = None  # a depth map that the user supplied
    role: str | None = None  # "train", "test" or "unused" where the dataset lists a split
    exposure: float | None = None  # by its EXIF tags: seconds x ISO / f-number squared
    mask_hides_white: bool = False  # as instant-ngp's masks do; others hide what is black
    framing: Framing = Framing((0, 0))  # known once the picture has been read
    depth_orientation: int = 1  # the EXIF orientation that lays the depth map over the picture


@dataclass(frozen=True, eq=False)
class Tracks:
    """P points in space, and their O observations: each is one point seen at one pixel of one photo."""

    points: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # (P, 3), in the same frame as the cameras
    point_idx: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # (O,) into `points`
    view_idx: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # (O,) into the list of shots or views
    pixels: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # (O, 2) x and y, with centres at +0.5

    def seen_by(self, view: int) -> np.ndarray:
        """(N, 3): the points that the view with this index observes."""
        return self.points[self.point_idx[self.view_idx == view]]

    def seen_by_each(self, view_count: int) -> list[np.ndarray]:
        """`seen_by` for all the views, in one pass."""
        order = np.argsort(self.view_idx, kind="stable")
        ends = np.cumsum(np.bincount(self.view_idx, minlength=view_count))
        return np.split(self.points[self.point_idx[order]], ends[:-1])

    def in_views(self, views: list[int]) -> Self:
        """Only the observations in the views with these sorted indices, which are numbered afresh from 0."""
        is_kept = np.isin(self.view_idx, views)
        view_idx = np.searchsorted(views, self.view_idx[is_kept])
        return replace(self, point_idx=self.point_idx[is_kept], view_idx=view_idx, pixels=self.pixels[is_kept])

    def select(self, chosen: np.ndarray) -> Self:
        """Only the points where `chosen` (P,) is true, with their observations."""
        is_kept = chosen[self.point_idx]
        new_point_idx = np.cumsum(chosen) - 1
        return replace(
            self,
            points=self.points[chosen],
            point_idx=new_point_idx[self.point_idx[is_kept]],
            view_idx=self.view_idx[is_kept],
            pixels=self.pixels[is_kept],
        )

    def __add__(self, other: "Tracks") -> "Tracks":
        """These points and then the other's, which must refer to the same views."""
        return Tracks.concatenate([self, other])

    @staticmethod
    def concatenate(parts: list["Tracks"]) -> "Tracks":
        """The points of one or more parts in order. All must refer to the same views."""
        first_points = np.cumsum([0] + [len(part.points) for part in parts[:-1]])
        return Tracks(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.point_idx + first for part, first in zip(parts, first_points, strict=True)]),
            np.concatenate([part.view_idx for part in parts]),
            np.concatenate([part.pixels for part in parts]),
        )


def pinhole_lens(width: int, height: int, matrix: np.ndarray) -> Lens:
    """The lens with this (3, 3) intrinsic matrix and no distortion."""
    (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
    return Lens("PINHOLE", width, height, (fx, fy, cx, cy))


def pinhole_shot(view: View) -> Shot:
    """An undistorted view as a shot, whose path is the name of its PNG file."""
    camera = view.camera
    lens = pinhole_lens(camera.width, camera.height, camera.intrinsic_matrix)
    return Shot(view.name, Path(f"{view.name}.png"), lens, camera.cam_from_world)
