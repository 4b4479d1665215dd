"""Which parts of a picture two photos saw, one saw, or none did; and where the next photo should be taken."""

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
        self._model, chosen = model, [] if model.moves else list(cameras)[:: -(-len(cameras) // MOST)]
        self._sights = dict(
            zip(chosen, each(lambda name: model.sight(cameras[name].within(SIDE)), chosen), strict=True)
        )

    def counts(self, sight: Sight) -> np.ndarray:
        """(height, width): how many photos saw what each pixel shows. In a clip, 1 if any frame did."""
        model = self._model
        if model.moves:
            seen = torch.as_tensor(model.arrays["seen"], dtype=torch.float32, device=model.device).expand(3, -1)
            picture = render_values(model.table(sight.camera.time), sight.camera, seen)
            return (picture.colour[0] > 0.5).int().cpu().numpy()
        points = sight.camera.unproject(sight.camera.pixel_grid(), sight.depth).reshape(-1, 3)
        counts = sum(other.gaps(points)[0] > -HIDDEN * sight.depth.ravel() for other in self._sights.values())
        return np.reshape(counts, sight.depth.shape)

    def advice(self) -> str:
        """About the photo with most that no other confirms."""
        if not self._sights:
            return "Tissue that no frame shows is filled in, not observed."
        alone = {name: (self.counts(sight) < 2) & np.isfinite(sight.depth) for name, sight in self._sights.items()}
        name = max(alone, key=lambda name: alone[name].mean())
        if alone[name].mean() < 0.08:
            return "Two photos or more confirm nearly all of every view. To see more, carry on past the outermost ones."
        y, x = np.mean(np.argwhere(alone[name]), axis=0) / alone[name].shape - 0.5
        side = ("to the left of", "to the right of")[int(x > 0)] if abs(x) > abs(y) else ("above", "below")[int(y > 0)]
        return (
            f"No other photo confirms {alone[name].mean():.0%} of {name}. Take the next one a short step {side} "
            "where that was taken, facing the same way."
        )
