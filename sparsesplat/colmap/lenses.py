"""Distortion and undistortion, for every lens model that COLMAP knows. Pixel centres are at +0.5."""

import numpy as np

from sparsesplat.colmap.binding import pycolmap
from sparsesplat.colmap.models import to_camera
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.shots import Lens

MAX_UNDISTORTED_SCALE = 1.5  # times the picture's sides; a fisheye's whole view would stretch without bound


def undistortion_map(lens: Lens, width: int, height: int) -> tuple[np.ndarray, np.ndarray | None]:
    """How to undistort a picture that was taken through `lens` and resized to width x height.

    Returns the intrinsic matrix (3, 3) of a pinhole camera of that size which leaves no pixel blank, and where each of
    its pixels lies in the distorted picture, (height, width, 2) float32. The latter is None if there is no distortion.
    """
    camera = to_camera(lens)
    if not camera.is_perspective():
        raise SparsesplatError(f"The {lens.model} camera model is not supported. Cut the pictures into pinhole views.")
    original = _resized_matrix(camera, width, height)
    if camera.is_undistorted() and not camera.is_perspective_fisheye():
        return original, None

    options = pycolmap.UndistortCameraOptions(max_scale=MAX_UNDISTORTED_SCALE)
    pinhole = _resized_matrix(pycolmap.undistort_camera(options, camera), width, height)
    # Fitting COLMAP's undistorted picture to our size would stretch it. Zoom both axes alike, by the larger factor.
    zoom = max(pinhole[0, 0] / original[0, 0], pinhole[1, 1] / original[1, 1])
    pinhole[0, 0] = original[0, 0] * zoom
    pinhole[1, 1] = original[1, 1] * zoom

    x, y = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    pixels = np.stack([x, y], axis=-1).reshape(-1, 2)
    sources = distort(lens, pinhole, pixels) * [width / lens.width, height / lens.height]
    return pinhole, sources.reshape(height, width, 2).astype(np.float32)


def _resized_matrix(camera: "pycolmap.Camera", width: int, height: int) -> np.ndarray:
    """The camera's intrinsic matrix (3, 3), for its picture resized to width x height."""
    return np.diag([width / camera.width, height / camera.height, 1]) @ camera.calibration_matrix()


def distort(lens: Lens, matrix: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """From the pixels (N, 2) of a pinhole camera with the intrinsic `matrix` (3, 3) to those of the lens.

    The lens's pixels are at its own size, `lens.width` x `lens.height`, here and in `undistort`.
    """
    rays = np.c_[pixels, np.ones(len(pixels))] @ np.linalg.inv(matrix).T
    return to_camera(lens).img_from_cam(rays)


def undistort(lens: Lens, matrix: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """From the pixels (N, 2) of the lens to those of a pinhole camera with the intrinsic `matrix` (3, 3)."""
    normalised = to_camera(lens).cam_from_img(pixels)  # x / z and y / z
    principal_point = matrix[:2, 2]
    return normalised @ matrix[:2, :2].T + principal_point
