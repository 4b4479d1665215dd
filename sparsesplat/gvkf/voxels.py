"""Training the voxels: their start from a cloud, their growth and their pruning."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparsesplat.geometry.camera import Camera
from sparsesplat.geometry.cloud import Cloud
from sparsesplat.geometry.gaussians import LOG_SCALES, LOGIT, MEANS
from sparsesplat.gvkf.decoder import CODES, GROUP, HIDDEN, WEIGHTS, decode, head_mask, pack
from sparsesplat.gvkf.losses import surface_losses
from sparsesplat.raster import Picture
from sparsesplat.training.adam import Adam
from sparsesplat.training.loss import as_floats
from sparsesplat.training.plan import Plan
from sparsesplat.training.splats import DECAY, MIN_OPACITY, NUDGE_EVERY, FewView

CODE_RATE = 1.15  # a code's unit is one step of plain training
WEIGHT_RATES = dict(zip(WEIGHTS, (4e-5, 0.004, 6e-4, 6e-4, 0.006), strict=True))


class Voxels(FewView):
    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        cloud = cloud[_groups(cloud.points).T.ravel()]
        table, traits = (values.reshape(len(values), GROUP, -1) for values in self._start(cloud))
        levels = np.ceil(np.log2(2 * cloud.spacings).reshape(GROUP, -1).mean(0))
        cells = np.floor(table[MEANS].mean(1) / 2**levels)
        offsets = table[MEANS] / 2**levels - (cells[:, None] + 0.5)
        table[LOG_SCALES] -= levels * np.log(2)
        units = self._first_rates[3:].repeat(GROUP)[:, None]
        outputs = table[3:].reshape(len(units), -1) / units
        bias, width = outputs.mean(1, keepdims=True), CODES[self._degree]
        # The principal axes of the start, and among those that it leaves free, the ones that turn a voxel least.
        prior = np.diag(
            np.isin(np.arange(3, len(table)), [3, 4, 5, LOGIT]).repeat(GROUP) + plan.rng.random(len(units)) / 9
        )
        direct = np.linalg.eigh(np.cov(outputs, bias=True) + 30 * prior)[1][:, ::-1][:, :width]
        hidden = plan.rng.normal(0, width**-0.5, (3 * HIDDEN, width))
        first = direct, bias, hidden, np.zeros((3 * HIDDEN, 1)), np.zeros((len(units), 3 * HIDDEN))
        learned = dict(zip(WEIGHTS, first, strict=True))
        learned |= {"codes": direct.T @ (outputs - bias), "offsets": offsets.reshape(3, -1)}
        fixed = {"cells": cells, "levels": levels, "units": units, "links": head_mask(len(table))}
        self._adams = {name: Adam(plan.tensor(values)) for name, values in learned.items()}
        self._fixed, self._traits = {name: plan.tensor(values) for name, values in fixed.items()}, plan.tensor(traits)
        self._drawn: list[Tensor] = []  # this step's table; not part of a checkpoint

    def _voxels(self) -> dict[str, Tensor]:
        return self._fixed | {name: adam.values for name, adam in self._adams.items()}

    def draw(self, camera: Camera, step: int, **choices: Any) -> Picture:
        self._drawn = [decode(self._voxels())]
        return self._render(self._drawn[0], camera, step, **choices)

    @torch.no_grad()
    def learn(self, step: int) -> None:
        rates, table = self._rates(step), self._drawn.pop().view(-1, *self._traits.shape[1:])
        pace, (reach, fades, largest), adams = rates[LOGIT] / self._first_rates[LOGIT], self._traits, self._adams
        adams["offsets"].step(rates[:3], (reach / self._fixed["levels"].exp2()).flatten(), 3)
        for name, rate in (WEIGHT_RATES | {"codes": CODE_RATE}).items():
            adams[name].step(np.full(len(adams[name].values), rate * pace))
        if step % NUDGE_EVERY == 0:
            back = (adams["direct"].values / self._fixed["units"]).T  # nearly the inverse of the direct path
            adams["codes"].values.addmm_(
                back[:, : 3 * GROUP], (table[LOG_SCALES] - largest).relu_().flatten(0, 1), alpha=-1
            )
            opacities = back[:, (LOGIT - 3) * GROUP : (LOGIT - 2) * GROUP]
            adams["codes"].values.addmm_(opacities, fades, alpha=-NUDGE_EVERY * DECAY * rates[LOGIT])
        if step + 1 in self._rounds:
            self._refine(table, step)

    def _parents(self, pull: Tensor, step: int) -> Tensor:
        """The voxels that are to have a child, from the strongest pull on a Gaussian of each."""
        return pull.topk(round(self._growth(GROUP * len(pull), step) * len(pull))).indices

    def _refine(self, table: Tensor, step: int) -> None:
        """Drop faded voxels. A child is the cell, one level finer, that holds its parent's most pulled Gaussian."""
        pull, member = self._pull.take_mean().to(table).expand(table[0].numel()).view(GROUP, -1).max(0)
        kept, parents = (table[LOGIT].sigmoid().amax(0) >= MIN_OPACITY).nonzero()[:, 0], self._parents(pull, step)
        levels, adams, fixed = self._fixed["levels"][parents] - 1, self._adams, self._fixed
        cells = (table[MEANS][:, member[parents], parents] / levels.exp2()).floor()
        adams["codes"].rebuild(kept, adams["codes"].values[:, parents])
        count, added = len(pull), self._plan.tensor(self._plan.rng.uniform(-0.5, 0.5, (3, GROUP * len(parents))))
        columns = torch.arange(GROUP * (count + len(parents)), device=table.device).split(
            [GROUP * count, added.shape[1]]
        )
        adams["offsets"].rebuild(columns[0], added)
        adams["offsets"].rebuild(
            torch.cat([columns[0].view(GROUP, -1)[:, kept], columns[1].view(GROUP, -1)], 1).flatten(), added[:, :0]
        )
        fixed["cells"] = torch.cat([fixed["cells"][:, kept], cells], 1)
        fixed["levels"] = torch.cat([fixed["levels"][kept], levels])
        inherited = self._traits[..., parents] * table.new_tensor([0.5, 1, 1])[:, None, None]
        self._traits = torch.cat([self._traits[..., kept], inherited], 2)

    def arrays(self) -> dict[str, Any]:
        return {"kind": "gvkf", "shown": np.float32(1 - self._dropout)} | pack(self._voxels())


