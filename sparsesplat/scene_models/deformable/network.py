"""SurgicalGaussian as published: canonical Gaussians, and an MLP that moves them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from sparsesplat.compute import threads
from sparsesplat.compute.transfer import upload
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import MEASURED, Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, WXYZS, turned
from sparsesplat.geometry.nearby import neighbours
from sparsesplat.raster import Picture
from sparsesplat.scene_models.deformable.losses import never_seen, smoothing, stretch
from sparsesplat.scene_models.deformable.motion import LAYER_SHAPES, LAYERS, network_at
from sparsesplat.scene_models.splat.eap_gs import PaperSplats
from sparsesplat.training.adam import Adam
from sparsesplat.training.plan import Plan

POSITION, COVARIANCE, NEIGHBOURS = 1.0, 200.0, 4
RESET_LOGIT = -4.6  # an opacity of 0.01


class NetworkTissue(PaperSplats):
    length, rounds, scale_rate, depth_weight = 40_000, range(600, 15_001, 100), 0.001, 0.001

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        self._extent, self._start, self._layers = 1.0, cloud, {}
        for n, shape in enumerate(LAYER_SHAPES):
            bound = (n < LAYERS) / shape[1] ** 0.5  # the heads start at zero
            for name, size in ((f"weight{n}", shape), (f"bias{n}", (1, shape[0]))):
                self._layers[name] = Adam(plan.tensor(plan.rng.uniform(-bound, bound, size)))
        self._hidden = torch.from_numpy(never_seen(plan.views)).to(plan.device)
        self._resets = plan.stretched(range(3000, 15_000, 3000), self.length) if 4 * plan.steps >= self.length else []
        self._drawn: list[Tensor] = []
        torch.set_num_threads(threads.count())  # the MLP is nearly all of the work

    def _tensors(self) -> dict[str, Tensor]:
        return {name: adam.values for name, adam in (self._layers | {"table": self._adam}).items()}

    def _table(self, camera: Camera) -> Tensor:
        self._drawn = [network_at(self._tensors(), camera.time or 0)]
        return self._drawn[0]

    def penalty(self, picture: Picture, photo: Tensor, camera: Camera, step: int) -> Tensor:
        still, moved = self._adam.values, self._drawn[0]
        nearest = neighbours(still[MEANS].detach().T.cpu().numpy(), NEIGHBOURS)[1]
        own = np.arange(len(nearest)).repeat(NEIGHBOURS)
        pairs = upload(np.stack([own, nearest.ravel()]), still.device)
        rigidity = POSITION * stretch(still[MEANS], moved[MEANS], pairs)
        rigidity += COVARIANCE * stretch(_covariances(still), _covariances(moved), pairs)
        return rigidity + smoothing(picture.colour, self._hidden)

    def learn(self, step: int) -> None:
        for adam in self._layers.values():
            adam.step(np.full(len(adam.values), self._position_rate(step, self.length)))
        super().learn(step)
        if step + 1 in self._resets:
            self._adam.values.detach()[LOGIT].clamp_(max=RESET_LOGIT)

    def arrays(self) -> dict[str, Any]:
        arrays = {name: values.detach().cpu().numpy() for name, values in self._tensors().items()}
        nearest = neighbours(self._start.points, 1, of=arrays["table"][MEANS].T)[1][:, 0]
        return arrays | {"kind": "network", "seen": self._start.kinds[nearest] == MEASURED}


def _covariances(table: Tensor) -> Tensor:
    """(6, N): the distinct entries."""
    wxyz, basis = normalize(table[WXYZS], dim=0), torch.eye(3, device=table.device)[..., None]
    axes = torch.stack([turned(wxyz, basis[n] * table[LOG_SCALES][n].exp()) for n in range(3)])
    rows, columns = torch.triu_indices(3, 3, device=table.device)
    # With plain indexing, threads would add up the gradients in an order that changes from run to run.
    return (axes.index_select(1, rows) * axes.index_select(1, columns)).sum(0)
