"""Distortion, for every lens model that COLMAP knows."""

import numpy as np
import pycolmap

from sparsesplat.colmap.models import to_camera
from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.survey import Lens


def straighten(lens: Lens, width: int, height: int) -> tuple[np.ndarray, np.ndarray | None]:
    """For a picture resized to width x height: a pinhole matrix that leaves no pixel blank, and where each of its
    pixels lies in the picture (height, width, 2), or None if there is no distortion."""
    camera = to_camera(lens)
    if not camera.is_perspective():
        raise SparsesplatError(f"The {lens.model} camera model is not supported. Cut the pictures into pinhole views.")
    matrix = np.diag([width / lens.width, height / lens.height, 1]) @ camera.calibration_matrix()
    if camera.is_undistorted() and not camera.is_perspective_fisheye():
        return matrix, None
    whole = pycolmap.undistort_camera(pycolmap.UndistortCameraOptions(max_scale=1.5), camera)
    straight = np.diag([width / whole.width, height / whole.height, 1]) @ whole.calibration_matrix()
    straight[[0, 1], [0, 1]] = matrix[[0, 1], [0, 1]] * (straight.diagonal() / matrix.diagonal())[:2].max()
    grid = np.stack(np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5), -1).reshape(-1, 2)
    found = distort(lens, straight, grid) * [width / lens.width, height / lens.height]
    return straight, found.reshape(height, width, 2).astype(np.float32)


def distort(lens: Lens, matrix: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """From the pixels of a pinhole camera with this matrix to the lens's own."""
    return to_camera(lens).img_from_cam(np.c_[pixels, np.ones(len(pixels))] @ np.linalg.inv(matrix).T)


def undistort(lens: Lens, matrix: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return to_camera(lens).cam_from_img(pixels) @ matrix[:2, :2].T + matrix[:2, 2]