class PaperVoxels(Voxels):
    """With the paper's losses and its schedule of growth. Other lengths stretch it."""

    coarse_share = 0.0
    MIN_PULL = 2e-4

    def __init__(self, cloud: Cloud, plan: Plan) -> None:
        super().__init__(cloud, plan)
        self._rounds, self._goal = plan.stretched(range(1500, 15_001, 100), 30_000), 2 * plan.budget

    def penalty(self, picture: Picture, photo: Tensor, camera: Camera, step: int) -> Tensor:
        volume = 0.01 * self._drawn[0][LOG_SCALES].sum(0).exp().mean()
        return volume + (
            surface_losses(self._drawn[0], camera, as_floats(photo)) if 2 * step >= self._plan.steps else 0
        )

    def _parents(self, pull: Tensor, step: int) -> Tensor:
        chosen = (pull >= self.MIN_PULL) & (self._plan.tensor(self._plan.rng.random(len(pull))) < 0.5)
        return pull.topk(min(int(chosen.sum()), max(self._goal // GROUP - len(pull), 0))).indices


def _groups(points: np.ndarray) -> np.ndarray:
    """(V, GROUP) indices of points that lie together: the leaves of a k-d tree whose cuts leave whole groups."""
    order = np.resize(np.arange(len(points)), -(-len(points) // GROUP) * GROUP)
    starts = np.array([0])
    while (sizes := np.diff(starts, append=len(order))).max() > GROUP:
        ordered, node = points[order], np.arange(len(starts)).repeat(sizes)
        axes = (np.maximum.reduceat(ordered, starts) - np.minimum.reduceat(ordered, starts)).argmax(1)
        order = order[np.lexsort((ordered[np.arange(len(order)), axes[node]], node))]
        starts = np.union1d(starts, starts + sizes // (2 * GROUP) * GROUP)
    return order.reshape(-1, GROUP)
