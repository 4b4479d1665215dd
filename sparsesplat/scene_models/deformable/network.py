"""Training SurgicalGaussian as published (Xie et al., MICCAI 2024): canonical Gaussians, and an MLP that moves them.

The canonical Gaussians are trained as in 3D Gaussian splatting. `network_motion` describes the MLP.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from sparsesplat.compute import threads
from sparsesplat.compute.transfer import upload
from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import MEASURED, Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS, WXYZS, rotate_vectors
from sparsesplat.geometry.neighbours import nearest_neighbours
from sparsesplat.raster import Picture
from sparsesplat.scene_models.deformable.losses import always_hidden_pixels, occlusion_loss, rigidity_loss
from sparsesplat.scene_models.deformable.network_motion import OUTPUT_LAYER, layer_shapes, network_at
from sparsesplat.scene_models.splat.eap_gs import PaperSchedule, PaperSplats
from sparsesplat.training.adam import Adam
from sparsesplat.training.plan import Plan
from sparsesplat.training.scene_model import TrainerOptions

NEIGHBOURS = 4  # of each Gaussian, for the rigidity losses
POSITION_RIGIDITY_WEIGHT = 1.0
COVARIANCE_RIGIDITY_WEIGHT = 200.0

PAPER_RESET_STEPS = range(3000, 15_000, 3000)  # after these, all opacities are lowered
RESET_LOGIT = -4.6  # an opacity of 0.01
MIN_STEPS_FOR_RESETS = 10_000  # a shorter run would have too little time to recover


class NetworkTissue(PaperSplats):
    """The scene model that `--preset surgical-gaussian` trains."""

    options = TrainerOptions(depth_weight=0.001)
    schedule = PaperSchedule(steps=40_000, density_steps=range(600, 15_001, 100), scale_rate=0.001)
    not_checkpointed: ClassVar[tuple[str, ...]] = ("_first_cloud", "_hidden_pixels", "_reset_steps", "_deformed")

    _deformed: Tensor  # (rows, N): the Gaussians as the MLP moved them for this step's frame

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        self._first_cloud = cloud
        self._layers = {name: Adam(plan.tensor(values)) for name, values in _first_layers(plan.rng).items()}
        self._hidden_pixels = torch.from_numpy(always_hidden_pixels(plan.views)).to(plan.device)
        has_resets = plan.steps >= MIN_STEPS_FOR_RESETS
        self._reset_steps = plan.stretched(PAPER_RESET_STEPS, self.schedule.steps) if has_resets else []
        torch.set_num_threads(threads.count())  # the MLP is nearly all of the work

    def _scene_extent(self) -> float:
        """The camera never moves, so its positions give no extent. The tissue is about 1 away."""
        return 1.0

    def _tensors(self) -> dict[str, Tensor]:
        """The MLP's weights and biases, and the canonical Gaussians (rows, N) as "table", for `network_at`."""
        layers = {name: adam.values for name, adam in self._layers.items()}
        return layers | {"table": self._adam.values}

    def _table_to_draw(self, camera: Camera) -> Tensor:
        self._deformed = network_at(self._tensors(), camera.time or 0)
        return self._deformed

    def penalty(self, picture: Picture, photo: Tensor, camera: Camera, step: int) -> Tensor:
        """Neighbours should keep their canonical differences in position and covariance. Hidden tissue is smoothed."""
        canonical = self._adam.values
        pairs = _neighbour_pairs(canonical)
        position_loss = rigidity_loss(canonical[MEANS], self._deformed[MEANS], pairs)
        covariance_loss = rigidity_loss(_covariances(canonical), _covariances(self._deformed), pairs)
        rigidity = POSITION_RIGIDITY_WEIGHT * position_loss + COVARIANCE_RIGIDITY_WEIGHT * covariance_loss
        return rigidity + occlusion_loss(picture.colour, self._hidden_pixels)

    def learn(self, step: int) -> None:
        mlp_rate = self._position_rate(step, decay_paper_steps=self.schedule.steps)
        for adam in self._layers.values():
            adam.step(np.full(len(adam.values), mlp_rate))
        super().learn(step)
        if step + 1 in self._reset_steps:
            self._adam.values.detach()[LOGIT].clamp_(max=RESET_LOGIT)

    def arrays(self) -> dict[str, Any]:
        """What the model's file holds. "seen" (N,) is false for tissue that no frame showed."""
        arrays = {name: values.detach().cpu().numpy() for name, values in self._tensors().items()}
        # A Gaussian counts as seen if the nearest of the starting points was.
        _, nearest = nearest_neighbours(self._first_cloud.points, 1, queries=arrays["table"][MEANS].T)
        is_seen = self._first_cloud.kinds[nearest[:, 0]] == MEASURED
        return arrays | {"kind": "network", "seen": is_seen}


def _first_layers(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Random weights and biases, within torch's usual bounds. The output layer's are 0, so at first nothing moves."""
    layers = {}
    for layer, (outputs, inputs) in enumerate(layer_shapes()):
        bound = 0.0 if layer == OUTPUT_LAYER else 1 / inputs**0.5
        layers[f"weight{layer}"] = rng.uniform(-bound, bound, (outputs, inputs))
        layers[f"bias{layer}"] = rng.uniform(-bound, bound, (1, outputs))
    return layers


def _neighbour_pairs(table: Tensor) -> Tensor:
    """Indices (2, N * NEIGHBOURS) that pair each Gaussian with each of its nearest."""
    _, nearest = nearest_neighbours(table[MEANS].detach().T.cpu().numpy(), NEIGHBOURS)
    each_gaussian = np.arange(len(nearest)).repeat(NEIGHBOURS)
    return upload(np.stack([each_gaussian, nearest.ravel()]), table.device)


def _covariances(table: Tensor) -> Tensor:
    """(6, N): the upper triangle of each Gaussian's covariance, which is the sum of its axes' outer products."""
    wxyz = normalize(table[WXYZS], dim=0)
    unit_vectors = torch.eye(3, device=table.device)[..., None]
    # (axis, xyz, N): each Gaussian's three axes, as long as its standard deviations.
    axes = torch.stack([rotate_vectors(wxyz, unit_vectors[axis] * table[LOG_SCALES][axis].exp()) for axis in range(3)])
    rows, columns = torch.triu_indices(3, 3, device=table.device)
    # With plain indexing, threads would add up the gradients in an order that changes from run to run.
    return (axes.index_select(1, rows) * axes.index_select(1, columns)).sum(0)
