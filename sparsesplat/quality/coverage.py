"""Which parts of a picture the training photos saw. `consistency` says whether they confirm its depth."""

import numpy as np
import torch

from sparsesplat.compute.threads import each
from sparsesplat.geometry.camera import Camera
from sparsesplat.model import Model
from sparsesplat.raster import render_values
from sparsesplat.surface.maps import Sight

SIDE = 200  # pixels of the photos' depth maps
HIDDEN = 0.06  # of depth, behind a photo's surface
MOST = 48  # photos that are asked


class Coverage:
    def __init__(self, model: Model, cameras: dict[str, Camera]) -> None:
        self._model = model
        chosen = [] if model.moves else list(cameras.values())[:: -(-len(cameras) // MOST)]
        self._sights = list(each(lambda camera: model.sight(camera.within(SIDE)), chosen))

    def counts(self, sight: Sight) -> np.ndarray:
        """(height, width): how many photos saw what each pixel shows. In a clip, 1 if any frame did."""
        model = self._model
        if model.moves:
            seen = torch.as_tensor(model.arrays["seen"], dtype=torch.float32, device=model.device).expand(3, -1)
            picture = render_values(model.table(sight.camera.time), sight.camera, seen)
            return (picture.colour[0] > 0.5).int().cpu().numpy()
        points = sight.camera.unproject(sight.camera.pixel_grid(), sight.depth)
        return np.sum([sees(other, points, HIDDEN * sight.depth) for other in self._sights], axis=0)


def sees(sight: Sight, points: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Which of the points (..., 3) are in a camera's frame, and less than `slack` (...) behind the surface it sees."""
    return sight.gaps(points.reshape(-1, 3))[0].reshape(slack.shape) > -slack
