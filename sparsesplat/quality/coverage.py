"""Which parts of a rendered view the training photos saw. `consistency` says whether they also confirm its depth."""

import math

import numpy as np
import torch

from sparsesplat.compute.threads import parallel_map
from sparsesplat.geometry.camera import Camera
from sparsesplat.model import Model
from sparsesplat.raster import render_values
from sparsesplat.surface.depth import SurfaceDepth

DEPTH_MAP_SIDE_PIXELS = 200
HIDDEN_BEHIND = 0.06  # as a fraction of depth: a point this far behind a photo's surface is hidden from it
MAX_PHOTOS = 48  # if there are more, an evenly spaced subset is used


class Coverage:
    """What the training photos saw of a model. `cameras` holds each photo's, in the world frame, by its name."""

    def __init__(self, model: Model, cameras: dict[str, Camera]) -> None:
        self._model = model
        self._photo_surfaces: list[SurfaceDepth] = []
        if not model.moves:  # a moving model has its own record of what was seen
            stride = math.ceil(len(cameras) / MAX_PHOTOS)
            chosen = [camera.reduced_to(DEPTH_MAP_SIDE_PIXELS) for camera in list(cameras.values())[::stride]]
            self._photo_surfaces = list(parallel_map(model.surface_depth, chosen))

    def unseen(self, camera: Camera, surface: SurfaceDepth | None = None) -> np.ndarray:
        """(height, width) bool: where a camera in the world sees what no training photo did.

        `surface` is the model's depth map for that camera, if the caller has it already.
        """
        model = self._model
        if model.moves:
            return ~seen_in_clip(model, model.local_frame.camera_to_local(camera))
        surface = surface or model.surface_depth(camera)
        points = surface.points()
        tolerances = HIDDEN_BEHIND * surface.depth
        return ~np.any([sees(photo, points, tolerances) for photo in self._photo_surfaces], axis=0)


def seen_in_clip(model: Model, local_camera: Camera) -> np.ndarray:
    """(height, width) bool: where a moving model's picture is mostly of Gaussians that some training frame showed."""
    was_seen = torch.as_tensor(model.arrays["seen"], dtype=torch.float32, device=model.device)  # 0 or 1 for each
    picture = render_values(model.table(local_camera.time), local_camera, was_seen.expand(3, -1))
    seen_fraction = picture.colour[0]  # the flags were blended as a grey colour
    return (seen_fraction > 0.5).cpu().numpy()


def sees(surface: SurfaceDepth, points: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    """(...) bool: which points (..., 3) are in a camera's picture, less than `tolerances` (...) behind its surface.

    The points and tolerances are in the frame and units of `surface.camera`.
    """
    distances, _ = surface.signed_distances(points.reshape(-1, 3))
    return distances.reshape(tolerances.shape) > -tolerances  # negative is behind; NaN is outside the picture
